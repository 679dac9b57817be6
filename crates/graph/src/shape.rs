//! The one place that says which nodes are legal, and what shape each has.

use guanaco_quant::Tensor;

use crate::{
    Attention, CacheId, ExpertGroups, KvCache, Lookup, Matrix, NgramHash, Node, Op, PickBlocks,
    Recurrence, Stage, Value, Vector,
};

/// What one row of a value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Floats(usize),
    /// The chosen experts, and a weight for each.
    Routing {
        experts: usize,
        top_k: usize,
    },
}

impl Shape {
    /// The row's length in 32-bit numbers.
    pub fn width(self) -> usize {
        match self {
            Self::Floats(width) => width,
            Self::Routing { top_k, .. } => 2 * top_k,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{op} in {stage}: {problem}")]
pub struct GraphError {
    pub op: &'static str,
    pub stage: Stage,
    pub problem: String,
}

type Rule<T = ()> = Result<T, String>;

fn equal(what: &str, actual: usize, expected: usize) -> Rule {
    if actual == expected {
        Ok(())
    } else {
        Err(format!("{what} is {actual}, expected {expected}"))
    }
}

fn divide(what: &str, whole: usize, part: usize) -> Rule<usize> {
    if part == 0 || whole == 0 || !whole.is_multiple_of(part) {
        return Err(format!(
            "{what} is {whole}, which is not a multiple of {part}"
        ));
    }
    Ok(whole / part)
}

fn length(what: &str, vector: &Option<Vector>, allowed: &[usize]) -> Rule {
    match vector {
        Some(vector) if !allowed.contains(&vector.len()) => equal(what, vector.len(), allowed[0]),
        _ => Ok(()),
    }
}

fn check_matrix(matrix: &Matrix, experts: usize) -> Rule {
    let name = matrix.tensor.name();
    equal(
        &format!("the expert count of {name}"),
        matrix.experts(),
        experts,
    )?;
    length(
        &format!("the length of the scale of {name}"),
        &matrix.scale,
        &[experts, 1],
    )?;
    length(
        &format!("the length of the bias of {name}"),
        &matrix.bias,
        &[matrix.tensor.rows()],
    )
}

fn check_ngrams(table: &Tensor, hash: &NgramHash) -> Rule {
    divide(
        "the head count",
        hash.heads.len(),
        hash.multipliers.len().saturating_sub(1),
    )?;
    let is_inside =
        |&[first, count]: &[usize; 2]| count > 0 && first.saturating_add(count) <= table.rows();
    match hash.heads.iter().position(|head| !is_inside(head)) {
        Some(head) => Err(format!(
            "the rows of head {head} are not within the {} of {}",
            table.rows(),
            table.name()
        )),
        None => Ok(()),
    }
}

fn check_groups(groups: ExpertGroups, experts: usize, top_k: usize) -> Rule {
    let ExpertGroups {
        count,
        used,
        ranked_by,
    } = groups;
    let size = divide("the expert count", experts, count)?;
    if used > count || used * size < top_k || !(1..=size.min(2)).contains(&ranked_by) {
        return Err(format!(
            "it picks {top_k} experts from {used} of {count} groups of {size}, ranked by their best {ranked_by}"
        ));
    }
    Ok(())
}

/// The part of a graph that is already checked.
pub(crate) struct Rules<'a> {
    pub nodes: &'a [Node],
    pub caches: &'a [KvCache],
}

impl Rules<'_> {
    fn width(&self, value: Value) -> Rule<usize> {
        match self.nodes.get(value.0).map(|node| node.shape) {
            Some(Shape::Floats(width)) => Ok(width),
            _ => Err("an input is not a row of numbers".into()),
        }
    }

    /// The expert count and top-k.
    fn routing(&self, value: Value) -> Rule<(usize, usize)> {
        match self.nodes.get(value.0).map(|node| node.shape) {
            Some(Shape::Routing { experts, top_k }) => Ok((experts, top_k)),
            _ => Err("the routing does not come from Route".into()),
        }
    }

    pub fn shape(&self, op: &Op) -> Rule<Shape> {
        let width = match op {
            Op::Embed {
                table,
                by: Lookup::Segment { .. },
            } if table.rows() < 2 => {
                return Err(format!(
                    "{} has no row for the second segment",
                    table.name()
                ));
            }
            Op::Embed {
                by: Lookup::Period { len: 0 },
                ..
            } => return Err("its period is 0".into()),
            // No wildcard: kernels trust the row that a lookup gives. `Batch::check` bounds tokens
            // and positions by their tables.
            Op::Embed {
                table,
                by:
                    Lookup::Token | Lookup::Position | Lookup::Period { .. } | Lookup::Segment { .. },
            } => table.cols(),
            Op::EmbedNgrams { table, hash } => {
                check_ngrams(table, hash)?;
                hash.heads.len() * table.cols()
            }
            Op::Import { .. } => return Err("only partitioning makes this op".into()),
            Op::MatMul { x, matrix } => {
                check_matrix(matrix, 1)?;
                let what = format!("the row length of {}", matrix.tensor.name());
                equal(&what, matrix.inputs(), self.width(*x)?)?;
                matrix.outputs()
            }
            Op::Norm { x, norm } => {
                let width = self.width(*x)?;
                divide("the width", width, norm.group)?;
                length("the weight's length", &norm.weight, &[width, norm.group])?;
                length("the bias's length", &norm.bias, &[width, norm.group])?;
                width
            }
            Op::Rope { x, rope } => {
                divide("the width", self.width(*x)?, rope.head_size)?;
                let turned = 2 * rope.frequencies.len();
                if turned == 0 || turned > rope.head_size {
                    return Err(format!(
                        "it turns {turned} values of a head of {}",
                        rope.head_size
                    ));
                }
                self.width(*x)?
            }
            Op::Attention(op) => self.attention(op)?,
            Op::PickBlocks(op) => self.pick_blocks(op)?,
            Op::Route { logits, route } => {
                let experts = self.width(*logits)?;
                length("the choice bias's length", &route.choice_bias, &[experts])?;
                if !(1..=experts).contains(&route.top_k) {
                    return Err(format!("it picks {} of {experts} experts", route.top_k));
                }
                if let Some(groups) = route.groups {
                    check_groups(groups, experts, route.top_k)?;
                }
                return Ok(Shape::Routing {
                    experts,
                    top_k: route.top_k,
                });
            }
            &Op::RouteAll { experts } => {
                return Ok(Shape::Routing {
                    experts,
                    top_k: experts,
                });
            }
            Op::ExpertMatMul { x, routing, matrix } => {
                let (experts, top_k) = self.routing(*routing)?;
                check_matrix(matrix, experts)?;
                if self.width(*x)? != top_k * matrix.inputs() {
                    let what = format!("the row length of {}", matrix.tensor.name());
                    equal(&what, matrix.inputs(), self.width(*x)?)?;
                }
                top_k * matrix.outputs()
            }
            Op::Combine { x, routing } => {
                divide("the width", self.width(*x)?, self.routing(*routing)?.1)?
            }
            Op::Recurrent { recurrence, .. } => self.recurrence(recurrence)?.0,
            Op::Slice {
                x,
                group,
                start,
                len,
            } => {
                if *len == 0 || start.saturating_add(*len) > *group {
                    return Err(format!(
                        "{len} values from {start} on do not fit in {group}"
                    ));
                }
                divide("the width", self.width(*x)?, *group)? * len
            }
            Op::Gather { from, indices } => {
                let width: usize = from.iter().map(|&part| self.width(part)).sum::<Rule<_>>()?;
                if indices
                    .iter()
                    .max()
                    .is_none_or(|&last| last as usize >= width)
                {
                    return Err(format!("it needs indices, all below {width}"));
                }
                indices.len()
            }
            Op::Sum { x, len, count } => {
                divide("the width", self.width(*x)?, len.saturating_mul(*count))? * len
            }
            Op::Hadamard { x, block } => {
                if !block.is_power_of_two() {
                    return Err(format!("its block of {block} is not a power of two"));
                }
                divide("the width", self.width(*x)?, *block)? * block
            }
            Op::Unary { x, .. } | Op::SelectOutputs { x } => self.width(*x)?,
            Op::Binary { a, b, .. } => {
                divide("the first input's width", self.width(*a)?, self.width(*b)?)?;
                self.width(*a)?
            }
            Op::WithVector { x, vector, .. } => {
                equal("the vector's length", vector.len(), self.width(*x)?)?;
                vector.len()
            }
            Op::Gated { gate, up, .. } => {
                equal("the gate's width", self.width(*gate)?, self.width(*up)?)?;
                self.width(*up)?
            }
        };
        Ok(Shape::Floats(width))
    }

    fn cache(&self, cache: CacheId) -> Rule<KvCache> {
        Ok(*self
            .caches
            .get(cache.0)
            .ok_or("its cache was never declared")?)
    }

    fn is_written(&self, cache: CacheId) -> bool {
        self.nodes
            .iter()
            .any(|node| node.op.properties().cache() == Some(cache))
    }

    fn attention(&self, op: &Attention) -> Rule<usize> {
        let cache = self.cache(op.cache)?;
        let heads = divide("the query width", self.width(op.query)?, cache.key_size)?;
        divide("the query head count", heads, cache.heads)?;
        length("the sink count", &op.sinks, &[heads])?;
        if cache.window == Some(0) || cache.value_size == 0 {
            return Err("its window or value size is 0".into());
        }
        if op.store.is_some() == self.is_written(op.cache) {
            return Err("only the first op on a cache stores to it, and it must".into());
        }
        if let Some([key, value]) = op.store {
            equal(
                "the key width",
                self.width(key)?,
                cache.heads * cache.key_size,
            )?;
            equal(
                "the value width",
                self.width(value)?,
                cache.heads.saturating_mul(cache.value_size),
            )?;
        }
        if let Some(latent) = op.latent_query {
            equal(
                "the latent query's width",
                self.width(latent)?,
                heads * cache.value_size,
            )?;
        }
        if let Some(picks) = op.picks {
            let source = self.nodes.get(picks.blocks.0).map(|node| &node.op);
            if !matches!(source, Some(Op::PickBlocks(source)) if source.block == picks.block) {
                return Err("its picks do not come from PickBlocks".into());
            }
            if op.bidirectional || cache.window.is_some() || op.latent_query.is_some() {
                return Err("sparse attention must be causal, with no window or latent".into());
            }
        }
        Ok(heads * cache.value_size)
    }

    fn pick_blocks(&self, op: &PickBlocks) -> Rule<usize> {
        let cache = self.cache(op.cache)?;
        if (cache.heads, cache.value_size, cache.window) != (1, 0, None)
            || self.is_written(op.cache)
        {
            return Err(
                "it needs a cache of its own, with one head and no values or window".into(),
            );
        }
        divide("the query width", self.width(op.query)?, cache.key_size)?;
        equal("the key width", self.width(op.key)?, cache.key_size)?;
        if op.block == 0 || op.count == 0 {
            return Err(format!("it picks {} blocks of {}", op.count, op.block));
        }
        Ok(op.count)
    }

    /// The output width and the size of the state.
    pub fn recurrence(&self, recurrence: &Recurrence) -> Rule<(usize, usize)> {
        match recurrence {
            Recurrence::CausalConv(op) => {
                let width = self.width(op.x)?;
                equal(
                    "the channel count",
                    divide("the weight count", op.weight.len(), op.taps)?,
                    width,
                )?;
                length("the bias's length", &op.bias, &[width])?;
                Ok((width, width * (op.taps - 1)))
            }
            Recurrence::SsmScan(op) => {
                let (width, heads) = (self.width(op.x)?, self.width(op.dt)?);
                divide("the width", width, heads)?;
                divide("the head count", heads, op.groups)?;
                equal("the length of a", op.a.len(), heads)?;
                equal("the length of d", op.d.len(), heads)?;
                equal("the width of c", self.width(op.c)?, self.width(op.b)?)?;
                Ok((
                    width,
                    width * divide("the width of b", self.width(op.b)?, op.groups)?,
                ))
            }
            Recurrence::DeltaNet(op) => {
                let (width, heads) = (self.width(op.value)?, self.width(op.beta)?);
                divide("the value width", width, heads)?;
                divide("the value head count", heads, op.key_heads)?;
                let key_size = divide("the key width", self.width(op.key)?, op.key_heads)?;
                if self.width(op.log_decay)? != heads * key_size {
                    equal("the decay's width", self.width(op.log_decay)?, heads)?;
                }
                equal(
                    "the query width",
                    self.width(op.query)?,
                    self.width(op.key)?,
                )?;
                Ok((width, width * key_size))
            }
            Recurrence::Wkv(op) => {
                let width = op.bonus.len();
                for input in [op.receptance, op.key, op.value, op.decay] {
                    equal("an input's width", self.width(input)?, width)?;
                }
                Ok((width, width * divide("the width", width, op.heads)?))
            }
        }
    }
}
