//! CUDA and MUSA devices. Drivers and compilers are loaded at run time, so building needs no SDK.

mod adapter;
mod compiler;
mod context;
mod device;
mod driver;
mod graph_check;
mod graphs;
mod kernel;
mod library;
mod memory;
mod mublas;
mod native;
mod overlap;
mod python;
pub mod roofline;
mod stream;
mod translate;
mod vendor;

pub use adapter::{Adapter, adapters, broken_drivers};
pub use compiler::{CompileError, Compiled, Compiler};
pub use device::Cuda;
pub use translate::{Target, TranslateError, Translation, translate};
pub use vendor::{Architecture, Vendor};
