//! Weight formats: block layouts, scalar decoding and quantisers, and the [`Tensor`] that carries
//! them.

#![forbid(unsafe_code)]

pub mod codebook;
mod decode;
mod encode;
mod quantise;
mod tensor;
mod weight_type;

pub use decode::{decode, unsigned_e4m3};
pub use encode::{NoQuantiser, encode};
pub use quantise::{can_quantise, nvfp4_tensor_scale, quantise};
pub use tensor::{RowSource, ShapeError, Tensor};
pub use weight_type::WeightType;
