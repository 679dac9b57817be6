//! Neighbouring phases that are one dispatch in a step of one row, where a launch costs as much as
//! a row-wise kernel's work. A dense layer then takes six dispatches in place of ten:
//!
//! ```text
//! | add, norm, Q K V | rope, KV write, attention | merge splits | O | add, norm, gate, up, act | down |
//!   ^^^^^^^^^          ^^^^^^^^^^^^^^                                 ^^^^^^^^^            ^^^
//!   prologue           prologue                                       prologue        epilogue
//! ```
//!
//! Workgroups cannot wait for each other, so each repeats the part of a prologue that it needs.
//! This file says what the graph allows. A builder may still find that the device has too little
//! shared memory or too few bindings, and then the phases run apart.

use std::ops::Range;

use guanaco_graph::{Op, Value};

use super::fusion::{FusedKernel, FusedOp};
use super::schedule::{MatMulInput, Phase, Schedule, ScratchBuffer};

/// Every workgroup loads all that a mat-vec's prologue reads, so that is kept to a residual and
/// the branches that are added to it.
const MAX_PROLOGUE_READS: usize = 3;
/// With more, as in the output head, repeating the prologue costs more than a launch.
const MAX_PROLOGUE_OUTPUTS: usize = 1 << 16;

pub struct Merged<'s> {
    pub phases: Range<usize>,
    pub kind: MergedKind<'s>,
}

pub enum MergedKind<'s> {
    MatVec(MergedMatVec<'s>),
    Attention(MergedAttention<'s>),
}

pub struct MergedMatVec<'s> {
    /// It has a norm over the whole input.
    pub prologue: FusedKernel,
    pub input: MatMulInput,
    /// Whether matmuls of other phases need the input in memory.
    pub is_input_shared: bool,
    pub results: &'s [Value],
    pub epilogue: Option<Epilogue<'s>>,
}

/// An elementwise kernel that is the only reader of a mat-vec's results.
pub struct Epilogue<'s> {
    pub kernel: &'s FusedKernel,
    /// What it reads of them: whole results, or slices, as of a joined gate and up.
    pub parts: Vec<Value>,
}

/// A segment of each kernel is one head.
pub struct MergedAttention<'s> {
    pub node: Value,
    pub query: Option<FusedKernel>,
    pub kv_writes: Vec<&'s FusedKernel>,
}

impl Schedule<'_> {
    /// In order, and no two share a phase.
    pub fn merged(&self) -> Vec<Merged<'_>> {
        let (mut all, mut first) = (vec![], 0);
        while first < self.phases.len() {
            let merged = self.merged_at(first);
            first = merged
                .as_ref()
                .map_or(first + 1, |merged| merged.phases.end);
            all.extend(merged);
        }
        all
    }

    fn merged_at(&self, first: usize) -> Option<Merged<'_>> {
        let [Phase::Fused { kernels, .. }, consumer, ..] = &self.phases[first..] else {
            return None;
        };
        // A step may stop at an output, so none may come from the middle of a dispatch.
        if self.has_output_after(first) {
            return None;
        }
        let (count, kind) = if let Phase::Attention(node) = *consumer {
            (
                2,
                MergedKind::Attention(self.attention(first, kernels, node)?),
            )
        } else {
            let matvec = self.matvec(first, kernels, consumer)?;
            (
                2 + usize::from(matvec.epilogue.is_some()),
                MergedKind::MatVec(matvec),
            )
        };
        Some(Merged {
            phases: first..first + count,
            kind,
        })
    }

    fn matvec<'s>(
        &'s self,
        first: usize,
        kernels: &[FusedKernel],
        consumer: &'s Phase,
    ) -> Option<MergedMatVec<'s>> {
        let Phase::MatMul {
            input,
            routing: None,
            ref results,
        } = *consumer
        else {
            return None;
        };
        let prologue = FusedKernel::joined(kernels)?;
        let is_cheap = |op: &FusedOp| match *op {
            FusedOp::Node(node) => !matches!(
                self.graph.nodes()[node.0].op,
                Op::Combine { .. } | Op::Sum { .. } | Op::Attention(_) | Op::Rope { .. }
            ),
            FusedOp::WriteMatMulInput(_) | FusedOp::CheckFinite(_) => true,
            FusedOp::WriteKv(..) => false,
        };
        let mut reads = prologue.reads(self.graph);
        reads.dedup();
        let outputs: usize = results
            .iter()
            .map(|&result| self.graph.shape(result).width())
            .sum();
        let suits = prologue.ops.contains(&FusedOp::WriteMatMulInput(input))
            && prologue.group() == Some(input.inputs)
            && prologue.width == input.inputs
            && prologue.ops.iter().all(is_cheap)
            && reads.len() <= MAX_PROLOGUE_READS
            && outputs <= MAX_PROLOGUE_OUTPUTS;
        suits.then(|| MergedMatVec {
            epilogue: self.epilogue(first + 2, &prologue, results),
            prologue,
            input,
            is_input_shared: !self.is_only_for(first + 1, ScratchBuffer::MatMulInput(input)),
            results,
        })
    }

    fn epilogue(
        &self,
        phase: usize,
        prologue: &FusedKernel,
        results: &[Value],
    ) -> Option<Epilogue<'_>> {
        let Phase::Fused { kernels, rows } = self.phases.get(phase)? else {
            return None;
        };
        let [kernel] = &kernels[..] else {
            return None;
        };
        let mut parts = vec![];
        for op in &kernel.ops {
            let (elementwise, gathered) = op.inputs(self.graph);
            if !gathered.is_empty() {
                return None;
            }
            for x in elementwise.into_iter().filter(|&x| !kernel.computes(x)) {
                let source = self.source(x).0;
                // Only the first workgroup stores the prologue's values, and no other waits for it.
                if prologue.computes(source) {
                    return None;
                } else if results.contains(&source) && !parts.contains(&x) {
                    parts.push(x);
                }
            }
        }
        let is_private = |&result: &Value| self.is_only_for(phase, ScratchBuffer::Value(result));
        let suits = kernel.allows_short_segments()
            && kernel.run() == kernel.width
            && *rows == self.graph.nodes()[results[0].0].rows
            && !parts.is_empty()
            && results.iter().all(is_private)
            && !self.has_output_after(phase - 1);
        suits.then_some(Epilogue { kernel, parts })
    }

    fn attention<'s>(
        &self,
        first: usize,
        kernels: &'s [FusedKernel],
        node: Value,
    ) -> Option<MergedAttention<'s>> {
        let Op::Attention(op) = &self.graph.nodes()[node.0].op else {
            return None;
        };
        // The prologue knows only plain queries, and writes the new key in the split that ends the
        // whole context.
        if op.latent_query.is_some() || op.picks.is_some() {
            return None;
        }
        let mut merged = MergedAttention {
            node,
            query: None,
            kv_writes: vec![],
        };
        for kernel in kernels {
            // A workgroup computes only its own heads, and stores nothing but keys and values.
            let stays_inside = |fused: &FusedOp| match *fused {
                FusedOp::Node(x) => {
                    self.is_only_for(first + 1, ScratchBuffer::Value(x))
                        && !matches!(self.graph.nodes()[x.0].op, Op::Attention(_))
                }
                FusedOp::WriteKv(_, cache, _) => cache == op.cache,
                FusedOp::WriteMatMulInput(_) | FusedOp::CheckFinite(_) => false,
            };
            if kernel.has_butterflies() || !kernel.ops.iter().all(stays_inside) {
                return None;
            }
            match (kernel.computes(self.source(op.query).0), kernel.writes_kv()) {
                (false, true) => merged.kv_writes.push(kernel),
                (true, false) if kernel.computes(op.query) => {
                    merged.query =
                        Some(kernel.in_heads_of(self.graph.caches()[op.cache.0].key_size)?);
                }
                _ => return None,
            }
        }
        Some(merged)
    }
}
