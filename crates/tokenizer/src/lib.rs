//! Text to token ids and back.
//!
//! A [`Tokenizer`] is always built from GGUF metadata; [`checkpoint::import`] presents a
//! checkpoint's tokenizer files as such metadata. Encoding takes O(n log n) time on any text.

#![forbid(unsafe_code)]

mod bpe;
pub mod checkpoint;
mod error;
mod fill_in;
mod keys;
mod length_bound;
mod limit;
mod load;
mod merge;
mod pair;
mod prefix_set;
mod pretokenizer;
mod rwkv;
mod sentencepiece;
mod special;
mod stream;
mod stripping;
mod token_encoding;
mod tokenizer;
mod unigram;
mod vocabulary;
mod wordpiece;

pub use error::Error;
pub use fill_in::FillIn;
pub use keys::is_known_key;
pub use limit::{Exceeded, Limit};
pub use pair::Query;
pub use stream::StreamDecoder;
pub use tokenizer::{EncodeOptions, Tokenizer};
