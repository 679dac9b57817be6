//! The HTTP server.
//!
//! One thread runs the connections (`http`), and another the model (`worker`). Each `api` reads its requests
//! into the one type of `generation`, and puts what comes back in its own words.

#![forbid(unsafe_code)]

mod api;
mod error;
mod field;
mod generation;
mod http;
mod limits;
mod log;
mod model;
mod settings;
mod worker;

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

pub use http::Access;
use http::{Listener, Server, StopSignals};
pub use log::{Level, Log};
pub use model::{Defaults, Description, Loaded, Placement};
pub use settings::Settings;

const BUILD: &str = concat!("guanaco-", env!("CARGO_PKG_VERSION"));
/// Templates, schemas and grammars are read by recursion, to the depth that `limits` allows.
const STACK_BYTES: usize = 64 << 20;
/// Threads that read requests and write replies. Each may hold a whole body.
const HELPER_THREADS: usize = 8;

pub type LoadError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another --host or --port")]
    Listen { address: String, cause: io::Error },
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
    #[error(transparent)]
    Load(LoadError),
    #[error("the thread that runs the model has died")]
    WorkerDied,
}

/// Serves until a signal says to stop. The port answers while `load` runs, which it does again after a sleep.
pub fn serve(
    settings: Settings,
    load: impl FnMut() -> Result<Loaded, LoadError> + Send + 'static,
) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(HELPER_THREADS)
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let log = settings.log.clone();
    let result = runtime.block_on(async {
        let signals = StopSignals::catch()?;
        let listener = Listener::bind(&settings).await?;
        let server = Arc::new(Server::new(settings, listener.is_loopback()));
        let (report, failure) = oneshot::channel();
        let shared = server.clone();
        std::thread::Builder::new().name("model".into()).stack_size(STACK_BYTES).spawn(move || {
            let _ = report.send(worker::run(load, &shared.settings, |ready| shared.open(ready)));
        })?;
        tokio::select! {
            () = listener.serve(server, signals) => Ok(()),
            outcome = failure => Err(outcome.ok().and_then(Result::err).map_or(Error::WorkerDied, Error::Load)),
        }
    });
    runtime.shutdown_background();
    log.flush();
    result
}
