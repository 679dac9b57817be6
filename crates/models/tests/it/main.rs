//! Loading: what is refused, what is warned of, and which layouts are equivalent. The logits of
//! whole models are checked against their oracles in the root package's tests.

mod checkpoints;
mod corpus;
mod deepseek;
mod families;
mod inconsistent;
mod layouts;
mod ollama;
mod packed;
mod parts;
mod preview;
mod qwen;
mod rotation;
mod settings;
mod support;
mod unread;
