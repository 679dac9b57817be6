//! The indexer, and the columns that sparse attention reads.
//!
//! An inference reads from the pages only the blocks that one of its tokens picked, and a mask
//! limits each token to its own. So decode skips all other keys, and prefill those that no token
//! of the step wants.

use guanaco_graph::{Attention, PickBlocks, Picks};

use super::attention::{mask_of, rows_of};
use super::{Input, KvRead, Lowering};
use crate::ir::{Ir, Port};
use crate::runtime::Element;

/// Where a step stands in its sequences.
struct Place {
    /// `[S, L, 1]`
    positions: Port,
    /// `[S, L, 1]`: the blocks that end at or before each token.
    complete: Port,
    /// `[S, 1]`: the first token's position.
    start: Port,
    /// `[S, 1]`: a position's column among the past and new ones, less that position.
    shift: Port,
    /// `[S, columns]`: the number of each past column in the pages.
    past: Port,
    /// Scalars: `L`, the past and new columns, and more than the complete blocks of any token.
    length: Port,
    columns: Port,
    blocks: Port,
}

fn with_int(ir: &mut Ir, kind: &str, x: Port, number: usize) -> Port {
    let number = ir.int(number as i32);
    ir.binary(kind, x, number)
}

fn dim(ir: &mut Ir, x: Port, axis: i32) -> Port {
    let (shape, axis) = (ir.shape_of(x), ir.int(axis));
    ir.gather(shape, axis, 0)
}

/// `x[s][indices[s][i]]`
fn gather_each(ir: &mut Ir, x: Port, indices: Port, axis: i32) -> Port {
    let axis = ir.int(axis);
    ir.op("Gather", 8, r#"batch_dims="1""#, &[x, indices, axis])
}

/// The position of `offset` in each of `blocks`.
fn within(ir: &mut Ir, blocks: Port, block: usize, offset: Port) -> Port {
    let starts = with_int(ir, "Multiply", blocks, block);
    ir.add(starts, offset)
}

impl Lowering<'_> {
    fn place(&mut self, kv_read: KvRead, block: usize) -> Place {
        let (sequences, width) = (self.sequences(), self.past_columns(kv_read.pool));
        let positions = self.input(Input::Positions, Element::I32, &[sequences, self.length()]);
        let past = self.input(
            Input::Past(kv_read),
            Element::I32,
            &[sequences, Some(1), width],
        );
        let ir = &mut self.ir;
        let (start, length, width) = (
            ir.slice(positions, 1, 0, 1),
            dim(ir, positions, 1),
            dim(ir, past, 2),
        );
        let (positions, columns) = (
            ir.with_ints("Unsqueeze", positions, &[2]),
            ir.add(width, length),
        );
        let (seen, blocks) = (
            with_int(ir, "Add", positions, 1),
            with_int(ir, "Divide", columns, block),
        );
        Place {
            positions,
            complete: with_int(ir, "Divide", seen, block),
            start,
            shift: ir.subtract(width, start),
            past: ir.reshape(past, &[0, -1]),
            length,
            columns,
            blocks: with_int(ir, "Add", blocks, 1),
        }
    }

    pub(super) fn pick_blocks(&mut self, op: &PickBlocks) -> Port {
        let size = self.graph.caches()[op.cache.0].key_size;
        let kv_read = KvRead {
            pool: self.graph.pool_of(op.cache),
            is_resident: false,
        };
        let (place, keys) = (
            self.place(kv_read, op.block),
            self.columns(op.cache, 0, Some(op.key), kv_read),
        );
        let query = self.on_grid(self.values[&op.query], &[self.width(op.query) / size, size]);
        let ir = &mut self.ir;

        // Top-k needs as many candidates as it picks.
        let count = with_int(ir, "Maximum", place.blocks, op.count);
        let (blocks, last) = (ir.range(count), ir.int(op.block as i32 - 1));
        let ends = within(ir, blocks, op.block, last);
        let (ends, bound) = (
            ir.add(ends, place.shift),
            with_int(ir, "Subtract", place.columns, 1),
        );
        let ends = ir.binary("Minimum", ends, bound);
        let keys = gather_each(ir, keys, ends, 2);
        let scores = ir.matmul(query, keys, true);
        let scores = ir.unary("ReLU", scores);
        let scores = ir.reduce("ReduceSum", scores, 2, false);
        let (scores, is_complete, unfit) = (
            ir.without_nan(scores),
            ir.binary("Less", blocks, place.complete),
            ir.float(-1.0),
        );
        let (scores, count) = (
            ir.select(is_complete, scores, unfit),
            ir.int(op.count as i32),
        );
        let [_, picks] = ir.top_k(scores, count, "max");

        // Incomplete blocks have the highest indices, so sorting leaves them at the end.
        let picks = ir.convert(picks, Element::F32);
        let ([picks, _], complete) = (
            ir.top_k(picks, count, "min"),
            ir.convert(place.complete, Element::F32),
        );
        let (is_complete, zero) = (ir.binary("Less", picks, complete), ir.float(0.0));
        let picks = ir.select(is_complete, picks, zero);
        ir.reshape(picks, &[-1, op.count as i32])
    }

    /// The keys, the values, and a mask with `copies` of each token's row.
    pub(super) fn picked_columns(
        &mut self,
        op: &Attention,
        picks: Picks,
        kv_read: KvRead,
        copies: usize,
    ) -> [Port; 3] {
        let (block, count) = (picks.block, self.width(picks.blocks));
        let (place, grid) = (self.place(kv_read, block), self.grid());
        let picked = self.on_grid(self.values[&picks.blocks], &[count]);
        let ir = &mut self.ir;

        // `[S, L, blocks]`. A token also sees the incomplete block. Picks are padded with block 0
        // only while it is seen anyway.
        let seen = [ir.convert(picked, Element::I32), place.complete];
        let (seen, dims) = (ir.concat(&seen, 2), [grid, ir.reshape(place.blocks, &[1])]);
        let dims = ir.concat(&dims, 0);
        let marks = ir.marks(dims, seen, 2);

        // `[S, columns]`: the positions of the blocks that any token sees.
        let (wanted, most) = (
            ir.reduce("ReduceMax", marks, 1, false),
            with_int(ir, "Multiply", place.length, count + 1),
        );
        let most = ir.binary("Minimum", most, place.blocks);
        let [_, wanted] = ir.top_k(wanted, most, "max");
        let (wanted, offsets) = (ir.with_ints("Unsqueeze", wanted, &[2]), ir.indices(block));
        let read = within(ir, wanted, block, offsets);
        let read = ir.reshape(read, &[0, -1]);

        // Those that are not in the past read the pages' position of zeros, and are masked.
        let (is_past, zero) = (ir.binary("Less", read, place.start), ir.int(0));
        let columns = ir.add(read, place.shift);
        let columns = ir.select(is_past, columns, zero);
        let numbers = gather_each(ir, place.past, columns, 1);
        let numbers = ir.select(is_past, numbers, zero);
        let numbers = ir.with_ints("Unsqueeze", numbers, &[1]);
        let rows = rows_of(ir, numbers, self.graph.caches()[op.cache.0].heads);

        let steps = ir.range(place.length);
        let (new, future) = (ir.add(steps, place.start), place.columns);
        let (all, shown) = (
            ir.concat(&[read, new], 1),
            [ir.select(is_past, read, future), new],
        );
        let (blocks, shown) = (with_int(ir, "Divide", all, block), ir.concat(&shown, 1));
        let (marks, shown) = (
            gather_each(ir, marks, blocks, 2),
            ir.with_ints("Unsqueeze", shown, &[1]),
        );
        let (is_picked, is_before) = (
            ir.with_number("Greater", marks, 0.0),
            ir.binary("LessEqual", shown, place.positions),
        );
        let is_seen = ir.binary("LogicalAnd", is_picked, is_before);
        let mask = mask_of(ir, is_seen);
        let mask = ir.with_ints("Unsqueeze", mask, &[1]);
        let mask = ir.with_ints("Tile", mask, &[1, 1, copies as i32, 1]);

        let [keys, values] = [0, 1].map(|part| {
            let past = self.read_rows(op.cache, part, rows, false);
            let new = self.new_columns(op.cache, part, op.store.map(|stored| stored[part]));
            self.ir.concat(&[past, new], 2)
        });
        [keys, values, mask]
    }
}
