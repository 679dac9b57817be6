//! `guanaco serve`, through HTTP.

mod access;
mod apis;
mod bad_requests;
pub mod cases;
mod embeddings;
mod fields;
mod flags;
mod folder;
mod formats;
pub mod harness;
mod history;
mod lifetime;
mod log;
mod markdown;
mod metrics;
mod outages;
mod replies;
pub mod requests;
mod routes;
mod saved_slots;
pub mod scripted;
mod sharing;
mod stops;
