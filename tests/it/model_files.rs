//! What a model's file says is obeyed, reported or refused by name.

use std::path::{Path, PathBuf};
use std::process::Command;

use guanaco_gguf::Value;
use serde_json::json;
use tempfile::TempDir;

use crate::conformance::case::Case;
use crate::conformance::logits::{EIGHT_BIT, Tolerance};
use crate::serve::harness::Server;
use crate::support::{assert_fails, fixture, guanaco, succeed};

fn run(model: &Path, flags: &str) -> Command {
    let mut command = guanaco();
    command
        .args("run -no-cnv -p hello -n 12 --temp 0 -m".split(' '))
        .arg(model)
        .args(flags.split_whitespace());
    command
}

fn quantize(flags: &str, input: &Path, output: &Path) -> Command {
    let mut command = guanaco();
    command
        .arg("quantize")
        .args(flags.split_whitespace())
        .args([input, output])
        .arg("Q8_0");
    command
}

/// The `llama` fixture as a GGUF file with one more key.
fn llama_with(folder: &TempDir, key: &str) -> PathBuf {
    let mut contents = guanaco_models::open(fixture("llama")).unwrap();
    contents.metadata.set(key, 1u32);
    let path = folder.path().join("model.gguf");
    contents.write(&path).unwrap();
    path
}

#[test]
fn an_override_that_changes_nothing_is_an_error() {
    for (case, flags, words) in [
        (
            "llama",
            "--override-kv llama.rope.freq_bass=float:2",
            "llama.rope.freq_bass",
        ),
        (
            "llama",
            "--override-kv qwen3.rope.freq_base=float:2",
            "qwen3.rope.freq_base",
        ),
        (
            "llama",
            "--override-kv llama.expert_used_count=int:2",
            "llama.expert_used_count",
        ),
        (
            "llama",
            "--override-kv general.sampling.temperature=float:1",
            "general.sampling.temperature",
        ),
        (
            "llama",
            "--override-kv tokenizer.ggml.add_bos=bool:true",
            "tokenizer.ggml.add_bos",
        ),
        (
            "llama",
            "--rope-scaling linear --yarn-orig-ctx 64",
            "--yarn-orig-ctx",
        ),
        (
            "llama",
            "--rope-scaling none --rope-scale 2",
            "--rope-scale",
        ),
        ("mamba2", "--rope-freq-base 2", "--rope-freq-base"),
    ] {
        assert_fails(&mut run(&fixture(case), flags), 1, words);
    }
    let flags = "serve --port 0 --override-kv llama.rope.freq_bass=float:2 -m";
    assert_fails(
        guanaco().args(flags.split(' ')).arg(fixture("llama")),
        1,
        "llama.rope.freq_bass",
    );
}

#[test]
fn rope_flags_at_their_defaults_are_accepted_for_any_model() {
    let flags = "--rope-scaling none --rope-freq-scale 1 --yarn-ext-factor 0 --yarn-attn-factor 1 \
                 --yarn-beta-fast 32 --yarn-beta-slow 1";
    for model in ["llama", "mamba2"].map(fixture) {
        assert_eq!(
            succeed(&mut run(&model, flags)),
            succeed(&mut run(&model, ""))
        );
    }
}

#[test]
fn an_override_for_one_model_of_a_folder_does_not_break_the_others() {
    let flags = "serve -t 1 --port 0 --rope-freq-base 77 --override-kv qwen3moe.expert_used_count=int:1 \
                 --override-kv llama.rope.freq_bass=float:2 --models-dir";
    let mut server = Server::spawn(guanaco().args(flags.split(' ')).arg(fixture("")));
    let request = |model: &str| json!({"model": model, "prompt": "hello", "n_predict": 1});
    for model in ["qwen3moe", "mamba2"] {
        server.ask("/completion", &request(model));
    }
    server.wait_for_log("--rope-freq-base sets mamba2.rope.freq_base, which has no effect");
    server
        .post("/completion", &request("llama"))
        .refusal(422, "llama.rope.freq_bass");
}

#[test]
fn overrides_reach_every_reader() {
    let model = fixture("llama");
    let plain = succeed(&mut run(&model, ""));
    for changing in [
        "llama.rope.freq_base=float:2",
        "tokenizer.ggml.add_eos_token=bool:true",
    ] {
        assert_ne!(
            succeed(&mut run(&model, &format!("--override-kv {changing}"))),
            plain,
            "{changing}"
        );
    }
    let others =
        "tokenizer.chat_template=str:chatml,general.sampling.top_k=int:3,llama.pooling_type=int:1";
    assert_eq!(
        succeed(&mut run(&model, &format!("--override-kv {others}"))),
        plain
    );
}

#[test]
fn quantize_writes_no_setting_that_nothing_reads() {
    let folder = TempDir::new().unwrap();
    let output = folder.path().join("out.gguf");
    for key in [
        "llama.rope.freq_bass",
        "lama.rope.freq_base",
        "tokenizer.ggml.eos",
    ] {
        assert_fails(
            &mut quantize(
                &format!("--override-kv {key}=int:2"),
                &fixture("llama"),
                &output,
            ),
            1,
            key,
        );
    }
    assert!(!output.exists());
    succeed(&mut quantize(
        "--override-kv llama.rope.freq_base=float:2",
        &fixture("llama"),
        &output,
    ));
}

#[test]
fn rotated_weights_stay_rotated_when_quantised() {
    let folder = TempDir::new().unwrap();
    let [model, quantised] = ["model.gguf", "out.gguf"].map(|name| folder.path().join(name));
    // Any weights are the rotation of some model's.
    let mut contents = guanaco_models::open(fixture("llama")).unwrap();
    let keys: [(_, Value); 6] = [
        ("version", 1u32.into()),
        ("block_size", 32u32.into()),
        ("transform", "normalized-sylvester-walsh-hadamard".into()),
        ("axis", "input-last-dimension".into()),
        ("sign_mode", "identity".into()),
        (
            "weight_names",
            vec!["blk.0.attn_v.weight", "output.weight"].into(),
        ),
    ];
    let keys = keys.map(|(name, value)| (format!("prism.hadamard.{name}"), value));
    contents.metadata.extend(keys);
    contents.write(&model).unwrap();
    succeed(&mut quantize("", &model, &quantised));

    let case = Case::open(fixture("llama"));
    let expected = case.logits(&model, "reference", "f32", &[]);
    case.logits(&model, "CPU", "f32", &[])
        .assert_near(&expected, Tolerance::Float32);
    case.logits(&quantised, "CPU", "f32", &[])
        .assert_near(&expected, EIGHT_BIT);
    assert_ne!(
        succeed(&mut run(&model, "")),
        succeed(&mut run(&fixture("llama"), ""))
    );
}

#[test]
fn an_unknown_key_is_reported_and_the_model_runs() {
    let folder = TempDir::new().unwrap();
    let output = run(&llama_with(&folder, "llama.novelty"), "")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("llama.novelty is not used"));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        succeed(&mut run(&fixture("llama"), ""))
    );
}

#[test]
fn the_files_of_the_first_release_get_no_warning() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/v1");
    for name in ["converted.gguf", "quantised-00001-of-00002.gguf"] {
        let contents = guanaco_models::open(folder.join(name)).unwrap();
        assert_eq!(
            guanaco_models::build(&contents).unwrap().warnings,
            [""; 0],
            "{name}"
        );
    }
}
