//! The dispatches of ops with recurrent state.

use guanaco_graph::{Op, Recurrence, Rows, Value};

use super::DispatchBuilder;
use super::delta_chunks::MAX_DELTA_STATE;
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
/// The fewest threads that share a channel's state, and the number that do in `ssm_chunk_scan.wgsl`.
const MIN_THREADS_PER_CHANNEL: usize = 4;
/// The most values of state in one thread's registers, in the sequential scan.
const SCAN_REGISTERS: usize = 16;
/// The largest state of `ssm_chunk_scan.wgsl`, whose threads hold up to 64 values each.
const MAX_SSM_STATE: usize = 64 * MIN_THREADS_PER_CHANNEL;

/// The kernels that compute a scan by chunks, in prefill.
#[derive(Clone, Copy)]
enum ChunkedForm {
    Ssm,
    DeltaNet,
}

impl ChunkedForm {
    fn max_state(self) -> usize {
        match self {
            Self::Ssm => MAX_SSM_STATE,
            Self::DeltaNet => MAX_DELTA_STATE,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct ScanShape {
    pub heads: usize,
    pub head_size: usize,
    /// For each channel.
    pub state_size: usize,
    /// The inputs that have a vector as long as the state, and how many such vectors the first has.
    pub vector_inputs: usize,
    pub vector_heads: usize,
}

impl ScanShape {
    /// A workgroup for each span and each block of a head's `channels`.
    pub fn grid(self, channels: usize) -> Grid {
        let state_values = channels * self.state_size.next_multiple_of(THREADS / channels);
        Grid {
            height: Height::Spans,
            cost: Cost::PerToken(FLOPS_PER_STATE_VALUE * state_values),
            ..Grid::per_row(
                Rows::Tokens,
                self.heads * self.head_size.div_ceil(channels),
                0,
            )
        }
    }

    /// The tokens whose vectors, each of `padded` values, fit in shared memory.
    fn chunk(self, padded: usize) -> usize {
        (HALF_SHARED_FLOATS / (self.vector_inputs * padded)).min(MAX_CHUNK)
    }
}

/// What all of a scan's kernels take.
#[derive(Clone)]
pub(super) struct ScanDispatch {
    pub args: KernelArgs,
    pub params: TemplateParams,
}

/// A scan's inputs, by their names in the kernel.
struct Scan<'a> {
    /// Its update rule, in `kernels/scans`.
    rule: &'static str,
    chunked: Option<ChunkedForm>,
    x: Value,
    heads: usize,
    /// These have a vector as long as the state, for each head or group of heads.
    vector_inputs: &'a [(&'static str, Value)],
    /// These have one number for each head.
    scalar_inputs: &'a [(&'static str, Value)],
    /// A vector as long as the state for each head, even where heads share the other vectors.
    log_decays: Option<Value>,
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
        let graph = self.graph;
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
                rule: "ssm",
                chunked: Some(ChunkedForm::Ssm),
                x: op.x,
                heads: op.a.len(),
                vector_inputs: &[("b", op.b), ("c", op.c)],
                scalar_inputs: &[("dt", op.dt)],
                log_decays: None,
                params: params! { a: vector(&op.a), d: vector(&op.d) },
            },
            // The chunked form needs one decay for all of a head's state.
            Recurrence::DeltaNet(op) if graph.shape(op.log_decay) != graph.shape(op.beta) => Scan {
                rule: "delta_net",
                chunked: None,
                x: op.value,
                heads: self.width(op.beta),
                vector_inputs: &[("query", op.query), ("key", op.key)],
                scalar_inputs: &[("beta", op.beta)],
                log_decays: Some(op.log_decay),
                params: params! { scale: args.float(op.scale) },
            },
            Recurrence::DeltaNet(op) => Scan {
                rule: "delta_net",
                chunked: Some(ChunkedForm::DeltaNet),
                x: op.value,
                heads: self.width(op.beta),
                vector_inputs: &[("query", op.query), ("key", op.key)],
                scalar_inputs: &[("log_decay", op.log_decay), ("beta", op.beta)],
                log_decays: None,
                params: params! { scale: args.float(op.scale) },
            },
            Recurrence::Wkv(op) => Scan {
                rule: "wkv",
                chunked: None,
                x: op.value,
                heads: op.heads,
                vector_inputs: &[
                    ("receptance", op.receptance),
                    ("key", op.key),
                    ("decay", op.decay),
                ],
                scalar_inputs: &[],
                log_decays: None,
                params: params! { bonus: vector(&op.bonus) },
            },
        };

        let state_size = self.graph.states()[state.0] / width;
        let shape = ScanShape {
            heads: scan.heads,
            head_size: width / scan.heads,
            state_size,
            vector_inputs: scan.vector_inputs.len() + usize::from(scan.log_decays.is_some()),
            vector_heads: self.width(scan.vector_inputs[0].1) / state_size,
        };
        let x = self.view(&mut args, scan.x);
        let log_decays = scan.log_decays.map(|value| self.view(&mut args, value));
        let mut named = |inputs: &[(&str, Value)]| {
            let input = |&(name, value): &(&str, Value)| {
                [params! { name }, self.view(&mut args, value)].concat()
            };
            inputs.iter().map(input).collect::<Vec<_>>()
        };
        params.extend(scan.params);
        params.extend(params! {
            rule: scan.rule,
            x,
            log_decays,
            state_size,
            head_size: shape.head_size,
            heads: shape.heads,
            vector_heads: shape.vector_heads,
            vector_inputs: named(scan.vector_inputs),
            scalar_inputs: named(scan.scalar_inputs),
        });
        let dispatch = ScanDispatch { args, params };
        let chunked = scan
            .chunked
            .filter(|&form| self.can_chunk(form, state_size));
        match chunked {
            Some(ChunkedForm::Ssm) => self.ssm_chunks(shape, dispatch.clone()),
            Some(ChunkedForm::DeltaNet) => self.delta_chunks(node, shape, dispatch.clone()),
            None => {}
        }
        let when = chunked.map_or(Condition::Rows(1..=usize::MAX), |_| {
            Condition::Decoding(true)
        });
        self.sequential_scan(node, shape, dispatch, when);
    }

    /// If not, it reports the fallback.
    fn can_chunk(&mut self, form: ChunkedForm, state_size: usize) -> bool {
        let max = form.max_state();
        if state_size > max {
            let reason =
                format!("the chunked scan takes states of up to {max}, and this is {state_size}");
            self.prefill_falls_back("prefill scans one token at a time", reason);
        }
        state_size <= max
    }

    fn ssm_chunks(&mut self, shape: ScanShape, mut scan: ScanDispatch) {
        scan.params.extend(params! {
            threads_per_channel: MIN_THREADS_PER_CHANNEL,
            chunk: shape.chunk(shape.state_size.next_power_of_two()),
        });
        let grid = Grid {
            when: Condition::Decoding(false),
            ..shape.grid(THREADS / MIN_THREADS_PER_CHANNEL)
        };
        self.finish(
            scan.args,
            "ssm_chunk_scan".into(),
            THREADS,
            scan.params,
            grid,
        );
    }

    fn sequential_scan(
        &mut self,
        node: Value,
        shape: ScanShape,
        mut scan: ScanDispatch,
        when: Condition,
    ) {
        let threads_per_channel = shape
            .state_size
            .div_ceil(SCAN_REGISTERS)
            .next_power_of_two()
            .max(MIN_THREADS_PER_CHANNEL);
        let chunk = shape.chunk(shape.state_size.next_multiple_of(threads_per_channel));
        scan.params.extend(params! { threads_per_channel, chunk });
        let grid = Grid {
            when,
            ..shape.grid(THREADS / threads_per_channel)
        };
        let name = format!("scan {}", self.node(node).op.name());
        self.finish(scan.args, name, THREADS, scan.params, grid);
    }
}
