//! What a release's user docs show, every later one must offer. `src/cli` tests the flags.

mod library;
mod routes;
