//! The commands `pull`, `inspect` and `convert`, and how any command fails.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{assert_fails, fixture, guanaco, succeed};

fn inspect(model: &Path) -> Value {
    serde_json::from_str(&succeed(guanaco().args(["inspect", "--json"]).arg(model))).unwrap()
}

#[test]
fn a_conversion_keeps_the_checkpoints_metadata_and_shapes() {
    let folder = tempfile::tempdir().unwrap();
    let (checkpoint, output) = (fixture("granitemoe"), folder.path().join("out.gguf"));
    succeed(
        guanaco()
            .arg("convert")
            .arg(&checkpoint)
            .args(["--outtype", "f16", "-o"])
            .arg(&output),
    );
    let (before, after) = (inspect(&checkpoint), inspect(&output));

    assert_eq!(after["architecture"], "granitemoe");
    assert_eq!(after["metadata"]["general.file_type"], 1);
    for (key, value) in before["metadata"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| *key != "general.file_type")
    {
        assert_eq!(&after["metadata"][key], value, "{key}");
    }
    let shapes = |report: &Value| -> Vec<_> {
        report["tensors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|t| (t["name"].clone(), t["shape"].clone()))
            .collect()
    };
    assert_eq!(shapes(&before), shapes(&after));

    let table = succeed(guanaco().args(["inspect", "-m"]).arg(&output));
    let line = |name| table.lines().find(|line| line.contains(name)).unwrap();
    assert!(
        line("blk.0.ffn_up_exps.weight").contains("F16")
            && line("blk.0.ffn_gate_inp.weight").contains("F32")
    );
    assert_fails(
        guanaco().arg("convert").arg(&output).arg("-o").arg(&output),
        2,
        "is an input",
    );
}

#[test]
fn a_cached_checkpoint_is_converted_once() {
    let cache = tempfile::tempdir().unwrap();
    let snapshot = cache
        .path()
        .join("models--o--n/snapshots")
        .join("a".repeat(40));
    fs::create_dir_all(&snapshot).unwrap();
    for file in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), snapshot.join(file.file_name())).unwrap();
    }
    let pull = |words: &[&str]| {
        let mut command = guanaco();
        command
            .env("LLAMA_CACHE", cache.path())
            .args(["pull", "--offline"])
            .args(words);
        command
    };
    let path = |command: &mut Command| PathBuf::from(succeed(command).trim_end());

    assert_eq!(path(pull(&[]).env("LLAMA_ARG_HF_REPO", "o/n")), snapshot);
    let converted = path(pull(&["-hf", "o/n:q8_0"]).env("LLAMA_ARG_MODEL", "overridden.gguf"));
    assert_eq!(inspect(&converted)["metadata"]["general.file_type"], 7);
    fs::write(&converted, "not converted again").unwrap();
    assert_eq!(
        fs::read(path(&mut pull(&["o/n:Q8_0"]))).unwrap(),
        b"not converted again"
    );

    assert_eq!(
        inspect(&path(&mut pull(&["o/n:q3_k_m"])))["metadata"]["general.file_type"],
        12
    );
    assert_fails(&mut pull(&["o/n:IQ1_S"]), 1, "cannot convert to IQ1_S");
    assert_fails(&mut pull(&["o/other"]), 1, "o/other is not in the cache");
}

#[test]
fn bad_files_exit_with_1_and_bad_usage_with_2() {
    let folder = tempfile::tempdir().unwrap();
    let pointer = folder.path().join("pointer.gguf");
    fs::write(&pointer, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_fails(guanaco().arg("inspect").arg(&pointer), 1, "Git LFS pointer");
    assert_fails(
        guanaco().args(["inspect", "models/absent.gguf"]),
        1,
        "models/absent.gguf",
    );
    assert_fails(guanaco().args(["inspect", "-m", "-hf"]), 1, "-hf:");

    assert_fails(
        guanaco()
            .arg("inspect")
            .env_remove("LLAMA_ARG_MODEL")
            .env_remove("LLAMA_ARG_HF_REPO"),
        2,
        "no model",
    );
    assert_fails(
        guanaco().args(["inspect", "a.gguf", "-m", "b.gguf"]),
        2,
        "more than one model",
    );
    assert_fails(
        guanaco().args(["inspect", "-mmp"]),
        2,
        "unexpected argument",
    );
    assert_fails(
        guanaco().args(["pull", "--hf_repo", "../up"]),
        2,
        "not a repository name",
    );
    assert_fails(
        guanaco().args(["convert", "a", "-o", "b", "--outtype", "q3"]),
        2,
        "cannot convert to q3",
    );
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for flags in [&[][..], &["--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = guanaco();
        command
            .arg("inspect")
            .arg(fixture("llama"))
            .args(flags)
            .stdout(writer)
            .stderr(Stdio::piped());
        let output = command.output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}
