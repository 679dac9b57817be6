//! `cache`, `doctor`, the manuals, links, and help with slips.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{assert_fails, fixture, guanaco, succeed};

const COMMIT: &str = "0123456789012345678901234567890123456789";

fn with_cache(cache: &Path, words: &str) -> Command {
    let mut command = guanaco();
    command
        .env("LLAMA_CACHE", cache)
        .env("HF_HUB_OFFLINE", "1")
        .args(words.split(' '));
    command
}

/// Each repository, with its models' files.
fn listed(cache: &Path) -> Vec<String> {
    let repos: Vec<Value> =
        serde_json::from_str(&succeed(&mut with_cache(cache, "cache list --json"))).unwrap();
    let spell = |repo: &Value| {
        let files = repo["models"]
            .as_array()
            .unwrap()
            .iter()
            .map(|model| model["file"].as_str().unwrap_or("checkpoint"));
        format!(
            "{}: {}",
            repo["repository"].as_str().unwrap(),
            Vec::from_iter(files).join(" ")
        )
    };
    repos.iter().map(spell).collect()
}

#[test]
fn a_conversion_is_listed_and_removed_apart_from_its_checkpoint() {
    let cache = tempfile::tempdir().unwrap();
    let (cache, snapshot) = (
        cache.path(),
        cache
            .path()
            .join("models--some--tiny/snapshots")
            .join(COMMIT),
    );
    assert!(listed(&cache.join("absent")).is_empty());
    fs::create_dir_all(&snapshot).unwrap();
    for file in fs::read_dir(fixture("llama")).unwrap().flatten() {
        fs::copy(file.path(), snapshot.join(file.file_name())).unwrap();
    }
    succeed(&mut with_cache(cache, "pull some/tiny:Q8_0"));
    assert_eq!(listed(cache), ["some/tiny: checkpoint tiny-Q8_0.gguf"]);
    assert!(succeed(&mut with_cache(cache, "--cache-list")).contains("converted here"));

    assert_fails(
        &mut with_cache(cache, "inspect -hf some/tyny"),
        1,
        "did you mean some/tiny?",
    );
    assert_fails(
        &mut with_cache(cache, "cache remove some/tiny tiny"),
        1,
        "did you mean some/tiny?",
    );
    assert_fails(
        &mut with_cache(cache, "cache remove some/tiny:Q4_0"),
        1,
        "it has tiny-Q8_0.gguf",
    );
    assert_fails(
        &mut with_cache(cache, "cache remove ../tiny"),
        2,
        "not a repository name",
    );
    let lock = File::open(cache.join(".locks/models--some--tiny/guanaco-convert.lock")).unwrap();
    lock.lock().unwrap();
    assert_fails(
        &mut with_cache(cache, "cache remove some/tiny"),
        1,
        "another process",
    );
    lock.unlock().unwrap();

    succeed(&mut with_cache(cache, "cache remove some/tiny:q8_0"));
    assert_eq!(listed(cache), ["some/tiny: checkpoint"]);
    succeed(&mut with_cache(cache, "cache rm some/tiny"));
    assert!(listed(cache).is_empty() && !cache.join("models--some--tiny").exists());
}

#[cfg(unix)]
#[test]
fn removing_a_file_frees_only_the_blobs_that_nothing_else_uses() {
    let cache = tempfile::tempdir().unwrap();
    let (cache, repo) = (cache.path(), cache.path().join("models--some--files"));
    let (snapshot, blobs) = (repo.join("snapshots").join(COMMIT), repo.join("blobs"));
    [&snapshot, &blobs]
        .into_iter()
        .for_each(|folder| fs::create_dir_all(folder).unwrap());
    for (name, blob) in [
        ("a-Q4_0-00001-of-00003.gguf", "own"),
        ("a-Q4_0-00002-of-00003.gguf", "shared"),
        ("a-Q4_0-00003-of-00003.gguf", "../../foreign"),
        ("a-Q8_0.gguf", "shared"),
    ] {
        fs::write(blobs.join(blob), blob).unwrap();
        std::os::unix::fs::symlink(Path::new("../../blobs").join(blob), snapshot.join(name))
            .unwrap();
    }
    let pulled =
        succeed(with_cache(cache, "pull some/files:Q4_0").env("LLAMA_ARG_HF_FILE", "a-Q8_0.gguf"));
    assert!(pulled.trim().ends_with("a-Q8_0.gguf"), "{pulled}");
    succeed(&mut with_cache(cache, "cache remove some/files:Q4_0"));
    assert_eq!(listed(cache), ["some/files: a-Q8_0.gguf"]);
    assert_eq!(
        ["own", "shared", "../../foreign"].map(|blob| blobs.join(blob).exists()),
        [false, true, true]
    );
}

#[test]
fn the_doctor_checks_the_cpu_and_shows_no_secret() {
    let mut command = guanaco();
    for name in ["HF_TOKEN", "LLAMA_API_KEY", "https_proxy", "HF_ENDPOINT"] {
        command.env(name, "sesame");
    }
    // Another device of this machine may be faulty, so the status says nothing.
    let report = String::from_utf8(command.arg("doctor").output().unwrap().stdout).unwrap();
    for words in [
        env!("CARGO_PKG_VERSION"),
        "HF_TOKEN is set",
        "LLAMA_ARG_DEVICE=CPU",
    ] {
        assert!(
            report.contains(words) && !report.contains("sesame"),
            "{report}"
        );
    }
    assert!(
        report
            .split("\n  CPU: ")
            .nth(1)
            .unwrap()
            .lines()
            .nth(1)
            .unwrap()
            .contains(" ok, 0 failed"),
        "{report}"
    );
}

#[test]
fn shells_and_man_learn_of_every_command() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = succeed(guanaco().args(["completions", shell]));
        assert!(
            script.contains("check-ops") && script.contains("models-dir"),
            "{shell}"
        );
    }
    let folder = tempfile::tempdir().unwrap();
    succeed(guanaco().arg("man").arg(folder.path().join("man1")));
    let page = |name| fs::read_to_string(folder.path().join("man1").join(name)).unwrap();
    assert!(
        page("guanaco.1").contains("guanaco\\-serve(1)")
            && page("guanaco-serve.1").contains("models\\-dir")
    );
}

#[cfg(unix)]
#[test]
fn a_link_named_after_a_program_of_llama_cpp_does_its_job() {
    let folder = tempfile::tempdir().unwrap();
    let linked = |name: &str, words: &str| {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_guanaco"), folder.path().join(name))
            .unwrap();
        let words = words.split(' ').map(|word| {
            if word == "LLAMA" {
                fixture("llama")
            } else {
                word.into()
            }
        });
        let mut command = Command::new(folder.path().join(name));
        succeed(
            command
                .env("LLAMA_ARG_DEVICE", "CPU")
                .current_dir(&folder)
                .args(words),
        )
    };
    fs::write(folder.path().join("text"), "Once upon a time. ".repeat(20)).unwrap();
    linked("llama-quantize", "LLAMA small.gguf Q8_0");
    assert!(linked("llama-bench", "-m small.gguf -p 4 -n 0 -r 1 -t 1").contains("pp4"));
    assert!(linked("llama-perplexity", "-m small.gguf -f text -c 32 -t 1").contains("PPL"));
}

#[test]
fn a_slip_gets_a_suggestion() {
    let slip = |words: &str| {
        let mut command = guanaco();
        command.current_dir(fixture("..")).args(words.split(' '));
        command
    };
    assert_fails(&mut slip("sevre"), 2, "'serve'");
    assert_fails(&mut slip("run --ctx-sise 5"), 2, "'--ctx-size'");
    assert_fails(&mut slip("serve -nlg 5"), 2, "'-ngl'");
    assert_fails(&mut slip("run models/llama"), 2, "'-m models/llama'");
    assert_fails(
        &mut slip("serve --api-key one two"),
        2,
        "unexpected argument '...'",
    );
    for command in ["inspect", "bench -m", "run -p a -m", "convert -o out.gguf"] {
        let meant = Path::new("models").join("qwen3moe");
        assert_fails(
            &mut slip(&format!("{command} ./modles/qwen3meo")),
            1,
            &format!("{}?", meant.display()),
        );
    }
    assert_fails(
        &mut slip("run -m unsloth/Qwen3-8B-GGUF"),
        1,
        "use -hf unsloth/Qwen3-8B-GGUF",
    );
}
