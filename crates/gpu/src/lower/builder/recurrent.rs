//! The calls that carry state from token to token.

use guanaco_graph::{Op, Recurrence, Rows, Value};

use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::lower::cost::{BYTE_FLOPS, Cost};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::schedule::ScratchBuffer;

const THREADS: usize = 128;
/// The most cells of state in one thread's registers.
const CELLS: usize = 16;
/// What one token costs a cell, with its reads of shared memory.
const CELL_FLOPS: usize = 16;
/// The part of shared memory that holds a chunk's vectors.
const CHUNK_FLOATS: usize = 4096;
/// The largest state that four threads hold in `chunks.wgsl`.
const MOST_CHUNKED: usize = 256;

/// A scan's inputs, by their names in the kernel.
struct Scan<'a> {
    x: Value,
    heads: usize,
    along_state: &'a [(&'static str, Value)],
    per_head: &'a [(&'static str, Value)],
    parameters: TemplateParams,
}

impl DispatchBuilder<'_> {
    pub(super) fn recur(&mut self, node: Value) {
        let Op::Recurrent { recurrence, state } = &self.node(node).op else { return };
        let (width, mut args) = (self.width(node), KernelArgs::default());
        args.bind("state", Access::WriteWords, Resource::State(*state));
        let mut params = params! { out: args.arg(self.start(ScratchBuffer::Value(node))) };
        let mut vector = |vector| args.arg(self.tables.constants.vector(vector));
        let scan = match recurrence {
            Recurrence::CausalConv(op) => {
                params.extend(params! { weight: vector(&op.weight), bias: op.bias.as_ref().map(vector) });
                params.extend(params! { width, taps: op.taps, x: self.view(&mut args, op.x, 0) });
                let flops = 8 * BYTE_FLOPS * THREADS * op.taps;
                let grid = Grid::per_row(Rows::Tokens, width.div_ceil(THREADS), flops);
                return self.finish(args, "convolve".into(), THREADS, params, grid);
            }
            Recurrence::SsmScan(op) => Scan {
                x: op.x,
                heads: op.a.len(),
                along_state: &[("b", op.b), ("c", op.c)],
                per_head: &[("dt", op.dt)],
                parameters: params! { a: vector(&op.a), d: vector(&op.d) },
            },
            Recurrence::DeltaNet(op) => Scan {
                x: op.value,
                heads: self.width(op.beta),
                along_state: &[("query", op.query), ("key", op.key)],
                per_head: &[("log_decay", op.log_decay), ("beta", op.beta)],
                parameters: params! { scale: args.float(op.scale) },
            },
            Recurrence::Wkv(op) => Scan {
                x: op.value,
                heads: op.heads,
                along_state: &[("receptance", op.receptance), ("key", op.key), ("decay", op.decay)],
                per_head: &[],
                parameters: params! { bonus: vector(&op.bonus) },
            },
        };

        let (size, head_size) = (self.graph.states()[state.0] / width, width / scan.heads);
        let team_size = size.div_ceil(CELLS).next_power_of_two().max(4);
        let staged_per_token = scan.along_state.len() * size.next_multiple_of(team_size);
        let x = self.view(&mut args, scan.x, 0);
        let mut named = |inputs: &[(&str, Value)]| {
            let input =
                |&(name, value): &(&str, Value)| [params! { name }, self.view(&mut args, value, 0)].concat();
            inputs.iter().map(input).collect::<Vec<_>>()
        };
        let kind = self.node(node).op.name();
        params.extend(scan.parameters);
        params.extend(params! {
            kind,
            x,
            size,
            head_size,
            heads: scan.heads,
            vectors: self.width(scan.along_state[0].1) / size,
            along_state: named(scan.along_state),
            per_head: named(scan.per_head),
        });
        let grid = |team_size: usize| {
            let workgroups = scan.heads * head_size.div_ceil(THREADS / team_size);
            let cost = Cost::PerToken(CELL_FLOPS * THREADS * size.div_ceil(team_size));
            Grid { height: Height::Spans, cost, ..Grid::per_row(Rows::Tokens, workgroups, 0) }
        };
        let mut stepwise = grid(team_size);
        if matches!(recurrence, Recurrence::SsmScan(_)) && size <= MOST_CHUNKED {
            stepwise.when = Condition::Decoding(true);
            let chunked = Grid { when: Condition::Decoding(false), ..grid(4) };
            let params = [params.clone(), params! { chunk: if size <= 128 { 16 } else { 8 } }].concat();
            self.finish(args.clone(), format!("chunks {kind}"), THREADS, params, chunked);
        } else if matches!(recurrence, Recurrence::SsmScan(_)) {
            let reason = format!("the chunked scan takes states of up to {MOST_CHUNKED}, and this is {size}");
            self.prefill_falls_back("prefill scans one token at a time", reason);
        }
        params.extend(params! { team_size, chunk: (CHUNK_FLOATS / staged_per_token).min(16) });
        self.finish(args, format!("scan {kind}"), THREADS, params, stepwise);
    }
}
