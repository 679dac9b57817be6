//! Builds small graphs from seeded numbers, and runs them in ways that must agree.

use guanaco_cpu::Cpu;
use guanaco_graph::{
    Backend, Batch, Builder, Graph, PAGE_TOKENS, PageTable, PlanOptions, Reference, Span, Value, Vector,
};
use guanaco_quant::Tensor;

const VOCABULARY: usize = 37;

pub struct Case {
    pub builder: Builder,
    pub options: PlanOptions,
    pub tokens: usize,
    seed: u64,
}

impl Case {
    pub fn new(tokens: usize) -> Self {
        Self { builder: Builder::default(), options: PlanOptions::default(), tokens, seed: 1 }
    }

    pub fn bits(&mut self) -> u32 {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.seed >> 32) as u32
    }

    pub fn numbers(&mut self, count: usize, low: f32, high: f32) -> Vector {
        (0..count).map(|_| low + (high - low) * (self.bits() as f32 / u32::MAX as f32)).collect()
    }

    pub fn input(&mut self, width: usize, low: f32, high: f32) -> Value {
        let values = self.numbers(width * VOCABULARY, low, high);
        self.input_from(&values)
    }

    /// Numbers that int8 holds exactly, in blocks of 32 or 256, so that products can be checked tightly.
    pub fn whole_input(&mut self, width: usize) -> Value {
        let mut value = |index: usize| {
            let code = if index % width % 32 == 5 { 127 } else { (self.bits() % 255) as i32 - 127 };
            // Some rows are at the limit throughout, where a 16-bit sum would overflow first.
            let code = if (index / width).is_multiple_of(5) { -127 } else { code };
            code as f32 / (64 << (index % width / 256 % 3)) as f32
        };
        let values: Vec<f32> = (0..width * VOCABULARY).map(&mut value).collect();
        self.input_from(&values)
    }

    fn input_from(&mut self, values: &[f32]) -> Value {
        let dims = vec![values.len() / VOCABULARY, VOCABULARY];
        self.builder.embed(Tensor::from_f32("input", dims, values).unwrap())
    }

    /// Within `tolerance` of `reference`, row by row, and bit-identical however the work is arranged.
    #[track_caller]
    pub fn check(self, name: &str, result: Value, tolerance: f64) {
        let graph = self.builder.finish(result).unwrap();
        let tokens: Vec<u32> = (0..self.tokens).map(|index| (index * index % VOCABULARY) as u32).collect();
        let options =
            |threads, weight_budget| PlanOptions { threads: Some(threads), weight_budget, ..self.options };
        let expected = run(&Reference, &graph, &self.options, &tokens, self.tokens, false);
        for cpu in Cpu::every_isa() {
            let whole = run(&cpu, &graph, &options(1, Some(u64::MAX)), &tokens, self.tokens, false);
            assert_eq!(whole.len(), expected.len());
            let width = graph.logit_count();
            for (row, (actual, expected)) in whole.chunks(width).zip(expected.chunks(width)).enumerate() {
                let error = relative_error(actual, expected);
                assert!(error <= tolerance, "{name} on {}: row {row} is off by {error:e}", cpu.isa());
            }
            for (threads, step, company, budget) in
                [(2, 1, false, u64::MAX), (3, 7, true, u64::MAX), (2, 70, true, 0)]
            {
                let other = run(&cpu, &graph, &options(threads, Some(budget)), &tokens, step, company);
                assert!(other == whole, "{name} on {}: steps of {step} change the result", cpu.isa());
            }
        }
    }
}

pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    let error: f64 = actual.iter().zip(expected).map(|(&a, &e)| (f64::from(a) - f64::from(e)).powi(2)).sum();
    let size: f64 = expected.iter().map(|&e| f64::from(e).powi(2)).sum();
    (error / size.max(f64::MIN_POSITIVE)).sqrt()
}

/// The span of one of two sequences, whose pages are interleaved.
pub fn span(graph: &Graph, sequence: u32, first_row: usize, position: usize, len: usize) -> Span {
    let table = |pool: &guanaco_graph::Pool| {
        let skipped = pool.first_visible(position) / PAGE_TOKENS;
        let pages = skipped..(position + len).div_ceil(PAGE_TOKENS);
        PageTable { skipped, pages: pages.map(|page| 2 * page as u32 + sequence).collect() }
    };
    Span {
        rows: first_row..first_row + len,
        position,
        tables: graph.pools().iter().map(table).collect(),
        slot: sequence,
    }
}

/// With `company`, another sequence goes first in each batch and keeps starting over.
fn run(
    device: &dyn Backend,
    graph: &Graph,
    options: &PlanOptions,
    tokens: &[u32],
    step: usize,
    company: bool,
) -> Vec<f32> {
    let mut plan = device.compile(graph, options).unwrap();
    let mut logits = vec![];
    for (index, chunk) in tokens.chunks(step).enumerate() {
        let mut batch = Batch::default();
        if company {
            batch.tokens.extend([3, 1, 4]);
            batch.spans.push(span(graph, 1, 0, index % 2 * 3, 3));
        }
        let first = batch.tokens.len();
        batch.tokens.extend(chunk);
        batch.spans.push(span(graph, 0, first, index * step, chunk.len()));
        batch.outputs.extend(first..batch.tokens.len());
        let output = plan.step(&batch).unwrap();
        assert!(output.non_finite.iter().all(Option::is_none));
        logits.extend_from_slice(output.logits);
    }
    logits
}
