//! `ov::InferRequest`: runs a compiled model, and holds its variables.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use openvino_sys as ov;

use super::ffi::{Handle, check, slice, text};
use super::{Compiled, Tensor, View};
use crate::error::Result;

pub struct Request {
    pub(super) handle: Handle<ov::ov_infer_request_t>,
    pub(super) _model: Arc<Compiled>,
}

/// The request's own memory, which its next inference writes over.
pub struct Outputs<'a>(Vec<Option<Tensor>>, PhantomData<&'a mut Request>);

impl Outputs<'_> {
    /// Empty for one that was placed.
    pub fn get(&self, index: usize) -> &[f32] {
        self.0[index].as_ref().map_or(&[], Tensor::floats)
    }
}

impl Request {
    /// `inputs` has a view for every input of the model. `placed` has memory for some of the
    /// outputs, and is for the same ones in every call. Returns the others.
    pub fn infer(&mut self, inputs: &[View], placed: &[Option<View>]) -> Result<Outputs<'_>> {
        let request = self.handle.get();
        // SAFETY: the request remembers the views' addresses, but uses them only in `infer`, while
        // they are borrowed, and the next call replaces them all. It writes only to outputs.
        unsafe {
            for (index, view) in inputs.iter().enumerate() {
                let status = ov::ov_infer_request_set_input_tensor_by_index(
                    request,
                    index,
                    view.as_tensor()?.get(),
                );
                check("set an input", status)?;
            }
            for (index, view) in placed
                .iter()
                .enumerate()
                .filter_map(|(index, view)| Some((index, view.as_ref()?)))
            {
                assert!(view.is_writable(), "an output can be written");
                let status = ov::ov_infer_request_set_output_tensor_by_index(
                    request,
                    index,
                    view.as_tensor()?.get(),
                );
                check("set an output", status)?;
            }
            check("run the model", ov::ov_infer_request_infer(request))?;
        }
        let output = |index| {
            // SAFETY: the call only writes the new object's address.
            let get = |out| unsafe {
                ov::ov_infer_request_get_output_tensor_by_index(request, index, out)
            };
            Tensor::wrap(Handle::new("get an output", ov::ov_tensor_free, get)?)
        };
        let own = placed
            .iter()
            .enumerate()
            .map(|(index, view)| view.is_none().then(|| output(index)).transpose());
        Ok(Outputs(own.collect::<Result<_>>()?, PhantomData))
    }

    /// The graph that the runtime executes: each node's kind, and its time if it was timed.
    pub fn executed_graph(&self) -> Result<Vec<(String, Option<Duration>)>> {
        let mut list = ov::ov_profiling_info_list_t {
            profiling_infos: null_mut(),
            size: 0,
        };
        // SAFETY: the list and its strings are valid from the first call until the second.
        unsafe {
            check(
                "list nodes",
                ov::ov_infer_request_get_profiling_info(self.handle.get(), &mut list),
            )?;
            let nodes = slice(list.profiling_infos, list.size).iter().map(|node| {
                let time = Duration::from_micros(node.real_time.max(0) as u64);
                (
                    text(node.node_type),
                    (node.status == ov::ov_profiling_info_t_Status::EXECUTED).then_some(time),
                )
            });
            let nodes = nodes.collect();
            ov::ov_profiling_info_list_free(&mut list);
            Ok(nodes)
        }
    }
}
