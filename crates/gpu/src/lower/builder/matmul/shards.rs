//! What a kernel is told of the weights that it reads.

use guanaco_graph::{Matrix, Op, Value};
use guanaco_quant::WeightType;

use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::lower::dispatch::{Access, KernelArgs, Resource};
use crate::lower::formats::{
    Field, Reading, Table, family, has_half_scales, has_offset, step_groups,
};
use crate::lower::packing::{Packing, Plane, VEC4_BYTES};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::GROUP_SIZE;

/// One shard of one of a phase's matrices.
pub struct MatrixShard<'a> {
    pub result: Value,
    pub matrix: &'a Matrix,
    /// Among the program's shards.
    pub index: usize,
    pub outputs: usize,
}

impl MatrixShard<'_> {
    /// F32 weights are routers and the like, whose results should not depend on the batch.
    pub fn allows_f16(&self) -> bool {
        self.matrix.tensor.ty() != WeightType::F32
    }
}

impl<'a> DispatchBuilder<'a> {
    pub(super) fn matrix_shards(&mut self, results: &[Value]) -> Vec<MatrixShard<'a>> {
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
        shards
    }

    pub(in crate::lower::builder) fn decoder_params(
        &mut self,
        args: &mut KernelArgs,
        index: usize,
        shard: usize,
    ) -> TemplateParams {
        let stored = &self.tables.shards.0[shard];
        let (ty, packing) = (stored.tensor.ty(), &stored.packing);
        let access = if packing.alignment() == VEC4_BYTES {
            Access::ReadVec4
        } else {
            Access::ReadWords
        };
        args.bind(&format!("w{index}_bytes"), access, Resource::Weights(shard));
        let table = Table::of(ty, self.capabilities).map(|table| {
            let [entries, entry_words] = table.shape();
            params! {
                name: format!("{table:?}").to_lowercase(),
                entries,
                entry_words,
                is_in_registers: table.is_in_registers(),
                at: args.uint(self.tables.constants.table(table)),
            }
        });
        let fields = packing
            .planes
            .iter()
            .map(|plane| field_params(packing, plane));
        params! {
            type: ty.name(),
            family: family(ty),
            has_offset: has_offset(ty),
            has_half_scales: has_half_scales(ty),
            step_groups: step_groups(ty),
            table,
            is_packed: packing.is_packed,
            alignment: packing.alignment(),
            fields: fields.collect::<Vec<_>>(),
            block_groups: ty.block_values() / GROUP_SIZE,
            block_bytes: ty.block_bytes(),
            bundle_bytes: packing.bundle_bytes,
            offset: args.shard_offset(shard),
        }
    }

    pub(super) fn shard_params(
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
            expert_stride: args.uint(self.tables.shards.0[shard.index].expert_stride()),
            outputs: args.uint(shard.outputs),
            out: args.uint(self.start(ScratchBuffer::Value(shard.result)) + first_output),
            stride: args.uint(matrix.outputs()),
            scales: args.uint(scales),
            bias: args.uint(bias),
        });
        params
    }
}

/// What `formats/fields.wgsl` needs of a field.
fn field_params(packing: &Packing, plane: &Plane) -> TemplateParams {
    let at = if packing.is_packed {
        plane.in_quad
    } else {
        plane.in_block
    };
    let Field {
        name,
        bytes,
        reading,
    } = plane.field;
    params! {
        name,
        at,
        bytes,
        row_bytes: plane.row_bytes,
        is_wide: reading == Reading::Wide,
        is_shared_out: reading == Reading::Share,
    }
}
