//! Attention over our paged KV cache, or over the runtime's own stateful KV cache.

use guanaco_graph::{Attention, CacheId, CacheType, Op, Unary, Value};

use super::{Input, KvRead, Lowering, Output, Shared, rows};
use crate::ir::{Dim, Ir, Port};
use crate::runtime::Element;
use crate::state::{BLOCK, plane_rows, planes};

impl Lowering<'_> {
    pub(super) fn attention(&mut self, op: &Attention) -> Port {
        let cache = self.graph.caches()[op.cache.0];
        let heads = self.width(op.query) / cache.key_size;
        let sharing = heads / cache.heads;
        let kv_read = KvRead {
            pool: self.graph.pool_of(op.cache),
            is_resident: self.is_resident(op),
        };
        let mut query = self.by_head(self.values[&op.query], heads, cache.key_size);
        // GQA: query heads that share a KV head are folded into its query rows, which avoids
        // `repeat_kv`. That is not done with sinks, which are per head, or with the runtime's own
        // cache, whose fusion expects `repeat_kv`.
        let folds = !kv_read.is_resident && op.sinks.is_none();
        let copies = if folds { sharing } else { 1 };
        let [mut keys, mut values, mask] = match op.picks {
            Some(picks) => self.picked_columns(op, picks, kv_read, copies),
            None => {
                let [keys, values] = [0, 1].map(|part| {
                    let (cache, stored) = (op.cache.0, op.store.map(|stored| stored[part]));
                    self.once(Shared::Columns { cache, part }, |this| {
                        this.columns(op.cache, part, stored, kv_read)
                    })
                });
                [keys, values, self.mask(kv_read, op.bidirectional, copies)]
            }
        };
        let mut key_size = cache.key_size;
        if let Some(latent) = op.latent_query {
            let latent = self.by_head(self.values[&latent], heads, cache.value_size);
            query = self.ir.concat(&[query, latent], 3);
            keys = self.ir.concat(&[keys, values], 3);
            key_size += cache.value_size;
        }
        let ir = &mut self.ir;
        if folds {
            query = ir.reshape(query, &[0, cache.heads as i32, -1, key_size as i32]);
        } else if sharing > 1 {
            [keys, values] = [(keys, key_size), (values, cache.value_size)].map(|(x, size)| {
                let (x, copies) = (
                    ir.with_ints("Unsqueeze", x, &[2]),
                    ir.ints(&[1, 1, sharing as i32, 1, 1]),
                );
                let x = ir.broadcast(x, copies);
                ir.reshape(x, &[0, heads as i32, -1, size as i32])
            });
        }
        let sinks = op
            .sinks
            .as_ref()
            .map(|sinks| ir.floats(&[1, heads, 1, 1], sinks));
        let y = match op.softcap {
            None => {
                let inputs: Vec<_> = [query, keys, values, mask, ir.float(op.scale)]
                    .into_iter()
                    .chain(sinks)
                    .collect();
                ir.op(
                    "ScaledDotProductAttention",
                    13,
                    r#"causal="false""#,
                    &inputs,
                )
            }
            // The runtime's op has no logit softcap.
            Some(cap) => {
                let scores = ir.matmul(query, keys, true);
                let scores = ir.scale(scores, op.scale);
                let scores = rows::unary(ir, scores, Unary::Softcap(cap));
                let scores = ir.add(scores, mask);
                let weights = softmax_with(ir, scores, sinks);
                ir.matmul(weights, values, false)
            }
        };
        let y = ir.reshape(y, &[0, heads as i32, -1, cache.value_size as i32]);
        let y = ir.transpose(y, &[0, 2, 1, 3]);
        ir.reshape(y, &[-1, (heads * cache.value_size) as i32])
    }

    /// The runtime keeps only a cache that it fuses with its attention op. The CPU plugin gets the
    /// length of any other growing variable wrong when requests take turns.
    fn is_resident(&self, op: &Attention) -> bool {
        let nodes = self.graph.nodes()[self.section.nodes.clone()].iter();
        let readers = nodes
            .filter(|node| matches!(&node.op, Op::Attention(other) if other.cache == op.cache));
        self.target.is_stateful
            && op.store.is_some()
            && op.softcap.is_none()
            && op.latent_query.is_none()
            && op.picks.is_none()
            && readers.count() == 1
    }

    /// From rows to `[S, heads, L, size]`.
    fn by_head(&mut self, x: Port, heads: usize, size: usize) -> Port {
        let x = self.on_grid(x, &[heads, size]);
        self.ir.transpose(x, &[0, 2, 1, 3])
    }

    pub(super) fn past_columns(&self, pool: usize) -> Dim {
        self.bucket
            .map(|bucket| bucket.past_columns(self.graph, pool))
    }

    /// This step's keys (0) or values (1), as `[S, heads, L, size]`. If given, they are `stored`.
    pub(super) fn new_columns(&mut self, id: CacheId, part: usize, stored: Option<Value>) -> Port {
        let (cache, pool) = (self.graph.caches()[id.0], self.graph.pool_of(id));
        let Some(stored) = stored else {
            return self.read_pages(id, part, Input::Stored { pool }, self.length());
        };
        let (x, size) = (
            self.values[&stored],
            [cache.key_size, cache.value_size][part],
        );
        self.output(Output::Fresh { cache: id.0, part }, x);
        let x = as_stored(
            &mut self.ir,
            x,
            self.target.cache_types[part],
            cache.heads,
            size,
        );
        self.by_head(x, cache.heads, size)
    }

    /// The keys (0) or values (1), past and new, as `[S, heads, columns, size]`.
    pub(super) fn columns(
        &mut self,
        id: CacheId,
        part: usize,
        stored: Option<Value>,
        kv_read: KvRead,
    ) -> Port {
        let cache = self.graph.caches()[id.0];
        let size = [cache.key_size, cache.value_size][part];
        let new = self.new_columns(id, part, stored);
        let past = self.read_pages(
            id,
            part,
            Input::Past(kv_read),
            self.past_columns(kv_read.pool),
        );
        if !kv_read.is_resident {
            return self.ir.concat(&[past, new], 2);
        }
        let (name, beam) = (
            format!("cache_{}_{part}", id.0),
            self.input(Input::Beam, Element::I32, &[None]),
        );
        let held = self
            .ir
            .read_variable(&name, &[None, Some(cache.heads), None, Some(size)], past);
        let held = self.ir.gather(held, beam, 0);
        let all = self.ir.concat(&[held, new], 2);
        self.ir.assign(&name, all);
        all
    }

    fn read_pages(&mut self, id: CacheId, part: usize, positions: Input, count: Dim) -> Port {
        let heads = self.graph.caches()[id.0].heads;
        let rows = self.once(Shared::PlaneRows { positions, heads }, |this| {
            let numbers = this.input(positions, Element::I32, &[this.sequences(), Some(1), count]);
            rows_of(&mut this.ir, numbers, heads)
        });
        let is_resident = matches!(
            positions,
            Input::Past(KvRead {
                is_resident: true,
                ..
            })
        );
        self.read_rows(id, part, rows, is_resident)
    }

    /// `rows` come from [`rows_of`].
    pub(super) fn read_rows(
        &mut self,
        id: CacheId,
        part: usize,
        rows: Port,
        is_resident: bool,
    ) -> Port {
        let (cache, ty) = (self.graph.caches()[id.0], self.target.cache_types[part]);
        let (heads, size) = (cache.heads, [cache.key_size, cache.value_size][part]);
        let height = self
            .bucket
            .map(|bucket| plane_rows(bucket.pages[self.graph.pool_of(id)], heads));
        let read = planes(ty, size, self.target.profile)
            .into_iter()
            .enumerate()
            .map(|(plane, (element, width))| {
                let all = self.input(
                    Input::Plane {
                        cache: id.0,
                        part,
                        plane,
                        is_resident,
                    },
                    element,
                    &[height, Some(width)],
                );
                let x = self.ir.gather(all, rows, 0);
                if element == Element::F32 {
                    x
                } else {
                    self.ir.convert(x, Element::F32)
                }
            });
        let (read, blocks): (Vec<_>, _) = (read.collect(), size.div_ceil(BLOCK) as i32);
        let &[codes, scales] = &read[..] else {
            return read[0];
        };
        let ir = &mut self.ir;
        let steps = if ty == CacheType::Q8_0 {
            ir.reshape(codes, &[0, 0, 0, blocks, BLOCK as i32])
        } else {
            let bytes = ir.reshape(codes, &[0, 0, 0, blocks, BLOCK as i32 / 2]);
            let high = ir.scale(bytes, 1.0 / 16.0);
            let high = ir.unary("Floor", high);
            let upper = ir.scale(high, 16.0);
            let halves = [ir.subtract(bytes, upper), high];
            let codes = ir.concat(&halves, 4);
            ir.with_number("Add", codes, -8.0)
        };
        let scales = ir.with_ints("Unsqueeze", scales, &[4]);
        let x = ir.multiply(steps, scales);
        let x = ir.reshape(x, &[0, 0, 0, blocks * BLOCK as i32]);
        ir.slice(x, 3, 0, size as i32)
    }

    /// `[S, 1, copies * L, columns]`: 0 where a token sees a column, and otherwise minus infinity.
    fn mask(&mut self, kv_read: KvRead, is_bidirectional: bool, copies: usize) -> Port {
        self.once(
            Shared::Mask {
                kv_read,
                is_bidirectional,
                copies,
            },
            |this| {
                let count = this
                    .past_columns(kv_read.pool)
                    .zip(this.length())
                    .map(|(past, new)| past + new);
                let columns = this.input(Input::Columns(kv_read), Element::I32, &[count]);
                let bounds = [
                    ("GreaterEqual", Input::First(kv_read)),
                    (
                        "LessEqual",
                        Input::Last {
                            kv_read,
                            is_bidirectional,
                        },
                    ),
                ];
                let [after, before] = bounds.map(|(test, bound)| {
                    let bound = this.input(
                        bound,
                        Element::I32,
                        &[this.sequences(), Some(1), this.length(), Some(1)],
                    );
                    let bound = this.ir.with_ints("Tile", bound, &[1, 1, copies as i32, 1]);
                    this.ir.binary(test, columns, bound)
                });
                let is_seen = this.ir.binary("LogicalAnd", after, before);
                mask_of(&mut this.ir, is_seen)
            },
        )
    }
}

/// From the `[S, 1, columns]` numbers of positions to their `[S, heads, columns]` rows in a plane.
pub(super) fn rows_of(ir: &mut Ir, numbers: Port, heads: usize) -> Port {
    let (stride, offsets) = (ir.int(heads as i32), ir.indices(heads));
    let (starts, offsets) = (
        ir.multiply(numbers, stride),
        ir.reshape(offsets, &[1, -1, 1]),
    );
    ir.add(starts, offsets)
}

/// 0 where `is_seen`, and otherwise minus infinity.
pub(super) fn mask_of(ir: &mut Ir, is_seen: Port) -> Port {
    let (open, shut) = (ir.float(0.0), ir.float(f32::NEG_INFINITY));
    ir.select(is_seen, open, shut)
}

fn softmax_with(ir: &mut Ir, scores: Port, sinks: Option<Port>) -> Port {
    let Some(sinks) = sinks else {
        return ir.softmax(scores);
    };
    let column = ir.slice(scores, 3, 0, 1);
    let dims = ir.shape_of(column);
    let sinks = ir.broadcast(sinks, dims);
    let all = ir.concat(&[scores, sinks], 3);
    let weights = ir.softmax(all);
    ir.slice(weights, 3, 0, -1)
}

/// Rounds rows as the pages will hold them, so that a token's result does not depend on where its
/// step ended. Rounding to f16, of values or of scales, is left out: it is within the error of
/// attention.
fn as_stored(ir: &mut Ir, x: Port, ty: CacheType, heads: usize, size: usize) -> Port {
    match ty {
        CacheType::F32 => return x,
        CacheType::F16 => return ir.clamp(x, -CacheType::F16_MAX, CacheType::F16_MAX),
        CacheType::Q8_0 | CacheType::Q4_0 => {}
    }
    let [heads, size, padded] =
        [heads, size, size.next_multiple_of(BLOCK)].map(|count| count as i32);
    let inputs = [
        ir.reshape(x, &[0, heads, size]),
        ir.ints(&[0; 3]),
        ir.ints(&[0, 0, padded - size]),
    ];
    let x = ir.op("Pad", 12, r#"pad_mode="constant""#, &inputs);
    let x = ir.reshape(x, &[0, -1, BLOCK as i32]);
    let [most, least] = ["ReduceMax", "ReduceMin"].map(|kind| ir.reduce(kind, x, 2, true));
    let opposite = ir.scale(least, -1.0);
    let is_positive = ir.binary("Greater", most, opposite);
    let extreme = ir.select(is_positive, most, least);
    let scale = ir.scale(
        extreme,
        if ty == CacheType::Q8_0 {
            1.0 / 127.0
        } else {
            -1.0 / 8.0
        },
    );
    let (is_zero, one) = (ir.with_number("Equal", scale, 0.0), ir.float(1.0));
    let divisor = ir.select(is_zero, one, scale);
    let steps = ir.binary("Divide", x, divisor);
    let steps = if ty == CacheType::Q8_0 {
        ir.op("Round", 5, r#"mode="half_away_from_zero""#, &[steps])
    } else {
        let steps = ir.with_number("Add", steps, 0.5);
        let steps = ir.unary("Floor", steps);
        ir.clamp(steps, -8.0, 7.0)
    };
    let x = ir.multiply(steps, scale);
    let x = ir.reshape(x, &[0, heads, padded]);
    ir.slice(x, 2, 0, size)
}
