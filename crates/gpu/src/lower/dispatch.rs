//! One dispatch: a kernel, what it is bound to, and the rule that gives its grid.

use std::ops::RangeInclusive;

use guanaco_graph::{CacheId, PAGE_TOKENS, Rows, StateId};

use super::arena::{Counts, max_expert_tiles};
use super::cost::Cost;
use super::fusion::Kv;
use super::sizes::{F16_ROW_PADDING, GROUP_SIZE, SOFTMAX_STATS};
use crate::Capabilities;
use crate::kernel::{Kernel, TemplateParam, TemplateParams, params};
use crate::metadata::HEADER_FIELDS;

/// A step counts as decode if its spans average no more rows than this.
const MAX_DECODE_ROWS_PER_SPAN: usize = 2;

/// A buffer that a kernel can be bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Metadata,
    Activations,
    MatMulInputs,
    Constants,
    /// For each span, the first node that gave it a value that is not finite.
    Flags,
    /// An index into the program's shards.
    Weights(usize),
    Cache(CacheId, Kv),
    State(StateId),
}

impl Resource {
    /// Whether only the host writes it, so that it is constant throughout a submission.
    fn is_host_written(self) -> bool {
        matches!(self, Self::Metadata | Self::Constants | Self::Weights(_))
    }
}

/// How a kernel reads and writes a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadWords,
    /// Sixteen bytes at a time.
    ReadVec4,
    WriteWords,
    WriteVec4,
    Atomic,
}

/// What launches depend on.
#[derive(Clone, Copy, Debug)]
pub struct StepShape {
    pub counts: Counts,
    pub spans: usize,
    pub splits: usize,
}

/// The steps in which a dispatch is launched. One with no rows never does.
#[derive(Clone, Debug)]
pub enum Condition {
    Rows(RangeInclusive<usize>),
    /// Whether the step is decode, and not prefill.
    Decoding(bool),
    /// Decode of more than one row.
    DecodingSeveral,
}

impl Condition {
    pub const ONE_ROW: Self = Self::Rows(1..=1);

    pub fn without_one_row(self) -> Self {
        match self {
            Self::Rows(range) => Self::Rows(2.max(*range.start())..=*range.end()),
            Self::Decoding(true) => Self::DecodingSeveral,
            Self::Decoding(false) | Self::DecodingSeveral => self,
        }
    }

    /// In some step of at most `rows`.
    pub fn can_hold(&self, rows: usize) -> bool {
        match self {
            Self::Rows(range) => *range.start() <= rows && !range.is_empty(),
            Self::DecodingSeveral => rows > 1,
            Self::Decoding(decoding) => *decoding || rows > MAX_DECODE_ROWS_PER_SPAN,
        }
    }
}

/// The grid along y.
#[derive(Clone, Copy, Debug)]
pub enum Height {
    One,
    Spans,
    /// A workgroup takes this many rows.
    Blocks(usize),
    /// Likewise, all of one span.
    SpanBlocks(usize),
    /// One for each row and chosen expert.
    Pairs {
        top_k: usize,
    },
    /// The most tiles of pairs that any routing can need.
    Tiles {
        top_k: usize,
        experts: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Grid {
    pub rows: Rows,
    pub when: Condition,
    pub width: usize,
    pub height: Height,
    /// Whether z runs over the splits of the context.
    pub is_split: bool,
    pub cost: Cost,
}

impl Grid {
    /// In every step, `width` workgroups for each row, which do `flops` each.
    pub fn per_row(rows: Rows, width: usize, flops: usize) -> Self {
        let (when, cost) = (Condition::Rows(1..=usize::MAX), Cost::Fixed(flops));
        Self {
            rows,
            when,
            width,
            height: Height::Blocks(1),
            is_split: false,
            cost,
        }
    }

    pub fn can_run(&self, capacity: Counts) -> bool {
        self.when.can_hold(capacity.of(self.rows))
    }

    pub fn at(&self, step: StepShape) -> Option<[u32; 3]> {
        let rows = step.counts.of(self.rows);
        let is_decode = rows <= MAX_DECODE_ROWS_PER_SPAN * step.spans;
        let runs = match &self.when {
            Condition::Rows(range) => range.contains(&rows),
            Condition::Decoding(decoding) => *decoding == is_decode,
            Condition::DecodingSeveral => is_decode && rows > 1,
        };
        let height = match self.height {
            Height::One => 1,
            Height::Spans => step.spans,
            Height::Blocks(size) => rows.div_ceil(size),
            Height::SpanBlocks(size) => step.spans + rows / size,
            Height::Pairs { top_k } => rows * top_k,
            Height::Tiles { top_k, experts } => max_expert_tiles(rows * top_k, experts),
        };
        runs.then(|| {
            [
                self.width,
                height,
                if self.is_split { step.splits } else { 1 },
            ]
            .map(|n| n as u32)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub kernel: Kernel,
    pub args: Vec<u32>,
    pub buffers: Vec<Resource>,
    /// Arguments that are known only after upload: each is where a shard starts in its buffer.
    /// These are (argument, shard) indices.
    pub shard_offsets: Vec<(usize, usize)>,
    pub grid: Grid,
    /// For statistics. A dispatch that fuses two stages is the later one's.
    pub is_in_layer: bool,
}

/// Collects a dispatch's bindings and uniform arguments. Adding an argument returns the WGSL
/// expression that reads it.
#[derive(Clone)]
pub struct KernelArgs {
    args: Vec<u32>,
    buffers: Vec<(String, Access, Resource)>,
    shard_offsets: Vec<(usize, usize)>,
}

impl Default for KernelArgs {
    fn default() -> Self {
        let mut args = Self {
            args: vec![],
            buffers: vec![],
            shard_offsets: vec![],
        };
        args.bind("metadata", Access::ReadWords, Resource::Metadata);
        args.bind("activations", Access::WriteWords, Resource::Activations);
        args.bind("constants", Access::ReadWords, Resource::Constants);
        args
    }
}

impl KernelArgs {
    pub fn bind(&mut self, name: &str, access: Access, resource: Resource) {
        if self.buffers.iter().all(|(known, ..)| known != name) {
            self.buffers.push((name.into(), access, resource));
        }
    }

    pub fn buffer_count(&self) -> usize {
        self.buffers.len()
    }

    /// Saturates, which suits a window.
    pub fn uint(&mut self, number: usize) -> String {
        let index = self.args.len();
        self.args.push(u32::try_from(number).unwrap_or(u32::MAX));
        format!("args[{}][{}]", index / 4, index % 4)
    }

    pub fn float(&mut self, number: f32) -> String {
        format!("bitcast<f32>({})", self.uint(number.to_bits() as usize))
    }

    pub fn shard_offset(&mut self, shard: usize) -> String {
        self.shard_offsets.push((self.args.len(), shard));
        self.uint(0)
    }

    /// `name` is the template's, and after a space whatever tells its variants apart.
    pub fn finish(
        mut self,
        name: String,
        threads: usize,
        mut params: TemplateParams,
        grid: Grid,
        on: &Capabilities,
    ) -> Dispatch {
        self.args
            .resize(self.args.len().max(1).next_multiple_of(4), 0);
        let writes = |access| {
            matches!(
                access,
                Access::WriteWords | Access::WriteVec4 | Access::Atomic
            )
        };
        let declare = |&(ref name, access, _): &(String, Access, Resource)| {
            let element = match access {
                Access::ReadWords | Access::WriteWords => "u32",
                Access::ReadVec4 | Access::WriteVec4 => "vec4<u32>",
                Access::Atomic => "atomic<u32>",
            };
            params! { name: name.as_str(), element, access: if writes(access) { "read_write" } else { "read" } }
        };
        let sizes = |sizes: [u32; 2]| {
            sizes
                .map(|size| TemplateParam::from(size as usize))
                .to_vec()
        };
        let host_written = self
            .buffers
            .iter()
            .zip(1..)
            .map(|((.., resource), binding)| usize::from(resource.is_host_written()) << binding);
        params.extend(params! {
            threads,
            host_written_bindings: host_written.sum::<usize>(),
            page_tokens: PAGE_TOKENS,
            group_size: GROUP_SIZE,
            softmax_stats: SOFTMAX_STATS,
            f16_row_padding: F16_ROW_PADDING,
            header_fields: HEADER_FIELDS.map(TemplateParam::from).to_vec(),
            arg_vec4s: self.args.len() / 4,
            buffers: self.buffers.iter().map(declare).collect::<Vec<_>>(),
            subgroups: on.subgroups.map_or(vec![], sizes),
            has_input_factors: on.needs_input_factors(),
            has_byte_permute: on.byte_permute,
        });
        let writes = self
            .buffers
            .iter()
            .map(|&(_, access, _)| writes(access))
            .collect();
        Dispatch {
            kernel: Kernel {
                name,
                params,
                args: self.args.len(),
                writes,
                native: on.native.map(|profile| profile.kernels),
            },
            args: self.args,
            buffers: self
                .buffers
                .into_iter()
                .map(|(.., resource)| resource)
                .collect(),
            shard_offsets: self.shard_offsets,
            grid,
            is_in_layer: false,
        }
    }
}
