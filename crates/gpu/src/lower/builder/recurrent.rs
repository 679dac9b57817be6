//! The dispatches of ops with recurrent state.

use guanaco_graph::{Op, Recurrence, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::lower::cost::{BYTE_FLOPS, Cost};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, HALF_SHARED_FLOATS, WARP};

const THREADS: usize = 4 * WARP;
/// The most tokens in shared memory at a time.
const MAX_CHUNK: usize = 16;
/// What one token costs one value of the state, with its reads of shared memory.
const FLOPS_PER_STATE_VALUE: usize = 16;
/// The fewest threads that share a channel's state, and the number that do in the chunked scan.
const MIN_THREADS_PER_CHANNEL: usize = 4;
/// The most values of state in one thread's registers, in `scan.wgsl`.
const SCAN_REGISTERS: usize = 16;
/// The largest state of `ssm_chunk_scan.wgsl`, whose threads hold up to 64 values each.
const MAX_CHUNKED_STATE: usize = 64 * MIN_THREADS_PER_CHANNEL;

/// A scan's inputs, by their names in the kernel.
struct Scan<'a> {
    /// Which update rule `scan.wgsl` applies.
    kind: &'static str,
    /// Whether `ssm_chunk_scan.wgsl` computes the same.
    has_chunked_form: bool,
    x: Value,
    heads: usize,
    /// These have a vector as long as the state, for each head or group of heads.
    vector_inputs: &'a [(&'static str, Value)],
    /// These have one number for each head.
    scalar_inputs: &'a [(&'static str, Value)],
    params: TemplateParams,
}

impl DispatchBuilder<'_> {
    pub(super) fn recurrent(&mut self, node: Value) {
        let Op::Recurrent { recurrence, state } = &self.node(node).op else {
            return;
        };
        let (width, mut args) = (self.width(node), KernelArgs::default());
        args.bind("state", Access::WriteWords, Resource::State(*state));
        let mut params = params! { out: args.uint(self.start(ScratchBuffer::Value(node))) };
        let mut vector = |vector| args.uint(self.tables.constants.vector(vector));
        let scan = match recurrence {
            Recurrence::CausalConv(op) => {
                params.extend(
                    params! { weight: vector(&op.weight), bias: op.bias.as_ref().map(vector) },
                );
                params.extend(params! { width, taps: op.taps, x: self.view(&mut args, op.x) });
                // Each tap loads a weight and an input.
                let flops = 2 * F32_BYTES * BYTE_FLOPS * THREADS * op.taps;
                let grid = Grid::per_row(Rows::Tokens, width.div_ceil(THREADS), flops);
                return self.finish(args, "conv1d".into(), THREADS, params, grid);
            }
            Recurrence::SsmScan(op) => Scan {
                kind: "ssm",
                has_chunked_form: true,
                x: op.x,
                heads: op.a.len(),
                vector_inputs: &[("b", op.b), ("c", op.c)],
                scalar_inputs: &[("dt", op.dt)],
                params: params! { a: vector(&op.a), d: vector(&op.d) },
            },
            Recurrence::DeltaNet(op) => Scan {
                kind: "delta_net",
                has_chunked_form: false,
                x: op.value,
                heads: self.width(op.beta),
                vector_inputs: &[("query", op.query), ("key", op.key)],
                scalar_inputs: &[("log_decay", op.log_decay), ("beta", op.beta)],
                params: params! { scale: args.float(op.scale) },
            },
            Recurrence::Wkv(op) => Scan {
                kind: "wkv",
                has_chunked_form: false,
                x: op.value,
                heads: op.heads,
                vector_inputs: &[
                    ("receptance", op.receptance),
                    ("key", op.key),
                    ("decay", op.decay),
                ],
                scalar_inputs: &[],
                params: params! { bonus: vector(&op.bonus) },
            },
        };

        let (state_size, head_size) = (self.graph.states()[state.0] / width, width / scan.heads);
        let x = self.view(&mut args, scan.x);
        let mut named = |inputs: &[(&str, Value)]| {
            let input = |&(name, value): &(&str, Value)| {
                [params! { name }, self.view(&mut args, value)].concat()
            };
            inputs.iter().map(input).collect::<Vec<_>>()
        };
        params.extend(scan.params);
        params.extend(params! {
            kind: scan.kind,
            x,
            state_size,
            head_size,
            heads: scan.heads,
            vector_heads: self.width(scan.vector_inputs[0].1) / state_size,
            vector_inputs: named(scan.vector_inputs),
            scalar_inputs: named(scan.scalar_inputs),
        });
        let grid = |threads_per_channel: usize| {
            let workgroups = scan.heads * head_size.div_ceil(THREADS / threads_per_channel);
            let cost = Cost::PerToken(
                FLOPS_PER_STATE_VALUE * THREADS * state_size.div_ceil(threads_per_channel),
            );
            Grid {
                height: Height::Spans,
                cost,
                ..Grid::per_row(Rows::Tokens, workgroups, 0)
            }
        };
        let chunk_for = |padded: usize| {
            (HALF_SHARED_FLOATS / (scan.vector_inputs.len() * padded)).min(MAX_CHUNK)
        };
        let threads_per_channel = state_size
            .div_ceil(SCAN_REGISTERS)
            .next_power_of_two()
            .max(MIN_THREADS_PER_CHANNEL);
        let (mut sequential, op_name) = (grid(threads_per_channel), self.node(node).op.name());
        if scan.has_chunked_form && state_size <= MAX_CHUNKED_STATE {
            sequential.when = Condition::Decoding(true);
            let chunked = Grid {
                when: Condition::Decoding(false),
                ..grid(MIN_THREADS_PER_CHANNEL)
            };
            let own = params! {
                threads_per_channel: MIN_THREADS_PER_CHANNEL,
                chunk: chunk_for(state_size.next_power_of_two()),
            };
            self.finish(
                args.clone(),
                "ssm_chunk_scan".into(),
                THREADS,
                [params.clone(), own].concat(),
                chunked,
            );
        } else if scan.has_chunked_form {
            let reason = format!(
                "the chunked scan takes states of up to {MAX_CHUNKED_STATE}, and this is {state_size}"
            );
            self.prefill_falls_back("prefill scans one token at a time", reason);
        }
        let chunk = chunk_for(state_size.next_multiple_of(threads_per_channel));
        params.extend(params! { threads_per_channel, chunk });
        self.finish(args, format!("scan {op_name}"), THREADS, params, sequential);
    }
}
