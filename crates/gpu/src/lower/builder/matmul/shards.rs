//! What a kernel is told of the weights that it reads.

use guanaco_graph::{Matrix, Op, Value};
use guanaco_quant::WeightType;

use super::DispatchBuilder;
use crate::kernel::{TemplateParams, params};
use crate::lower::dispatch::{Access, KernelArgs, Resource};
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::GROUP_SIZE;
use crate::lower::weights::family;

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
            outputs: args.uint(shard.outputs),
            out: args.uint(self.start(ScratchBuffer::Value(shard.result)) + first_output),
            stride: args.uint(matrix.outputs()),
            scales: args.uint(scales),
            bias: args.uint(bias),
        });
        params
    }
}
