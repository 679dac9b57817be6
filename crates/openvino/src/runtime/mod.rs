//! OpenVINO's C library, as bound by `openvino-sys`, behind safe types.

#![allow(unsafe_code)]

mod core;
mod ffi;
mod find;
mod load;
mod request;
mod tensor;

pub use self::core::{Compiled, Context, Core};
pub use request::Request;
pub use tensor::{Element, Tensor, View};
