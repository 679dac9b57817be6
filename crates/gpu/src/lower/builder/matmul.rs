//! The dispatches that read large weights: matmuls, the grouping that experts' matmuls need, and
//! embedding lookups.

use guanaco_graph::{Matrix, Op, Rows, Value};
use guanaco_quant::WeightType;

use super::DispatchBuilder;
use crate::kernel::{TemplateParam, TemplateParams, params};
use crate::lower::arena::{max_expert_tiles, routing_shape};
use crate::lower::cost::{BYTE_FLOPS, Cost, MMA_SPEEDUP};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::sizes::{
    F16_BYTES, F16_ROW_PADDING, F32_BYTES, GROUP_SIZE, MAX_GRID, MAX_THREADS, MMA_SIZE, WARP,
    threads_for,
};
use crate::lower::weights::family;
use crate::metadata::count_field;

/// In a workgroup of every kernel but the tensor cores'.
const THREADS: usize = 4 * WARP;
/// In a tile. One thread dequantises each output's weights, or with tensor cores two do.
const TILE_OUTPUTS: usize = THREADS;
/// The weight rows that a mat-vec's thread works on, as the components of a vec4.
pub const MATVEC_ROWS: usize = 4;
/// The tokens that share a mat-vec's weights, if there are several. Each takes a vec4 of registers.
const MATVEC_TOKENS: usize = 4;
/// Above this many tokens, tiles take over from mat-vecs.
const MAX_MATVEC_BATCH: usize = 16;
/// Tokens in a tile. The f32 kernel then has 8 x 8 sums in each thread's registers.
const TILE_TOKENS: usize = 64;
/// Pairs in one expert's tile. An expert gets few of a batch's tokens, so its tile is smaller.
pub const EXPERT_TILE: usize = 32;
/// A listed tile is its expert, its first pair and its count of pairs.
const EXPERT_TILE_WORDS: usize = 3;
/// Every device has 8 storage bindings, and 4 are for metadata, activations, constants and inputs.
const MAX_SHARDS: usize = 8 - 4;

/// Tokens in a tile on tensor cores: for small batches, where that gives more workgroups, and
/// others.
const MMA_TILE_TOKENS: [usize; 2] = [2 * MMA_SIZE, 8 * MMA_SIZE];
/// Up to here, small tiles cover fewer rows than one large tile would.
const MAX_SMALL_MMA_BATCH: usize = MMA_TILE_TOKENS[1] - MMA_TILE_TOKENS[0];
/// The groups of inputs in a stage of `matmul_tile_mma.wgsl`, so that each thread dequantises one.
pub const MMA_STAGE_GROUPS: usize = MAX_THREADS / TILE_OUTPUTS;
/// A warp stores 8 consecutive sums in each row at a time, so rows start 8 banks apart.
const MMA_SUM_PADDING: usize = 8;
/// What `matmul_tile_mma.wgsl` takes with its larger tile, which is 90 KiB.
pub const MMA_SHARED_BYTES: usize = {
    let (tokens, stride) = (
        MMA_TILE_TOKENS[1],
        MMA_STAGE_GROUPS * GROUP_SIZE + F16_ROW_PADDING,
    );
    let double_buffered_tiles = 2 * (TILE_OUTPUTS + tokens) * stride;
    let sum_tile = 2 * MMA_SIZE * (TILE_OUTPUTS + MMA_SUM_PADDING);
    let pairs_and_scales = 2 * tokens;
    F16_BYTES * double_buffered_tiles + F32_BYTES * (sum_tile + pairs_and_scales)
};

/// The words of a routing's list of tiles, after which its sorted pairs follow.
pub fn expert_tile_list_words(pairs: usize, experts: usize) -> usize {
    1 + EXPERT_TILE_WORDS * max_expert_tiles(pairs, experts)
}

/// One shard of one of a phase's matrices.
struct MatrixShard<'a> {
    result: Value,
    matrix: &'a Matrix,
    /// Among the program's shards.
    index: usize,
    outputs: usize,
}

impl MatrixShard<'_> {
    /// F32 weights are routers and the like, whose results should not depend on the batch.
    fn allows_f16(&self) -> bool {
        self.matrix.tensor.ty() != WeightType::F32
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    MatVec,
    Tile,
    MmaTile,
}

struct Variant {
    form: Form,
    /// Pairs for one workgroup.
    tokens: usize,
    grid: Grid,
}

impl<'a> DispatchBuilder<'a> {
    pub(super) fn matmuls(
        &mut self,
        input: MatMulInput,
        routing: Option<Value>,
        results: &[Value],
    ) {
        let mut shards = vec![];
        for &result in results {
            let (Op::MatMul { matrix, .. } | Op::ExpertMatMul { matrix, .. }) =
                &self.node(result).op
            else {
                continue;
            };
            for index in self.tables.shards.of(&matrix.tensor, self.capabilities) {
                let outputs = self.tables.shards.0[index].rows.len().min(matrix.outputs());
                shards.push(MatrixShard {
                    result,
                    matrix,
                    index,
                    outputs,
                });
            }
        }
        let rows = self.node(input.x).rows;
        let variant = |form, tokens, range, height| {
            let grid = Grid {
                when: Condition::Rows(range),
                height,
                ..Grid::per_row(rows, 0, 0)
            };
            Variant { form, tokens, grid }
        };
        let tiled = routing.map_or(MAX_MATVEC_BATCH + 1, |routing| {
            self.min_expert_tile_batch(routing)
        });
        let variants = match routing {
            None => {
                let dense =
                    |form, tokens, range| variant(form, tokens, range, Height::Blocks(tokens));
                vec![
                    variant(Form::MatVec, 1, 1..=1, Height::One),
                    dense(Form::MatVec, MATVEC_TOKENS, 2..=tiled - 1),
                    dense(Form::Tile, TILE_TOKENS, tiled..=usize::MAX),
                    dense(
                        Form::MmaTile,
                        MMA_TILE_TOKENS[0],
                        tiled..=MAX_SMALL_MMA_BATCH,
                    ),
                    dense(
                        Form::MmaTile,
                        MMA_TILE_TOKENS[1],
                        MAX_SMALL_MMA_BATCH + 1..=usize::MAX,
                    ),
                ]
            }
            Some(routing) => {
                let (experts, top_k) = routing_shape(self.graph, routing);
                let tile = |form| {
                    variant(
                        form,
                        EXPERT_TILE,
                        tiled..=usize::MAX,
                        Height::Tiles { top_k, experts },
                    )
                };
                let few = variant(Form::MatVec, 1, 1..=tiled - 1, Height::Pairs { top_k });
                vec![few, tile(Form::Tile), tile(Form::MmaTile)]
            }
        };
        let uses_mma = self.capabilities.suits_mma();
        let tile_of = |shard: &MatrixShard| {
            if uses_mma && shard.allows_f16() {
                Form::MmaTile
            } else {
                Form::Tile
            }
        };
        if shards.iter().any(|shard| tile_of(shard) == Form::MmaTile) {
            self.convert_f16(input, rows, Condition::Rows(tiled..=usize::MAX));
        }
        for variant in variants {
            let takes =
                |shard: &&MatrixShard| [Form::MatVec, tile_of(shard)].contains(&variant.form);
            self.matmul_variant(
                input,
                routing,
                &shards.iter().filter(takes).collect::<Vec<_>>(),
                &variant,
            );
        }
    }

    fn convert_f16(&mut self, input: MatMulInput, rows: Rows, when: Condition) {
        let (mut args, width) = (KernelArgs::default(), self.width(input.x) / input.inputs);
        args.bind("matmul_inputs", Access::WriteWords, Resource::MatMulInputs);
        let layout = InputLayout::new(input.inputs, self.capabilities);
        let params = params! {
            input: layout.params(),
            x: args.uint(self.start(ScratchBuffer::MatMulInput(input)) / 4),
            inputs_per_row: args.uint(width),
        };
        let threads = threads_for(layout.groups() * GROUP_SIZE / 8);
        let grid = Grid {
            when,
            ..Grid::per_row(rows, width, F32_BYTES * BYTE_FLOPS * layout.words())
        };
        self.finish(args, "convert_f16".into(), threads, params, grid);
    }

    /// The batch size from which experts use tiles: where they average more than two tokens each.
    fn min_expert_tile_batch(&self, routing: Value) -> usize {
        let (experts, top_k) = routing_shape(self.graph, routing);
        (2 * experts).max(MAX_MATVEC_BATCH) / top_k + 2
    }

    fn matmul_variant(
        &mut self,
        input: MatMulInput,
        routing: Option<Value>,
        shards: &[&MatrixShard],
        variant: &Variant,
    ) {
        let layout = InputLayout::new(input.inputs, self.capabilities);
        // About two groups for each thread, and a thread to store each of the rows' outputs.
        let threads_per_row = (layout.groups().next_power_of_two() / 2).clamp(MATVEC_ROWS, THREADS);
        let (is_tile, uses_mma) = (variant.form != Form::MatVec, variant.form == Form::MmaTile);
        let block = if is_tile {
            TILE_OUTPUTS
        } else {
            THREADS / threads_per_row * MATVEC_ROWS
        };
        let coopmat_size = |shard: &MatrixShard| {
            let suits = is_tile && shard.allows_f16();
            self.capabilities
                .coopmat_size
                .filter(|_| suits)
                .map(|coopmat_size| coopmat_size as usize)
        };
        // Each has its size of cooperative matrices, its count of workgroups along x, and its
        // shards.
        let mut dispatches: Vec<(Option<usize>, usize, Vec<&MatrixShard>)> = vec![];
        for &shard in shards {
            let blocks = shard.outputs.div_ceil(block);
            let has_room = |(own, width, shards): &&mut (_, usize, Vec<_>)| {
                *own == coopmat_size(shard)
                    && width + blocks <= MAX_GRID
                    && shards.len() < MAX_SHARDS
            };
            match dispatches.iter_mut().find(has_room) {
                Some((_, width, shards)) => {
                    *width += blocks;
                    shards.push(shard);
                }
                None => dispatches.push((coopmat_size(shard), blocks, vec![shard])),
            }
        }

        for (coopmat_size, width, shards) in dispatches {
            let mut args = KernelArgs::default();
            args.bind("matmul_inputs", Access::ReadVec4, Resource::MatMulInputs);
            let mut first_block = 0;
            let shard_list = shards.iter().enumerate().map(|(index, shard)| {
                let blocks = first_block..first_block + shard.outputs.div_ceil(block);
                first_block = blocks.end;
                let mut params = self.shard_params(&mut args, index, shard);
                params.extend(
                    params! { first_block: args.uint(blocks.start), blocks: args.uint(blocks.len()) },
                );
                params
            });
            let shard_list: Vec<_> = shard_list.collect();
            let mut params = params! {
                shards: shard_list,
                coopmat_size,
                uses_mma,
                strips: coopmat_size.map(|coopmat_size| self.strips(coopmat_size)),
                threads_per_row,
                tokens: variant.tokens,
                int8: self.capabilities.int8_dot,
                inputs: input.inputs,
                input: layout.params(),
                x: args.uint(self.start(ScratchBuffer::MatMulInput(input)) / 4),
                count_field: args.uint(count_field(variant.grid.rows)),
                has_experts: routing.is_some(),
            };
            if uses_mma {
                params.extend(params! { tile_outputs: TILE_OUTPUTS, stage_groups: MMA_STAGE_GROUPS, sum_row_padding: MMA_SUM_PADDING });
            }
            if let Some(routing) = routing {
                let shares_input = self.width(input.x) == input.inputs;
                let pairs_per_input = if shares_input {
                    routing_shape(self.graph, routing).1
                } else {
                    1
                };
                params.extend(params! { pairs_per_input: args.uint(pairs_per_input) });
                params.extend(self.routing_params(&mut args, routing));
            }
            let mut name = String::from(if is_tile { "matmul_tile" } else { "matvec" });
            shards
                .iter()
                .for_each(|shard| name += &format!(" {}", shard.matrix.tensor.ty()));
            name += &if routing.is_some() {
                " experts".into()
            } else {
                format!(" x{}", variant.tokens)
            };
            let threads = if uses_mma { MAX_THREADS } else { THREADS };
            let flops =
                2 * block * variant.tokens * input.inputs / if uses_mma { MMA_SPEEDUP } else { 1 };
            let row_bytes = shards
                .iter()
                .map(|shard| shard.matrix.tensor.row_bytes())
                .max()
                .unwrap_or(0);
            let cost = Cost::Fixed(Cost::roofline(flops, block * row_bytes));
            self.finish(
                args,
                name,
                threads,
                params,
                Grid {
                    width,
                    cost,
                    ..variant.grid.clone()
                },
            );
        }
    }

    /// How many outputs a subgroup of `matmul_tile_coopmat.wgsl` takes, for each subgroup size that
    /// the driver may choose, from 32 on. Any strip is right at any size, but one narrower than the
    /// subgroup takes several passes, which repeat the dequantising of weights.
    fn strips(&self, coopmat_size: usize) -> Vec<TemplateParam> {
        let [min, max] = self
            .capabilities
            .subgroups
            .map_or([WARP; 2], |sizes| sizes.map(|size| size as usize));
        let [first, last] =
            [WARP.clamp(min, max), max].map(|size| size.clamp(coopmat_size, TILE_OUTPUTS));
        // More than four matrices across would not fit in registers.
        (first.ilog2()..=last.min(4 * coopmat_size).max(first).ilog2())
            .map(|log| TemplateParam::from(1usize << log))
            .collect()
    }

    fn decoder_params(
        &mut self,
        args: &mut KernelArgs,
        index: usize,
        shard: usize,
    ) -> TemplateParams {
        let stored = &self.tables.shards.0[shard];
        let (ty, alignment) = (stored.tensor.ty(), stored.alignment());
        let access = if alignment == 16 {
            Access::ReadVec4
        } else {
            Access::ReadWords
        };
        args.bind(&format!("w{index}_bytes"), access, Resource::Weights(shard));
        params! {
            type: ty.name(),
            family: family(ty),
            alignment,
            block_groups: ty.block_values() / GROUP_SIZE,
            block_bytes: ty.block_bytes(),
            row_bytes: stored.tensor.row_bytes(),
            codebook: args.uint(self.tables.constants.codebook(ty)),
            offset: args.shard_offset(shard),
        }
    }

    fn shard_params(
        &mut self,
        args: &mut KernelArgs,
        index: usize,
        shard: &MatrixShard,
    ) -> TemplateParams {
        let (matrix, rows) = (shard.matrix, self.tables.shards.0[shard.index].rows.clone());
        let (first_expert, first_output) =
            (rows.start / matrix.outputs(), rows.start % matrix.outputs());
        let constants = &mut self.tables.constants;
        let bias = matrix
            .bias
            .as_ref()
            .map_or(0, |bias| constants.vector(bias) + first_output);
        let scales = constants.scales(matrix);
        let mut params = self.decoder_params(args, index, shard.index);
        params.extend(params! {
            first_expert: args.uint(first_expert),
            experts: args.uint(rows.len().div_ceil(matrix.outputs())),
            outputs: args.uint(shard.outputs),
            out: args.uint(self.start(ScratchBuffer::Value(shard.result)) + first_output),
            stride: args.uint(matrix.outputs()),
            scales: args.uint(scales),
            bias: args.uint(bias),
        });
        params
    }

    fn routing_params(&self, args: &mut KernelArgs, routing: Value) -> TemplateParams {
        let (experts, top_k) = routing_shape(self.graph, routing);
        let tiles = self.start(ScratchBuffer::ExpertGroups(routing));
        let max_pairs = self.capacity.of(self.node(routing).rows) * top_k;
        params! {
            routing: args.uint(self.start(ScratchBuffer::Value(routing))),
            tiles: args.uint(tiles),
            sorted_pairs: args.uint(tiles + expert_tile_list_words(max_pairs, experts)),
            tile_words: EXPERT_TILE_WORDS,
        }
    }

    pub(super) fn group_by_expert(&mut self, routing: Value) {
        let ((experts, top_k), rows) =
            (routing_shape(self.graph, routing), self.node(routing).rows);
        let mut args = KernelArgs::default();
        let mut params = self.routing_params(&mut args, routing);
        params.extend(params! {
            // Rounded up, so that most models share one kernel.
            max_experts: experts.next_power_of_two().max(512),
            experts: args.uint(experts),
            tokens: EXPERT_TILE,
            top_k: args.uint(top_k),
            count_field: args.uint(count_field(rows)),
        });
        let when = Condition::Rows(self.min_expert_tile_batch(routing)..=usize::MAX);
        // Each pair is read twice and written once, and may start a tile: about four words.
        let cost = Cost::PerToken(4 * F32_BYTES * BYTE_FLOPS * top_k);
        let grid = Grid {
            when,
            height: Height::One,
            cost,
            ..Grid::per_row(rows, 1, 0)
        };
        self.finish(args, "group_by_expert".into(), MAX_THREADS, params, grid);
    }

    pub(super) fn embed(&mut self, node: Value) {
        const THREADS: usize = 2 * WARP;
        let Op::Embed { table, by } = &self.node(node).op else {
            return;
        };
        for shard in self.tables.shards.of(table, self.capabilities) {
            let (mut args, rows) = (
                KernelArgs::default(),
                self.tables.shards.0[shard].rows.clone(),
            );
            let params = params! {
                shards: vec![self.decoder_params(&mut args, 0, shard)],
                inputs: table.cols(),
                lookup_field: args.uint(self.tables.per_row.lookup_field(*by)),
                first_row: args.uint(rows.start),
                rows: args.uint(rows.len()),
                out: args.uint(self.start(ScratchBuffer::Value(node))),
            };
            // Each value is at most an f32 to load, and one to store.
            let flops = 2 * F32_BYTES * BYTE_FLOPS * GROUP_SIZE * THREADS;
            let grid = Grid::per_row(
                Rows::Tokens,
                table.cols().div_ceil(GROUP_SIZE * THREADS),
                flops,
            );
            self.finish(args, format!("embed {}", table.ty()), THREADS, params, grid);
        }
    }
}
