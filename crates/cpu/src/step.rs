//! Runs a program on one batch.

#![allow(unsafe_code)]

use std::ops::Range;
use std::time::Instant;

use bytemuck::{cast_slice, cast_slice_mut};
use guanaco_graph::{Attention, Batch, DeviceError, Op, PickBlocks, Rows, Value};

use crate::chain::Inputs;
use crate::kernels::attention::Layer;
use crate::kernels::indexer::Indexer;
use crate::kernels::matmul::Work;
use crate::kernels::{ngrams, rows};
use crate::lower::MAX_RESULTS;
use crate::memory::Shared;
use crate::plan::Workspace;
use crate::program::{Instruction, Program};
use crate::simd::Simd;

/// A NaN that no kernel makes.
const GUARD: u32 = 0x7fc0_5afe;

/// The memory of a step's values that are not in the arena.
pub enum StepIo<'a> {
    /// The values that the step returns, each with its range of one buffer.
    Outputs(&'a [(Value, Range<usize>)], Shared<'a, f32>),
    Ports(Shared<'a, Vec<f32>>),
}

impl<'a> StepIo<'a> {
    pub fn outputs(places: &'a [(Value, Range<usize>)], out: &'a mut [f32]) -> Self {
        Self::Outputs(places, Shared::new(out))
    }

    pub fn ports(ports: &'a mut [Vec<f32>]) -> Self {
        Self::Ports(Shared::new(ports))
    }
}

enum Place<'s, 'a> {
    Within(&'s Shared<'a, f32>, usize),
    Port(&'s Shared<'a, Vec<f32>>, usize),
}

pub struct Step<'a, S> {
    program: &'a Program<S>,
    batch: &'a Batch,
    values: Shared<'a, f32>,
    io: StepIo<'a>,
}

impl<'a, S: Simd> Step<'a, S> {
    pub fn new(
        program: &'a Program<S>,
        batch: &'a Batch,
        values: &'a mut [f32],
        io: StepIo<'a>,
    ) -> Self {
        Self {
            program,
            batch,
            values: Shared::new(values),
            io,
        }
    }

    pub fn run(&self, nodes: Range<usize>, workspace: &mut Workspace) -> Result<(), DeviceError> {
        workspace.non_finite.clear();
        workspace.non_finite.resize(self.batch.spans.len(), None);
        let mut has_rope = false;
        for node in &self.program.graph.nodes()[nodes.clone()] {
            has_rope |= matches!(node.op, Op::Rope { .. });
            if let Op::EmbedNgrams { table, hash } = &node.op {
                ngrams::request_rows(
                    &mut workspace.pool,
                    table,
                    hash,
                    self.batch,
                    &workspace.scratch,
                );
            }
        }
        if has_rope {
            self.compute_angles(workspace);
        }
        let guarded = self.program.arena.guard > 0;
        for (index, (instruction, results)) in self.program.instructions.iter().enumerate() {
            if !results.iter().any(|value| nodes.contains(&value.0)) || self.rows(results[0]) == 0 {
                continue;
            }
            let start = workspace.profile.is_some().then(Instant::now);
            let mut outputs: [&mut [f32]; MAX_RESULTS] = Default::default();
            for (output, &value) in outputs.iter_mut().zip(results) {
                // SAFETY: the arena and the partition keep a phase's results apart from each other
                // and from its inputs, and these slices end with the phase.
                *output = unsafe {
                    match self.place(value) {
                        Place::Within(memory, start) => memory.part_mut(start, self.len(value)),
                        Place::Port(ports, port) => {
                            &mut ports.part_mut(port, 1)[0][..self.len(value)]
                        }
                    }
                };
                if guarded {
                    output.fill(f32::NAN);
                    self.visit_guards(value, |guard| guard.fill(GUARD));
                }
            }
            self.execute(
                instruction,
                results[0],
                &mut outputs[..results.len()],
                workspace,
            );
            for (&value, output) in results.iter().zip(outputs) {
                self.note_non_finite(value, output, workspace);
                if guarded {
                    self.check_guards(value)?;
                }
            }
            if let (Some(profile), Some(start)) = (&mut workspace.profile, start) {
                profile.record(index, instruction, &workspace.matmul, start.elapsed());
            }
            if let (Some(hook), Instruction::MatMuls { x, matmuls, .. }) =
                (&workspace.hook, instruction)
            {
                workspace.matmul.observe(matmuls, self.input(*x), hook);
            }
        }
        Ok(())
    }

    fn rows(&self, value: Value) -> usize {
        match self.program.graph.nodes()[value.0].rows {
            Rows::Tokens => self.batch.tokens.len(),
            Rows::Outputs => self.batch.output_rows.len(),
        }
    }

    fn width(&self, value: Value) -> usize {
        self.program.graph.shape(value).width()
    }

    fn len(&self, value: Value) -> usize {
        self.rows(value) * self.width(value)
    }

    fn place(&self, value: Value) -> Place<'_, 'a> {
        let (arena, tokens) = (&self.program.arena, self.batch.tokens.len());
        if let StepIo::Outputs(places, out) = &self.io
            && let Some((_, place)) = places.iter().find(|(output, _)| *output == value)
        {
            return Place::Within(out, place.start);
        }
        match (&self.io, arena.ports[value.0]) {
            (StepIo::Ports(ports), Some(port)) => Place::Port(ports, port),
            _ => Place::Within(&self.values, arena.offsets[value.0] * tokens),
        }
    }

    /// Only for an input of the phase that is running.
    fn input(&self, value: Value) -> &'a [f32] {
        // SAFETY: the arena and the partition keep a phase's inputs apart from its results, which
        // are all that it writes.
        unsafe {
            match self.place(value) {
                Place::Within(memory, start) => memory.part(start, self.len(value)),
                Place::Port(ports, port) => &ports.part(port, 1)[0][..self.len(value)],
            }
        }
    }

    /// Only for a result of the current phase, while no kernel runs.
    fn visit_guards(&self, value: Value, mut visit: impl FnMut(&mut [u32])) {
        let Place::Within(memory, start) = self.place(value) else {
            return;
        };
        let len = self.program.arena.guard * self.batch.tokens.len();
        for start in [start - len, start + self.len(value)] {
            // SAFETY: the arena gives the guards of a live value to nothing else.
            visit(cast_slice_mut(unsafe { memory.part_mut(start, len) }));
        }
    }

    fn check_guards(&self, value: Value) -> Result<(), DeviceError> {
        let mut is_whole = true;
        self.visit_guards(value, |guard| {
            is_whole &= guard.iter().all(|&word| word == GUARD)
        });
        let what = format!(
            "the result of {}",
            self.program.graph.nodes()[value.0].op.name()
        );
        if is_whole {
            Ok(())
        } else {
            Err(DeviceError::Overrun {
                device: crate::NAME.into(),
                what,
            })
        }
    }

    fn input_row(&self, value: Value, row: usize) -> &'a [f32] {
        &self.input(value)[row * self.width(value)..][..self.width(value)]
    }

    fn compute_angles(&self, workspace: &mut Workspace) {
        let batch = self.batch;
        for (rope, angles) in self.program.ropes.iter().zip(&mut workspace.angles) {
            let width = 2 * rope.frequencies.len();
            angles.resize(batch.tokens.len() * width, 0.0);
            let cost = 32 * angles.len();
            workspace
                .pool
                .parallel_rows(angles, width, cost, &|_, rows, out| {
                    for (row, out) in rows.zip(out.chunks_exact_mut(width)) {
                        rows::rope_angles(rope, batch.position_of(row), out);
                    }
                });
        }
    }

    fn execute(
        &self,
        instruction: &Instruction<S>,
        result: Value,
        outputs: &mut [&mut [f32]],
        workspace: &mut Workspace,
    ) {
        let Program {
            s, weights, graph, ..
        } = self.program;
        let (s, batch, op) = (*s, self.batch, &graph.nodes()[result.0].op);
        match (instruction, op) {
            (
                Instruction::MatMuls {
                    x,
                    routing,
                    matmuls,
                },
                _,
            ) => {
                let choices = routing.map(|routing| cast_slice(self.input(routing)));
                let work = Work {
                    matmuls,
                    weights,
                    x: self.input(*x),
                    choices,
                };
                workspace.matmul.run(s, &mut workspace.pool, work, outputs);
            }
            (Instruction::Scan(scan), _) => {
                scan.run(
                    s,
                    (&mut workspace.pool, &workspace.scratch),
                    batch,
                    &|value| self.input(value),
                    &mut workspace.states,
                    outputs[0],
                );
            }
            (Instruction::Rows(chain), _) => {
                let row = &|value, row| self.input_row(value, row);
                let inputs = Inputs {
                    program: self.program,
                    batch,
                    row,
                };
                chain.run(&inputs, self.rows(result), outputs, workspace);
            }
            (Instruction::Plain, Op::Attention(op)) => self.attend(op, outputs[0], workspace),
            (Instruction::Plain, Op::PickBlocks(op)) => self.pick_blocks(op, outputs[0], workspace),
            (Instruction::Plain, _) => unreachable!("{} has its own instruction", op.name()),
        }
    }

    fn attend(&self, op: &Attention, out: &mut [f32], workspace: &mut Workspace) {
        let (s, batch, cache) = (self.program.s, self.batch, &self.program.caches[op.cache.0]);
        let (pool, pages) = (&mut workspace.pool, &mut workspace.pages[cache.pool]);
        if let Some(stored) = op.store {
            let stored = stored.map(|value| self.input(value));
            workspace
                .attention
                .store(s, pool, cache, batch, stored, pages);
        }
        let layer = Layer {
            s,
            op,
            cache,
            window: &self.program.graph.pools()[cache.pool],
            batch,
            pages,
            heads: self.width(op.query) / cache.shape.key_size,
            queries: self.input(op.query),
            latent_queries: op.latent_query.map(|value| self.input(value)),
            picks: op.picks.map_or(&[], |picks| self.input(picks.blocks)),
        };
        workspace.attention.attend(pool, &layer, out);
    }

    fn pick_blocks(&self, op: &PickBlocks, out: &mut [f32], workspace: &mut Workspace) {
        let (s, batch, cache) = (self.program.s, self.batch, &self.program.caches[op.cache.0]);
        let (pool, pages) = (&mut workspace.pool, &mut workspace.pages[cache.pool]);
        workspace
            .attention
            .store(s, pool, cache, batch, [self.input(op.key), &[]], pages);
        let indexer = Indexer {
            s,
            op,
            cache,
            batch,
            pages,
            queries: self.input(op.query),
        };
        indexer.run(pool, &mut workspace.block_scores, &workspace.scratch, out);
    }

    fn note_non_finite(&self, value: Value, output: &[f32], workspace: &mut Workspace) {
        let node = &self.program.graph.nodes()[value.0];
        if !node.ends_stage {
            return;
        }
        for (index, row) in output.chunks_exact(node.shape.width()).enumerate() {
            if !rows::all_finite(self.program.s, row) {
                let row = if node.rows == Rows::Tokens {
                    index
                } else {
                    self.batch.output_rows[index]
                };
                workspace.non_finite[self.batch.span_of(row)].get_or_insert(node.stage);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use guanaco_graph::{Builder, PlanOptions, Span};
    use guanaco_quant::Tensor;

    use super::*;
    use crate::isa::{Isa, WithSimd};

    struct StrayWrite(isize);

    impl WithSimd for StrayWrite {
        type Output = Result<(), DeviceError>;

        /// Writes one number, counted from the start of a value of five.
        fn with<S: Simd>(self, s: S) -> Self::Output {
            let mut ops = Builder::default();
            let x = ops.embed(Tensor::from_f32("table", vec![5, 1], &[1.0; 5]).unwrap());
            let matrix = Tensor::from_f32("matrix", vec![5, 1], &[1.0; 5]).unwrap();
            let y = ops.matmul(x, matrix.into());
            let options = PlanOptions {
                guarded: true,
                ..PlanOptions::default()
            };
            let program = Program::new(s, &ops.finish(y).unwrap(), &options);
            let spans = vec![Span {
                rows: 0..1,
                ..Span::default()
            }];
            let batch = Batch::new(vec![0], spans, vec![0]);
            let mut values = vec![0.0; program.arena.width];
            Step::new(&program, &batch, &mut values, StepIo::ports(&mut []))
                .visit_guards(x, |guard| guard.fill(GUARD));
            values[program.arena.offsets[x.0].strict_add_signed(self.0)] = f32::NAN;
            Step::new(&program, &batch, &mut values, StepIo::ports(&mut [])).check_guards(x)
        }
    }

    #[test]
    fn a_write_just_outside_a_value_is_an_overrun() {
        let overruns = |at| {
            matches!(
                Isa::present()[0].apply(StrayWrite(at)),
                Err(DeviceError::Overrun { .. })
            )
        };
        assert_eq!([-1, 0, 4, 5].map(overruns), [true, false, false, true]);
    }
}
