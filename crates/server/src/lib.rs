//! The HTTP server.
//!
//! One thread runs the connections (`http`). Each `api` reads its dialect into the one request type
//! of `generation`, which `guanaco_runtime` runs, and encodes what comes back.

#![forbid(unsafe_code)]

mod access;
mod api;
mod cost;
mod error;
mod field;
mod generation;
mod http;
mod limits;
mod settings;
mod threads;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use guanaco_runtime::{Host, HostOptions, Models, STACK_BYTES, StartError, WorkerOptions};

pub use access::Access;
use http::{Lanes, Listener, Server, StopSignals};
pub use settings::Settings;

const BUILD: &str = concat!("guanaco-", env!("CARGO_PKG_VERSION"));
/// Threads that read requests and write replies, and one that looks at the folder of models.
const HELPER_THREADS: usize = Lanes::THREADS + 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another --host or --port")]
    Listen { address: String, cause: io::Error },
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
    #[error(transparent)]
    Model(StartError),
}

/// Serves until a signal says to stop. The port answers while a model loads.
pub fn serve(settings: Settings, models: Models) -> Result<(), Error> {
    let executor = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(HELPER_THREADS)
        // When memory is short, a thread that had ended could not be started again.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let settings = Arc::new(settings);
    let result = executor.block_on(async {
        let signals = StopSignals::catch()?;
        let listener = Listener::bind(&settings)
            .await
            .map_err(|cause| Error::Listen {
                address: format!("{}:{}", settings.host, settings.port),
                cause,
            })?;
        let worker = WorkerOptions {
            logs_tasks: true,
            tracks_occupancy: settings.has_metrics,
        };
        let options = HostOptions {
            sleep_after: settings.sleep_after,
            memory_left: settings.memory_left,
            worker,
        };
        let (host, maintenance) = Host::new(models, options);
        let server = Arc::new(Server::new(settings.clone(), host, listener.is_loopback()));
        tokio::select! {
            () = listener.serve(server, signals) => Ok(()),
            error = maintenance => Err(Error::Model(error)),
        }
    });
    executor.shutdown_background();
    result
}
