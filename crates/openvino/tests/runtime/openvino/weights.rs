//! What is reported about the forms of weights.

use guanaco_graph::{Builder, Gate, Gating, Route, Unary};
use guanaco_quant::{Tensor, WeightType, quantise};

use super::*;

#[test]
#[ignore = "needs tools/with-device openvino"]
fn no_type_is_rounded_unless_that_is_asked_for() {
    let notices = Notices::default();
    let device = open(notices.by(Settings::default()));
    for ty in WeightType::ALL.iter().filter(|ty| ty.has_integer_codes()) {
        assert_pass(
            &device,
            &cases(
                Tier::Full,
                &[&format!("MatMul type={ty} outputs=256 tokens=16")],
            ),
        );
        assert!(notices.take().ends_with("none was rounded"), "{ty}");
    }
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn the_reported_error_is_that_of_a_matmul() {
    for (form, ty, is_rounded) in [
        ("q4_asym64", "Q6_K", true),
        ("q4_sym128", "Q8_0", true),
        ("q4_asym64", "Q4_K", false),
        ("q4_asym64_all", "Q4_K", true),
    ] {
        let (notices, subject) = (
            Notices::default(),
            graph_of(&format!("MatMul type={ty} outputs=256 tokens=16")),
        );
        let device = open(notices.by(Settings {
            requant: Some(form.parse().unwrap()),
            ..Settings::default()
        }));
        let (measured, note) = (
            error_over(&device, &subject, &[batch(&subject.0, &[(0, 0..60)])]),
            notices.take(),
        );
        match note
            .strip_suffix('%')
            .and_then(|note| note.rsplit(' ').next()?.parse::<f32>().ok())
        {
            Some(percent) => assert!(
                is_rounded && percent < 13.0 && (100.0 * measured / percent - 1.0).abs() < 0.2,
                "{measured} {note}"
            ),
            None => assert!(!is_rounded && measured < 1e-4, "{measured} {note}"),
        }
    }
}

const WIDTH: usize = 256;
const EXPERTS: usize = 4;

/// A layer that fits the fused op, which those of `check-ops` in Q4_K do not, for their biases.
fn gated_q4_k_experts() -> Graph {
    let mut random = fastrand::Rng::with_seed(1);
    let mut tensor = |name: &str, ty: WeightType, dims: &[usize]| {
        let count = dims.iter().product();
        let values = Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
        let mut bytes = vec![0; ty.bytes_for(count).unwrap()];
        quantise(ty, &values, None, &mut bytes).unwrap();
        Tensor::from_bytes(name, ty, dims.into(), bytes).unwrap()
    };
    let mut graph = Builder::default();
    let x = graph.embed(tensor("table", WeightType::F32, &[WIDTH, 61]));
    let scores = graph.matmul(
        x,
        tensor("router", WeightType::F32, &[WIDTH, EXPERTS]).into(),
    );
    let route = Route {
        top_k: 2,
        gating: Gating::Softmax,
        choice_bias: None,
        normalise: true,
        scale: 1.0,
        groups: None,
    };
    let routing = graph.route(scores, route);
    let [gate, up, down] =
        ["gate", "up", "down"].map(|name| tensor(name, WeightType::Q4_K, &[WIDTH, WIDTH, EXPERTS]));
    let [gate, up] = [gate, up].map(|matrix| graph.expert_matmul(x, routing, matrix.into()));
    let hidden = graph.gated(gate, up, Gate::Plain(Unary::Silu));
    let y = graph.expert_matmul(hidden, routing, down.into());
    let y = graph.combine(y, routing);
    graph.finish(y).unwrap()
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_gpu_keeps_4_bit_experts_exact_and_in_4_bits_unless_told_to_widen_them() {
    // In f32, so that any rounding of the weights shows.
    let profile = Profile {
        computes_in_f16: false,
        ..Profile::GPU
    };
    let subject = (gated_q4_k_experts(), PlanOptions::default());
    let [(kept_bits, kept_note), (widened_bits, widened_note)] =
        [false, true].map(|widens_experts| {
            let notices = Notices::default();
            let settings = Settings {
                widens_experts,
                ..Settings::default()
            };
            let device = open_as(profile, notices.by(settings));
            let error = error_over(&device, &subject, &[batch(&subject.0, &[(0, 0..60)])]);
            assert!(error < if widens_experts { 2e-2 } else { 1e-5 }, "{error}");
            // The CPU plugin holds two copies.
            let bytes = device.footprint(&subject.0, &subject.1).unwrap().weights / 2;
            (
                8.0 * bytes as f64 / (3 * WIDTH * WIDTH * EXPERTS) as f64,
                notices.take(),
            )
        });
    assert!(
        kept_bits < 6.1 && widened_bits > 9.0,
        "{kept_bits} {widened_bits}"
    );
    assert!(kept_note.ends_with("none was rounded"), "{kept_note}");
    assert!(widened_note.ends_with('%'), "{widened_note}");
}
