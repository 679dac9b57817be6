//! The mat-vec for one token that includes the norm before it and the activation after it.

use super::shards::MatrixShard;
use super::{DispatchBuilder, MATVEC_ROWS, MAX_BINDINGS, MatMuls, Variant};
use crate::kernel::{TemplateParams, params};
use crate::lower::builder::fused::{Bodies, Host};
use crate::lower::cost::Cost;
use crate::lower::dispatch::{Condition, Grid, Height, KernelArgs};
use crate::lower::formats::table_bytes;
use crate::lower::merge::{Epilogue, MergedMatVec};
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, MAX_THREADS};

/// A workgroup's outputs are one group of the next matmul's input.
const THREADS_PER_ROW: usize = MAX_THREADS * MATVEC_ROWS / GROUP_SIZE;
/// Above this, the prologue's share of a row would not fit in a thread's registers.
const MAX_INPUTS: usize = 8192;
/// Each is a copy of the main loop.
const MAX_PARTS: usize = 3;

impl DispatchBuilder<'_> {
    pub(in crate::lower::builder) fn merged_matvec(&mut self, merged: &MergedMatVec) -> usize {
        let MergedMatVec {
            ref prologue,
            input,
            is_input_shared,
            results,
            ..
        } = *merged;
        let matmuls = self.matmuls_of(input, None, results);
        let shards: Vec<_> = matmuls.shards.iter().collect();
        let uses_int8 = |shard: &&MatrixShard| {
            self.capabilities.int8_dot && shard.matrix.tensor.ty().has_integer_codes()
        };
        let (shares_int8, shares_f32) =
            (shards.iter().any(uses_int8), !shards.iter().all(uses_int8));
        // `hadamard.wgsl` exchanges a vec4 of each thread.
        let exchanged = usize::from(prologue.has_butterflies()) * 4 * F32_BYTES * MAX_THREADS;
        if input.inputs > MAX_INPUTS
            || self.merged_shared_bytes(&matmuls, shares_int8, shares_f32) + exchanged
                > self.capabilities.shared_bytes as usize
        {
            return 0;
        }
        let variant = Variant {
            template: "matvec_fused",
            threads: MAX_THREADS,
            outputs: GROUP_SIZE,
            tokens: 1,
            slices: 1,
            speedup: 1,
            params: params! { threads_per_row: THREADS_PER_ROW, shares_int8, shares_f32, shared_tables: true },
            grid: Grid {
                when: Condition::ONE_ROW,
                height: Height::One,
                ..Grid::per_row(matmuls.rows, 0, 0)
            },
        };
        let (mut args, mut bodies) = (KernelArgs::default(), Bodies::new(MAX_THREADS));
        let mut params = self.matmul_params(&mut args, &matmuls, &shards, &variant);
        self.write_body(
            &mut args,
            &mut bodies,
            prologue,
            Host::MatVecPrologue {
                input,
                is_input_shared,
            },
        );
        let mut name = variant.name(&matmuls, &shards) + &self.op_names([prologue]);
        let mut width = shards
            .iter()
            .map(|shard| shard.outputs.div_ceil(GROUP_SIZE))
            .sum();
        let (mut passes, mut phases) = (1, 2);
        if let Some(epilogue) = &merged.epilogue
            && let Some(parts) = self.part_params(&mut args, epilogue, &shards)
        {
            let Epilogue {
                kernel,
                parts: values,
            } = epilogue;
            self.write_body(
                &mut args,
                &mut bodies,
                kernel,
                Host::MatVecEpilogue { parts: values },
            );
            params.extend(params! { parts });
            name += &self.op_names([*kernel]);
            (width, passes, phases) = (kernel.segments(GROUP_SIZE), values.len(), 3);
        }
        if args.buffer_count() > MAX_BINDINGS {
            return 0;
        }
        let cost = Cost::Fixed(bodies.flops + passes * variant.flops(&matmuls, &shards));
        params.extend(bodies.params(matmuls.rows, self.capabilities));
        self.finish(
            args,
            name,
            MAX_THREADS,
            params,
            Grid {
                width,
                cost,
                ..variant.grid
            },
        );
        phases
    }

    /// `None` if a part is not within one shard, or starts inside a thread's rows.
    fn part_params(
        &self,
        args: &mut KernelArgs,
        epilogue: &Epilogue,
        shards: &[&MatrixShard],
    ) -> Option<Vec<TemplateParams>> {
        let params = epilogue.parts.iter().map(|&part| {
            let (result, first) = self.schedule.source(part);
            let is_whole = |shard: &&MatrixShard| {
                shard.result == result && shard.outputs == self.width(result)
            };
            let shard = shards.iter().position(is_whole)?;
            (first.is_multiple_of(MATVEC_ROWS) && self.width(part) == epilogue.kernel.width)
                .then(|| params! { shard, first: args.uint(first) })
        });
        params
            .collect::<Option<Vec<_>>>()
            .filter(|parts| parts.len() <= MAX_PARTS)
    }

    fn merged_shared_bytes(&self, matmuls: &MatMuls, shares_int8: bool, shares_f32: bool) -> usize {
        let groups = matmuls.input.inputs.div_ceil(GROUP_SIZE) | 1;
        let input = usize::from(shares_f32) * F32_BYTES * GROUP_SIZE
            + usize::from(shares_int8) * (GROUP_SIZE + F32_BYTES);
        // A reduction that is wider than a subgroup takes a value for each thread.
        let subgroup = self
            .capabilities
            .subgroups
            .map_or(1, |[min, _]| min as usize);
        let reductions = [
            (MAX_THREADS, 1),
            (THREADS_PER_ROW, MATVEC_ROWS),
            (GROUP_SIZE / 4, 1),
        ];
        let partials: usize = reductions
            .iter()
            .filter(|(size, _)| *size > subgroup)
            .map(|(_, floats)| floats * MAX_THREADS)
            .sum();
        let types = matmuls.shards.iter().map(|shard| shard.matrix.tensor.ty());
        let tables = table_bytes(types, self.capabilities);
        // The last is for the alignment of each array.
        groups * input + tables + F32_BYTES * (partials + (MAX_PARTS + 1) * GROUP_SIZE)
    }
}
