use guanaco_cpu::Cpu;
use guanaco_graph::{Backend, Gate, Gating, Matrix, PlanOptions, Route, Unary, Value};
use guanaco_quant::{Tensor, WeightType, decode, encode};

use crate::harness::Case;

/// Float sums are in f32, and the tighter bound on integer ones is lost in cancellation.
const TOLERANCE: f64 = 2e-5;

/// Random bits, which reach every code and scale, in blocks of a sensible size.
fn tensor(case: &mut Case, ty: WeightType, dims: &[usize]) -> Tensor {
    let values: usize = dims.iter().product();
    let mut bytes = vec![0; ty.bytes_for(values).unwrap()];
    if ty.is_float() {
        encode(ty, &case.numbers(values, -1.0, 1.0), &mut bytes).unwrap();
    }
    let mut decoded = vec![0.0; ty.block_values()];
    for (index, block) in bytes.chunks_mut(ty.block_bytes()).enumerate().filter(|_| !ty.is_float()) {
        // Some blocks have nearly all bits set, for the largest codes.
        let saturated = (index * ty.block_values() / dims[0]).is_multiple_of(7);
        for attempt in 0.. {
            block.fill_with(|| {
                if saturated && attempt < 2000 && !case.bits().is_multiple_of(8) {
                    0xff
                } else {
                    case.bits() as u8
                }
            });
            decode(ty, block, &mut decoded);
            let size = decoded.iter().map(|value| value.abs()).sum::<f32>() / decoded.len() as f32;
            if (0.25..4.0).contains(&size) {
                break;
            }
        }
    }
    Tensor::from_bytes("weight", ty, dims.into(), bytes).unwrap()
}

fn routing(case: &mut Case, experts: usize, top_k: usize) -> Value {
    let logits = case.input(experts, -3.0, 3.0);
    let route = Route { top_k, gating: Gating::Softmax, choice_bias: None, normalise: true, scale: 1.0 };
    case.builder.route(logits, route)
}

#[test]
fn every_type_multiplies() {
    for &ty in WeightType::ALL {
        // Longer than a panel, and not a multiple of anything but the block. The rows fill a wide tile and a part.
        let cols = 1500usize.next_multiple_of(ty.block_values()) + ty.block_values();
        let mut case = Case::new(15);
        let (x, weight) = (case.whole_input(cols), tensor(&mut case, ty, &[cols, 37]));
        let y = case.builder.matmul(x, weight.into());
        case.check(ty.name(), y, TOLERANCE);
    }
}

#[test]
fn every_type_serves_as_experts_and_as_a_tied_embedding() {
    for &ty in WeightType::ALL {
        let mut case = Case::new(9);
        let (x, routing) = (case.whole_input(256), routing(&mut case, 5, 3));
        let (scale, bias) = (Some(case.numbers(5, 0.5, 2.0)), Some(case.numbers(5 * 18, -1.0, 1.0)));
        let matrix = Matrix { tensor: tensor(&mut case, ty, &[256, 18, 5]), scale, bias };
        let y = case.builder.expert_matmul(x, routing, matrix);
        case.check(ty.name(), y, TOLERANCE);

        // The product is there to make the table a packed weight, and is scaled to nothing.
        let mut case = Case::new(9);
        let table = tensor(&mut case, ty, &[256, 256]);
        let x = case.builder.embed(table.clone());
        let nothing = case.builder.matmul(x, Matrix { tensor: table, scale: Some([0.0].into()), bias: None });
        let y = case.builder.add(x, nothing);
        case.check(ty.name(), y, 0.0);
    }
}

#[test]
fn any_top_k_routes_with_an_input_for_each_choice() {
    for (experts, top_k) in [(1, 1), (8, 1), (15, 9), (22, 22), (300, 7)] {
        let mut case = Case::new(40);
        let (x, routing) = (case.whole_input(32 * top_k), routing(&mut case, experts, top_k));
        let weight = tensor(&mut case, WeightType::Q4_0, &[32, 17, experts]);
        let y = case.builder.expert_matmul(x, routing, weight.into());
        let y = case.builder.combine(y, routing);
        case.check(&format!("top-{top_k} of {experts}"), y, TOLERANCE);
    }
}

#[test]
fn joined_and_gated_products_of_mixed_types_span_many_strips_and_jobs() {
    for function in [Gate::Plain(Unary::Silu), Gate::Clamped { alpha: 1.702, limit: 7.0 }] {
        let mut case = Case::new(300);
        let x = case.whole_input(256);
        let [other, gate, up] = [WeightType::BF16, WeightType::Q6_K, WeightType::Q8_0].map(|ty| {
            let tensor = tensor(&mut case, ty, &[256, 150]);
            case.builder.matmul(x, Matrix { tensor, scale: Some([0.2].into()), bias: None })
        });
        let y = case.builder.gated(gate, up, function);
        let y = case.builder.add(y, other);
        case.check("gated", y, TOLERANCE);
    }
}

#[test]
fn activations_are_rounded_to_eight_bits() {
    for ty in [WeightType::Q8_0, WeightType::Q4_K] {
        let mut case = Case::new(8);
        let (x, weight) = (case.input(512, -1.0, 1.0), tensor(&mut case, ty, &[512, 64]));
        let y = case.builder.matmul(x, weight.into());
        // Rounding uniform numbers to 255 levels costs 4e-3.
        case.check(ty.name(), y, 1e-2);
    }
}

#[test]
fn running_from_the_mapping_is_reported() {
    let mut case = Case::new(1);
    let (x, weight) = (case.whole_input(32), tensor(&mut case, WeightType::Q8_0, &[32, 64]));
    let y = case.builder.matmul(x, weight.into());
    let graph = case.builder.finish(y).unwrap();
    let fallbacks = |bytes| {
        let options = PlanOptions { weight_budget: Some(bytes), ..PlanOptions::default() };
        Cpu::every_isa()[0].compile(&graph, &options).unwrap().fallbacks().to_vec()
    };
    assert_eq!(fallbacks(64 * 34), []);
    assert!(fallbacks(64 * 34 - 1)[0].what.contains("mapped file"));
}
