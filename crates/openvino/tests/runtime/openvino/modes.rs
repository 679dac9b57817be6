//! Op cases in each mode, and with the traits of each kind of device.

use guanaco_check::Tier;
use guanaco_graph::{Backend, DeviceKind};
use guanaco_openvino::{OpenVino, Profile, Settings};

use super::*;

/// Each way of keeping state, and each move of it.
const WITH_STATE: &[&str] = &[
    "ops=model steps=ragged",
    "ops=model steps=fork",
    "ops=model steps=resume",
    "ops=model steps=few-outputs",
    "Attention keys=Q4_0 head=72/40 window=20 steps=fork",
    "Attention keys=F16 softcap=yes steps=ragged",
    "Attention keys=F16 shared=yes steps=ragged",
    "Attention keys=F16 heads=3/3 bidirectional=yes",
    "SsmScan heads=3 steps=ragged",
    "DeltaNet heads=6/2 steps=ragged",
    "Wkv head=21 steps=ragged",
    "DeltaNet head=17/40 decay=channels steps=ragged",
    "Attention keys=F16 head=6/21 latent=yes steps=ragged",
    "Attention keys=F16 sparse=7x3 steps=ragged",
];

const WITH_EXPERTS: &[&str] = &[
    "ops=experts type=Q4_K tokens=7",
    "ops=experts type=F16 tokens=1",
    "ops=experts type=Q8_0 tokens=65",
    "ExpertMatMul type=MXFP4 bias=yes tokens=7",
    "RouteAll type=Q4_K tokens=7",
];

fn stateful() -> OpenVino {
    open(Settings {
        is_stateful: true,
        ..Settings::default()
    })
}

fn unfused() -> OpenVino {
    open(Settings {
        fuses_experts: false,
        ..Settings::default()
    })
}

/// In f32, so that the cases keep their narrowest tolerances.
fn with_static_shapes() -> OpenVino {
    open_as(
        Profile {
            computes_in_f16: false,
            ..Profile::NPU
        },
        Settings::default(),
    )
}

fn as_gpu() -> OpenVino {
    open_as(Profile::GPU, Settings::default())
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn stateful_execution() {
    assert_pass(&stateful(), &cases(Tier::Full, WITH_STATE));
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn unfused_experts() {
    assert_pass(&unfused(), &cases(Tier::Full, WITH_EXPERTS));
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn static_shapes() {
    let outgrowing = ["Attention keys=F16 context=1000", "ops=model steps=hidden"];
    assert_pass(
        &with_static_shapes(),
        &cases(
            Tier::Full,
            &[WITH_STATE, WITH_EXPERTS, &outgrowing].concat(),
        ),
    );
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn the_traits_of_a_gpu() {
    assert_pass(
        &as_gpu(),
        &[
            cases(Tier::Full, WITH_EXPERTS),
            cases(Tier::Full, &WITH_STATE[4..]),
            // Each form of offsets: of 2, 4 and 5 bits.
            cases(
                Tier::Full,
                &[
                    "ExpertMatMul type=Q2_K tokens=7",
                    "ExpertMatMul type=Q4_1 tokens=7",
                    "ExpertMatMul type=Q5_K tokens=7",
                ],
            ),
        ]
        .concat(),
    );
}

#[test]
#[ignore = "needs tools/with-device openvino, and takes minutes"]
fn sweep_the_quick_tier() {
    let all = guanaco_check::cases(Tier::Quick, 0);
    let of =
        |ops: &[&str]| Vec::from_iter(all.iter().filter(|case| ops.contains(&case.op)).cloned());
    let with_state = of(&[
        "Attention",
        "CausalConv",
        "SsmScan",
        "DeltaNet",
        "Wkv",
        "Chain",
        "SelectOutputs",
    ]);
    assert_pass(&unfused(), &of(&["ExpertMatMul", "Chain"]));
    assert_pass(&as_gpu(), &with_state);
    assert_pass(&with_static_shapes(), &with_state);
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_step_that_is_not_finite_in_f16_is_taken_again_in_f32() {
    let device = as_gpu();
    // The other sequences show that the first attempt left the state alone.
    assert_pass(
        &device,
        &cases(Tier::Full, &["ops=model value=inf span=23"]),
    );
    assert!(matches!(&device.fallbacks()[..], [only] if only.what.ends_with("runs in f32")));
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn static_shapes_report_that_they_run_stateless() {
    let (graph, options) = graph_of("CausalConv tokens=1");
    let device = open_as(
        Profile::NPU,
        Settings {
            is_stateful: true,
            ..Settings::default()
        },
    );
    assert!(
        device.compile(&graph, &options).unwrap().fallbacks()[0]
            .what
            .ends_with("runs stateless")
    );
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_device_without_the_context_that_it_needs_does_not_open() {
    let mut cpu = devices()
        .unwrap()
        .into_iter()
        .find(|device| device.kind == DeviceKind::Software)
        .unwrap();
    cpu.profile = Profile::GPU;
    let error = OpenVino::open(cpu, Settings::default()).err().unwrap();
    assert!(
        error
            .to_string()
            .contains("could not create the device's remote context"),
        "{error}"
    );
}
