//! `guanaco serve`, through HTTP.

mod access;
mod apis;
mod bad_requests;
mod cases;
mod embeddings;
mod flags;
mod harness;
mod lifetime;
mod requests;
