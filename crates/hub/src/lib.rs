//! Downloads into the Hugging Face cache.
