//! Plans, and the files that they write.

mod importance;
mod out_types;
mod recipes;
mod retyping;
mod support;
mod writing;
