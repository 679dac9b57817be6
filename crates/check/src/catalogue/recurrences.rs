//! The four ops that carry state from token to token.

use guanaco_graph::{CausalConv, DeltaNet, Recurrence, SsmScan, Value, Wkv};

use super::{CaseList, CaseSpec, SLOW, flags};
use crate::builder::CaseBuilder;
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub enum RecurrentCase {
    Conv {
        width: usize,
        taps: usize,
        bias: bool,
    },
    Ssm {
        heads: usize,
        head: usize,
        groups: usize,
        state: usize,
    },
    Delta {
        heads: usize,
        key_heads: usize,
        key: usize,
        value: usize,
    },
    /// The delta rule with a decay for each channel of the key.
    ChannelDelta {
        heads: usize,
        key_heads: usize,
        key: usize,
        value: usize,
    },
    Wkv {
        heads: usize,
        head: usize,
    },
}

/// The width of an input, and the bounds of its numbers.
pub type Input = (usize, f32, f32);

impl RecurrentCase {
    pub const CONV: Self = Self::Conv {
        width: 67,
        taps: 4,
        bias: true,
    };
    pub const SSM: Self = Self::Ssm {
        heads: 6,
        head: 16,
        groups: 2,
        state: 32,
    };
    pub const DELTA: Self = Self::Delta {
        heads: 4,
        key_heads: 2,
        key: 32,
        value: 32,
    };
    pub const CHANNEL_DELTA: Self = Self::ChannelDelta {
        heads: 4,
        key_heads: 2,
        key: 32,
        value: 24,
    };
    pub const WKV: Self = Self::Wkv { heads: 2, head: 32 };
    pub const ALL: [Self; 5] = [
        Self::CONV,
        Self::SSM,
        Self::DELTA,
        Self::CHANNEL_DELTA,
        Self::WKV,
    ];

    /// With `forgetful`, a few decays multiply to 0, which defeats a scan that divides by their
    /// product.
    pub fn inputs(self, forgetful: bool) -> Vec<Input> {
        let unit = |width| (width, -1.0, 1.0);
        match self {
            Self::Conv { width, .. } => vec![unit(width)],
            Self::Ssm {
                heads,
                head,
                groups,
                state,
            } => {
                let dt = (heads, 0.001, if forgetful { 30.0 } else { 0.5 });
                vec![
                    unit(heads * head),
                    unit(groups * state),
                    unit(groups * state),
                    dt,
                ]
            }
            Self::Delta {
                heads,
                key_heads,
                key,
                value,
            }
            | Self::ChannelDelta {
                heads,
                key_heads,
                key,
                value,
            } => {
                let decays = if matches!(self, Self::Delta { .. }) {
                    heads
                } else {
                    heads * key
                };
                // Keys of about unit length keep the state bounded.
                let bound = (2.0 / key as f32).sqrt();
                let (key, decay) = (
                    (key_heads * key, -bound, bound),
                    if forgetful { -30.0 } else { -0.2 },
                );
                vec![
                    key,
                    key,
                    unit(heads * value),
                    (decays, decay, 0.0),
                    (heads, 0.0, 1.0),
                ]
            }
            Self::Wkv { heads, head } => {
                let (width, (low, high)) = (
                    heads * head,
                    if forgetful { (0.0, 1e-3) } else { (0.7, 1.0) },
                );
                vec![unit(width), unit(width), unit(width), (width, low, high)]
            }
        }
    }

    /// `x` has a value for each of [`inputs`](Self::inputs).
    pub fn apply(self, builder: &mut CaseBuilder, x: &[Value]) -> Value {
        let recurrence = match self {
            Self::Conv { width, taps, bias } => {
                let (weight, bias) = (
                    builder.vector(width * taps, -1.0, 1.0),
                    bias.then(|| builder.vector(width, -1.0, 1.0)),
                );
                Recurrence::CausalConv(CausalConv {
                    x: x[0],
                    taps,
                    weight,
                    bias,
                })
            }
            Self::Ssm { heads, groups, .. } => {
                let (a, skip) = (
                    builder.vector(heads, -2.0, -0.05),
                    builder.vector(heads, -1.0, 1.0),
                );
                Recurrence::SsmScan(SsmScan {
                    x: x[0],
                    b: x[1],
                    c: x[2],
                    dt: x[3],
                    a,
                    d: skip,
                    groups,
                })
            }
            Self::Delta { key_heads, .. } | Self::ChannelDelta { key_heads, .. } => {
                Recurrence::DeltaNet(DeltaNet {
                    query: x[0],
                    key: x[1],
                    value: x[2],
                    log_decay: x[3],
                    beta: x[4],
                    key_heads,
                    scale: 0.3,
                })
            }
            Self::Wkv { heads, head } => {
                let bonus = builder.vector(heads * head, -1.0, 1.0);
                Recurrence::Wkv(Wkv {
                    receptance: x[0],
                    key: x[1],
                    value: x[2],
                    decay: x[3],
                    bonus,
                    heads,
                })
            }
        };
        builder.graph.recurrent(recurrence)
    }

    fn build_with(self, builder: &mut CaseBuilder, forgetful: bool) -> Value {
        let inputs = self
            .inputs(forgetful)
            .into_iter()
            .map(|(width, low, high)| builder.input(width, low, high));
        let inputs: Vec<Value> = inputs.collect();
        self.apply(builder, &inputs)
    }
}

impl CaseSpec for RecurrentCase {
    fn op(&self) -> &'static str {
        match self {
            Self::Conv { .. } => "CausalConv",
            Self::Ssm { .. } => "SsmScan",
            Self::Delta { .. } | Self::ChannelDelta { .. } => "DeltaNet",
            Self::Wkv { .. } => "Wkv",
        }
    }

    fn parameters(&self) -> String {
        match *self {
            Self::Conv { width, taps, bias } => {
                format!("width={width} taps={taps}{}", flags([("bias", bias)]))
            }
            Self::Ssm {
                heads,
                head,
                groups,
                state,
            } => {
                format!("heads={heads} head={head} groups={groups} state={state}")
            }
            Self::Delta {
                heads,
                key_heads,
                key,
                value,
            } => {
                format!("heads={heads}/{key_heads} head={key}/{value}")
            }
            Self::ChannelDelta {
                heads,
                key_heads,
                key,
                value,
            } => format!("heads={heads}/{key_heads} head={key}/{value} decay=channels"),
            Self::Wkv { heads, head } => format!("heads={heads} head={head}"),
        }
    }

    fn build(&self, builder: &mut CaseBuilder) -> Value {
        self.build_with(builder, false)
    }
}

pub fn list(list: &mut CaseList) {
    let crowd = Scenario::After {
        context: 100,
        sequences: 33,
        tokens: 1,
    };
    let usual = [
        Scenario::Tokens(1),
        Scenario::Tokens(2),
        Scenario::Tokens(65),
        Scenario::Ragged,
        Scenario::Resume,
    ];
    for scan in RecurrentCase::ALL {
        list.add("plain", scan, &Scenario::LENGTHS);
        list.add(
            "plain",
            scan,
            &[
                Scenario::Ragged,
                Scenario::Decode(40),
                Scenario::FewOutputs,
                crowd,
            ],
        );
        list.add("plain", scan, &[Scenario::Fork, Scenario::Resume]);
        list.add("plain", scan, &Scenario::non_finite(f32::NAN, 0));
        if !matches!(scan, RecurrentCase::Conv { .. }) {
            list.add("plain", scan, &Scenario::non_finite(f32::NAN, 1));
            let parameters = format!("{} forgetful=yes", scan.parameters());
            list.add_with(
                scan.op(),
                "forgetful",
                &parameters,
                &usual[2..4],
                move |builder| scan.build_with(builder, true),
            );
        }
    }
    for (width, taps) in [(5, 1), (16, 2), (128, 3), (40, 10), (1792, 4)] {
        list.add(
            "shapes",
            RecurrentCase::Conv {
                width,
                taps,
                bias: taps == 3,
            },
            &usual,
        );
    }
    for (heads, head, groups, state) in [
        (1, 1, 1, 16),
        (3, 80, 3, 17),
        (4, 64, 1, 128),
        (8, 8, 4, 64),
        (2, 128, 2, 256),
        (1, 512, 1, 16),
    ] {
        list.add(
            "shapes",
            RecurrentCase::Ssm {
                heads,
                head,
                groups,
                state,
            },
            &usual,
        );
    }
    for (heads, key_heads, key, value) in [
        (3, 3, 17, 40),
        (6, 2, 16, 16),
        (2, 1, 64, 128),
        (2, 1, 96, 33),
        (2, 2, 128, 128),
    ] {
        list.add(
            "shapes",
            RecurrentCase::Delta {
                heads,
                key_heads,
                key,
                value,
            },
            &usual,
        );
    }
    for (heads, key, value) in [(3, 17, 40), (2, 128, 128)] {
        list.add(
            "channels",
            RecurrentCase::ChannelDelta {
                heads,
                key_heads: heads,
                key,
                value,
            },
            &usual,
        );
    }
    for (heads, head) in [(3, 21), (3, 64), (1, 128)] {
        list.add("shapes", RecurrentCase::Wkv { heads, head }, &usual);
    }
    for size in [256, 512] {
        list.add(
            SLOW,
            RecurrentCase::Delta {
                heads: 1,
                key_heads: 1,
                key: size,
                value: size,
            },
            &usual[..3],
        );
        list.add(
            SLOW,
            RecurrentCase::Wkv {
                heads: 1,
                head: size,
            },
            &usual[..3],
        );
    }
}
