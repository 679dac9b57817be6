//! Tests of the `guanaco` binary and library, in one program because each costs a link.

mod conformance;
mod files;
mod generation;
mod quantising;
mod serve;
mod support;
mod tokenize;
