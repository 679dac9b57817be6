//! The dispatch of prefill's attention on matrix units.

mod coopmat;

use guanaco_graph::CacheType;

use super::DispatchBuilder;
use super::attention_shape::Shape;
use crate::kernel::params;
use crate::lower::cost::MMA_SPEEDUP;
use crate::lower::dispatch::{Access, Condition, Height, KernelArgs, Resource};
use crate::lower::fusion::Kv;
use crate::native::{NativeAttention, PrefillAttention};

impl DispatchBuilder<'_> {
    /// The device's own kernel, if it has one that fits.
    fn native_attention(&mut self, attention: &PrefillAttention) -> Option<NativeAttention> {
        let kernels = self.capabilities.native_attention()?.kernels;
        kernels
            .prefill_attention(attention, self.capabilities)
            .map_err(|reason| {
                self.prefill_falls_back("prefill's attention does not use the tensor cores", reason)
            })
            .ok()
    }

    /// The portable kernel, if the device has cooperative matrices and the heads fit.
    fn coopmat_attention(&mut self, attention: &PrefillAttention) -> Option<NativeAttention> {
        let on = self.capabilities;
        // An F32 cache asks for more precision than matrix units have.
        if [attention.key_type, attention.value_type].contains(&CacheType::F32) {
            return None;
        }
        let kernel = coopmat::kernel(on.coopmat_size?, on.subgroups?, attention);
        if kernel.is_none() {
            let (size, has) = (attention.key_size, coopmat::SHARED_BYTES);
            self.prefill_falls_back(
                "prefill's attention does not use the matrix units",
                format!("key heads of {size} do not fit in {has} bytes of shared memory"),
            );
        }
        kernel
    }

    /// Adds the dispatch for the steps of `when`, if matrix units can run it. Returns whether they can.
    pub(super) fn matrix_attention(&mut self, shape: &Shape, when: Condition) -> bool {
        let Shape {
            op,
            key,
            value,
            gqa_ratio,
            ..
        } = *shape;
        let attention = PrefillAttention {
            key_type: key.ty,
            value_type: value.ty,
            key_size: shape.latent_width() + key.size,
            value_size: value.size,
            gqa_ratio,
            is_sparse: op.picks.is_some(),
        };
        let (chosen, speedup) = match self.capabilities.native_attention() {
            Some(_) => (self.native_attention(&attention), MMA_SPEEDUP),
            None => (self.coopmat_attention(&attention), 1),
        };
        let Some(NativeAttention { kernel, queries }) = chosen else {
            return false;
        };
        let heads = shape.heads_among(queries);
        let tokens = shape.tokens_among(queries);
        let mut args = KernelArgs::default();
        for (name, part, ty) in [
            ("key_cache", Kv::Keys, key.ty),
            ("value_cache", Kv::Values, value.ty),
        ] {
            // Eight quantised values are less than 16 bytes.
            let access = if ty == CacheType::F16 {
                Access::ReadVec4
            } else {
                Access::ReadWords
            };
            args.bind(name, access, Resource::Cache(op.cache, part));
        }
        let mut params = params! { queries, x: self.view(&mut args, op.query) };
        params.extend(self.attention_params(&mut args, shape, [tokens, heads]));
        params.extend(kernel.params);
        let flops = shape.flops() * queries / speedup;
        let grid = shape.grid(when, heads, Height::SpanBlocks(tokens), flops);
        let name = shape.kernel_name(kernel.template, tokens);
        self.finish(args, name, kernel.threads, params, grid);
        true
    }
}
