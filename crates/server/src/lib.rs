//! The HTTP server.
//!
//! One thread runs the connections (`http`), and another each model (`worker`). Each `api` reads its requests
//! into the one type of `generation`, and puts what comes back in its own words.

#![forbid(unsafe_code)]

mod api;
mod budget;
mod error;
mod field;
mod generation;
mod health;
mod host;
mod http;
mod limits;
mod model;
mod preparation;
mod settings;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use error::{ApiError, Kind};
pub use health::{DeviceLoss, Health};
use host::Host;
pub use host::{Folder, Library, Models};
pub use http::Access;
use http::{Lanes, Listener, Server, StopSignals};
pub use model::{Defaults, Description, Loaded, Placement};
use preparation::Preparation;
pub use settings::Settings;

const BUILD: &str = concat!("guanaco-", env!("CARGO_PKG_VERSION"));
/// Templates, schemas and grammars are read by recursion, to the depth that `limits` allows.
const STACK_BYTES: usize = 64 << 20;
/// Threads that read requests and write replies, and one that looks at the folder of models.
const HELPER_THREADS: usize = Lanes::THREADS + 1;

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

/// Serves until a signal says to stop. The port answers while a model loads.
pub fn serve(settings: Settings, models: Models) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(HELPER_THREADS)
        // When memory is short, a thread that had ended could not be started again.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let settings = Arc::new(settings);
    let result = runtime.block_on(async {
        let signals = StopSignals::catch()?;
        let listener = Listener::bind(&settings).await?;
        let (host, upkeep) = Host::new(models, settings.clone());
        let server = Arc::new(Server::new(settings.clone(), host, listener.is_loopback()));
        tokio::select! {
            () = listener.serve(server, signals) => Ok(()),
            error = upkeep => Err(error),
        }
    });
    runtime.shutdown_background();
    result
}

/// Runs `work` away from the thread that runs the connections.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ApiError::new(Kind::Internal, error))?
}
