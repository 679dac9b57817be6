//! What plans of real models' sizes ask of a device, on one that only records its calls.

mod fallbacks;
mod latent_and_sparse;
mod memory;
mod model;
mod prefill;
mod recorder;
mod shortlists;
mod submissions;
