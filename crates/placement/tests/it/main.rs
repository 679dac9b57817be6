//! Placement, on stand-ins for accelerators that compute as `reference` does.

mod checking;
mod choosing;
mod fitting;
mod flags;
mod ngrams;
mod running;
mod support;
