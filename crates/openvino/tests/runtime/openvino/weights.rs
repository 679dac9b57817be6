//! What is reported about the forms of weights.

use guanaco_quant::WeightType;

use super::*;

#[test]
#[ignore = "needs tools/with-device openvino"]
fn no_type_is_rounded_unless_that_is_asked_for() {
    let notices = Notices::default();
    let device = open(notices.by(Settings::default()));
    for ty in WeightType::ALL.iter().filter(|ty| !ty.is_float()) {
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
