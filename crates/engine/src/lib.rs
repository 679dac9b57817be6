//! Turns requests into steps of a [`Plan`](guanaco_graph::Plan), and its logits into tokens and
//! text.
//!
//! [`TextEngine`] adds text to an [`Engine`], which deals in tokens. Each module imports only from
//! the lines below its own:
//!
//! ```text
//! text   speculation   saved      layers over the engine
//! engine                          the step loop: schedule, forward, sample
//! active                          each request's sampler, grammar and events
//! drafter   overlap               the interface to speculation; masks during the forward pass
//! scheduler                       the tokens of each step; slots; preemption
//! prefix_cache   request          snapshots by key; what callers submit and get back
//! cache_key   state   sampling   constraint   fingerprint
//! ```

#![forbid(unsafe_code)]

mod active;
mod cache_key;
mod constraint;
mod drafter;
mod engine;
mod fingerprint;
mod overlap;
mod prefix_cache;
mod request;
mod sampling;
mod saved;
mod scheduler;
mod speculation;
pub mod state;
mod text;

pub use cache_key::{Adapter, CacheKey, Media};
pub use constraint::{Constraint, GrammarError, Grammars};
pub use engine::Engine;
pub use guanaco_graph::PAGE_TOKENS;
pub use prefix_cache::CacheOptions;
pub use request::{
    Caching, Event, Finish, Generation, Request, RequestError, RequestId, Summary, Task,
};
pub use sampling::{Random, Sampler, SamplerKind, Sampling, SamplingOverrides, SettingError};
pub use saved::{Prefill, SlotError, SlotFile};
pub use scheduler::{Limits, Occupancy, SlotInfo};
pub use speculation::Speculation;
pub use text::{
    EmbeddingRequest, Ending, LineLimits, Logprobs, Pooling, ReplyReader, StopStrings, TextEngine,
    TextEvent, TextRequest,
};
