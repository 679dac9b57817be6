//! The cases that stand for one model's nodes.
//!
//! They keep the sizes and types that a device specialises its kernels for, so their matmul and
//! attention kernels are the very ones that the model runs, but for the row-wise ops that a device
//! merges into them. What is only an argument, such as the count of outputs or of experts, is small,
//! which keeps `reference` quick and lets models share verdicts.

use std::sync::Arc;

use guanaco_graph::{
    Attention, CacheType, Gate, Gating, Graph, KvCache, Lookup, Matrix, Op, PlanOptions,
    Recurrence, SHORTLIST_WIDTH, Shape, Unary, Value,
};
use guanaco_quant::WeightType;

use super::attention::{AttentionCase, Contents};
use super::attention_chain::AttentionChain;
use super::chains::{Chain, rescaled};
use super::experts::CombineCase;
use super::latent::HeadMatMulCase;
use super::matmuls::{EmbedCase, MatMulCase};
use super::recurrences::RecurrentCase;
use super::routing::RouteCase;
use super::rows::{CLAMPED, ElementwiseCase, Function, NormCase, RopeCase, SliceCase};
use super::shortlists::ShortlistCase;
use super::sparse::PickCase;
use super::streams::{MoveCase, NgramCase};
use super::{CaseSpec, flags};
use crate::Case;
use crate::builder::CaseBuilder;
use crate::compare::Tolerance;
use crate::scenario::Scenario;

/// Wider than any real model's rows, and whole blocks of every type.
const MAX_INPUTS: usize = 1 << 16;
/// A subgroup's tile has up to 64 outputs, with other instructions for each 8. This reaches them all,
/// and ends inside a quad of rows.
const OUTPUTS: usize = 58;
const FEW_TOKENS: Scenario = Scenario::Tokens(3);
/// One workgroup writes the new key while others read the earlier pages.
const LATE_TOKEN: Scenario = Scenario::After {
    context: 200,
    sequences: 1,
    tokens: 1,
};

/// A case, and the nodes that must not run on a device that fails it.
pub struct ModelCase {
    pub case: Case,
    pub nodes: Vec<Value>,
}

/// For the nodes that `is_wanted` picks. Layers that are alike share their cases.
pub fn model_cases(
    graph: &Graph,
    options: &PlanOptions,
    is_wanted: impl Fn(Value) -> bool,
) -> Vec<ModelCase> {
    let mut all: Vec<ModelCase> = vec![];
    for node in (0..graph.nodes().len())
        .map(Value)
        .filter(|&node| is_wanted(node))
    {
        let is_shortlisted = graph.logits() == Some(node) && graph.logit_count() > SHORTLIST_WIDTH;
        let shortlist =
            is_shortlisted.then(|| case(ShortlistCase::SELF_CHECK, Scenario::Shortlists(0.0)));
        for case in cases_of(graph, options, node).into_iter().chain(shortlist) {
            let is_same = |known: &&mut ModelCase| {
                (known.case.op, &known.case.parameters) == (case.op, &case.parameters)
            };
            match all.iter_mut().find(is_same) {
                Some(known) => known.nodes.push(node),
                None => all.push(ModelCase {
                    case,
                    nodes: vec![node],
                }),
            }
        }
    }
    all
}

fn case(spec: impl CaseSpec, scenario: Scenario) -> Case {
    let parameters = format!("{} {scenario}", spec.parameters());
    Case {
        op: spec.op(),
        parameters,
        scenario,
        build: Arc::new(move |builder| spec.build(builder)),
        seed: 0,
    }
}

fn cases_of(graph: &Graph, options: &PlanOptions, node: Value) -> Vec<Case> {
    let width = |value: Value| graph.shape(value).width();
    let elementwise = |function| case(ElementwiseCase(function, 67, 12.0), FEW_TOKENS);
    let only = match &graph.nodes()[node.0].op {
        // Its matmul has the case.
        Op::RouteAll { .. } | Op::Import { .. } => return vec![],
        Op::EmbedNgrams { table, .. } => case(
            NgramCase(table.ty(), table.cols().min(MAX_INPUTS), 3),
            FEW_TOKENS,
        ),
        Op::PickBlocks(op) => {
            let size = graph.caches()[op.cache.0].key_size;
            let own = PickCase {
                ty: options.key_type,
                heads: (width(op.query) / size).min(32),
                size,
                ..few_picks(op.block)
            };
            return vec![case(own, Scenario::EveryPath), case(own, LATE_TOKEN)];
        }
        Op::Gather { from, .. } => case(
            MoveCase::Shuffle {
                inputs: from.len().min(4),
                width: 67,
            },
            FEW_TOKENS,
        ),
        Op::Sum { len, count, .. } => case(
            MoveCase::Sum {
                runs: 2,
                len: (*len).min(67),
                count: (*count).min(1027),
            },
            FEW_TOKENS,
        ),
        Op::Hadamard { block, .. } => case(
            MoveCase::Hadamard {
                runs: 2,
                block: (*block).min(4096),
            },
            Scenario::Tokens(1),
        ),
        Op::ExpertMatMul {
            routing, matrix, ..
        } if graph.routes_all(*routing) => {
            let own = MatMulCase::new(matrix.tensor.ty(), matrix.inputs().min(MAX_INPUTS), OUTPUTS);
            case(HeadMatMulCase(own, 3), Scenario::EveryPath)
        }
        Op::Embed { table, by } => {
            let by = match by {
                Lookup::Segment { .. } => Lookup::Segment { separator: 3 },
                Lookup::Period { .. } => Lookup::Period { len: 2 },
                Lookup::Token | Lookup::Position => *by,
            };
            case(
                EmbedCase(table.ty(), table.cols().min(MAX_INPUTS), by),
                FEW_TOKENS,
            )
        }
        Op::MatMul { x, matrix } => {
            let own = |form| matmuls(graph, *x, None, matrix.inputs(), form);
            let mut cases = vec![own(Form::Alone)];
            if !matches!(graph.nodes()[x.0].op, Op::Norm { .. }) {
                return cases;
            }
            let (gate, ty) = (gate_of(graph, node), matrix.tensor.ty());
            cases.push(own(gate.map_or(Form::AfterResidual, |_| Form::AfterNorm)));
            // A gate's kernel also makes the next matmul's input.
            if matches!(gate, Some(Gate::Plain(Unary::Silu))) && Chain::TYPES.contains(&ty) {
                let after_norm = true;
                cases.push(case(
                    Chain::GateDown { ty, after_norm },
                    Scenario::Tokens(1),
                ));
            }
            return cases;
        }
        Op::ExpertMatMul { x, routing, matrix } => {
            // A device may have one kernel for a whole layer of experts.
            let layer = Chain::Experts {
                ty: chain_type(matrix.tensor.ty()),
                fused: false,
            };
            let own = matmuls(graph, *x, Some(*routing), matrix.inputs(), Form::Alone);
            return vec![
                own,
                case(layer, Scenario::Tokens(1)),
                case(layer, Scenario::Tokens(65)),
            ];
        }
        Op::Norm { x, norm } => {
            let small = norm.group * (width(*x) / norm.group).min(3);
            let vectors = [&norm.weight, &norm.bias]
                .map(|vector| vector.as_ref().map_or(0, |vector| vector.len().min(small)));
            case(
                NormCase {
                    group: norm.group,
                    vectors,
                    ..NormCase::new(norm.kind, small)
                },
                FEW_TOKENS,
            )
        }
        Op::Rope { rope, .. } => {
            let (pairs, scaled) = (rope.frequencies.len(), rope.magnitude != 1.0);
            let own = RopeCase {
                pairs,
                scaled,
                lag: rope.lag.min(2),
                ..RopeCase::new(rope.pairing, 3, rope.head_size)
            };
            case(own, FEW_TOKENS)
        }
        Op::Attention(op) => return attention(graph, options, op),
        Op::Route { logits, route } => {
            let router = RouteCase {
                biased: route.choice_bias.is_some(),
                normalise: route.normalise,
                scaled: route.scale != 1.0,
                groups: route.groups.filter(|_| width(*logits) <= 512),
                ..RouteCase::new(route.gating, width(*logits).min(512), route.top_k.min(32))
            };
            case(router, FEW_TOKENS)
        }
        Op::Combine { routing, .. } => {
            let Shape::Routing { top_k, .. } = graph.shape(*routing) else {
                return vec![];
            };
            case(CombineCase(67, top_k.min(32)), FEW_TOKENS)
        }
        Op::Recurrent { recurrence, .. } => case(scan(recurrence, width), Scenario::EveryPath),
        Op::Slice { .. } => case(SliceCase(3, [7, 6, 7]), FEW_TOKENS),
        Op::Unary { function, .. } => elementwise(Function::Unary(with_usual_factor(*function))),
        Op::Binary { a, b, function } if width(*a) != width(*b) => elementwise(if width(*b) == 1 {
            Function::Broadcast(*function)
        } else {
            Function::PerHead(*function, 3)
        }),
        Op::Binary { function, .. } => elementwise(Function::Binary(*function)),
        Op::WithVector { function, .. } => elementwise(Function::WithVector(*function)),
        Op::Gated {
            function: Gate::Clamped { .. },
            ..
        } => elementwise(Function::Gated(CLAMPED)),
        Op::Gated {
            function: Gate::Plain(function),
            ..
        } => elementwise(Function::Gated(Gate::Plain(with_usual_factor(*function)))),
        // It also shows that row ops which a device fuses pass their values on.
        Op::SelectOutputs { .. } => case(Chain::Arithmetic, Scenario::FewOutputs),
    };
    vec![only]
}

/// Few enough that a short context has more blocks.
fn few_picks(block: usize) -> PickCase {
    PickCase::new(5, block.min(16))
}

fn with_usual_factor(function: Unary) -> Unary {
    match function {
        Unary::Scale(_) => Unary::Scale(0.3),
        Unary::Softcap(_) => Unary::Softcap(6.0),
        Unary::SignedSqrt(_) => Unary::SignedSqrt(0.5),
        other => other,
    }
}

/// A chain's tolerance is known to hold only for the types that the full tier runs it with.
fn chain_type(ty: WeightType) -> WeightType {
    if Chain::TYPES.contains(&ty) {
        ty
    } else {
        WeightType::Q8_0
    }
}

/// The gate that reads `result`, or a slice of it.
fn gate_of(graph: &Graph, result: Value) -> Option<Gate> {
    let is_part = |value: Value| match graph.nodes()[value.0].op {
        Op::Slice { x, .. } => x == result,
        _ => value == result,
    };
    graph.nodes()[result.0..]
        .iter()
        .find_map(|node| match node.op {
            Op::Gated { gate, up, function } if is_part(gate) || is_part(up) => Some(function),
            _ => None,
        })
}

/// For one token, a device may have one kernel for a norm and its matmuls, of two kinds.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Alone,
    /// The kernel can combine the results itself, as for a gate.
    AfterNorm,
    /// The norm's input is a sum that is read again. So the kernel stores that, and each result, as
    /// for Q, K and V.
    AfterResidual,
}

/// The sum of all the matmuls that read `x`, which a device may join in one kernel.
fn matmuls(graph: &Graph, x: Value, routing: Option<Value>, inputs: usize, form: Form) -> Case {
    let (after_norm, has_residual) = (form != Form::Alone, form == Form::AfterResidual);
    let matrices = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::MatMul { x: read, matrix } if *read == x && routing.is_none() => Some(matrix),
        Op::ExpertMatMul {
            x: read,
            routing: by,
            matrix,
        } if (*read, Some(*by)) == (x, routing) => Some(matrix),
        _ => None,
    });
    let small = |matrix: &Matrix| MatMulCase {
        scale: true,
        bias: matrix.bias.is_some(),
        ..MatMulCase::new(matrix.tensor.ty(), inputs.min(MAX_INPUTS), OUTPUTS)
    };
    let parts: Vec<_> = matrices.map(small).collect();
    let (is_routed, own_inputs) = (routing.is_some(), graph.shape(x).width() != inputs);
    let inputs = inputs.min(MAX_INPUTS);
    let scenario = if after_norm {
        Scenario::Tokens(1)
    } else {
        Scenario::EveryPath
    };
    let types = Vec::from_iter(parts.iter().map(|part| part.ty.name())).join("/");
    let flags = flags([
        ("bias", parts.iter().any(|part| part.bias)),
        ("own-inputs", own_inputs),
        ("after-norm", after_norm),
        ("residual", has_residual),
    ]);

    let build = move |builder: &mut CaseBuilder| {
        let (experts, top_k) = (8, 3);
        let size = if has_residual { 0.125 } else { 1.0 };
        let x = builder.exact_input(inputs * if own_inputs { top_k } else { 1 }, size);
        let residual = has_residual.then(|| builder.graph.add(x, x));
        let x = residual.unwrap_or(x);
        let x = if after_norm { rescaled(builder, x) } else { x };
        let routing =
            is_routed.then(|| RouteCase::new(Gating::Softmax, experts, top_k).routing(builder));
        let errors = parts.iter().map(|part| builder.exact_matmul_error(part.ty));
        builder.tolerance = Tolerance::Rows(errors.fold(0.0, f32::max));
        let multiply = |part: &MatMulCase| {
            let matrix = part.matrix(builder, routing.map(|_| experts));
            match routing {
                Some(routing) => builder.graph.expert_matmul(x, routing, matrix),
                None => builder.graph.matmul(x, matrix),
            }
        };
        let mut results: Vec<_> = parts.iter().map(multiply).collect();
        let len = if inputs < OUTPUTS { 1 } else { OUTPUTS };
        results.extend(residual.map(|sum| builder.graph.slice(sum, inputs - len, len)));
        results
            .into_iter()
            .reduce(|sum, next| builder.graph.add(sum, next))
            .unwrap_or(x)
    };
    Case {
        op: if is_routed { "ExpertMatMul" } else { "MatMul" },
        parameters: format!("types={types} inputs={inputs}{flags} {scenario}"),
        scenario,
        build: Arc::new(build),
        seed: 0,
    }
}

fn attention(graph: &Graph, options: &PlanOptions, op: &Attention) -> Vec<Case> {
    let cache = graph.caches()[op.cache.0];
    let sharing = (graph.shape(op.query).width() / cache.key_size / cache.heads).min(128);
    let heads = cache.heads.min(128 / sharing);
    let attention = AttentionCase {
        cache: KvCache {
            heads,
            window: cache.window.map(|_| 20),
            ..cache
        },
        types: [options.key_type, options.value_type],
        softcap: op.softcap.is_some(),
        sinks: op.sinks.is_some(),
        bidirectional: op.bidirectional,
        shared: op.store.is_none(),
        latent: op.latent_query.is_some(),
        sparse: op.picks.map(|picks| few_picks(picks.block)),
        ..AttentionCase::new(heads * sharing, heads, 0)
    };
    let scenario = if op.bidirectional {
        Scenario::Documents
    } else {
        Scenario::EveryPath
    };
    // The cases' cap would flatten the peaks. With this many tokens the context is not split, so a
    // workgroup meets several tiles of keys.
    let peaked = AttentionCase {
        contents: Contents::Peaked,
        softcap: false,
        shared: false,
        ..attention
    };
    let mut cases = vec![
        case(attention, scenario),
        case(peaked, Scenario::Tokens(100)),
    ];
    if op.bidirectional {
        return cases;
    }
    cases.push(case(attention, LATE_TOKEN));
    // For one token, a device may rotate the query and key in attention's kernel. Any cache but F32
    // would round the rotated key, and a device may round it the other way.
    if let Op::Rope { rope, .. } = &graph.nodes()[op.query.0].op {
        let chain = AttentionChain {
            attention: AttentionCase {
                cache: attention.cache,
                types: [CacheType::F32; 2],
                latent: attention.latent,
                sparse: attention.sparse,
                ..AttentionCase::new(attention.heads, heads, 0)
            },
            pairing: rope.pairing,
            pairs: rope.frequencies.len().min(cache.key_size / 2),
        };
        cases.push(case(chain, LATE_TOKEN));
    }
    cases
}

/// With the model's heads and states, but only a few of them.
fn scan(recurrence: &Recurrence, width: impl Fn(Value) -> usize) -> RecurrentCase {
    match recurrence {
        Recurrence::CausalConv(op) => RecurrentCase::Conv {
            width: 67,
            taps: op.taps,
            bias: op.bias.is_some(),
        },
        Recurrence::SsmScan(op) => {
            let (head, state, groups) = (
                width(op.x) / op.a.len(),
                width(op.b) / op.groups,
                op.groups.min(2),
            );
            RecurrentCase::Ssm {
                heads: 2 * groups,
                head,
                groups,
                state,
            }
        }
        Recurrence::DeltaNet(op) => {
            let (heads, key_heads) = (width(op.beta), op.key_heads.min(2));
            let (key, value) = (width(op.key) / op.key_heads, width(op.value) / heads);
            let (is_per_head, heads) = (
                width(op.log_decay) == heads,
                key_heads * (heads / op.key_heads).min(2),
            );
            if is_per_head {
                RecurrentCase::Delta {
                    heads,
                    key_heads,
                    key,
                    value,
                }
            } else {
                RecurrentCase::ChannelDelta {
                    heads,
                    key_heads,
                    key,
                    value,
                }
            }
        }
        Recurrence::Wkv(op) => RecurrentCase::Wkv {
            heads: 2,
            head: op.bonus.len() / op.heads,
        },
    }
}
