//! Dense matmuls through a vendor's library: the weights are dequantised to f16, a part at a time,
//! into scratch that follows the matmul's input rows.

use guanaco_graph::{Graph, Op};
use guanaco_quant::WeightType;

use super::{DispatchBuilder, MAX_MATVEC_BATCH, MatMuls, MatrixShard};
use crate::Capabilities;
use crate::kernel::params;
use crate::lower::cost::{BYTE_FLOPS, Cost, MMA_SPEEDUP};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::sizes::{F16_BYTES, F32_BYTES, GROUP_SIZE, MAX_GRID, MAX_THREADS};
use crate::native::Gemm;

/// The scratch takes at most this part of a binding: 256 MiB of 2 GiB, which holds the largest
/// matrices of a 27B model's layers whole.
const BINDING_PARTS: usize = 8;
/// Rows in a part are a multiple of this where they can be, which suits a library's tiles.
const PART_ROWS: usize = 256;
/// A thread of `dequantise_f16.wgsl` takes one group.
const GROUP_WORDS: usize = GROUP_SIZE * F16_BYTES / F32_BYTES;

fn row_words(input: MatMulInput) -> usize {
    input.inputs.div_ceil(GROUP_SIZE) * GROUP_WORDS
}

/// The most weight rows that are dequantised at once.
fn max_part_rows(input: MatMulInput, capabilities: &Capabilities) -> usize {
    let words = (capabilities.binding_bytes / (BINDING_PARTS * F32_BYTES) as u64) as usize;
    match words.min(MAX_GRID * MAX_THREADS * GROUP_WORDS) / row_words(input) {
        rows @ PART_ROWS.. => rows / PART_ROWS * PART_ROWS,
        rows => rows.max(1),
    }
}

/// The scratch that the matmuls of `input` need, in a plan for this many of its rows.
pub fn library_scratch_words(
    graph: &Graph,
    capabilities: &Capabilities,
    input: MatMulInput,
    rows: usize,
) -> usize {
    if !capabilities.has_library_gemm() || rows <= MAX_MATVEC_BATCH {
        return 0;
    }
    let outputs = graph.nodes().iter().filter_map(|node| {
        let Op::MatMul { x, matrix } = &node.op else {
            return None;
        };
        (*x == input.x && matrix.tensor.ty() != WeightType::F32).then(|| matrix.outputs())
    });
    outputs
        .max()
        .unwrap_or(0)
        .min(max_part_rows(input, capabilities))
        * row_words(input)
}

impl DispatchBuilder<'_> {
    /// The input's f16 copy must have been made.
    pub(super) fn library_matmul(&mut self, matmuls: &MatMuls, shard: &MatrixShard) {
        let (input, capacity) = (matmuls.input, self.capacity.of(matmuls.rows));
        let layout = InputLayout::new(input.inputs, self.capabilities);
        let x = self.start(ScratchBuffer::MatMulInput(input));
        let scratch = x + capacity * layout.words();
        let out = self.start(ScratchBuffer::Value(shard.result))
            + self.tables.shards.0[shard.index].rows.start;
        let grid = |width, height, flops| Grid {
            when: Condition::Rows(matmuls.min_tile_batch..=usize::MAX),
            height,
            cost: Cost::Fixed(flops),
            ..Grid::per_row(matmuls.rows, width, 0)
        };

        let part_rows = max_part_rows(input, self.capabilities);
        for first in (0..shard.outputs).step_by(part_rows) {
            let outputs = part_rows.min(shard.outputs - first);
            let mut args = KernelArgs::default();
            args.bind("matmul_inputs", Access::WriteWords, Resource::MatMulInputs);
            let params = params! {
                shards: vec![self.decoder_params(&mut args, 0, shard.index)],
                inputs: input.inputs,
                groups: layout.groups(),
                first_row: args.uint(first),
                rows: args.uint(outputs),
                out: args.uint(scratch / 4),
            };
            // A library's product cannot be launched in slices, so its cost is counted here.
            let flops = MAX_THREADS
                * GROUP_SIZE
                * (2 * F16_BYTES * BYTE_FLOPS + 2 * capacity / MMA_SPEEDUP);
            let width = (outputs * layout.groups()).div_ceil(MAX_THREADS);
            let name = format!("dequantise_f16 {}", shard.matrix.tensor.ty().name());
            self.finish(
                args,
                name,
                MAX_THREADS,
                params,
                grid(width, Height::One, flops),
            );

            let gemm = Gemm {
                outputs: outputs as u32,
                inputs: (layout.groups() * GROUP_SIZE) as u32,
                weights_at: scratch as u32,
                inputs_at: (x + layout.f16_at()) as u32,
                input_stride: (layout.words() * F32_BYTES / F16_BYTES) as u32,
                results_at: (out + first) as u32,
                result_stride: shard.matrix.outputs() as u32,
            };
            let mut args = KernelArgs::default();
            args.bind("matmul_inputs", Access::ReadVec4, Resource::MatMulInputs);
            for word in gemm.to_args() {
                args.uint(word as usize);
            }
            self.finish(
                args,
                Gemm::NAME.into(),
                1,
                vec![],
                grid(1, Height::Blocks(1), 0),
            );
        }

        let mut args = KernelArgs::default();
        args.bind("matmul_inputs", Access::ReadWords, Resource::MatMulInputs);
        let first_output = self.tables.shards.0[shard.index].rows.start;
        let constants = &mut self.tables.constants;
        let bias = shard.matrix.bias.as_ref();
        let params = params! {
            inverse_scale_at: args.uint(x + layout.inverse_scale_at()),
            input_words: args.uint(layout.words()),
            scale: args.uint(constants.scales(shard.matrix)),
            bias: args.uint(bias.map_or(0, |bias| constants.vector(bias) + first_output)),
            out: args.uint(out),
            outputs: args.uint(shard.outputs),
            stride: args.uint(shard.matrix.outputs()),
        };
        let (width, flops) = (
            shard.outputs.div_ceil(MAX_THREADS),
            2 * MAX_THREADS * F32_BYTES * BYTE_FLOPS,
        );
        let grid = grid(width, Height::Blocks(1), flops);
        self.finish(args, "finish_gemm".into(), MAX_THREADS, params, grid);
    }
}
