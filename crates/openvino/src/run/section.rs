//! Runs one section of a graph.

use std::collections::HashMap;

use guanaco_graph::{Batch, CacheId, Graph, PAGE_TOKENS, Rows, Section, Span, StateUse};

use super::inputs::InputBuilder;
use super::model::CompiledModel;
use super::stateful::{StatefulRequest, StatefulRequests};
use super::sub_batch::{Capacity, SubBatch};
use crate::compiler::Compiler;
use crate::error::Result;
use crate::lower::{Bucket, Output, Target, mask_copies};
use crate::runtime::{Element, Tensor, View};
use crate::state::{Pages, RecurrentStates, position_number};

/// The tokens in one inference of a prefill, where shapes are static.
const STATIC_LENGTH: usize = 64;

/// What the sections of a plan share.
pub struct Shared {
    pub graph: Graph,
    pub compiler: Compiler,
    pub pages: Pages,
    pub states: RecurrentStates,
    /// By span, the first node that was not finite.
    pub non_finite: Vec<Option<usize>>,
    pub has_reported_reload: bool,
}

pub struct SectionRunner {
    pub section: Section,
    target: Target,
    capacity: Capacity,
    has_attention: bool,
    states: Vec<usize>,
    pub models: Vec<CompiledModel>,
    pub stateful: StatefulRequests,
    /// Where the runtime writes each state's next value, for one sequence and for several.
    next_states: HashMap<(usize, bool), Tensor>,
}

impl SectionRunner {
    pub fn new(graph: &Graph, section: &Section, mut target: Target, max_tokens: usize) -> Self {
        let nodes = &graph.nodes()[section.nodes.clone()];
        let has_attention = nodes
            .iter()
            .any(|node| node.op.properties().cache().is_some());
        let states = nodes
            .iter()
            .filter_map(|node| match node.op.properties().state? {
                StateUse::Recurrent(state) => (graph.states()[state.0] > 0).then_some(state.0),
                StateUse::ReadsCache(_) | StateUse::WritesCache(_) => None,
            });
        let states: Vec<_> = states.collect();
        let keeps_state = has_attention || !states.is_empty();
        // The runtime cannot keep such a cache, and a stateful request cannot take part of a span.
        let mask_copies = mask_copies(graph, nodes);
        target.is_stateful &= keeps_state && mask_copies.is_none();
        // A span that sees its own end cannot be cut.
        let longest = if graph.is_bidirectional() {
            max_tokens
        } else {
            max_tokens.min(STATIC_LENGTH)
        };
        let mut lengths = if target.profile.needs_static_shapes {
            vec![1, longest.max(1)]
        } else {
            vec![]
        };
        lengths.dedup();
        let capacity = Capacity {
            rows: if nodes.iter().any(|node| node.rows == Rows::Tokens) {
                Rows::Tokens
            } else {
                Rows::Outputs
            },
            keeps_state,
            takes_several: !target.is_stateful && lengths.is_empty(),
            // Pieces of a static length would only be padded back.
            mask_copies: mask_copies.filter(|_| !graph.is_bidirectional() && lengths.is_empty()),
            lengths,
        };
        let (section, (models, stateful, next_states)) = (section.clone(), Default::default());
        Self {
            section,
            target,
            capacity,
            has_attention,
            states,
            models,
            stateful,
            next_states,
        }
    }

    /// Compiles anew all that the first steps need.
    pub fn compile(&mut self, shared: &Shared) -> Result {
        self.stateful.clear();
        self.models.clear();
        let lengths: Vec<_> = self.capacity.lengths.iter().copied().map(Some).collect();
        let lengths = if lengths.is_empty() {
            vec![None]
        } else {
            lengths
        };
        lengths
            .into_iter()
            .try_for_each(|length| self.model_for(shared, length).map(drop))
    }

    fn model_for(&mut self, shared: &Shared, length: Option<usize>) -> Result<usize> {
        let pages = if self.has_attention {
            &shared.pages.capacities[..]
        } else {
            &[]
        };
        // Pools never shrink.
        self.models.retain(|model| {
            model
                .bucket
                .as_ref()
                .is_none_or(|bucket| bucket.pages == pages)
        });
        let bucket = length.map(|length| Bucket {
            length,
            pages: pages.into(),
        });
        if let Some(index) = self.models.iter().position(|model| model.bucket == bucket) {
            return Ok(index);
        }
        self.models.push(CompiledModel::new(
            &shared.compiler,
            &shared.graph,
            &self.section,
            self.target,
            bucket,
        )?);
        Ok(self.models.len() - 1)
    }

    pub fn run(&mut self, shared: &mut Shared, batch: &Batch, ports: &mut [Vec<f32>]) -> Result {
        for &(value, port) in &self.section.exports {
            let node = &shared.graph.nodes()[value.0];
            let rows = if node.rows == Rows::Tokens {
                batch.tokens.len()
            } else {
                batch.output_rows.len()
            };
            ports[port].resize(rows * node.shape.width(), 0.0);
        }
        for span in batch.spans.iter().filter(|_| self.has_attention) {
            for (pool, table) in span.tables.iter().enumerate() {
                let used =
                    &table.pages[..span.positions().end.div_ceil(PAGE_TOKENS) - table.skipped];
                shared
                    .pages
                    .grow(pool, used.iter().max().map_or(0, |&page| page as usize))?;
            }
        }
        for sub_batch in self.capacity.split(batch) {
            while !self.attempt(shared, batch, ports, &sub_batch)? {
                shared
                    .compiler
                    .fall_back("in f32", "a step was not finite in f16");
                self.target.profile.computes_in_f16 = false;
                self.compile(shared)?;
            }
        }
        Ok(())
    }

    /// Returns false, with the state as it was, if the sub-batch is to be run again in f32.
    fn attempt(
        &mut self,
        shared: &mut Shared,
        batch: &Batch,
        ports: &mut [Vec<f32>],
        sub_batch: &SubBatch,
    ) -> Result<bool> {
        let index = self.model_for(shared, sub_batch.padded)?;
        self.open_states(&mut shared.states, batch, sub_batch)?;
        let span = sub_batch
            .chunks
            .first()
            .filter(|_| self.target.is_stateful)
            .map(|chunk| &batch.spans[chunk.span]);
        let mut stateful_request = span
            .map(|span| self.stateful_request(shared, index, span, batch.spans.len()))
            .transpose()?;
        let (
            Shared {
                graph,
                compiler,
                pages,
                states,
                non_finite,
                ..
            },
            model,
        ) = (shared, &mut self.models[index]);

        let CompiledModel {
            interface,
            bucket,
            staged,
            request,
            ..
        } = &mut *model;
        let builder = InputBuilder {
            graph,
            interface,
            batch,
            ports,
            sub_batch,
            bucket: bucket.as_ref(),
            pages,
            states,
        };
        let inputs = interface.inputs.iter().zip(staged);
        let inputs = inputs.map(|(&input, staged)| {
            builder.stage(input, stateful_request.as_ref(), staged);
            builder.view(input, stateful_request.as_ref(), staged)
        });
        let inputs: Vec<_> = inputs.collect();
        let is_alone = sub_batch.chunks.len() == 1;
        let mut next_states: HashMap<_, _> = self.next_states.iter_mut().collect();
        let placed = interface.outputs.iter().map(|output| {
            let Output::State(state) = *output else {
                return None;
            };
            let dims = [&[sub_batch.chunks.len()][..], &states.shapes[state].dims].concat();
            Some(View::writable(
                Element::F32,
                dims,
                next_states.remove(&(state, is_alone))?.bytes_mut(),
            ))
        });
        let placed: Vec<_> = placed.collect();
        let request = stateful_request
            .as_mut()
            .map_or(request, |held| &mut held.request);
        let results = request.infer(&inputs, &placed)?;

        let outputs = || {
            interface
                .outputs
                .iter()
                .enumerate()
                .map(|(index, output)| (output, results.get(index)))
        };
        for (span, node) in
            outputs().flat_map(|(output, numbers)| faults(output, numbers, batch, sub_batch))
        {
            if self.target.profile.computes_in_f16 && self.target.profile.supports_f32 {
                return Ok(false);
            }
            non_finite[span] = Some(non_finite[span].map_or(node, |first| first.min(node)));
        }
        outputs().for_each(|(output, numbers)| {
            keep(output, numbers, graph, batch, sub_batch, pages, ports)
        });
        drop(results);
        if compiler.is_profiling {
            let nodes = request.executed_graph()?;
            model.record(nodes, compiler.device.is_cpu());
        }
        if let Some(stateful_request) = stateful_request {
            self.stateful.put(
                stateful_request,
                graph,
                &batch.spans[sub_batch.chunks[0].span],
                batch.spans.len(),
            );
        }
        self.keep_states(states, batch, sub_batch).map(|()| true)
    }

    fn stateful_request(
        &mut self,
        shared: &mut Shared,
        model: usize,
        span: &Span,
        sequences: usize,
    ) -> Result<StatefulRequest> {
        let held = self.stateful.take(&shared.graph, span, sequences);
        if held.is_none()
            && span.position > 0
            && !std::mem::replace(&mut shared.has_reported_reload, true)
        {
            shared.compiler.notify(
                "a sequence was rolled back, forked or resumed, so its state is copied into the runtime again; \
                 no token is recomputed",
            );
        }
        match held.filter(|held| !held.is_overgrown(&shared.graph)) {
            Some(held) => Ok(held),
            None => Ok(StatefulRequest::new(
                self.models[model].compiled.request()?,
                &shared.graph,
                span,
            )),
        }
    }

    fn open_states(
        &mut self,
        states: &mut RecurrentStates,
        batch: &Batch,
        sub_batch: &SubBatch,
    ) -> Result {
        let sequences = sub_batch.chunks.len();
        for &state in &self.states {
            for chunk in &sub_batch.chunks {
                let held = states.open(batch.spans[chunk.span].state_index, state)?;
                if chunk.positions.start == 0 {
                    held.bytes_mut().fill(0);
                }
            }
            let (key, needed) = (
                (state, sequences == 1),
                sequences * states.shapes[state].len(),
            );
            if self
                .next_states
                .get(&key)
                .is_none_or(|next| next.floats().len() < needed)
            {
                self.next_states
                    .insert(key, states.allocate(state, sequences)?);
            }
        }
        Ok(())
    }

    fn keep_states(
        &mut self,
        states: &mut RecurrentStates,
        batch: &Batch,
        sub_batch: &SubBatch,
    ) -> Result {
        let is_alone = sub_batch.chunks.len() == 1;
        for (&(state, _), next) in self
            .next_states
            .iter_mut()
            .filter(|(key, _)| key.1 == is_alone)
        {
            let len = states.shapes[state].len();
            for (index, chunk) in sub_batch.chunks.iter().enumerate() {
                let held = states.open(batch.spans[chunk.span].state_index, state)?;
                if is_alone {
                    std::mem::swap(held, next);
                } else {
                    held.floats_mut()
                        .copy_from_slice(&next.floats()[index * len..][..len]);
                }
            }
        }
        Ok(())
    }
}

/// The spans that a check finds a number in that is not finite, each with the node.
fn faults(
    output: &Output,
    numbers: &[f32],
    batch: &Batch,
    sub_batch: &SubBatch,
) -> Vec<(usize, usize)> {
    let Output::Checks { rows, nodes } = output else {
        return vec![];
    };
    let found = numbers
        .chunks_exact(nodes.len())
        .zip(sub_batch.indices(*rows))
        .filter_map(|(checks, row)| {
            let row = if *rows == Rows::Tokens {
                row?
            } else {
                batch.output_rows[row?]
            };
            Some((
                batch.span_of(row),
                nodes[checks.iter().position(|check| !check.is_finite())?],
            ))
        });
    found.collect()
}

fn keep(
    output: &Output,
    numbers: &[f32],
    graph: &Graph,
    batch: &Batch,
    sub_batch: &SubBatch,
    pages: &mut Pages,
    ports: &mut [Vec<f32>],
) {
    match *output {
        Output::Export { value, port } => {
            let (rows, width) = (graph.nodes()[value.0].rows, graph.shape(value).width());
            for (numbers, row) in numbers
                .chunks_exact(width)
                .zip(sub_batch.indices(rows).map_while(|row| row))
            {
                ports[port][row * width..][..width].copy_from_slice(numbers);
            }
        }
        Output::Fresh { cache, part } => {
            let (shape, pool) = (graph.caches()[cache], graph.pool_of(CacheId(cache)));
            let width = shape.heads * [shape.key_size, shape.value_size][part];
            for (numbers, &row) in numbers.chunks_exact(width).zip(&sub_batch.rows) {
                let position = batch.position_of(row);
                let page = batch.spans[batch.span_of(row)].tables[pool].page_at(position);
                pages.store(cache, part, position_number(page, position), numbers);
            }
        }
        Output::State(_) | Output::Checks { .. } => {}
    }
}
