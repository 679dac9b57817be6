use super::{Bench, SENTENCE, figure};
use crate::support::{fixture, succeed};

const RUN: &str = "imatrix -m model.gguf -f text.txt";

#[track_caller]
fn assert_close(bench: &Bench, first: &str, second: &str, tolerance: f32) {
    let (first, second) = (bench.open(first).tensors, bench.open(second).tensors);
    assert_eq!(first.len(), second.len());
    for (first, second) in first.iter().zip(&second) {
        let close = |(a, b): (f32, f32)| (a - b).abs() <= tolerance * a;
        assert!(
            first.to_f32().into_iter().zip(second.to_f32()).all(close),
            "{}",
            first.name()
        );
    }
}

#[test]
fn the_first_weight_sees_the_normed_embeddings() {
    let bench = Bench::new("llama");
    let report = bench.run(&format!("{RUN} -c 32 --chunks 2 --process-output"));
    let scored = bench
        .run("perplexity -m model.gguf -f text.txt -c 32 --chunks 2 --kl-divergence-base base");
    assert_eq!(figure(&report, "PPL ="), figure(&scored, "PPL ="));

    let (model, matrix) = (bench.open("model.gguf"), bench.open("imatrix.gguf"));
    let [table, norm] = ["token_embd", "blk.0.attn_norm"]
        .map(|stem| model.tensor(&format!("{stem}.weight")).unwrap());
    let epsilon: f32 = model
        .metadata
        .required("llama.attention.layer_norm_rms_epsilon")
        .unwrap();
    let (mut expected, mut row) = (vec![0.0; table.cols()], vec![0.0; table.cols()]);
    for token in super::perplexity::prompts(&bench, "base").concat() {
        table.decode_rows(token as usize, &mut row);
        let mean_square = row.iter().map(|x| x * x).sum::<f32>() / row.len() as f32 + epsilon;
        for ((sum, x), weight) in expected.iter_mut().zip(&row).zip(norm.to_f32()) {
            *sum += (x * weight).powi(2) / mean_square;
        }
    }
    let sums = matrix
        .tensor("blk.0.attn_q.weight.in_sum2")
        .unwrap()
        .to_f32();
    assert!(
        sums.iter()
            .zip(expected)
            .all(|(sum, expected)| (sum / expected - 1.0).abs() < 1e-4)
    );
    assert!(matrix.tensor("output.weight.counts").is_some());
    let counts = matrix
        .tensors
        .iter()
        .filter(|tensor| tensor.name().ends_with(".counts"));
    counts.for_each(|counts| assert_eq!(counts.to_f32(), [64.0], "{}", counts.name()));
}

#[test]
fn pieces_of_a_text_add_up_and_devices_agree() {
    let bench = Bench::new("granitemoe");
    let run = |flags| bench.run(&format!("{RUN} -c 32 -ctk f32 -ctv f32 --no-ppl {flags}"));
    run("--chunks 3 -o whole.gguf");
    run("--chunks 3 -o exact.gguf -dev reference -ub 5");
    run("--chunks 1 -o start.gguf");
    run("--chunks 2 --chunk 1 -o rest.gguf");
    run("--chunks 2 --chunk 1 -o resumed.gguf --in-file start.gguf");
    bench.run("imatrix --in-file start.gguf --in-file rest.gguf -o merged.gguf");
    for (other, tolerance) in [
        ("exact.gguf", 1e-2),
        ("resumed.gguf", 1e-5),
        ("merged.gguf", 1e-5),
    ] {
        assert_close(&bench, "whole.gguf", other, tolerance);
        assert_eq!(
            bench.open(other).metadata.required("imatrix.chunk_count"),
            Ok(3)
        );
    }
}

#[test]
fn experts_that_the_text_never_reached_are_listed() {
    let bench = Bench::new("qwen3moe");
    let report = bench.run(&format!("{RUN} -c 3 --chunks 1"));
    let counts = bench
        .open("imatrix.gguf")
        .tensor("blk.1.ffn_down_exps.weight.counts")
        .unwrap()
        .to_f32();
    let unreached = (0..counts.len())
        .filter(|&expert| counts[expert] == 0.0)
        .map(|expert| expert.to_string());
    let line = format!(
        "layer 1: unreached experts {}\n",
        unreached.collect::<Vec<_>>().join(", ")
    );
    assert!(
        report.contains(&line) && report.contains("never reached"),
        "{report}"
    );
}

#[test]
fn mistakes_are_named_and_harm_no_file() {
    let bench = Bench::new("llama");
    succeed(
        bench
            .command("imatrix -f text.txt -c 32 -m")
            .arg(fixture("granite")),
    );
    for (flags, code, words) in [
        ("-c 4096", 1, "text.txt is too short"),
        ("-c 32 --chunk 999", 1, "skips all"),
        ("-c 32 -o model.gguf", 2, "is an input"),
        ("-c 32 -o text.txt", 2, "is an input"),
        ("-c 32 -o absent/out.gguf", 1, "does not exist"),
        (
            "-c 32 --in-file imatrix.gguf -o out.gguf",
            1,
            "is from another model",
        ),
        ("--output-format dat", 2, "dat is not supported"),
        ("--show-statistics", 2, "--show-statistics is not supported"),
    ] {
        bench.assert_fails(&format!("{RUN} {flags}"), code, words);
    }
    #[cfg(unix)]
    {
        bench
            .assert_fails_on_a_full_disk(&format!("{RUN} -c 32 -t 1"), "cannot write imatrix.gguf");
        bench.write("text.txt", SENTENCE.repeat(10_000));
        bench.assert_stops_on_ctrl_c(&format!("{RUN} -c 64 -dev reference"), "processing");
    }
}
