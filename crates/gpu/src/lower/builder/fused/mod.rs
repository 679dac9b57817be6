//! The dispatches of fused kernels, and their bodies for other kernels to include.

mod body;

use guanaco_graph::{Rows, Value};

use super::DispatchBuilder;
use crate::Capabilities;
use crate::kernel::{TemplateParams, params};
use crate::lower::dispatch::{Condition, Grid, KernelArgs};
use crate::lower::fusion::{DEFAULT_SEGMENT, FusedKernel, FusedOp};
use crate::lower::schedule::MatMulInput;
use crate::lower::sizes::{GROUP_SIZE, MAX_GRID, MAX_THREADS, threads_for};

/// Up to this many rows, attention has so many splits that threads share the work of merging them.
const MAX_PARALLEL_MERGE_ROWS: usize = 4;

/// The kernel that a body is part of, which decides where its inputs and results are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host<'a> {
    /// `fused.wgsl`.
    Own,
    /// Likewise, with all the threads on the attention splits of one group of values.
    SplitTeams,
    MatVecPrologue {
        input: MatMulInput,
        is_input_shared: bool,
    },
    MatVecEpilogue {
        parts: &'a [Value],
    },
    AttentionPrologue {
        query: Value,
    },
}

impl Host<'_> {
    fn longest_segment(self) -> usize {
        match self {
            Self::SplitTeams | Self::MatVecEpilogue { .. } => GROUP_SIZE,
            Self::Own | Self::MatVecPrologue { .. } | Self::AttentionPrologue { .. } => {
                DEFAULT_SEGMENT
            }
        }
    }
}

/// The functions of `fused_bodies.wgsl` in one kernel.
pub struct Bodies {
    /// The threads that work on one segment.
    team: usize,
    functions: Vec<TemplateParams>,
    kv_writes: Vec<TemplateParams>,
    /// For each team.
    shared_floats: usize,
    has_hadamard: bool,
    /// Of all the functions.
    segments: usize,
    /// The most that one segment takes.
    pub flops: usize,
}

impl Bodies {
    pub fn new(team: usize) -> Self {
        // WGSL has no empty arrays, so shared memory has at least one float.
        Self {
            team,
            functions: vec![],
            kv_writes: vec![],
            shared_floats: 1,
            has_hadamard: false,
            segments: 0,
            flops: 0,
        }
    }

    pub fn params(self, rows: Rows, capabilities: &Capabilities) -> TemplateParams {
        params! {
            team: self.team,
            kernels: self.functions,
            kv_writes: self.kv_writes,
            shared_floats: self.shared_floats,
            has_hadamard: self.has_hadamard,
            rows_are_outputs: rows == Rows::Outputs,
            has_int8_inputs: capabilities.int8_dot,
            has_input_scales: capabilities.needs_input_scales(),
        }
    }
}

impl DispatchBuilder<'_> {
    pub(super) fn fused(&mut self, rows: Rows, kernels: &[FusedKernel]) {
        let segments: usize = kernels
            .iter()
            .map(|kernel| kernel.segments(GROUP_SIZE))
            .sum();
        let mut first = 1;
        if segments <= MAX_GRID
            && kernels
                .iter()
                .any(|kernel| self.can_merge_in_parallel(kernel))
        {
            self.fused_variant(
                rows,
                kernels,
                true,
                Condition::Rows(1..=MAX_PARALLEL_MERGE_ROWS),
            );
            first += MAX_PARALLEL_MERGE_ROWS;
        }
        self.fused_variant(rows, kernels, false, Condition::Rows(first..=usize::MAX));
    }

    fn can_merge_in_parallel(&self, kernel: &FusedKernel) -> bool {
        kernel.allows_short_segments() && kernel.merges_splits(self.graph)
    }

    fn fused_variant(
        &mut self,
        rows: Rows,
        kernels: &[FusedKernel],
        is_parallel: bool,
        when: Condition,
    ) {
        let longest = kernels
            .iter()
            .map(|kernel| kernel.segment(DEFAULT_SEGMENT))
            .max();
        let threads = if is_parallel {
            MAX_THREADS
        } else {
            threads_for(longest.unwrap_or(1).div_ceil(4))
        };
        let (mut args, mut bodies) = (KernelArgs::default(), Bodies::new(threads));
        for kernel in kernels {
            let host = if is_parallel && self.can_merge_in_parallel(kernel) {
                Host::SplitTeams
            } else {
                Host::Own
            };
            self.write_body(&mut args, &mut bodies, kernel, host);
        }
        let mut name = format!("fused{}", self.op_names(kernels));
        if is_parallel {
            name += " in parallel";
        }
        let grid = Grid {
            when,
            ..Grid::per_row(rows, bodies.segments, bodies.flops)
        };
        let mut params = bodies.params(rows, self.capabilities);
        params.extend(params! { merges_in_parallel: is_parallel });
        self.finish(args, name, threads, params, grid);
    }

    /// Each once, after a space.
    pub(super) fn op_names<'k>(
        &self,
        kernels: impl IntoIterator<Item = &'k FusedKernel>,
    ) -> String {
        let mut names = String::new();
        for op in kernels.into_iter().flat_map(|kernel| &kernel.ops) {
            if let FusedOp::Node(node) = op
                && !names.contains(self.node(*node).op.name())
            {
                names += &format!(" {}", self.node(*node).op.name());
            }
        }
        names
    }
}
