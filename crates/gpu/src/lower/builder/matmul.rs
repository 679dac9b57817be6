//! Calls that read large weights: products, the grouping that routed ones need, and lookups.

use guanaco_graph::{Matrix, Op, Rows, Value};
use guanaco_quant::WeightType;

use super::DispatchBuilder;
use crate::kernel::{TemplateParam, TemplateParams, params};
use crate::lower::arena::{max_expert_tiles, routing_shape};
use crate::lower::cost::{BYTE_FLOPS, Cost, WIDE_SPEEDUP};
use crate::lower::dispatch::{Access, Condition, Grid, Height, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::weights::family;

/// Pairs in one expert's tile.
pub const EXPERT_TILE: usize = 32;
const DENSE_TILE: usize = 64;
const THREADS: usize = 128;
/// Tokens in a wide tile. Few rows take the smaller one, which gives more workgroups.
const WIDE_TILES: [usize; 2] = [32, 128];
const MOST_SMALL_WIDE_ROWS: usize = 96;
/// Above this many tokens, tiles take over from mat-vecs.
const MOST_MATVEC_ROWS: usize = 16;
/// Each takes a binding.
const MOST_PARTS: usize = 4;

/// One part of one of a phase's matrices.
struct Piece<'a> {
    result: Value,
    matrix: &'a Matrix,
    part: usize,
    outputs: usize,
}

impl Piece<'_> {
    /// F32 weights are routers and the like, whose results should not depend on the batch.
    fn suits_matrices(&self) -> bool {
        self.matrix.tensor.ty() != WeightType::F32
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    MatVec,
    Tile,
    WideTile,
}

struct Variant {
    form: Form,
    /// Pairs for one workgroup.
    tokens: usize,
    grid: Grid,
}

/// What `batch` holds the count of these rows in.
fn count_field(rows: Rows) -> usize {
    usize::from(rows == Rows::Outputs)
}

impl<'a> DispatchBuilder<'a> {
    pub(super) fn products(&mut self, staged: MatMulInput, routing: Option<Value>, results: &[Value]) {
        let mut pieces = vec![];
        for &result in results {
            let (Op::MatMul { matrix, .. } | Op::ExpertMatMul { matrix, .. }) = &self.node(result).op else {
                continue;
            };
            for part in self.tables.shards.of(&matrix.tensor, self.capabilities) {
                let outputs = self.tables.shards.0[part].rows.len().min(matrix.outputs());
                pieces.push(Piece { result, matrix, part, outputs });
            }
        }
        let rows = self.node(staged.x).rows;
        let variant = |form, tokens, range, height| {
            let grid = Grid { when: Condition::Rows(range), height, ..Grid::per_row(rows, 0, 0) };
            Variant { form, tokens, grid }
        };
        let tiled = routing.map_or(MOST_MATVEC_ROWS + 1, |routing| self.grouped_from(routing));
        let variants = match routing {
            None => {
                let dense = |form, tokens, range| variant(form, tokens, range, Height::Blocks(tokens));
                vec![
                    variant(Form::MatVec, 1, 1..=1, Height::One),
                    dense(Form::MatVec, 4, 2..=tiled - 1),
                    dense(Form::Tile, DENSE_TILE, tiled..=usize::MAX),
                    dense(Form::WideTile, WIDE_TILES[0], tiled..=MOST_SMALL_WIDE_ROWS),
                    dense(Form::WideTile, WIDE_TILES[1], MOST_SMALL_WIDE_ROWS + 1..=usize::MAX),
                ]
            }
            Some(routing) => {
                let (experts, top_k) = routing_shape(self.graph, routing);
                let tile =
                    |form| variant(form, EXPERT_TILE, tiled..=usize::MAX, Height::Tiles { top_k, experts });
                let few = variant(Form::MatVec, 1, 1..=tiled - 1, Height::Pairs { top_k });
                vec![few, tile(Form::Tile), tile(Form::WideTile)]
            }
        };
        let is_wide = self.capabilities.is_wide();
        let tile_of =
            |piece: &Piece| if is_wide && piece.suits_matrices() { Form::WideTile } else { Form::Tile };
        if pieces.iter().any(|piece| tile_of(piece) == Form::WideTile) {
            self.narrow(staged, rows, Condition::Rows(tiled..=usize::MAX));
        }
        for variant in variants {
            let takes = |piece: &&Piece| [Form::MatVec, tile_of(piece)].contains(&variant.form);
            self.product_variant(staged, routing, &pieces.iter().filter(takes).collect::<Vec<_>>(), &variant);
        }
    }

    fn narrow(&mut self, staged: MatMulInput, rows: Rows, when: Condition) {
        let (mut args, width) = (KernelArgs::default(), self.width(staged.x) / staged.inputs);
        args.bind("staged", Access::WriteWords, Resource::MatMulInputs);
        let operand = InputLayout::new(staged.inputs, self.capabilities);
        let params = params! {
            operand: operand.params(),
            x: args.arg(self.start(ScratchBuffer::MatMulInput(staged)) / 4),
            per_row: args.arg(width),
        };
        let threads = (4 * operand.groups()).next_power_of_two().clamp(32, 256);
        let grid = Grid { when, ..Grid::per_row(rows, width, 4 * BYTE_FLOPS * operand.words()) };
        self.finish(args, "narrow".into(), threads, params, grid);
    }

    /// The row count from which experts meet enough tokens each to be worth a tile.
    fn grouped_from(&self, routing: Value) -> usize {
        let (experts, top_k) = routing_shape(self.graph, routing);
        (2 * experts).max(MOST_MATVEC_ROWS) / top_k + 2
    }

    fn product_variant(
        &mut self,
        staged: MatMulInput,
        routing: Option<Value>,
        pieces: &[&Piece],
        variant: &Variant,
    ) {
        let operand = InputLayout::new(staged.inputs, self.capabilities);
        let team_size = (operand.groups().next_power_of_two() / 2).clamp(4, THREADS);
        let (is_tile, is_wide) = (variant.form != Form::MatVec, variant.form == Form::WideTile);
        let block = if is_tile { THREADS } else { THREADS / team_size * 4 };
        let side = |piece: &Piece| {
            let suits = is_tile && piece.suits_matrices();
            self.capabilities.coopmat_size.filter(|_| suits).map(|side| side as usize)
        };
        let mut dispatches: Vec<(Option<usize>, usize, Vec<&Piece>)> = vec![];
        for &piece in pieces {
            let blocks = piece.outputs.div_ceil(block);
            let has_room = |(own, width, pieces): &&mut (_, usize, Vec<_>)| {
                *own == side(piece) && width + blocks <= 65_535 && pieces.len() < MOST_PARTS
            };
            match dispatches.iter_mut().find(has_room) {
                Some((_, width, pieces)) => {
                    *width += blocks;
                    pieces.push(piece);
                }
                None => dispatches.push((side(piece), blocks, vec![piece])),
            }
        }

        for (side, width, pieces) in dispatches {
            let mut args = KernelArgs::default();
            args.bind("staged", Access::ReadVec4, Resource::MatMulInputs);
            let mut first_block = 0;
            let parts = pieces.iter().enumerate().map(|(index, piece)| {
                let blocks = first_block..first_block + piece.outputs.div_ceil(block);
                first_block = blocks.end;
                let mut params = self.piece_terms(&mut args, index, piece);
                params
                    .extend(params! { first_block: args.arg(blocks.start), blocks: args.arg(blocks.len()) });
                params
            });
            let parts: Vec<_> = parts.collect();
            let mut params = params! {
                parts,
                side,
                is_wide,
                strips: side.map(|side| self.strips(side)),
                team_size,
                tokens: variant.tokens,
                int8: self.capabilities.int8_dot,
                inputs: staged.inputs,
                operand: operand.params(),
                x: args.arg(self.start(ScratchBuffer::MatMulInput(staged)) / 4),
                count: args.arg(count_field(variant.grid.rows)),
                routed: routing.is_some(),
            };
            if let Some(routing) = routing {
                let shares_input = self.width(staged.x) == staged.inputs;
                let sharing = if shares_input { routing_shape(self.graph, routing).1 } else { 1 };
                params.extend(params! { sharing: args.arg(sharing) });
                params.extend(self.routing_terms(&mut args, routing));
            }
            let mut name = String::from(if is_tile { "tile" } else { "matvec" });
            pieces.iter().for_each(|piece| name += &format!(" {}", piece.matrix.tensor.ty()));
            name += &if routing.is_some() { " experts".into() } else { format!(" x{}", variant.tokens) };
            let threads = if is_wide { 2 * THREADS } else { THREADS };
            let flops = 2 * block * variant.tokens * staged.inputs / if is_wide { WIDE_SPEEDUP } else { 1 };
            let row_bytes = pieces.iter().map(|piece| piece.matrix.tensor.row_bytes()).max().unwrap_or(0);
            let cost = Cost::Fixed(Cost::roofline(flops, block * row_bytes));
            self.finish(args, name, threads, params, Grid { width, cost, ..variant.grid.clone() });
        }
    }

    /// How many outputs a subgroup of `tile_matrices.wgsl` takes, for each size that the driver may choose, from
    /// 32 on. Any strip is right at any size, but one narrower than the subgroup repeats the decoding of weights.
    fn strips(&self, side: usize) -> Vec<TemplateParam> {
        let [least, most] = self.capabilities.subgroups.unwrap_or([32; 2]);
        let [first, last] = [32.clamp(least, most), most].map(|size| (size as usize).clamp(side, THREADS));
        // More than four matrices across would not fit in registers.
        (first.ilog2()..=last.min(4 * side).max(first).ilog2())
            .map(|log| TemplateParam::from(1usize << log))
            .collect()
    }

    fn decoder_terms(&mut self, args: &mut KernelArgs, index: usize, part: usize) -> TemplateParams {
        let stored = &self.tables.shards.0[part];
        let (ty, alignment) = (stored.tensor.ty(), stored.alignment());
        let access = if alignment == 16 { Access::ReadVec4 } else { Access::ReadWords };
        args.bind(&format!("m{index}_bytes"), access, Resource::Weights(part));
        params! {
            type: ty.name(),
            family: family(ty),
            alignment,
            block_groups: ty.block_values() / 32,
            block_bytes: ty.block_bytes(),
            row_bytes: stored.tensor.row_bytes(),
            codebook: args.arg(self.tables.constants.codebook(ty)),
            lead: args.lead(part),
        }
    }

    fn piece_terms(&mut self, args: &mut KernelArgs, index: usize, piece: &Piece) -> TemplateParams {
        let (matrix, rows) = (piece.matrix, self.tables.shards.0[piece.part].rows.clone());
        let (first_expert, first_output) = (rows.start / matrix.outputs(), rows.start % matrix.outputs());
        let constants = &mut self.tables.constants;
        let bias = matrix.bias.as_ref().map_or(0, |bias| constants.vector(bias) + first_output);
        let scales = constants.scales(matrix);
        let mut params = self.decoder_terms(args, index, piece.part);
        params.extend(params! {
            first_expert: args.arg(first_expert),
            experts: args.arg(rows.len().div_ceil(matrix.outputs())),
            outputs: args.arg(piece.outputs),
            out: args.arg(self.start(ScratchBuffer::Value(piece.result)) + first_output),
            stride: args.arg(matrix.outputs()),
            scales: args.arg(scales),
            bias: args.arg(bias),
        });
        params
    }

    fn routing_terms(&self, args: &mut KernelArgs, routing: Value) -> TemplateParams {
        let (experts, top_k) = routing_shape(self.graph, routing);
        let tiles = self.start(ScratchBuffer::ExpertGroups(routing));
        let most_pairs = self.capacity.of(self.node(routing).rows) * top_k;
        params! {
            routing: args.arg(self.start(ScratchBuffer::Value(routing))),
            tiles: args.arg(tiles),
            sorted_pairs: args.arg(tiles + 1 + 3 * max_expert_tiles(most_pairs, experts)),
        }
    }

    pub(super) fn group(&mut self, routing: Value) {
        let ((experts, top_k), rows) = (routing_shape(self.graph, routing), self.node(routing).rows);
        let mut args = KernelArgs::default();
        let mut params = self.routing_terms(&mut args, routing);
        params.extend(params! {
            experts: experts.next_power_of_two().max(512),
            used: args.arg(experts),
            tokens: EXPERT_TILE,
            top_k: args.arg(top_k),
            count: args.arg(count_field(rows)),
        });
        let when = Condition::Rows(self.grouped_from(routing)..=usize::MAX);
        let cost = Cost::PerToken(16 * BYTE_FLOPS * top_k);
        let grid = Grid { when, height: Height::One, cost, ..Grid::per_row(rows, 1, 0) };
        self.finish(args, "group".into(), 256, params, grid);
    }

    pub(super) fn embed(&mut self, node: Value) {
        const THREADS: usize = 64;
        let Op::Embed { table, by } = &self.node(node).op else { return };
        for part in self.tables.shards.of(table, self.capabilities) {
            let (mut args, rows) = (KernelArgs::default(), self.tables.shards.0[part].rows.clone());
            let params = params! {
                parts: vec![self.decoder_terms(&mut args, 0, part)],
                inputs: table.cols(),
                field: args.arg(self.tables.per_row.lookup_field(*by)),
                first_row: args.arg(rows.start),
                rows: args.arg(rows.len()),
                out: args.arg(self.start(ScratchBuffer::Value(node))),
            };
            let flops = 8 * BYTE_FLOPS * 32 * THREADS;
            let grid = Grid::per_row(Rows::Tokens, table.cols().div_ceil(32 * THREADS), flops);
            self.finish(args, format!("embed {}", table.ty()), THREADS, params, grid);
        }
    }
}
