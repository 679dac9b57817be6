//! Sequence state, in tensors that the host writes and the runtime reads in place.

mod pages;
mod recurrent;

use std::sync::Arc;

pub use self::pages::{BLOCK, Pages, page_bytes, plane_rows, planes, position_number};
pub use self::recurrent::{RecurrentStates, StateShape, recurrent_bytes};
use crate::error::Result;
use crate::runtime::{Context, Core, Element, Tensor};

#[derive(Clone)]
pub struct Allocator {
    pub core: &'static Core,
    pub context: Option<Arc<Context>>,
}

impl Allocator {
    fn tensor(&self, what: &'static str, element: Element, dims: &[usize]) -> Result<Tensor> {
        Tensor::new(self.core, self.context.as_deref(), what, element, dims)
    }
}
