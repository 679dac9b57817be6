//! What the commands fetch of a model that cannot be run. `crates/hub` tests the downloading
//! itself.

#[allow(dead_code, reason = "most of it is for the hub crate's own tests")]
#[path = "../../crates/hub/tests/it/mock_hub.rs"]
mod mock_hub;

use std::fs;
use std::path::Path;
use std::process::Command;

use guanaco_gguf::Contents;
use guanaco_quant::Tensor;

use crate::support::{assert_fails, fixture, guanaco, succeed};
use mock_hub::{Fault, Hub, MODEL};

fn command(hub: &Hub, words: &str) -> Command {
    let mut command = guanaco();
    command
        .env("MODEL_ENDPOINT", &hub.settings.endpoint)
        .env("LLAMA_CACHE", hub.cache.path());
    command
        .env("NO_PROXY", "*")
        .env("HF_HUB_OFFLINE", "0")
        .env("HF_HOME", hub.cache.path())
        .env_remove("HF_TOKEN");
    command.current_dir(hub.cache.path()).args(words.split(' '));
    command
}

/// A hub with a small model, changed by `change` and padded to more than 1 MiB.
fn hub_with_gguf(change: impl FnOnce(&mut Contents)) -> Hub {
    let sample =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats/v1/converted.gguf");
    let (hub, mut contents) = (Hub::with(&[]), guanaco_models::open(sample).unwrap());
    change(&mut contents);
    contents
        .tensors
        .push(Tensor::from_f32("padding", vec![512, 512], &vec![0.0; 1 << 18]).unwrap());
    let path = hub.cache.path().join("published");
    contents.write(&path).unwrap();
    hub.state()
        .files
        .insert(MODEL.into(), fs::read(path).unwrap());
    hub
}

#[test]
fn a_checkpoint_is_judged_by_its_config() {
    let hub = Hub::with(&["config.json", "model.safetensors", "tokenizer.json"]);
    hub.state()
        .files
        .insert("config.json".into(), r#"{"model_type": "martian"}"#.into());
    for words in [
        "pull o/n",
        "pull o/n:Q8_0",
        "run -hf o/n -p a",
        "convert o/n -o out.gguf",
    ] {
        assert_fails(&mut command(&hub, words), 1, "unknown architecture martian");
    }
    assert_eq!(hub.files_sent(), ["config.json"]);

    hub.state().commit = "b".repeat(40);
    for name in ["config.json", "tokenizer.json"] {
        let bytes = fs::read(fixture("llama").join(name)).unwrap();
        hub.state().files.insert(name.into(), bytes);
    }
    succeed(&mut command(&hub, "pull o/n"));
    assert!(hub.files_sent().contains(&"model.safetensors".into()));
}

#[test]
fn a_gguf_file_is_judged_by_its_header() {
    succeed(&mut command(&hub_with_gguf(|_| ()), "pull o/n"));

    let hub = hub_with_gguf(|contents| contents.metadata.set("general.architecture", "martian"));
    for words in ["pull o/n", "run -hf o/n -p a"] {
        // Anything past this would take a second request.
        hub.state().faults.push_back(Fault::CapRange(100_000));
        assert_fails(&mut command(&hub, words), 1, "unknown architecture martian");
    }
    assert_eq!(hub.starts(), [0, 0]);
}

#[test]
fn a_command_that_can_use_such_a_file_gets_it() {
    for words in [
        "inspect o/n",
        "tokenize -hf o/n -p a",
        "convert o/n -o out.gguf --outtype f16",
        "run -hf o/n -p a -n 1 -no-cnv --override-kv general.architecture=str:gemma3",
    ] {
        let hub =
            hub_with_gguf(|contents| contents.metadata.set("general.architecture", "martian"));
        succeed(&mut command(&hub, words));
    }
}
