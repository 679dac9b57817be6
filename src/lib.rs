//! Run large language models locally.
