//! Spells out each strand's tasks as the steps of `row_step.wgsl`.

use std::collections::HashMap;

use guanaco_graph::{Binary, Gate, Op, Pairing, Rows, Unary, Value, Vector};

use super::{DispatchBuilder, record};
use crate::kernel::{TemplateParams, params};
use crate::lower::arena::routing_shape;
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Access, Grid, KernelArgs, Resource};
use crate::lower::fusion::{FusedKernel, FusedOp};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::ScratchBuffer;

impl DispatchBuilder<'_> {
    pub(super) fn rows(&mut self, rows: Rows, strands: &[FusedKernel]) {
        let (mut args, mut first, mut exchanged) = (KernelArgs::default(), 0, 1);
        let (mut described, mut flops) = (vec![], 0);
        for strand in strands {
            let registers = HashMap::new();
            let mut writer = Writer { builder: self, args: &mut args, strand, steps: vec![], registers };
            exchanged = exchanged.max(writer.write());
            flops = flops.max(4 * BYTE_FLOPS * strand.segment() * writer.steps.len());
            described.push(params! {
                steps: writer.steps,
                first,
                width: strand.width,
                run: strand.run(),
                segment: strand.segment(),
                pieces: strand.run().div_ceil(strand.segment()),
                segments: strand.segments(),
            });
            first += strand.segments();
        }
        let widest = strands.iter().map(FusedKernel::segment).max().unwrap_or(1);
        let threads = widest.div_ceil(4).next_power_of_two().clamp(32, 256);
        let mut name = String::from("rows");
        for task in strands.iter().flat_map(|strand| &strand.tasks) {
            if let FusedOp::Node(node) = task
                && !name.contains(self.node(*node).op.name())
            {
                name += &format!(" {}", self.node(*node).op.name());
            }
        }
        let params = params! { strands: described, exchanged, outputs: rows == Rows::Outputs };
        self.finish(args, name, threads, params, Grid::per_row(rows, first, flops));
    }
}

/// The prefix of the names of the vectors that hold one value's segment.
type Register = String;

struct Writer<'a, 'b> {
    builder: &'a mut DispatchBuilder<'b>,
    args: &'a mut KernelArgs,
    strand: &'a FusedKernel,
    steps: Vec<TemplateParams>,
    registers: HashMap<Value, Register>,
}

impl Writer<'_, '_> {
    /// Returns how many floats of shared memory the strand needs.
    fn write(&mut self) -> usize {
        // Stores come last, because a compiler may not move a load past one.
        let (nodes, sinks): (Vec<FusedOp>, Vec<FusedOp>) =
            self.strand.tasks.iter().partition(|task| matches!(task, FusedOp::Node(_)));
        let mut exchanges = false;
        for node in nodes.iter().map(|task| task.subject()) {
            exchanges |= matches!(self.builder.node(node).op, Op::Rope { .. });
            let register = self.compute(node);
            self.registers.insert(node, register);
        }
        for task in sinks.into_iter().chain(nodes) {
            exchanges |= matches!(task, FusedOp::Cache(..));
            self.sink(task);
        }
        if exchanges { self.strand.segment().next_multiple_of(32) } else { 0 }
    }

    fn step(&mut self, op: &str, params: TemplateParams) -> Register {
        let y = format!("r{}_", self.steps.len());
        self.steps.push([params! { op, y: y.clone() }, params].concat());
        y
    }

    fn gather(&mut self, op: &str, x: Value, first: usize, params: TemplateParams) -> Register {
        let view = self.builder.view(self.args, x, first);
        self.step(op, [view, params].concat())
    }

    fn input(&mut self, x: Value) -> Register {
        if let Some(register) = self.registers.get(&x) {
            return register.clone();
        }
        let is_row = self.builder.width(x) == self.strand.width;
        let (source, column) = self.builder.schedule.source(x);
        let is_aligned = column.is_multiple_of(4) && self.builder.width(source).is_multiple_of(4);
        let register = self.gather(if is_row { "load" } else { "broadcast" }, x, 0, params! { is_aligned });
        self.registers.insert(x, register.clone());
        register
    }

    fn unary(&mut self, a: Register, function: Unary) -> Register {
        let (function, parameter) = match function {
            Unary::Scale(factor) => ("Scale".into(), factor),
            Unary::Softcap(cap) => ("Softcap".into(), cap),
            plain => (format!("{plain:?}"), 0.0),
        };
        let parameter = self.args.float(parameter);
        self.step("unary", params! { a, function, parameter })
    }

    fn binary(&mut self, a: Register, b: Register, function: Binary) -> Register {
        self.step("binary", params! { a, b, sign: if function == Binary::Add { "+" } else { "*" } })
    }

    fn with_vector(&mut self, a: Register, vector: &Vector, function: Binary) -> Register {
        let at = self.args.arg(self.builder.tables.constants.vector(vector));
        let b = self.step("vector", params! { at, repeats: vector.len() < self.strand.width });
        self.binary(a, b, function)
    }

    fn compute(&mut self, node: Value) -> Register {
        let (op, graph) = (&self.builder.node(node).op, self.builder.graph);
        let (aligned, _) = FusedOp::Node(node).inputs(graph);
        let a = aligned.first().map(|&x| self.input(x)).unwrap_or_default();
        match *op {
            Op::Norm { ref norm, .. } => {
                let params =
                    params! { a, kind: format!("{:?}", norm.kind), epsilon: self.args.float(norm.epsilon) };
                let normed = self.step("norm", params);
                let affine = [(&norm.weight, Binary::Mul), (&norm.bias, Binary::Add)];
                affine.into_iter().fold(normed, |y, (vector, function)| match vector {
                    Some(vector) => self.with_vector(y, vector, function),
                    None => y,
                })
            }
            Op::Rope { ref rope, .. } => {
                let at = self.args.arg(self.builder.tables.per_row.first_angle(rope));
                let adjacent = rope.pairing == Pairing::Adjacent;
                self.step("rope", params! { a, at, adjacent, pairs: rope.frequencies.len() })
            }
            Op::Attention(ref op) => {
                let sinks = op.sinks.as_ref().map(|sinks| self.builder.tables.constants.vector(sinks));
                let params = params! {
                    at: self.args.arg(self.builder.start(ScratchBuffer::AttentionSplits(node))),
                    size: graph.caches()[op.cache.0].value_size,
                    sinks: sinks.map(|at| self.args.arg(at)),
                };
                self.step("merge", params)
            }
            Op::Combine { x, routing } => {
                let top_k = routing_shape(graph, routing).1;
                let routing = self.args.arg(self.builder.start(ScratchBuffer::Value(routing)));
                self.gather("combine", x, 0, params! { top_k, routing })
            }
            Op::Slice { x, group, start, len } => self.gather("slice", x, start, params! { group, len }),
            Op::SelectOutputs { x } => self.gather("select", x, 0, vec![]),
            Op::Unary { function, .. } => self.unary(a, function),
            Op::Binary { b, function, .. } => {
                let b = self.input(b);
                self.binary(a, b, function)
            }
            Op::WithVector { ref vector, function, .. } => self.with_vector(a, vector, function),
            Op::Gated { up, function: Gate::Plain(function), .. } => {
                let (a, b) = (self.unary(a, function), self.input(up));
                self.binary(a, b, Binary::Mul)
            }
            Op::Gated { up, function: Gate::Clamped { alpha, limit }, .. } => {
                let (b, alpha, limit) = (self.input(up), self.args.float(alpha), self.args.float(limit));
                self.step("clamped_gate", params! { a, b, alpha, limit })
            }
            Op::Embed { .. }
            | Op::MatMul { .. }
            | Op::Route { .. }
            | Op::ExpertMatMul { .. }
            | Op::Recurrent { .. }
            | Op::Import { .. } => unreachable!("{} is never in a strand", op.name()),
        }
    }

    fn sink(&mut self, task: FusedOp) {
        let a = self.input(task.subject());
        let Self { builder, args, .. } = self;
        let (op, params) = match task {
            FusedOp::Node(node) => match builder.layout.places.get(&ScratchBuffer::Value(node)) {
                Some(place) => ("store", params! { a, base: args.arg(place.start) }),
                None => return,
            },
            FusedOp::Cache(_, cache, half) => {
                let buffer = format!("cache{}", args.buffer_count());
                args.bind(&buffer, Access::WriteWords, Resource::Cache(cache, half));
                let record = record(builder.graph.caches()[cache.0], half, builder.options).params();
                ("cache", params! { a, buffer, record, pool: args.arg(builder.graph.pool_of(cache)) })
            }
            FusedOp::Stage(staged) => {
                args.bind("staged", Access::WriteWords, Resource::MatMulInputs);
                let operand = InputLayout::new(staged.inputs, builder.capabilities).params();
                (
                    "stage",
                    params! { a, operand, at: args.arg(builder.start(ScratchBuffer::MatMulInput(staged))) },
                )
            }
            FusedOp::Check(node) => {
                args.bind("flags", Access::Atomic, Resource::Flags);
                ("check", params! { a, node: args.arg(node.0) })
            }
        };
        self.step(op, params);
    }
}
