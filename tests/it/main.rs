//! Tests of the `guanaco` binary and library, in one program because each costs a link.

mod check_ops;
mod conformance;
mod device;
mod downloads;
mod everyday;
mod files;
mod generation;
mod hostile;
mod launch_lines;
mod library;
mod model_files;
mod placement;
mod promises;
mod quantising;
mod serve;
mod stand_in;
mod support;
mod tokenize;
