//! The ops that map one row to one row, without large weights.

use guanaco_graph::{Binary, Gate, Norm, NormKind, Pairing, Rope, Unary, Value};

use super::{CaseList, CaseSpec, flags};
use crate::builder::CaseBuilder;
use crate::compare::Tolerance;
use crate::scenario::Scenario;

/// A GPU's exp, tanh and sin are good to about 1e-6, and near 0 that is not relative.
const FUNCTION: Tolerance = Tolerance::Each {
    error: 1e-5,
    floor: 1.0,
};

const UNARIES: [Unary; 11] = {
    use Unary::*;
    [
        Scale(0.3),
        Silu,
        Gelu,
        GeluErf,
        ReluSquared,
        Sigmoid,
        Tanh,
        Exp,
        Softplus,
        Softcap(6.0),
        SignedSqrt(0.5),
    ]
};

pub const CLAMPED: Gate = Gate::Clamped {
    alpha: 1.702,
    limit: 7.0,
};

pub fn gate_name(gate: Gate) -> String {
    match gate {
        Gate::Plain(function) => format!("{function:?}"),
        Gate::Clamped { .. } => "Clamped".into(),
    }
}

#[derive(Clone, Copy)]
pub enum Function {
    Unary(Unary),
    Gated(Gate),
    Binary(Binary),
    /// With one number per row.
    Broadcast(Binary),
    /// With one number for each of this many heads, which have the width.
    PerHead(Binary, usize),
    WithVector(Binary),
}

/// A function, a width, and the largest input.
#[derive(Clone, Copy)]
pub struct ElementwiseCase(pub Function, pub usize, pub f32);

impl CaseSpec for ElementwiseCase {
    fn op(&self) -> &'static str {
        match self.0 {
            Function::Unary(_) => "Unary",
            Function::Gated(_) => "Gated",
            Function::Binary(_) | Function::Broadcast(_) | Function::PerHead(..) => "Binary",
            Function::WithVector(_) => "WithVector",
        }
    }

    fn parameters(&self) -> String {
        format!("function={} width={} range={}", self.name(), self.1, self.2)
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let Self(function, width, range) = *self;
        let heads = if let Function::PerHead(_, heads) = function {
            heads
        } else {
            1
        };
        let x = builder.input(heads * width, -range, range);
        let apply = |builder: &mut CaseBuilder, function, b| match function {
            Binary::Add => builder.graph.add(x, b),
            Binary::Mul => builder.graph.mul(x, b),
        };
        // One rounding, which a device may do in either direction.
        builder.tolerance = Tolerance::Each {
            error: f32::EPSILON,
            floor: 0.0,
        };
        match function {
            Function::Unary(function) => {
                builder.tolerance = FUNCTION;
                builder.graph.unary(x, function)
            }
            Function::Gated(function) => {
                builder.tolerance = FUNCTION;
                let largest = if function == CLAMPED { range } else { 2.0 };
                let up = builder.input(width, -largest, largest);
                builder.graph.gated(x, up, function)
            }
            Function::Binary(function) => {
                let b = builder.input(width, -range, range);
                apply(builder, function, b)
            }
            Function::Broadcast(function) | Function::PerHead(function, _) => {
                let b = builder.input(heads, -range, range);
                apply(builder, function, b)
            }
            Function::WithVector(function) => {
                let vector = builder.vector(width, -range, range);
                if function == Binary::Add {
                    builder.graph.add_vector(x, vector)
                } else {
                    builder.graph.mul_vector(x, vector)
                }
            }
        }
    }
}

impl ElementwiseCase {
    fn name(&self) -> String {
        match self.0 {
            Function::Unary(function) => format!("{function:?}"),
            Function::Gated(gate) => gate_name(gate),
            Function::Binary(function) | Function::WithVector(function) => format!("{function:?}"),
            Function::Broadcast(function) => format!("{function:?}PerRow"),
            Function::PerHead(function, heads) => format!("{function:?}PerHead({heads})"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct NormCase {
    pub kind: NormKind,
    pub width: usize,
    pub group: usize,
    /// The lengths of the weight and the bias. 0 leaves one out.
    pub vectors: [usize; 2],
    /// Inputs lie within `spread` of `mean`.
    pub mean: f32,
    pub spread: f32,
}

impl NormCase {
    pub fn new(kind: NormKind, width: usize) -> Self {
        Self {
            kind,
            width,
            group: width,
            vectors: [width, 0],
            mean: 1.0,
            spread: 2.0,
        }
    }

    pub fn apply(&self, builder: &mut CaseBuilder, x: Value) -> Value {
        let [weight, bias] = self
            .vectors
            .map(|len| (len > 0).then(|| builder.vector(len, -1.0, 2.0)));
        builder.graph.norm(
            x,
            Norm {
                kind: self.kind,
                group: self.group,
                epsilon: 1e-5,
                weight,
                bias,
            },
        )
    }
}

impl CaseSpec for NormCase {
    fn op(&self) -> &'static str {
        "Norm"
    }

    fn parameters(&self) -> String {
        let Self {
            kind,
            width,
            group,
            vectors: [weight, bias],
            mean,
            spread,
        } = self;
        format!(
            "kind={kind:?} width={width} group={group} weight={weight} bias={bias} mean={mean} spread={spread}"
        )
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        let x = builder.input(self.width, self.mean - self.spread, self.mean + self.spread);
        self.apply(builder, x)
    }
}

#[derive(Clone, Copy)]
pub struct RopeCase {
    pub pairing: Pairing,
    pub heads: usize,
    pub head_size: usize,
    pub pairs: usize,
    pub scaled: bool,
    pub lag: usize,
}

impl RopeCase {
    pub fn new(pairing: Pairing, heads: usize, head_size: usize) -> Self {
        Self {
            pairing,
            heads,
            head_size,
            pairs: head_size / 2,
            scaled: false,
            lag: 0,
        }
    }

    pub fn apply(&self, builder: &mut CaseBuilder, x: Value) -> Value {
        let frequencies = (0..self.pairs)
            .map(|pair| 1e4f32.powf(-(pair as f32) / self.pairs as f32))
            .collect();
        let magnitude = if self.scaled { 1.3 } else { 1.0 };
        builder.graph.rope(
            x,
            Rope {
                head_size: self.head_size,
                pairing: self.pairing,
                frequencies,
                magnitude,
                lag: self.lag,
            },
        )
    }
}

impl CaseSpec for RopeCase {
    fn op(&self) -> &'static str {
        "Rope"
    }

    fn parameters(&self) -> String {
        let Self {
            pairing,
            heads,
            head_size,
            pairs,
            scaled,
            lag,
        } = *self;
        format!(
            "pairing={pairing:?} heads={heads} head={head_size} pairs={pairs}{}",
            flags([("scaled", scaled), ("lag", lag > 0)])
        )
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        builder.tolerance = FUNCTION;
        let x = builder.input(self.heads * self.head_size, -1.0, 1.0);
        self.apply(builder, x)
    }
}

/// Groups, and the lengths of what comes before the slice in each, of the slice, and of what
/// follows.
#[derive(Clone, Copy)]
pub struct SliceCase(pub usize, pub [usize; 3]);

impl CaseSpec for SliceCase {
    fn op(&self) -> &'static str {
        "Slice"
    }

    fn parameters(&self) -> String {
        let Self(groups, lens) = self;
        format!(
            "groups={groups} group={} start={} len={}",
            lens.iter().sum::<usize>(),
            lens[0],
            lens[1]
        )
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        builder.tolerance = Tolerance::EXACT;
        let Self(groups, [before, len, after]) = *self;
        let x = builder.input(groups * (before + len + after), -1.0, 1.0);
        match (groups, before, after) {
            (1, ..) => builder.graph.slice(x, before, len),
            (_, 0, _) => builder.graph.split(x, [len, after])[0],
            (_, _, 0) => builder.graph.split(x, [before, len])[1],
            _ => builder.graph.split(x, [before, len, after])[1],
        }
    }
}

pub fn list(list: &mut CaseList) {
    let gates = UNARIES
        .map(Gate::Plain)
        .into_iter()
        .chain([CLAMPED])
        .map(Function::Gated);
    let sums = [Function::Binary, Function::Broadcast, Function::WithVector]
        .into_iter()
        .flat_map(|form| [Binary::Add, Binary::Mul].map(form));
    for function in UNARIES
        .map(Function::Unary)
        .into_iter()
        .chain(gates)
        .chain(sums)
        .chain([
            Function::PerHead(Binary::Add, 2),
            Function::PerHead(Binary::Mul, 5),
        ])
    {
        let plain = ElementwiseCase(function, 67, 12.0);
        list.add(plain.name(), plain, &Scenario::LENGTHS);
        list.add(plain.name(), plain, &Scenario::non_finite(f32::NAN, 0)[1..]);
        // At 80, a tanh that is made of two exponentials overflows.
        for (width, range) in [(67, 1.0), (67, 80.0), (1, 4.0), (2048, 4.0)] {
            list.add(
                plain.name(),
                ElementwiseCase(function, width, range),
                &Scenario::ONE_AND_MANY,
            );
        }
    }

    for kind in [NormKind::Rms, NormKind::Layer, NormKind::L2] {
        let (plain, group) = (NormCase::new(kind, 120), format!("{kind:?}"));
        list.add(&group, plain, &Scenario::LENGTHS);
        list.add(&group, plain, &[Scenario::Ragged]);
        list.add(&group, plain, &Scenario::non_finite(f32::NAN, 0));
        for width in [7, 67, 1027, 8192] {
            list.add(
                &group,
                NormCase {
                    vectors: [width; 2],
                    ..NormCase::new(kind, width)
                },
                &Scenario::PATHS,
            );
        }
        // Epsilon decides the first, the second is above f16, and the third defeats a variance of
        // one pass.
        for (mean, spread) in [(0.0, 1e-3), (0.0, 1e5), (20.0, 1.0)] {
            list.add(
                &group,
                NormCase {
                    mean,
                    spread,
                    ..plain
                },
                &Scenario::ONE_AND_MANY,
            );
        }
        for (width, size, vectors) in [
            (120, 120, [0, 0]),
            (120, 120, [0, 120]),
            (120, 24, [24, 24]),
            (120, 40, [120, 120]),
            (120, 15, [15, 120]),
            (512, 128, [128, 0]),
            (2048, 64, [0, 0]),
            (1536, 512, [1536, 0]),
        ] {
            list.add(
                format!("{group} groups"),
                NormCase {
                    width,
                    group: size,
                    vectors,
                    ..plain
                },
                &Scenario::PATHS,
            );
        }
    }

    for pairing in [Pairing::Adjacent, Pairing::Halves] {
        let (plain, group) = (RopeCase::new(pairing, 3, 64), format!("{pairing:?}"));
        let far = [4000, 131_000, 1_000_000].map(|context| Scenario::After {
            context,
            sequences: 2,
            tokens: 9,
        });
        list.add(&group, plain, &Scenario::LENGTHS);
        list.add(&group, plain, &far);
        list.add(
            "lag",
            RopeCase { lag: 3, ..plain },
            &[Scenario::Tokens(1), Scenario::Ragged, far[0]],
        );
        list.add(&group, plain, &[Scenario::Ragged]);
        for (head_size, pairs) in [
            (2, 1),
            (41, 5),
            (80, 40),
            (128, 32),
            (128, 64),
            (256, 32),
            (512, 256),
        ] {
            let rope = RopeCase {
                head_size,
                pairs,
                scaled: true,
                ..plain
            };
            list.add(
                format!("{group} {}", 2 * pairs < head_size),
                rope,
                &Scenario::ONE_AND_MANY,
            );
            list.add(&group, rope, &[Scenario::Ragged]);
        }
    }

    list.add("whole", SliceCase(1, [5, 35, 27]), &Scenario::LENGTHS);
    list.add("groups", SliceCase(3, [7, 6, 7]), &Scenario::LENGTHS);
    for lens in [[0, 64, 64], [64, 64, 0], [3, 1, 4], [1, 1025, 2]] {
        list.add("whole", SliceCase(1, lens), &Scenario::PATHS);
        list.add("groups", SliceCase(4, lens), &Scenario::PATHS);
    }
}
