//! The fused ops that move or mix the columns of a row.

use std::sync::Arc;

use guanaco_graph::Value;

use super::{BodyWriter, CHUNK_INDEX, Register};
use crate::lower::fusion::Terms;

/// The length of the run `0, 1, 2, ..` if `indices` only repeats that.
fn period(indices: &[u32]) -> Option<usize> {
    let period = *indices.iter().max()? as usize + 1;
    let is_periodic = |(at, &index): (usize, &u32)| index as usize == at % period;
    indices
        .iter()
        .enumerate()
        .all(is_periodic)
        .then_some(period)
}

impl BodyWriter<'_, '_> {
    /// A concatenation or a repeat needs no table of indices.
    pub(super) fn gather(&mut self, from: &[Value], indices: &Arc<[u32]>) -> Register {
        let index = match period(indices) {
            Some(period) if period == indices.len() => "chunk#.in_row".into(),
            Some(period) => format!("chunk#.in_row % {period}u"),
            None => {
                let table = self.builder.tables.constants.indices(indices);
                format!("load_indices({}, chunk#)", self.args.uint(table))
            }
        };
        let (index, mut first) = (self.define(index), 0);
        let at = self.next_register();
        for &x in from {
            // Where the row would start if the earlier inputs lay before it. That may wrap around.
            let start = format!("vec4({} - {first}u)", self.address(x, "row", 0));
            self.emit_per_chunk(match first {
                0 => format!("var {at} = {start};"),
                _ => format!("{at} = select({at}, {start}, {index} >= vec4({first}u));"),
            });
            first += self.builder.width(x);
        }
        self.define(format!("gather({at} + {index})"))
    }

    pub(super) fn sum(&mut self, x: Value, len: usize, count: usize) -> Register {
        // Each term is a load.
        self.op_count += count;
        let load = |this: &mut Self, x| {
            let at = this.address(x, "row", 0);
            this.define(format!("load_term({at}, chunk#, {len}u, {count}u, term)"))
        };
        match Terms::of(x, len, count, self.builder.graph) {
            Terms::Own(x) => self.add_terms(count, |this| load(this, x)),
            Terms::Gated { gate, up, function } => self.add_terms(count, |this| {
                let [gate, up] = [gate, up].map(|x| load(this, x));
                this.gated(gate, up, function)
            }),
            Terms::Shared(x) => {
                let at = self.address(x, "row", 0);
                self.define(format!("team_total({at}, segment, {count}u)"))
            }
        }
    }

    /// `body` writes the body of a loop over `term`.
    fn add_terms(&mut self, count: usize, body: impl FnOnce(&mut Self) -> Register) -> Register {
        let y = self.next_register();
        self.emit_per_chunk(format!("var {y} = vec4(0.0);"));
        self.emit(format!("for (var term = 0u; term < {count}u; term++) {{"));
        let term = body(self);
        self.emit_per_chunk(format!("{y} += {term};"));
        self.emit("}");
        y
    }

    /// `hadamard.wgsl` draws the butterflies.
    pub(super) fn hadamard(&mut self, mut x: Register, block: usize) -> Register {
        if block == 1 {
            return x;
        }
        self.bodies.has_hadamard = true;
        x = self.define(format!("hadamard_chunk({x}, {block}u)"));
        let block_chunks = block / (4 * self.bodies.team);
        for distance in (0..)
            .map(|bit| 1 << bit)
            .take_while(|&distance| distance < block_chunks)
        {
            let y = self.next_register();
            let of =
                |register: &str, chunk: usize| register.replace(CHUNK_INDEX, &chunk.to_string());
            for chunk in 0..self.chunks {
                let sign = if chunk & distance == 0 { '+' } else { '-' };
                let [first, second] =
                    [chunk & !distance, chunk | distance].map(|chunk| of(&x, chunk));
                self.emit(format!("let {} = {first} {sign} {second};", of(&y, chunk)));
            }
            x = y;
        }
        let scale = self.args.float((block as f32).sqrt().recip());
        self.define(format!("{x} * {scale}"))
    }
}
