//! Time and work by kind of instruction.

use std::time::Duration;

use guanaco_graph::OpTime;

use crate::kernels::matmul::{FusedMatMul, MatMulDriver};
use crate::program::{Instruction, Program};

pub struct Profile {
    /// For each instruction, its place in `totals`.
    kinds: Vec<usize>,
    totals: Vec<OpTime>,
}

impl Profile {
    pub fn new<S>(program: &Program<S>) -> Self {
        let mut profile = Self {
            kinds: vec![],
            totals: vec![],
        };
        for (instruction, results) in &program.instructions {
            let name = match instruction {
                Instruction::MatMuls {
                    routing, matmuls, ..
                } => {
                    let shapes = matmuls.iter().flat_map(FusedMatMul::matrices);
                    let shapes =
                        shapes.map(|m| format!("{} {}x{}", m.tensor.ty(), m.inputs(), m.outputs()));
                    let op = if routing.is_some() {
                        "ExpertMatMul"
                    } else {
                        "MatMul"
                    };
                    format!("{op} {}", shapes.collect::<Vec<_>>().join(" + "))
                }
                Instruction::Rows(chain) => {
                    let mut names = vec![];
                    for name in chain
                        .nodes()
                        .map(|node| program.graph.nodes()[node.0].op.name())
                    {
                        if !names.contains(&name) {
                            names.push(name);
                        }
                    }
                    names.join(" + ")
                }
                _ => program.graph.nodes()[results[0].0].op.name().into(),
            };
            let kind = profile
                .totals
                .iter()
                .position(|total| total.name == name)
                .unwrap_or_else(|| {
                    profile.totals.push(OpTime {
                        name,
                        calls: 0,
                        time: Duration::ZERO,
                        multiplies: 0,
                        weight_bytes: 0,
                    });
                    profile.totals.len() - 1
                });
            profile.kinds.push(kind);
        }
        profile
    }

    /// `driver` has just run the instruction, if it is one of matmuls.
    pub fn record<S>(
        &mut self,
        index: usize,
        instruction: &Instruction<S>,
        driver: &MatMulDriver,
        time: Duration,
    ) {
        let total = &mut self.totals[self.kinds[index]];
        (total.calls, total.time) = (total.calls + 1, total.time + time);
        if let Instruction::MatMuls { matmuls, .. } = instruction {
            let (tokens, experts) = driver.last_work();
            for matrix in matmuls.iter().flat_map(FusedMatMul::matrices) {
                total.multiplies += (tokens * matrix.inputs() * matrix.outputs()) as u64;
                total.weight_bytes +=
                    (experts * matrix.tensor.row_bytes() * matrix.outputs()) as u64;
            }
        }
    }

    /// Longest first.
    pub fn finish(mut self) -> Vec<OpTime> {
        self.totals.retain(|total| total.calls > 0);
        self.totals
            .sort_by_key(|total| std::cmp::Reverse(total.time));
        self.totals
    }
}
