//! `devices`, `plan` and the flags that place a model, on the devices that every machine has.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::serve::harness::{Server, command};
use crate::serve::requests::{NATIVE, ids};
use crate::support::{fixture, guanaco, succeed};

fn plan(model: &str, flags: &str) -> Command {
    let mut command = guanaco();
    command
        .args(["plan", "-m"])
        .arg(fixture(model))
        .args(flags.split_whitespace());
    command
}

/// For each stage, the first letters of its devices.
fn outline(command: &mut Command) -> String {
    let plan: Value = serde_json::from_str(&succeed(command.args(["--json", "--strict"]))).unwrap();
    let letters = |stage: &Value| -> String {
        stage["parts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|part| &part["device"].as_str().unwrap()[..1])
            .collect()
    };
    plan["stages"]
        .as_array()
        .unwrap()
        .iter()
        .map(letters)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn devices_are_listed_with_their_memory() {
    let devices: Vec<Value> =
        serde_json::from_str(&succeed(guanaco().args(["devices", "--json"]))).unwrap();
    let cpu = devices
        .iter()
        .find(|device| device["name"] == "CPU")
        .unwrap();
    assert!(
        (1..=cpu["total_bytes"].as_u64().unwrap()).contains(&cpu["free_bytes"].as_u64().unwrap())
    );
    assert!(devices.iter().any(|device| device["default"] == true));
    for words in [
        "devices",
        "--list-devices",
        "run --list-devices",
        "bench --list-devices",
    ] {
        let list = succeed(guanaco().args(words.split(' ')));
        assert!(
            list.lines()
                .any(|line| line.starts_with("  CPU: ") && line.ends_with(" MiB free)")),
            "{list}"
        );
    }
}

#[test]
fn flags_and_their_variables_move_layers() {
    for (flags, expected) in [
        ("-dev reference", "r r r r"),
        ("-dev reference -ngl all", "r r r r"),
        ("-dev reference -ngl 2", "C C r r"),
        ("-dev reference -ncmoe 1", "C rC r r"),
        ("-dev reference -cmoe", "C rC rC r"),
        (
            r"-dev reference -ot blk\.1\..*exps=CPU -ot ^token_embd=CUDA_Host",
            "C r rC rC",
        ),
        ("-dev cpu,reference -ts 1,2", "C C r r"),
        ("-dev reference,CPU -sm none -mg 1", "C C C C"),
    ] {
        assert_eq!(outline(&mut plan("qwen3moe", flags)), expected, "{flags}");
    }
    let variables = [
        ("DEVICE", "reference"),
        ("N_GPU_LAYERS", "2"),
        ("CPU_MOE", "1"),
    ];
    let variables = variables.map(|(name, value)| (format!("LLAMA_ARG_{name}"), value));
    assert_eq!(outline(plan("qwen3moe", "").envs(variables)), "C C rC r");
}

#[test]
fn a_plan_shows_what_each_device_takes() {
    let table = succeed(&mut plan("qwen3moe", "-dev reference -cmoe -c 128"));
    assert!(
        table.contains("ExpertMatMul, Gated, Combine") && table.contains("of 128 tokens"),
        "{table}"
    );
    let state = |flags| {
        let plan: Value =
            serde_json::from_str(&succeed(plan("llama", flags).arg("--json"))).unwrap();
        plan["devices"][0]["state_bytes"].as_u64().unwrap()
    };
    assert!(state("-c 128") > 0);
    assert_eq!(
        [state("-c 256"), state("-c 128 -ctk f32 -ctv f32")],
        [2 * state("-c 128"); 2]
    );
}

#[test]
fn a_launch_line_for_gpus_works_without_one() {
    let flags =
        "-ngl many -ncmoe 3 -cmoe -ts 1,x -sm row -mg 7 -ot (?!a)=CUDA0 --fit off -fitt 9 -fitc 1";
    for (device, notes) in [("CPU", 10), ("reference", 5)] {
        let output = plan("llama", flags)
            .args(["--strict", "-dev", device])
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && stderr.matches("has no effect").count() == notes,
            "{stderr}"
        );
    }
}

#[test]
fn a_saved_slot_moves_to_another_placement() {
    let (folder, file) = (
        tempfile::tempdir().unwrap(),
        json!({"filename": "slot.bin"}),
    );
    let start = |flags: &str| {
        let flags = format!("{flags} -ctk f32 -ctv f32 --strict --slot-save-path");
        Server::spawn(command(&fixture("granitehybrid"), &flags).arg(folder.path())).ready()
    };
    let (split, whole) = (start("-dev reference,CPU -ts 1,1"), start(""));
    let placement = split.get("/props").ok()["placement"].take();
    assert_eq!(
        (&placement["device"], &placement["fallbacks"]),
        (&json!("reference,CPU"), &json!([]))
    );
    assert!(placement["weight_bytes"]["reference"].as_u64() > Some(0));
    split.ask(
        NATIVE,
        &json!({"prompt": ids(70, 1), "n_predict": 1, "id_slot": 0}),
    );
    split.ask("/slots/0?action=save", &file);
    assert!(fs::exists(folder.path().join("slot.bin")).unwrap());
    whole.ask("/slots/0?action=restore", &file);
    let [warm, cold] = [true, false].map(|cached| {
        whole.ask(NATIVE, &json!({"prompt": ids(72, 1), "n_predict": 1, "n_probs": 1, "temperature": 0, "cache_prompt": cached}))
    });
    assert_eq!(warm["timings"]["cache_n"], 70);
    let score = |reply: &Value| {
        reply["completion_probabilities"][0]["logprob"]
            .as_f64()
            .unwrap()
    };
    assert!((score(&warm) - score(&cold)).abs() < 1e-3, "{warm} {cold}");
}
