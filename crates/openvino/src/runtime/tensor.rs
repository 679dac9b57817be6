//! Memory that both sides read: tensors that the runtime allocates, and views of our own.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use openvino_sys::{self as ov, ov_element_type_e, ov_shape_t, ov_tensor_t};

use super::ffi::{Handle, check};
use super::{Context, Core};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Bf16,
    F16,
    F32,
    I4,
    I8,
    I32,
    U4,
    U8,
    F4e2m1,
}

impl Element {
    fn to_c(self) -> ov_element_type_e {
        match self {
            Self::Bf16 => ov_element_type_e::BF16,
            Self::F16 => ov_element_type_e::F16,
            Self::F32 => ov_element_type_e::F32,
            Self::I4 => ov_element_type_e::I4,
            Self::I8 => ov_element_type_e::I8,
            Self::I32 => ov_element_type_e::I32,
            Self::U4 => ov_element_type_e::U4,
            Self::U8 => ov_element_type_e::U8,
            Self::F4e2m1 => ov_element_type_e::F4E2M1,
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::I4 | Self::U4 | Self::F4e2m1 => 4,
            Self::I8 | Self::U8 => 8,
            Self::Bf16 | Self::F16 => 16,
            Self::F32 | Self::I32 => 32,
        }
    }

    pub fn bytes_for(self, count: usize) -> usize {
        count.saturating_mul(self.bits()).div_ceil(8)
    }
}

fn with_shape<T>(dims: &[usize], call: impl FnOnce(ov_shape_t) -> T) -> T {
    let mut dims: Vec<i64> = dims.iter().map(|&dim| dim as i64).collect();
    call(ov_shape_t {
        rank: dims.len() as i64,
        dims: dims.as_mut_ptr(),
    })
}

/// Starts with arbitrary contents.
pub struct Tensor {
    handle: Handle<ov_tensor_t>,
    data: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory belongs to the handle, and is reached only through borrows of the tensor.
unsafe impl Send for Tensor {}

impl Tensor {
    /// `_core` proves that the library is loaded.
    pub fn new(
        _core: &Core,
        context: Option<&Context>,
        what: &'static str,
        element: Element,
        dims: &[usize],
    ) -> Result<Self> {
        let made = with_shape(dims, |shape| {
            // SAFETY: the dimensions outlive the call.
            Handle::new("allocate a tensor", ov::ov_tensor_free, |out| unsafe {
                match context {
                    None => ov::ov_tensor_create(element.to_c(), shape, out),
                    Some(Context(context)) => ov::ov_remote_context_create_host_tensor(
                        context.get(),
                        element.to_c(),
                        shape,
                        out,
                    ),
                }
            })
        });
        let bytes = element.bytes_for(dims.iter().fold(1, |count, &dim| dim.saturating_mul(count)));
        Self::wrap(made.map_err(|_| Error::OutOfMemory { what, bytes })?)
    }

    pub(super) fn wrap(handle: Handle<ov_tensor_t>) -> Result<Self> {
        let (mut data, mut len) = (null_mut(), 0);
        // SAFETY: the handle is a tensor, and the calls only write to the two variables.
        unsafe {
            check(
                "measure a tensor",
                ov::ov_tensor_get_byte_size(handle.get(), &mut len),
            )?;
            check("map a tensor", ov::ov_tensor_data(handle.get(), &mut data))?;
        }
        let (data, len) = NonNull::new(data.cast())
            .map_or((NonNull::<f32>::dangling().cast(), 0), |data| (data, len));
        Ok(Self { handle, data, len })
    }

    pub(super) fn object(&self) -> *mut ov_tensor_t {
        self.handle.get()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the runtime touches this memory only during a call that borrows the tensor or its
        // request.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr(), self.len) }
    }

    pub fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self.bytes())
    }

    pub fn floats_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(self.bytes_mut())
    }
}

/// Borrowed memory with a shape, which the runtime uses where it lies.
pub struct View<'a> {
    element: Element,
    dims: Vec<usize>,
    data: *mut u8,
    is_writable: bool,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> View<'a> {
    pub fn new(element: Element, dims: Vec<usize>, bytes: &'a [u8]) -> Self {
        assert!(
            element.bytes_for(dims.iter().product()) <= bytes.len(),
            "a view fits in its memory"
        );
        Self {
            element,
            dims,
            data: bytes.as_ptr().cast_mut(),
            is_writable: false,
            borrow: PhantomData,
        }
    }

    pub fn writable(element: Element, dims: Vec<usize>, bytes: &'a mut [u8]) -> Self {
        let View { dims, .. } = View::new(element, dims, bytes);
        Self {
            element,
            dims,
            data: bytes.as_mut_ptr(),
            is_writable: true,
            borrow: PhantomData,
        }
    }

    pub(super) fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub(super) fn as_tensor(&self) -> Result<Handle<ov_tensor_t>> {
        with_shape(&self.dims, |shape| {
            // SAFETY: the shape fits in the memory. Nothing is read before `Request::infer`, which
            // holds the view.
            Handle::new("wrap memory", ov::ov_tensor_free, |out| unsafe {
                ov::ov_tensor_create_from_host_ptr(
                    self.element.to_c(),
                    shape,
                    self.data.cast(),
                    out,
                )
            })
        })
    }
}
