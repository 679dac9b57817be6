use super::{Bench, SENTENCE, figure};
use crate::support::{fixture, succeed};

const RUN: &str = "perplexity -f text.txt -c 32 --chunks 3";

/// The chunks in a base file of `model.gguf`, as the model reads them.
pub fn prompts(bench: &Bench, base: &str) -> Vec<Vec<u32>> {
    let numbers: Vec<_> = bench.read(base)[8..]
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect();
    let (length, count) = (numbers[0] as usize, numbers[2] as usize);
    let start: Vec<u32> =
        serde_json::from_str(&bench.run("tokenize -m model.gguf --ids --prompt=")).unwrap();
    numbers[3..]
        .chunks(length)
        .take(count)
        .map(|chunk| [&start, &chunk[start.len()..]].concat())
        .collect()
}

/// A row for each token, by way of `guanaco logits`.
fn log_probabilities(bench: &Bench, model: &str, tokens: &[u32]) -> Vec<Vec<f64>> {
    bench.write("ids.json", format!("{tokens:?}"));
    bench.run(&format!("logits -m {model} --tokens ids.json -o out.f32"));
    let bytes = bench.read("out.f32");
    let logits: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f64::from(f32::from_le_bytes(bytes)))
        .collect();
    let normalised = |row: &[f64]| {
        let total: f64 = row.iter().map(|logit| logit.exp()).sum();
        row.iter().map(|logit| logit - total.ln()).collect()
    };
    logits
        .chunks(logits.len() / tokens.len())
        .map(normalised)
        .collect()
}

#[test]
fn figures_follow_from_the_logits_of_each_chunks_second_half() {
    for case in ["llama", "gemma3"] {
        let bench = Bench::new(case);
        bench.run("quantize model.gguf small.gguf Q4_0");
        let plain = bench.run(&format!(
            "{RUN} -m model.gguf -ub 7 --kl-divergence-base base"
        ));
        let (mut nlls, mut divergence) = (vec![], 0.0);
        for prompt in prompts(&bench, "base") {
            let [base, small] =
                ["model.gguf", "small.gguf"].map(|model| log_probabilities(&bench, model, &prompt));
            for at in 16..31 {
                nlls.push(-base[at][prompt[at + 1] as usize]);
                divergence += base[at]
                    .iter()
                    .zip(&small[at])
                    .map(|(p, q)| p.exp() * (p - q))
                    .sum::<f64>()
                    / 45.0;
            }
        }
        let mean = nlls.iter().sum::<f64>() / 45.0;
        let error = (nlls.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (45.0 * 44.0)).sqrt();
        let last = plain.lines().last().unwrap();
        assert!(
            (figure(last, "Final estimate: PPL =") / mean.exp() - 1.0).abs() < 1e-5,
            "{plain}"
        );
        assert!(
            (figure(last, "+/-") / (error * mean.exp()) - 1.0).abs() < 1e-4,
            "{plain}"
        );

        let direct = bench.run(&format!("{RUN} -m small.gguf --base-model model.gguf"));
        let stored =
            bench.run("perplexity -m small.gguf --kl-divergence-base base --kl-divergence");
        assert!(
            (figure(&direct, "Mean    KLD") - divergence).abs() < 2e-6,
            "{divergence}: {direct}"
        );
        assert!(
            (figure(&stored, "Mean    KLD") - divergence).abs() < 5e-5,
            "{divergence}: {stored}"
        );
        assert_eq!(
            figure(&direct, "Same top p:"),
            figure(&stored, "Same top p:")
        );
    }
}

#[test]
fn devices_can_be_compared() {
    let report = Bench::new("qwen35").run(&format!(
        "{RUN} -m model.gguf -ctk f32 -ctv f32 --base-device reference"
    ));
    assert!(
        figure(&report, "Maximum KLD") < 1e-5 && figure(&report, "Same top p:") == 100.0,
        "{report}"
    );
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let bench = Bench::new("llama");
    let expected = bench.run(&format!("{RUN} -m model.gguf"));
    let windows = format!("\u{feff}{}", SENTENCE.repeat(8).replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        bench.write("text.txt", bytes);
        assert_eq!(bench.run(&format!("{RUN} -m model.gguf")), expected);
    }
}

#[test]
fn a_benchmark_counts_the_tasks_whose_likeliest_option_is_right() {
    let bench = Bench::new("llama");
    let endings = ["brown fox", "lazy dogs", "said so", "naps here"];
    let encode = |ending| -> Vec<u32> {
        let output = succeed(
            bench
                .command("tokenize -m model.gguf --ids -p")
                .arg(format!("The quick {ending}")),
        );
        serde_json::from_str(&output).unwrap()
    };
    let sequences = endings.map(encode);
    let shared = (0..)
        .take_while(|&at| {
            sequences
                .iter()
                .all(|tokens| tokens[at] == sequences[0][at])
        })
        .count();
    let scores = sequences.map(|tokens| {
        let rows = log_probabilities(&bench, "model.gguf", &tokens);
        (shared..tokens.len())
            .map(|at| rows[at - 1][tokens[at] as usize])
            .sum::<f64>()
            / (tokens.len() - shared) as f64
    });
    let best = (0..4)
        .max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
        .unwrap();
    let rights = [best, best, (best + 1) % 4, best];

    bench.write(
        "tasks.txt",
        rights
            .map(|right| format!("The quick\r\n{right}\r\n{}\r\n", endings.join("\r\n")))
            .concat(),
    );
    let number = |number: usize| (number as u32).to_le_bytes().to_vec();
    let text = |text: &str| [number(text.len()), text.into()].concat();
    let tasks = rights.map(|right| {
        let labels = (0..4)
            .flat_map(|at| number(usize::from(at == right)))
            .collect();
        [
            text("The quick"),
            number(4),
            endings.map(text).concat(),
            labels,
            number(0),
        ]
        .concat()
    });
    let offsets = [0, 1, 2, 3].map(|at| number(20 + at * tasks[0].len()));
    bench.write(
        "tasks.bin",
        [number(4), offsets.concat(), tasks.concat()].concat(),
    );
    for flags in [
        "--hellaswag -f tasks.txt",
        "--multiple-choice -bf tasks.bin",
    ] {
        assert_eq!(
            figure(
                &bench.run(&format!("perplexity -m model.gguf {flags}")),
                "Final result"
            ),
            75.0
        );
    }

    // The same task with each answer, and with its options swapped.
    let rows = ["fox,dog,1", "fox,dog,2", "dog,fox,1", "dog,fox,2"]
        .map(|end| format!("0,\"So, the _ naps.\",{end}\n"));
    bench.write(
        "tasks.csv",
        format!("index,sentence,a,b,answer\n{}", rows.concat()),
    );
    let report = bench.run("perplexity -m model.gguf --winogrande -f tasks.csv");
    assert_eq!(figure(&report, "score(4 tasks)"), 50.0);
    assert!(
        report.contains("\n3\t33.3") == report.contains("\n1\t100.0"),
        "{report}"
    );
    for (flag, words) in [
        ("hellaswag", "each task needs 6"),
        ("winogrande", "line 2"),
        ("multiple-choice", "task 1"),
    ] {
        bench.assert_fails(
            &format!("perplexity -m model.gguf -f text.txt --{flag}"),
            1,
            words,
        );
    }
}

#[test]
fn mistakes_are_named_and_harm_no_file() {
    let bench = Bench::new("llama");
    bench.run(&format!("{RUN} -m model.gguf --kl-divergence-base base"));
    succeed(
        bench
            .command("convert -o other.gguf")
            .arg(fixture("gemma3")),
    );
    bench.run(&format!("{RUN} -m other.gguf --kl-divergence-base other"));
    bench.write("cut", &bench.read("base")[..2000]);
    bench.write("latin.txt", b"caf\xe9");
    bench.write("empty.txt", "");
    for (flags, code, words) in [
        ("", 2, "no text"),
        ("-f text.txt -c 2", 2, "-c must be at least 3"),
        (
            "-f text.txt -c 4096 --kl-divergence-base base",
            1,
            "text.txt is too short",
        ),
        ("-f empty.txt", 1, "empty.txt is too short"),
        ("-f latin.txt", 1, "not valid UTF-8 at byte 3"),
        (
            "-f text.txt --ppl-stride 8",
            2,
            "--ppl-stride is not supported",
        ),
        (
            "-f text.txt --kl-divergence-base model.gguf",
            2,
            "is an input",
        ),
        (
            "-f text.txt -c 32 --base-model other.gguf",
            1,
            "another vocabulary",
        ),
        ("--kl-divergence", 2, "needs --kl-divergence-base"),
        (
            "--kl-divergence --kl-divergence-base other",
            1,
            "is from another model",
        ),
        ("--kl-divergence --kl-divergence-base cut", 1, "truncated"),
        (
            "--kl-divergence --kl-divergence-base text.txt",
            1,
            "was not written by",
        ),
    ] {
        bench.assert_fails(&format!("perplexity -m model.gguf {flags}"), code, words);
    }
    #[cfg(unix)]
    {
        let save = "perplexity -m model.gguf -f text.txt -c 64 -t 1 --kl-divergence-base base";
        bench.assert_fails_on_a_full_disk(save, "cannot write base");
        bench.write("text.txt", SENTENCE.repeat(10_000));
        bench.assert_stops_on_ctrl_c(&format!("{save} -dev reference"), "scoring");
    }
}
