//! Turns requests into steps of a [`Plan`](guanaco_graph::Plan), and its logits into tokens and text.
//!
//! [`TextEngine`] deals in text, over an [`Engine`] that deals in tokens and is the only part that touches a
//! device. Beneath it the [`state`] manager, the prefix cache and the scheduler are pure bookkeeping.

#![forbid(unsafe_code)]

mod active;
mod constraint;
mod engine;
mod prefix_cache;
mod request;
mod sampling;
mod saved;
mod scheduler;
mod speculation;
pub mod state;
mod text;

pub use constraint::{Constraint, GrammarError, Grammars};
pub use engine::Engine;
pub use guanaco_graph::PAGE_TOKENS;
pub use prefix_cache::CacheOptions;
pub use request::{Caching, Event, Finish, Generation, Request, RequestError, RequestId, Summary, Task};
pub use sampling::{Random, Sampler, SamplerKind, Sampling, SamplingOverrides, SettingError};
pub use saved::{Prefill, SlotError, SlotFile};
pub use scheduler::{Limits, Occupancy, SlotInfo};
pub use speculation::Speculation;
pub use text::{
    EmbeddingRequest, Ending, LineLimits, Logprobs, Pooling, ReplyReader, StopStrings, TextEngine, TextEvent,
    TextRequest,
};
