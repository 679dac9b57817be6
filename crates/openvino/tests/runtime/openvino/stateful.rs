//! When the runtime's own state is used, and when it is replaced.

use super::*;

fn error_and_notes(pattern: &str, steps: &[&[(u32, std::ops::Range<usize>)]]) -> (f32, String) {
    let (notices, subject) = (Notices::default(), graph_of(pattern));
    let device = open(notices.by(Settings {
        is_stateful: true,
        ..Settings::default()
    }));
    let batches: Vec<_> = steps.iter().map(|runs| batch(&subject.0, runs)).collect();
    (error_over(&device, &subject, &batches), notices.take())
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn chunks_and_interleaved_sequences_continue_from_the_runtime() {
    // The longest outgrows its sliding window several times.
    let steps: &[&[_]] = &[
        &[(0, 0..70)],
        &[(1, 0..5), (0, 70..200)],
        &[(1, 5..6)],
        &[(0, 200..201), (2, 0..1), (1, 6..7)],
        &[(0, 201..400)],
        &[(0, 400..401)],
    ];
    let (error, notes) = error_and_notes("ops=model tokens=1", steps);
    assert!(error < 1e-4 && notes.is_empty(), "{error} {notes}");
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn going_back_reloads_the_state_and_says_so() {
    let steps: &[&[_]] = &[
        &[(0, 0..70)],
        &[(0, 60..62)],
        &[(0, 62..70)],
        &[(0, 70..71)],
    ];
    let (error, notes) = error_and_notes("Attention keys=F32 values=F32 tokens=1", steps);
    assert!(
        error < 1e-4 && notes.contains("copied into the runtime again"),
        "{error} {notes}"
    );
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn sequences_of_one_length_are_told_apart() {
    let steps: &[&[_]] = &[
        &[(0, 0..9), (1, 0..9)],
        &[(1, 9..10), (0, 9..10)],
        &[(0, 10..11), (1, 10..11)],
    ];
    for pattern in ["Attention keys=F32 values=F32 tokens=1", "SsmScan tokens=1"] {
        let (error, notes) = error_and_notes(pattern, steps);
        assert!(
            error < 1e-4 && notes.is_empty(),
            "{pattern}: {error} {notes}"
        );
    }
}
