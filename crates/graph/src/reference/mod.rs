//! The device `reference`: every op's plain definition, on dequantised weights, summing in f64.
//!
//! It is written to be read and trusted, not to be fast.

mod attention;
mod recurrence;
mod row_ops;

use std::collections::HashMap;

use self::attention::KvStore;
use crate::{
    ActivationHook, Backend, Batch, DeviceError, Footprint, Forward, Graph, Node, Op, PAGE_TOKENS,
    PendingStep, Plan, PlanOptions, Reporting, Rows, Section, Stage, StateStore, StepOutput, Value,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn name(&self) -> &str {
        "reference"
    }

    fn description(&self) -> String {
        "plain scalar definitions".into()
    }

    /// `evaluate_row` matches every op.
    fn refusal(&self, _: &Graph, _: Value, _: &PlanOptions) -> Option<String> {
        None
    }

    fn footprint(&self, graph: &Graph, options: &PlanOptions) -> Option<Footprint> {
        let bytes = |numbers: usize| (numbers * size_of::<f32>()) as u64;
        let mut tensors: Vec<_> = graph
            .nodes()
            .iter()
            .filter(|node| !matches!(node.op, Op::EmbedNgrams { .. }))
            .filter_map(|node| node.op.tensor())
            .collect();
        tensors.sort_by_key(|tensor| tensor.name());
        tensors.dedup_by(|a, b| a.shares_storage(b));
        // Values are dropped after their last use, so this is about what an op and its inputs hold.
        let per_token = graph
            .nodes()
            .iter()
            .filter(|node| node.rows == Rows::Tokens);
        let widest = per_token.map(|node| node.shape.width()).max().unwrap_or(0);
        Some(Footprint {
            weights: tensors.iter().map(|tensor| tensor.size() as u64).sum(),
            scratch: bytes(4 * widest).saturating_mul(options.max_tokens as u64),
            pages: (0..graph.pools().len())
                .map(|pool| bytes(graph.position_width(pool) * PAGE_TOKENS))
                .collect(),
            recurrent: bytes(graph.states().iter().sum()),
        })
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        Ok(Box::new(ReferencePlan {
            graph: graph.clone(),
            max_tokens: options.max_tokens,
            kv: KvStore::new(options),
            recurrent: HashMap::new(),
            outputs: vec![],
            hook: None,
            non_finite: vec![],
        }))
    }
}

type Row = Vec<f32>;

struct ReferencePlan {
    graph: Graph,
    max_tokens: usize,
    kv: KvStore,
    /// By sequence, then by recurrent op.
    recurrent: HashMap<u32, Vec<Vec<f32>>>,
    outputs: Vec<Vec<f32>>,
    hook: Option<ActivationHook>,
    non_finite: Vec<Option<Stage>>,
}

impl ReferencePlan {
    fn run_nodes(&mut self, batch: &Batch, section: &Section, ports: &mut [Vec<f32>]) {
        self.non_finite = vec![None; batch.spans.len()];
        let nodes: Vec<_> = section
            .nodes
            .clone()
            .map(|index| (index, self.graph.nodes()[index].clone()))
            .collect();
        let mut last_reader = vec![0; section.nodes.end];
        for (index, node) in &nodes {
            node.op
                .inputs()
                .iter()
                .for_each(|input| last_reader[input.0] = *index);
        }
        section
            .exports
            .iter()
            .for_each(|(value, _)| last_reader[value.0] = usize::MAX);
        let mut values: Vec<Vec<Row>> = vec![vec![]; section.nodes.start];
        for (index, node) in &nodes {
            if let Some(hook) = &self.hook {
                show_activations(&node.op, &values, hook);
            }
            let rows = match node.op {
                Op::Import { port } => ports[port]
                    .chunks(node.shape.width())
                    .map(<[f32]>::to_vec)
                    .collect(),
                _ => self.evaluate(node, batch, &values),
            };
            if node.ends_stage {
                self.note_non_finite(node, batch, &rows);
            }
            values.push(rows);
            for input in node
                .op
                .inputs()
                .into_iter()
                .filter(|input| last_reader[input.0] == *index)
            {
                values[input.0].clear();
            }
        }
        section
            .exports
            .iter()
            .for_each(|&(value, port)| ports[port] = values[value.0].concat());
    }

    fn evaluate(&mut self, node: &Node, batch: &Batch, values: &[Vec<Row>]) -> Vec<Row> {
        let count = if node.rows == Rows::Tokens {
            batch.tokens.len()
        } else {
            batch.output_rows.len()
        };
        let stored = match &node.op {
            Op::Attention(op) => op.store.map(|[key, value]| (op.cache, key, Some(value))),
            Op::PickBlocks(op) => Some((op.cache, op.key, None)),
            _ => None,
        };
        if let Some((cache, key, value)) = stored {
            for (row, key) in values[key.0].iter().enumerate() {
                let value = value.map_or(&[][..], |value| &values[value.0][row]);
                let (span, position) = (&batch.spans[batch.span_of(row)], batch.position_of(row));
                let page = span.tables[self.graph.pool_of(cache)].page_at(position);
                self.kv
                    .store(&self.graph, cache, page, position, [key, value]);
            }
        }
        (0..count)
            .map(|row| self.evaluate_row(node, batch, row, values))
            .collect()
    }

    /// Rows are evaluated in order, so state always holds exactly the tokens before this one.
    fn evaluate_row(&mut self, node: &Node, batch: &Batch, row: usize, values: &[Vec<Row>]) -> Row {
        let input = |value: Value| values[value.0][row].as_slice();
        let place = || (&batch.spans[batch.span_of(row)], batch.position_of(row));
        match &node.op {
            Op::Embed { table, by } => {
                if let Some(embedding) = batch.embedding_of(row).filter(|_| node.takes_embeddings) {
                    return embedding.to_vec();
                }
                let mut out = vec![0.0; table.cols()];
                table.decode_rows(batch.look_up(*by, row), &mut out);
                out
            }
            Op::EmbedNgrams { table, hash } => {
                let mut out = vec![0.0; node.shape.width()];
                for (row, out) in hash.rows(batch, row).zip(out.chunks_mut(table.cols())) {
                    table.decode_rows(row, out);
                }
                out
            }
            Op::MatMul { x, matrix } => row_ops::matmul(matrix, 0, input(*x)),
            Op::Norm { x, norm } => row_ops::norm(norm, input(*x)),
            Op::Rope { x, rope } => {
                let position = batch
                    .rope_positions
                    .get(row)
                    .map_or(place().1, |axes| axes[0] as usize);
                row_ops::rope(rope, input(*x), position)
            }
            Op::Attention(op) => self.kv.attend(&self.graph, op, batch, row, input),
            Op::PickBlocks(op) => self
                .kv
                .pick_blocks(&self.graph, op, place(), input(op.query)),
            Op::RouteAll { experts } => (0..*experts)
                .flat_map(|expert| [expert as f32, 1.0])
                .collect(),
            Op::Gather { from, indices } => {
                let all: Row = from.iter().flat_map(|&part| input(part)).copied().collect();
                indices.iter().map(|&index| all[index as usize]).collect()
            }
            Op::Sum { x, len, count } => row_ops::sum(input(*x), *len, *count),
            Op::Hadamard { x, block } => row_ops::hadamard(input(*x), *block),
            Op::Route { logits, route } => row_ops::route(route, input(*logits)),
            Op::ExpertMatMul { x, routing, matrix } => {
                let inputs = input(*x).chunks(matrix.inputs()).cycle();
                let choices = row_ops::choices(input(*routing)).zip(inputs);
                choices
                    .flat_map(|((expert, _), x)| row_ops::matmul(matrix, expert, x))
                    .collect()
            }
            Op::Combine { x, routing } => row_ops::combine(input(*x), input(*routing)),
            Op::Recurrent { recurrence, state } => {
                let (span, position) = place();
                let fresh = || {
                    self.graph
                        .states()
                        .iter()
                        .map(|&size| vec![0.0; size])
                        .collect()
                };
                let state =
                    &mut self.recurrent.entry(span.state_index).or_insert_with(fresh)[state.0];
                if position == 0 {
                    state.fill(0.0);
                }
                recurrence::advance(recurrence, state, &input)
            }
            Op::Slice {
                x,
                group,
                start,
                len,
            } => input(*x)
                .chunks(*group)
                .flat_map(|run| &run[*start..][..*len])
                .copied()
                .collect(),
            Op::Unary { x, function } => input(*x)
                .iter()
                .map(|&x| row_ops::unary(*function, x.into()) as f32)
                .collect(),
            Op::Binary { a, b, function } => {
                let runs = input(*a).chunks(input(*a).len() / input(*b).len());
                runs.zip(input(*b))
                    .flat_map(|(run, &b)| row_ops::binary(*function, run, &[b]))
                    .collect()
            }
            Op::WithVector {
                x,
                vector,
                function,
            } => row_ops::binary(*function, input(*x), vector),
            Op::Gated { gate, up, function } => {
                let pairs = input(*gate).iter().zip(input(*up));
                pairs
                    .map(|(&gate, &up)| row_ops::gated(*function, gate.into(), up.into()) as f32)
                    .collect()
            }
            Op::SelectOutputs { x } => values[x.0][batch.output_rows[row]].clone(),
            Op::Import { .. } => unreachable!("imports are filled before a section runs"),
        }
    }

    fn note_non_finite(&mut self, node: &Node, batch: &Batch, rows: &[Row]) {
        for (index, _) in rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.iter().any(|v| !v.is_finite()))
        {
            let row = if node.rows == Rows::Tokens {
                index
            } else {
                batch.output_rows[index]
            };
            self.non_finite[batch.span_of(row)].get_or_insert(node.stage);
        }
    }
}

impl Forward for ReferencePlan {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        batch.validate(&self.graph, self.max_tokens)?;
        Ok(PendingStep::deferred(move || {
            let values = batch
                .output_kinds
                .iter()
                .map(|&kind| self.graph.output(kind));
            let exports: Vec<_> = values.zip(0..).collect();
            let end = exports
                .iter()
                .map(|(value, _)| value.0 + 1)
                .max()
                .unwrap_or(0);
            let mut outputs = vec![vec![]; exports.len()];
            self.run_nodes(
                batch,
                &Section {
                    nodes: 0..end,
                    exports,
                },
                &mut outputs,
            );
            self.outputs = outputs;
            let values = self.outputs.iter_mut().map(Vec::as_mut_slice).collect();
            Ok(StepOutput {
                values,
                non_finite: &self.non_finite,
            })
        }))
    }

    fn run_section(
        &mut self,
        batch: &Batch,
        section: usize,
        ports: &mut [Vec<f32>],
    ) -> Result<&[Option<Stage>], DeviceError> {
        batch.validate(&self.graph, self.max_tokens)?;
        self.run_nodes(batch, &self.graph.sections()[section].clone(), ports);
        Ok(&self.non_finite)
    }

    fn hook_activations(&mut self, hook: ActivationHook) -> Result<(), DeviceError> {
        self.hook = Some(hook);
        Ok(())
    }
}

impl Reporting for ReferencePlan {}

impl StateStore for ReferencePlan {
    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Result<(), DeviceError> {
        for &cache in &self.graph.pools()[pool].caches {
            self.kv.copy_page(cache, from as usize, to as usize);
        }
        Ok(())
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Result<(), DeviceError> {
        match self.recurrent.get(&from).cloned() {
            Some(states) => self.recurrent.insert(to, states),
            None => self.recurrent.remove(&to),
        };
        Ok(())
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        out: &mut [f32],
    ) -> Result<(), DeviceError> {
        let caches = self.graph.pools()[pool].caches.iter();
        let stored = caches.flat_map(|&cache| self.kv.stored(cache, page as usize, position));
        out.iter_mut()
            .zip(stored)
            .for_each(|(out, stored)| *out = *stored);
        Ok(())
    }

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        mut values: &[f32],
    ) -> Result<(), DeviceError> {
        for &cache in &self.graph.pools()[pool].caches {
            let shape = self.graph.caches()[cache.0];
            let parts = [shape.key_size, shape.value_size]
                .map(|size| take(&mut values, shape.heads * size));
            self.kv
                .store(&self.graph, cache, page as usize, position, parts);
        }
        Ok(())
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Result<(), DeviceError> {
        let stored = self.recurrent.get(&index).into_iter().flatten().flatten();
        out.iter_mut()
            .zip(stored)
            .for_each(|(out, stored)| *out = *stored);
        Ok(())
    }

    fn write_recurrent(&mut self, index: u32, mut values: &[f32]) -> Result<(), DeviceError> {
        self.recurrent.insert(
            index,
            self.graph
                .states()
                .iter()
                .map(|&size| take(&mut values, size).to_vec())
                .collect(),
        );
        Ok(())
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.graph.position_width(pool) * PAGE_TOKENS * size_of::<f32>()
    }

    fn recurrent_bytes(&self) -> usize {
        self.graph.states().iter().sum::<usize>() * size_of::<f32>()
    }
}

fn take<'a>(values: &mut &'a [f32], count: usize) -> &'a [f32] {
    let (taken, rest) = values.split_at(count);
    *values = rest;
    taken
}

fn show_activations(op: &Op, values: &[Vec<Row>], hook: &ActivationHook) {
    match op {
        Op::MatMul { x, matrix } => values[x.0]
            .iter()
            .for_each(|row| hook(&matrix.tensor, 0, row)),
        Op::ExpertMatMul { x, routing, matrix } => {
            for (row, routing) in values[x.0].iter().zip(&values[routing.0]) {
                let choices = row_ops::choices(routing).zip(row.chunks(matrix.inputs()).cycle());
                choices.for_each(|((expert, _), x)| hook(&matrix.tensor, expert, x));
            }
        }
        _ => {}
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(&a, &b)| f64::from(a) * f64::from(b))
        .sum()
}

/// The indices of the `count` highest scores, ascending. The lower index wins a tie.
fn best(scores: &[f64], count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order.truncate(count);
    order.sort_unstable();
    order
}

fn softmax(scores: &mut [f64]) {
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    scores
        .iter_mut()
        .for_each(|score| *score = (*score - largest).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
}
