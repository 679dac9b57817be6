//! Turns requests into steps of a [`Plan`](guanaco_graph::Plan), and its logits into tokens.
//!
//! [`Engine`] is the only part that touches a device. Beneath it the [`state`] manager, the prefix cache and
//! the scheduler are pure bookkeeping.

#![forbid(unsafe_code)]

mod engine;
mod prefix_cache;
mod request;
mod sampling;
mod scheduler;
pub mod state;
mod stop;

pub use engine::Engine;
pub use prefix_cache::CacheOptions;
pub use request::{Caching, Event, Finish, Generation, Request, RequestError, RequestId, Summary, Task};
pub use sampling::{Random, Sampler, Sampling, SettingError};
pub use scheduler::Limits;
pub use stop::StopStrings;
