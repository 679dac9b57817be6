//! Connections, routes, and what stands between a client and the model.

mod body;
mod connections;
mod handlers;
mod intake;
mod lanes;
mod listener;
mod markdown;
mod middleware;
mod page;
mod routes;
mod server;
mod signals;
mod state;
mod stream;
mod wire;
mod write_timeout;

pub use lanes::Lanes;
pub use listener::Listener;
pub use server::Server;
pub use signals::StopSignals;
