//! Sequence state, scheduling and sampling.
