//! From each phase to its dispatches: which kernel, in which variants, on which grid.

mod attention;
mod attention_prefill;
mod attention_shape;
mod delta_chunks;
mod embed;
mod fused;
mod matmul;
mod pick_blocks;
mod recurrent;
mod route;
mod shortlist;

use guanaco_graph::{Fallback, Graph, Node, PlanOptions, Value};

pub use self::attention_shape::{kv_layout, useful_splits};
pub use self::delta_chunks::delta_record_words;
pub use self::matmul::{EXPERT_TILE, MATVEC_ROWS, expert_tile_list_words, library_scratch_words};
pub use self::pick_blocks::{CANDIDATE_WORDS, MAX_PICKS};
pub use self::route::{SORT_ENTRY_WORDS, SORT_RUN};
pub use self::shortlist::{shortlist_words, shortlisted_logits};
use super::Tables;
use super::arena::{Counts, Layout};
use super::dispatch::{Condition, Dispatch, Grid, KernelArgs};
use super::merge::MergedKind;
use super::schedule::{Phase, Schedule, ScratchBuffer};
use crate::Capabilities;
use crate::kernel::{TemplateParams, params};

/// Builds the dispatches of one section.
pub struct DispatchBuilder<'a> {
    pub graph: &'a Graph,
    pub options: &'a PlanOptions,
    pub capabilities: &'a Capabilities,
    pub capacity: Counts,
    pub schedule: &'a Schedule<'a>,
    pub layout: &'a Layout,
    pub tables: &'a mut Tables,
    pub dispatches: Vec<Dispatch>,
    /// Whether a merged dispatch does the current phase's work in steps of one row.
    pub skips_one_row: bool,
}

impl<'a> DispatchBuilder<'a> {
    /// Returns how many of the phases the dispatch covers, which is 0 if the device cannot run it.
    pub fn add_merged(&mut self, merged: &MergedKind) -> usize {
        self.skips_one_row = false;
        match merged {
            _ if !self.capabilities.merges_dispatches => 0,
            MergedKind::MatVec(matvec) => self.merged_matvec(matvec),
            MergedKind::Attention(attention) => self.merged_attention(attention),
        }
    }

    pub fn add(&mut self, phase: &Phase, is_merged: bool) {
        self.skips_one_row = is_merged;
        match *phase {
            Phase::Embed(node) => self.embed(node),
            Phase::Fused { rows, ref kernels } => self.fused(rows, kernels),
            Phase::MatMul {
                input,
                routing,
                ref results,
            } => self.matmuls(input, routing, results),
            Phase::Attention(node) => self.attention(node),
            Phase::PickBlocks(node) => self.pick_blocks(node),
            Phase::Route(node) => self.route(node),
            Phase::GroupByExpert(routing) => self.group_by_expert(routing),
            Phase::Recurrent(node) => self.recurrent(node),
            Phase::Shortlist(logits) => self.shortlist(logits),
        }
    }

    fn node(&self, value: Value) -> &'a Node {
        &self.graph.nodes()[value.0]
    }

    fn width(&self, value: Value) -> usize {
        self.graph.shape(value).width()
    }

    fn start(&self, buffer: ScratchBuffer) -> usize {
        self.layout.places[&buffer].start
    }

    /// Where a value's rows are, from column `first` on, as two new arguments.
    fn base_and_stride(&self, args: &mut KernelArgs, value: Value, first: usize) -> [String; 2] {
        let (source, column) = self.schedule.source(value);
        let base = self.start(ScratchBuffer::Value(source)) + column + first;
        [args.uint(base), args.uint(self.width(source))]
    }

    fn view(&self, args: &mut KernelArgs, value: Value) -> TemplateParams {
        let [base, stride] = self.base_and_stride(args, value, 0);
        params! { base, stride }
    }

    /// Reports that prefill uses a slower kernel, once for all layers.
    fn prefill_falls_back(&mut self, what: &str, reason: String) {
        let fallback = Fallback {
            what: what.into(),
            reason,
        };
        if Condition::Decoding(false).can_hold(self.capacity.tokens)
            && !self.tables.fallbacks.contains(&fallback)
        {
            self.tables.fallbacks.push(fallback);
        }
    }

    fn finish(
        &mut self,
        args: KernelArgs,
        name: String,
        threads: usize,
        params: TemplateParams,
        mut grid: Grid,
    ) {
        if self.skips_one_row {
            grid.when = grid.when.without_one_row();
        }
        if grid.can_run(self.capacity) {
            self.dispatches
                .push(args.finish(name, threads, params, grid, self.capabilities));
        }
    }
}
