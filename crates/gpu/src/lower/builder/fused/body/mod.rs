//! Writes the body of a fused kernel, as calls of the functions in `fused_ops.wgsl`.

mod mixing;

use std::collections::HashMap;

use guanaco_graph::{Binary, Gate, Norm, NormKind, Op, Pairing, Rope, Unary, Value, Vector};

use super::{Bodies, Host};
use crate::kernel::{TemplateParam, params};
use crate::lower::arena::routing_shape;
use crate::lower::builder::{DispatchBuilder, kv_layout};
use crate::lower::cost::BYTE_FLOPS;
use crate::lower::dispatch::{Access, KernelArgs, Resource};
use crate::lower::fusion::{FusedKernel, FusedOp, Kv};
use crate::lower::matmul_input::InputLayout;
use crate::lower::schedule::ScratchBuffer;
use crate::lower::sizes::{F32_BYTES, GROUP_SIZE, SOFTMAX_STATS};

impl DispatchBuilder<'_> {
    /// Adds the next function to `bodies`.
    pub(in crate::lower::builder) fn write_body(
        &mut self,
        args: &mut KernelArgs,
        bodies: &mut Bodies,
        kernel: &FusedKernel,
        host: Host,
    ) {
        let longest = host.longest_segment();
        let (segment, segments) = (kernel.segment(longest), kernel.segments(longest));
        let mut writer = BodyWriter {
            chunks: segment.div_ceil(4 * bodies.team),
            builder: self,
            args,
            bodies,
            kernel,
            host,
            statements: vec![],
            op_count: 0,
            registers: HashMap::new(),
        };
        writer.write();
        let BodyWriter {
            statements,
            op_count,
            ..
        } = writer;
        // As if each op moved the whole segment through memory.
        bodies.flops = bodies
            .flops
            .max(F32_BYTES * BYTE_FLOPS * segment * op_count);
        bodies.functions.push(params! {
            body: statements.into_iter().map(TemplateParam::from).collect::<Vec<_>>(),
            first: bodies.segments,
            run: kernel.run(),
            segment,
            segments_per_run: kernel.run().div_ceil(segment),
            segments,
        });
        bodies.segments += segments;
    }
}

/// Stands for a chunk's index in WGSL that is written once for each chunk, as in `chunk#`.
const CHUNK_INDEX: char = '#';

/// The name of the vec4s that hold a thread's part of one value, such as `r3_#`.
type Register = String;

struct BodyWriter<'a, 'b> {
    builder: &'a mut DispatchBuilder<'b>,
    args: &'a mut KernelArgs,
    bodies: &'a mut Bodies,
    kernel: &'a FusedKernel,
    host: Host<'a>,
    /// How many vec4s of the segment each thread holds.
    chunks: usize,
    statements: Vec<String>,
    op_count: usize,
    registers: HashMap<Value, Register>,
}

impl BodyWriter<'_, '_> {
    fn write(&mut self) {
        let chunk_at = if self.is_aligned() {
            "aligned_chunk_at"
        } else {
            "chunk_at"
        };
        self.emit_per_chunk(format!("let chunk# = {chunk_at}(segment, #u);"));
        // Stores come last, because a compiler may not move a load past one.
        let (nodes, writes): (Vec<FusedOp>, Vec<FusedOp>) = self
            .kernel
            .ops
            .iter()
            .partition(|op| matches!(op, FusedOp::Node(_)));
        for node in nodes.iter().map(|op| op.value()) {
            let register = self.compute(node);
            self.registers.insert(node, register);
        }
        writes
            .into_iter()
            .chain(nodes)
            .for_each(|op| self.store(op));
    }

    /// Whether every segment is whole vec4s.
    fn is_aligned(&self) -> bool {
        self.kernel.run().is_multiple_of(4)
    }

    fn per_chunk(&self, wgsl: &str) -> Vec<String> {
        (0..self.chunks)
            .map(|chunk| wgsl.replace(CHUNK_INDEX, &chunk.to_string()))
            .collect()
    }

    fn emit(&mut self, statement: impl Into<String>) {
        self.statements.push(statement.into());
    }

    fn emit_per_chunk(&mut self, statement: String) {
        self.statements.extend(self.per_chunk(&statement));
    }

    /// Counts an op, and names its result.
    fn next_register(&mut self) -> Register {
        self.op_count += 1;
        format!("r{}_#", self.op_count)
    }

    fn define(&mut self, expression: String) -> Register {
        let y = self.next_register();
        self.emit_per_chunk(format!("let {y} = {expression};"));
        y
    }

    /// The address of `x` at this row and column.
    fn address(&mut self, x: Value, row: &str, column: usize) -> String {
        let [base, stride] = self.builder.base_and_stride(self.args, x, column);
        format!("{base} + {row} * {stride}")
    }

    fn start(&mut self, buffer: ScratchBuffer) -> String {
        self.args.uint(self.builder.start(buffer))
    }

    fn constant(&mut self, vector: &Vector) -> String {
        self.args.uint(self.builder.tables.constants.vector(vector))
    }

    /// Loads it, unless it is already in registers.
    fn input(&mut self, x: Value) -> Register {
        if let Some(register) = self.registers.get(&x) {
            return register.clone();
        }
        if let Host::MatVecEpilogue { parts } = self.host
            && let Some(part) = parts.iter().position(|&part| part == x)
        {
            return self.define(format!("load_part({part}u, chunk#)"));
        }
        let (source, column) = self.builder.schedule.source(x);
        let is_aligned = column.is_multiple_of(4) && self.builder.width(source).is_multiple_of(4);
        let at = self.address(x, "row", 0);
        let run = self.kernel.width / self.builder.width(x);
        let register = self.define(if run > 1 && run == self.kernel.width {
            format!("vec4(load_f32({at}))")
        } else if run > 1 {
            format!("load_runs({at}, chunk#, {run}u)")
        } else if is_aligned && self.is_aligned() {
            format!("load_row_aligned({at}, chunk#)")
        } else {
            format!("load_row({at}, chunk#)")
        });
        self.registers.insert(x, register.clone());
        register
    }

    /// Puts the segment in shared memory.
    fn share(&mut self, x: &Register) {
        let floats = self.kernel.run().next_multiple_of(GROUP_SIZE);
        self.bodies.shared_floats = self.bodies.shared_floats.max(floats);
        self.emit("workgroupBarrier();");
        self.emit_per_chunk(format!("share(segment, chunk#, {x});"));
        self.emit("workgroupBarrier();");
    }

    fn compute(&mut self, node: Value) -> Register {
        let (op, graph) = (&self.builder.node(node).op, self.builder.graph);
        let (elementwise, _) = FusedOp::Node(node).inputs(graph);
        let a = elementwise
            .first()
            .map(|&x| self.input(x))
            .unwrap_or_default();
        match *op {
            Op::Norm { ref norm, .. } => self.norm(a, norm),
            Op::Rope { ref rope, .. } => self.rope(a, rope),
            Op::Attention(ref op) => self.merge_splits(
                node,
                graph.caches()[op.cache.0].value_size,
                op.sinks.as_ref(),
            ),
            Op::Combine { x, routing } => self.combine(x, routing),
            Op::Slice {
                x,
                group,
                start,
                len,
            } => {
                let at = self.address(x, "row", start);
                self.define(format!("load_slice({at}, chunk#, {len}u, {group}u)"))
            }
            Op::Gather {
                ref from,
                ref indices,
            } => self.gather(from, indices),
            Op::Sum { x, len, count } => self.sum(x, len, count),
            Op::Hadamard { block, .. } => self.hadamard(a, block),
            Op::RouteAll { .. } => self.define("route_all(chunk#)".into()),
            Op::SelectOutputs { x } => {
                let at = self.address(x, "row_of_output(row)", 0);
                self.define(format!("load_row({at}, chunk#)"))
            }
            Op::Unary { function, .. } => self.unary(a, function),
            Op::Binary { b, function, .. } => {
                let b = self.input(b);
                self.binary(a, b, function)
            }
            Op::WithVector {
                ref vector,
                function,
                ..
            } => self.with_vector(a, vector, function),
            Op::Gated { up, function, .. } => {
                let up = self.input(up);
                self.gated(a, up, function)
            }
            Op::Embed { .. }
            | Op::EmbedNgrams { .. }
            | Op::PickBlocks(_)
            | Op::MatMul { .. }
            | Op::Route { .. }
            | Op::ExpertMatMul { .. }
            | Op::Recurrent { .. }
            | Op::Import { .. } => unreachable!("{} is never fused", op.name()),
        }
    }

    fn unary(&mut self, x: Register, function: Unary) -> Register {
        let expression = match function {
            Unary::Scale(factor) => format!("{x} * {}", self.args.float(factor)),
            Unary::Silu => format!("silu({x})"),
            Unary::Gelu => format!("gelu({x})"),
            Unary::GeluErf => format!("gelu_erf({x})"),
            Unary::ReluSquared => format!("relu_squared({x})"),
            Unary::Sigmoid => format!("sigmoid({x})"),
            Unary::Tanh => format!("safe_tanh({x})"),
            Unary::Exp => format!("exp_keep_nan({x})"),
            Unary::Softplus => format!("softplus({x})"),
            Unary::Softcap(cap) => format!("softcap({x}, {})", self.args.float(cap)),
            Unary::SignedSqrt(floor) => format!("signed_sqrt({x}, {})", self.args.float(floor)),
        };
        self.define(expression)
    }

    fn binary(&mut self, a: Register, b: Register, function: Binary) -> Register {
        self.define(match function {
            Binary::Add => format!("{a} + {b}"),
            Binary::Mul => format!("{a} * {b}"),
        })
    }

    fn gated(&mut self, gate: Register, up: Register, function: Gate) -> Register {
        match function {
            Gate::Plain(function) => {
                let gate = self.unary(gate, function);
                self.binary(gate, up, Binary::Mul)
            }
            Gate::Clamped { alpha, limit } => {
                let [alpha, limit] = [alpha, limit].map(|number| self.args.float(number));
                self.define(format!("clamped_swiglu({gate}, {up}, {alpha}, {limit})"))
            }
        }
    }

    fn with_vector(&mut self, a: Register, vector: &Vector, function: Binary) -> Register {
        let at = self.constant(vector);
        // A norm's weights may be one group's, which every group shares.
        let index = if vector.len() < self.kernel.width {
            "in_segment"
        } else {
            "in_row"
        };
        let b = self.define(format!("gather_constants({at} + chunk#.{index})"));
        self.binary(a, b, function)
    }

    fn norm(&mut self, mut x: Register, norm: &Norm) -> Register {
        let (is_centred, count) = match norm.kind {
            NormKind::Rms => (false, norm.group),
            NormKind::Layer => (true, norm.group),
            NormKind::L2 => (false, 1),
        };
        let (mut y, epsilon) = (self.next_register(), self.args.float(norm.epsilon));
        let [mean, factor] = ["mean", "factor"].map(|name| y.replace(CHUNK_INDEX, name));
        let thread_sum = |this: &Self, x: &str| {
            format!(
                "0.0 + {}",
                this.per_chunk(&format!("chunk_sum({x}, chunk#)"))
                    .join(" + ")
            )
        };
        if is_centred {
            self.emit(format!(
                "let {mean} = segment_mean({}, {count}.0);",
                thread_sum(self, &x)
            ));
            self.emit_per_chunk(format!("let centred_{y} = {x} - {mean};"));
            x = format!("centred_{y}");
        }
        let squares = thread_sum(self, &format!("{x} * {x}"));
        self.emit(format!(
            "let {factor} = inverse_rms({squares}, {count}.0, {epsilon});"
        ));
        self.emit_per_chunk(format!("let {y} = {x} * {factor};"));
        for (vector, function) in [(&norm.weight, Binary::Mul), (&norm.bias, Binary::Add)] {
            if let Some(vector) = vector {
                y = self.with_vector(y, vector, function);
            }
        }
        y
    }

    fn rope(&mut self, x: Register, rope: &Rope) -> Register {
        let function = match rope.pairing {
            Pairing::Adjacent => "rope_adjacent",
            Pairing::Halves => "rope_halves",
        };
        let (at, pairs) = (
            self.args
                .uint(self.builder.tables.per_row.first_angle(rope)),
            rope.frequencies.len(),
        );
        self.share(&x);
        self.define(format!(
            "{function}({x}, chunk#, angles_of(row) + {at}, {pairs}u)"
        ))
    }

    fn merge_splits(&mut self, node: Value, head_size: usize, sinks: Option<&Vector>) -> Register {
        let stride = self.kernel.width / head_size * (head_size + SOFTMAX_STATS);
        let at = self.start(ScratchBuffer::AttentionSplits(node));
        // Where a vec4 is within one head, that head's statistics load once and not four times.
        let swizzle = if head_size.is_multiple_of(4) && self.is_aligned() {
            ".xxxx"
        } else {
            ""
        };
        let (function, chunk) = match (self.host, self.is_aligned()) {
            (Host::SplitTeams, true) => {
                ("merge_splits_in_parallel", "aligned_split_chunk(segment)")
            }
            (Host::SplitTeams, false) => ("merge_splits_in_parallel", "split_chunk(segment)"),
            _ => ("merge_splits", "chunk#"),
        };
        let head = format!("{chunk}.in_row{swizzle} / {head_size}u");
        let sink = match sinks {
            Some(sinks) => format!("gather_constants({} + {head}), 1.0", self.constant(sinks)),
            None => "vec4(LOWEST), 0.0".into(),
        };
        let row = format!("{at} + row * split_count() * {stride}u");
        self.define(format!(
            "{function}({row}, {chunk}, {head}, {head_size}u, {stride}u, {sink})"
        ))
    }

    /// One loop serves all chunks, so that each expert's weight loads once.
    fn combine(&mut self, x: Value, routing: Value) -> Register {
        let (top_k, width) = (
            routing_shape(self.builder.graph, routing).1,
            self.kernel.width,
        );
        let routing = self.start(ScratchBuffer::Value(routing));
        let (at, y) = (self.address(x, "row", 0), self.next_register());
        self.emit_per_chunk(format!("var {y} = vec4(0.0);"));
        self.emit(format!(
            "for (var choice = 0u; choice < {top_k}u; choice++) {{"
        ));
        self.emit(format!(
            "    let weight = expert_weight({routing}, row * {top_k}u + choice);"
        ));
        self.emit_per_chunk(format!(
            "    {y} += weight * load_row({at} + choice * {width}u, chunk#);"
        ));
        self.emit("}");
        y
    }

    fn store(&mut self, op: FusedOp) {
        let x = self.input(op.value());
        match (self.host, op) {
            (
                Host::MatVecPrologue {
                    input,
                    is_input_shared,
                },
                _,
            ) => {
                if op == FusedOp::WriteMatMulInput(input) {
                    self.emit_per_chunk(format!("share_input(segment, chunk#, {x});"));
                    if !is_input_shared {
                        return;
                    }
                }
                // Every workgroup has the same values.
                self.emit("if is_first_workgroup {");
                self.store_in_memory(op, x);
                self.emit("}");
            }
            (Host::AttentionPrologue { query }, FusedOp::Node(node)) => {
                if node == query {
                    self.emit_per_chunk(format!("share_query(chunk#, {x});"));
                }
            }
            (Host::AttentionPrologue { .. }, FusedOp::WriteKv(_, _, part)) => {
                self.share(&x);
                self.emit(match part {
                    Kv::Keys => "write_key(segment.run);",
                    Kv::Values => "write_value(segment.run);",
                });
            }
            _ => self.store_in_memory(op, x),
        }
    }

    fn store_in_memory(&mut self, op: FusedOp, x: Register) {
        let width = self.kernel.width;
        match op {
            FusedOp::Node(node) => {
                // A value that only this kernel reads has no memory.
                let Some(place) = self.builder.layout.places.get(&ScratchBuffer::Value(node))
                else {
                    return;
                };
                let at = self.args.uint(place.start);
                let function = if self.is_aligned() {
                    "store_row_aligned"
                } else {
                    "store_row"
                };
                self.emit_per_chunk(format!("{function}({at} + row * {width}u, chunk#, {x});"));
            }
            FusedOp::WriteKv(_, cache, part) => {
                let (graph, buffer) = (
                    self.builder.graph,
                    format!("cache{}", self.args.buffer_count()),
                );
                self.args
                    .bind(&buffer, Access::WriteWords, Resource::Cache(cache, part));
                let (pool, heads) = (
                    self.args.uint(graph.pool_of(cache)),
                    width / self.kernel.run(),
                );
                self.share(&x);
                self.emit(format!(
                    "write_{buffer}(kv_position(row, {pool}) * {heads}u + segment.run);"
                ));
                let kv = kv_layout(graph.caches()[cache.0], part, self.builder.options).params();
                self.bodies.kv_writes.push(params! { buffer, kv });
            }
            FusedOp::WriteMatMulInput(input) => {
                self.args
                    .bind("matmul_inputs", Access::WriteWords, Resource::MatMulInputs);
                let at = self.start(ScratchBuffer::MatMulInput(input));
                let layout = InputLayout::new(input.inputs, self.builder.capabilities);
                let fields = [
                    layout.inputs,
                    layout.words(),
                    layout.int8_at(),
                    layout.scales_at(),
                    layout.factors_at(),
                ];
                let fields = fields.map(|field| format!("{field}u")).join(", ");
                self.emit_per_chunk(format!(
                    "store_matmul_input({at}, row * {width}u, InputLayout({fields}), segment, chunk#, {x});"
                ));
            }
            FusedOp::CheckFinite(node) => {
                self.args.bind("flags", Access::Atomic, Resource::Flags);
                let node = self.args.uint(node.0);
                self.emit_per_chunk(format!("check_finite(row, {node}, chunk#, {x});"));
            }
        }
        self.op_count += 1;
    }
}
