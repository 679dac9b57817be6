//! Every op, on every instruction set that this CPU has, against `reference` and against itself.

mod attention;
mod harness;
mod products;
mod recurrences;
mod row_ops;
mod services;
