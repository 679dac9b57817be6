//! The dispatches of a matmul phase: mat-vecs for a few tokens, and tiles for more.

mod coopmat;
mod experts;
mod library;
mod matvec;
mod merged;
mod native;
mod shards;
mod tile;

use guanaco_graph::{Rows, Value};

pub use self::experts::{EXPERT_TILE, expert_tile_list_words};
pub use self::library::library_scratch_words;
pub use self::matvec::MATVEC_ROWS;
use self::shards::MatrixShard;
use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::lower::arena::routing_shape;
use crate::lower::cost::Cost;
use crate::lower::dispatch::{Access, Grid, KernelArgs, Resource};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::{MatMulInput, ScratchBuffer};
use crate::lower::sizes::MAX_GRID;
use crate::metadata::count_field;

/// Above this many tokens, tiles take over from mat-vecs.
const MAX_MATVEC_BATCH: usize = 16;
/// The storage bindings that every device has.
const MAX_BINDINGS: usize = 8;
/// The other bindings are for metadata, activations, constants and inputs.
const MAX_SHARDS: usize = MAX_BINDINGS - 4;

/// The matmuls that share an input, and a routing if they have experts.
struct MatMuls<'a> {
    input: MatMulInput,
    routing: Option<Value>,
    /// Whether the routing takes all in order, so that a pair's index tells its matrix.
    is_per_head: bool,
    rows: Rows,
    shards: Vec<MatrixShard<'a>>,
    /// The batch size from which they use tiles.
    min_tile_batch: usize,
}

/// A kernel for some batch sizes.
struct Variant {
    template: &'static str,
    threads: usize,
    /// What one workgroup computes.
    outputs: usize,
    tokens: usize,
    /// How many slices of that many tokens it takes at once.
    slices: usize,
    /// How many times less its FLOPs count in a cost estimate.
    speedup: usize,
    /// Those that only this template has.
    params: TemplateParams,
    /// Its width and cost are yet to be set.
    grid: Grid,
}

impl<'a> DispatchBuilder<'a> {
    pub(super) fn matmuls(
        &mut self,
        input: MatMulInput,
        routing: Option<Value>,
        results: &[Value],
    ) {
        let matmuls = self.matmuls_of(input, routing, results);
        self.matvecs(&matmuls);
        self.tiles(&matmuls);
    }

    fn matmuls_of(
        &mut self,
        input: MatMulInput,
        routing: Option<Value>,
        results: &[Value],
    ) -> MatMuls<'a> {
        MatMuls {
            input,
            routing,
            is_per_head: routing.is_some_and(|routing| self.graph.routes_all(routing)),
            rows: self.node(input.x).rows,
            shards: self.matrix_shards(results),
            min_tile_batch: routing.map_or(MAX_MATVEC_BATCH + 1, |routing| {
                self.min_expert_tile_batch(routing)
            }),
        }
    }

    /// Multiplies by `shards`, in as few dispatches as bindings and the grid allow.
    fn matmul_variant(&mut self, matmuls: &MatMuls, shards: &[&MatrixShard], variant: &Variant) {
        // Each has its count of workgroups along x, and its shards.
        let mut dispatches: Vec<(usize, Vec<&MatrixShard>)> = vec![];
        for &shard in shards {
            let blocks = shard.outputs.div_ceil(variant.outputs);
            let has_room = |(width, shards): &&mut (_, Vec<_>)| {
                width + blocks <= MAX_GRID && shards.len() < MAX_SHARDS
            };
            match dispatches.iter_mut().find(has_room) {
                Some((width, shards)) => {
                    *width += blocks;
                    shards.push(shard);
                }
                None => dispatches.push((blocks, vec![shard])),
            }
        }
        for (width, shards) in dispatches {
            let mut args = KernelArgs::default();
            args.bind("matmul_inputs", Access::ReadVec4, Resource::MatMulInputs);
            let mut params = self.matmul_params(&mut args, matmuls, &shards, variant);
            let x = self.start(ScratchBuffer::MatMulInput(matmuls.input));
            params.extend(params! { x: args.uint(x / 4) });
            let (name, cost) = (
                variant.name(matmuls, &shards),
                Cost::Fixed(variant.flops(matmuls, &shards)),
            );
            let grid = Grid {
                width,
                cost,
                ..variant.grid.clone()
            };
            self.finish(args, name, variant.threads, params, grid);
        }
    }

    /// What `matmul_common.wgsl` and the variant's template need, but for the input's address.
    fn matmul_params(
        &mut self,
        args: &mut KernelArgs,
        matmuls: &MatMuls,
        shards: &[&MatrixShard],
        variant: &Variant,
    ) -> TemplateParams {
        let MatMuls { input, routing, .. } = *matmuls;
        let mut first_block = 0;
        let shard_list = shards.iter().enumerate().map(|(index, shard)| {
            let blocks = first_block..first_block + shard.outputs.div_ceil(variant.outputs);
            first_block = blocks.end;
            let mut params = self.shard_params(args, index, shard);
            params.extend(
                params! { first_block: args.uint(blocks.start), blocks: args.uint(blocks.len()) },
            );
            params
        });
        let shard_list: Vec<_> = shard_list.collect();
        let mut params = params! {
            shards: shard_list,
            tokens: variant.tokens,
            int8: self.capabilities.int8_dot,
            inputs: input.inputs,
            input: InputLayout::new(input.inputs, self.capabilities).params(),
            count_field: args.uint(count_field(matmuls.rows)),
            has_experts: routing.is_some(),
        };
        params.extend(variant.params.iter().cloned());
        if let Some(routing) = routing {
            let shares_input = self.width(input.x) == input.inputs;
            let pairs_per_input = if shares_input {
                routing_shape(self.graph, routing).1
            } else {
                1
            };
            params.extend(params! { pairs_per_input: args.uint(pairs_per_input) });
            params.extend(self.routing_params(args, routing));
        }
        params
    }
}

impl Variant {
    fn name(&self, matmuls: &MatMuls, shards: &[&MatrixShard]) -> String {
        let types: Vec<_> = shards
            .iter()
            .map(|shard| shard.matrix.tensor.ty().name())
            .collect();
        let batch = match matmuls.routing {
            Some(_) if matmuls.is_per_head => "heads".into(),
            Some(_) => "experts".into(),
            None => format!("x{}", self.tokens),
        };
        format!("{} {} {batch}", self.template, types.join(" "))
    }

    /// One workgroup's cost.
    fn flops(&self, matmuls: &MatMuls, shards: &[&MatrixShard]) -> usize {
        let flops = 2 * self.outputs * self.tokens * matmuls.input.inputs / self.speedup;
        let row_bytes = shards.iter().map(|shard| shard.matrix.tensor.row_bytes());
        self.slices * Cost::roofline(flops, self.outputs * row_bytes.max().unwrap_or(0))
    }
}
