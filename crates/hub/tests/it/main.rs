//! Downloads from a mock hub.

mod cache;
mod error_responses;
mod killed;
mod leftovers;
mod listing;
mod mock_hub;
mod precheck;
#[cfg(unix)]
mod shared_blobs;
mod transfer;
