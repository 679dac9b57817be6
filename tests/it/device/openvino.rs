//! What only OpenVINO has: two ways of keeping state, fused experts, and llama.cpp's variables.

use std::path::Path;
use std::process::Command;

use guanaco_graph::{Backend, Batch, Op, PageTable, PlanOptions, Span};
use guanaco_openvino::{OpenVino, Settings, devices};
use serde_json::{Value, json};

use super::{device, tolerance};
use crate::conformance::case::Case;
use crate::serve::harness::Server;
use crate::serve::requests::{NATIVE, count, ids};
use crate::support::{corpus, fixture, guanaco, succeed};

const MODES: [&str; 2] = ["", "--stateful"];

/// In chunks, so that most rows depend on state that an earlier step left.
fn assert_corpus_conforms(mode: &[&str]) {
    let folders = std::fs::read_dir(corpus().join("models"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let cases: Vec<_> = folders
        .filter(|path| path.is_dir())
        .map(Case::open)
        .collect();
    assert!(cases.len() >= 22);
    for case in cases {
        let flags = [&["-t", "1", "-ub", "19"], mode].concat();
        let logits = case.logits(&case.folder.join("model.gguf"), &device(), "f16", &flags);
        logits.assert_near_throughout(&case.expected, tolerance(&case));
    }
}

#[test]
#[ignore = "needs tools/with-device openvino and GUANACO_CONFORMANCE"]
fn the_corpus_conforms_stateless() {
    assert_corpus_conforms(&[]);
}

#[test]
#[ignore = "needs tools/with-device openvino and GUANACO_CONFORMANCE"]
fn the_corpus_conforms_stateful() {
    assert_corpus_conforms(&["--stateful"]);
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_model_that_is_split_with_the_cpu_conforms() {
    let case = Case::open(fixture("granitehybrid"));
    for mode in MODES {
        let flags: Vec<_> = ["-ub", "40", "-cmoe", "-ngl", "3"]
            .into_iter()
            .chain(mode.split_whitespace())
            .collect();
        let logits = case.logits(&case.folder, &device(), "f16", &flags);
        logits.assert_near_throughout(&case.expected, tolerance(&case));
    }
}

/// The model's expert matmuls, and the fused ones in the graph that the runtime executed for a
/// step.
fn expert_products(model: &Path, settings: Settings) -> [u64; 2] {
    let graph = guanaco_models::build(&guanaco_models::open(model).unwrap())
        .unwrap()
        .graph;
    let found = devices()
        .unwrap()
        .into_iter()
        .find(|found| found.name == device())
        .unwrap();
    let mut plan = OpenVino::open(found, settings)
        .unwrap()
        .compile(&graph, &PlanOptions::default())
        .unwrap();
    let tables = vec![
        PageTable {
            skipped: 0,
            pages: vec![0]
        };
        graph.pools().len()
    ];
    let spans = vec![Span {
        rows: 0..20,
        tables,
        ..Span::default()
    }];
    plan.start_profile();
    plan.step(&Batch::new((0..20).collect(), spans, (0..20).collect()))
        .unwrap();
    let fused = plan
        .take_profile()
        .into_iter()
        .filter(|op| op.name.starts_with("GatherMatmul"));
    let matmuls = graph
        .nodes()
        .iter()
        .filter(|node| matches!(node.op, Op::ExpertMatMul { .. }));
    [matmuls.count() as u64, fused.map(|op| op.calls).sum()]
}

#[test]
#[ignore = "needs tools/with-device openvino and GUANACO_CONFORMANCE"]
fn experts_are_fused_in_both_modes() {
    // Separate gate and up weights, and the two in one tensor.
    for name in ["granitemoe", "gemma4_moe"] {
        let case = Case::open(corpus().join("models").join(name));
        let model = case.convert("q8_0");
        for is_stateful in [false, true] {
            let [all, fused] = expert_products(
                &model,
                Settings {
                    is_stateful,
                    ..Settings::default()
                },
            );
            assert!(
                all > 0 && fused == all,
                "{name}, stateful {is_stateful}: {fused} of {all}"
            );
        }
        assert_eq!(
            expert_products(
                &model,
                Settings {
                    fuses_experts: false,
                    ..Settings::default()
                }
            )[1],
            0
        );
    }
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_long_prompt_gives_the_same_whole_or_in_cached_pieces() {
    // A sliding window, and recurrent state with attention.
    for (model, mode) in ["gemma3", "qwen35"]
        .into_iter()
        .flat_map(|model| MODES.map(|mode| (model, mode)))
    {
        let server = Server::start(
            &fixture(model),
            &format!("--strict -c 2048 -dev {} {mode}", device()),
        );
        let ask = |prompt: &[usize], is_cached: bool| {
            let request = json!({"prompt": prompt, "n_predict": 1, "n_probs": 5, "temperature": 0, "cache_prompt": is_cached});
            server.ask(NATIVE, &request)
        };
        let assert_same_as_whole = |prompt: &[usize], reused: usize| {
            let replies = [true, false].map(|is_cached| ask(prompt, is_cached));
            let context = format!("{model} {mode}: {replies:?}");
            let [warm, cold] = replies
                .each_ref()
                .map(|reply| count(&reply["timings"]["cache_n"]));
            assert!(warm >= reused && cold == 0, "{context}");
            // Near ties may change places, so the five best are compared by rank.
            for rank in 0..5 {
                let [warm, cold] = replies.each_ref().map(|reply| {
                    reply["completion_probabilities"][0]["top_logprobs"][rank]["logprob"]
                        .as_f64()
                        .unwrap()
                });
                assert!((warm - cold).abs() < 0.02, "{context}");
            }
        };
        let (prompt, other) = (ids(900, 1), ids(100, 2));
        for piece in [
            &prompt[..130],
            &other,
            &prompt[..131],
            &prompt[..600],
            &prompt[..895],
        ] {
            ask(piece, true);
        }
        assert_same_as_whole(&prompt, 895);
        // This goes back into what is cached.
        assert_same_as_whole(&[&prompt[..620], &other[..3]].concat(), 600);
        assert_eq!(
            server.log().contains("copied into the runtime again"),
            !mode.is_empty(),
            "{model} {mode}"
        );
    }
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_device_is_checked_only_once() {
    super::self_check::assert_checked_only_once();
}

/// Without the variable that keeps tests on the CPU.
fn plan(variables: &[(&str, &str)], flags: &str) -> Command {
    let mut command = guanaco();
    command
        .args(["plan", "--json", "-m"])
        .arg(fixture("llama"))
        .args(flags.split_whitespace());
    command
        .env_remove("LLAMA_ARG_DEVICE")
        .envs(variables.iter().copied());
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && stderr.contains(words),
        "{command:?}: {stderr}"
    );
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_device_is_listed_and_used_only_when_asked_for() {
    let listed: Vec<Value> =
        serde_json::from_str(&succeed(guanaco().args(["devices", "--json"]))).unwrap();
    let own = listed
        .iter()
        .find(|found| found["name"] == device())
        .unwrap();
    assert!(
        count(&own["free_bytes"]) > 0 && own["default"] == false,
        "{own}"
    );
    let is_used = |variables, flags| succeed(&mut plan(variables, flags)).contains("OPENVINO0");
    assert!(!is_used(&[], "") && is_used(&[], "-dev openvino0"));
    assert!(is_used(&[("GGML_OPENVINO_DEVICE", "CPU")], ""));
    assert!(!is_used(&[("GGML_OPENVINO_DEVICE", "CPU")], "-dev CPU"));
    assert_refused(
        &mut plan(&[("GGML_OPENVINO_DEVICE", "GPU.9")], ""),
        "GPU.9, but OpenVINO has only CPU",
    );
    assert_refused(&mut plan(&[], "-dev OPENVINO9"), "OPENVINO0, CPU");
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn each_flag_has_a_variable() {
    let named = format!("-dev {}", device());
    for (flag, variable, remark) in [
        (
            "--stateful",
            ("GGML_OPENVINO_STATEFUL_EXECUTION", "1"),
            ", stateful",
        ),
        (
            "--no-moe-fusion",
            ("GGML_OPENVINO_MOE_OP", "0"),
            ", experts unfused",
        ),
        (
            "--requant q4_asym64",
            ("GGML_OPENVINO_REQUANT_KQUANT", "q4_asym64"),
            ", requantised",
        ),
    ] {
        let commands = [
            plan(&[], &named),
            plan(&[], &format!("{named} {flag}")),
            plan(&[variable], &named),
        ];
        assert_eq!(
            commands.map(|mut command| succeed(&mut command).contains(remark)),
            [false, true, true]
        );
        assert_refused(
            &mut plan(&[(variable.0, "maybe")], &named),
            &format!("{} is maybe", variable.0),
        );
    }
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn only_one_sequence_is_stateful_by_default() {
    let mut command = guanaco();
    command
        .args(["bench", "-p", "0", "-n", "2", "-r", "1", "-np", "1,2"])
        .args(["-o", "json", "-dev", &device(), "-m"])
        .arg(fixture("llama"));
    let results: [Value; 2] = serde_json::from_str(&succeed(&mut command)).unwrap();
    let is_stateful = |result: Value| result["gpu_info"].as_str().unwrap().contains(", stateful");
    assert_eq!(results.map(is_stateful), [true, false]);
}

#[test]
fn without_a_runtime_the_error_says_what_to_install() {
    let empty = tempfile::tempdir().unwrap();
    let nowhere = ("GUANACO_OPENVINO", empty.path().to_str().unwrap());
    assert_refused(&mut plan(&[nowhere], "-dev OPENVINO0"), "pip install");
    assert_refused(
        &mut plan(&[nowhere, ("GGML_OPENVINO_DEVICE", "GPU")], ""),
        "pip install",
    );
    let output = plan(&[nowhere], "-dev CPU --stateful").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.contains("--stateful has no effect"),
        "{stderr}"
    );
}
