//! Finding out what to download.

use std::fs;

use guanaco_hub::{Checkpoints, Error, Format, Request};

use crate::mock_hub::{Hub, MODEL, content, request};

#[test]
fn any_one_listing_route_is_enough() {
    for absent in [
        &[][..],
        &["/revision/"],
        &["/tree/"],
        &["/tree/", "/revision/"],
        &["aaaa"],
    ] {
        let hub = Hub::with(&["README.md", "a-Q8_0.gguf", "b-F16.gguf", "c.txt", MODEL]);
        hub.state().absent_routes = absent.into();
        hub.assert_pulls_model();
    }
}

#[test]
fn a_redirect_can_describe_a_file() {
    let (hub, storage) = (Hub::with(&[MODEL]), Hub::with(&[MODEL]));
    hub.state().absent_routes.push("/tree/");
    hub.state().storage = Some(storage.settings.endpoint.clone());
    hub.assert_pulls_model();
    assert_eq!(storage.state().seen.len(), 1);
}

#[test]
fn every_part_of_a_split_model_is_fetched() {
    let parts = [
        "Q8_0/m #1-00001-of-00002.gguf",
        "Q8_0/m #1-00002-of-00002.gguf",
    ];
    for request in [
        request(Some("q8_0")),
        Request {
            file: Some(parts[1].into()),
            ..request(None)
        },
    ] {
        let hub = Hub::with(&[parts[0], parts[1], MODEL]);
        let first = hub.ask(&request).0.unwrap().path;
        assert_eq!(fs::read(&first).unwrap(), content(parts[0]));
        assert_eq!(
            fs::read(first.with_file_name(&parts[1][5..])).unwrap(),
            content(parts[1])
        );
        assert_eq!(hub.starts().len(), 2);
    }

    let hub = Hub::with(&parts[..1]);
    assert!(matches!(hub.pull(), Err(Error::MissingFile { file, .. }) if file == parts[1]));
    assert!(hub.starts().is_empty());
}

#[test]
fn a_draft_model_is_never_taken_for_the_model() {
    let drafters = [
        "MTP/m-Q8_0.gguf",
        "dspark-m-Q4_K_M.gguf",
        "lilicorr-m-Q4_K_M.gguf",
        "m-mtp-Q8_0.gguf",
        "m-MTP-BF16.gguf",
    ];
    let models = [
        "m-instruct-2507-Q4_K_M.gguf",
        "Q8_0/m-instruct-2507-Q8_0.gguf",
    ];
    let hub = Hub::with(&[&drafters[..], &models].concat());
    hub.pull().unwrap();
    hub.ask(&request(Some("Q8_0"))).0.unwrap();
    let message = hub.ask(&request(Some("BF16"))).0.unwrap_err().to_string();
    assert!(
        message.contains("m-MTP-BF16.gguf looks like a drafter") && message.contains(models[0]),
        "{message}"
    );
    assert_eq!(hub.files_sent(), models);

    assert!(matches!(
        Hub::with(&drafters[..3]).pull(),
        Err(Error::NoModel { .. })
    ));
    let hub = Hub::with(&["m-MTP-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf"]);
    assert!(hub.pull().unwrap().path.ends_with("m-MTP-Q4_K_M.gguf"));
}

#[test]
fn a_checkpoint_is_fetched_without_its_extras() {
    let needed = [
        "a.safetensors",
        "b.safetensors",
        "config.json",
        "model.safetensors.index.json",
        "tokenizer.json",
    ];
    let hub = Hub::with(
        &[
            &needed[..],
            &["README.md", "consolidated.safetensors", "vocab.json"],
        ]
        .concat(),
    );
    let index =
        r#"{"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}"#;
    hub.state()
        .files
        .insert(needed[3].into(), format!("\u{feff}{index}\r\n").into());

    let refusing = Request {
        checkpoints: Checkpoints::Refuse,
        ..request(Some("Q2_K"))
    };
    assert!(matches!(
        hub.ask(&refusing).0,
        Err(Error::OnlyCheckpoint { .. })
    ));
    assert!(hub.starts().is_empty());

    let download = hub.pull().unwrap();
    let mut files: Vec<_> = fs::read_dir(download.path)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    files.sort();
    assert_eq!(files, needed);
    assert_eq!(download.format, Format::Checkpoint);
}

#[test]
fn names_from_the_server_cannot_leave_the_repository() {
    let hub = Hub::with(&["../../m-Q4_K_M.gguf"]);
    assert!(matches!(hub.pull(), Err(Error::NoModel { .. })));

    let hub = Hub::with(&[MODEL]);
    hub.state().commit = "../..".into();
    assert!(matches!(hub.pull(), Err(Error::Protocol { .. })));
    assert!(!hub.repo_folder().exists());

    let (index, outside) = ("model.safetensors.index.json", "../../../a.safetensors");
    let hub = Hub::with(&["config.json", index, outside]);
    hub.state().files.insert(
        index.into(),
        format!(r#"{{"weight_map": {{"x": "{outside}"}}}}"#).into(),
    );
    assert!(matches!(hub.pull(), Err(Error::MissingFile { file, .. }) if file == outside));
}

#[test]
fn a_refusal_says_what_to_do() {
    for (status, advice) in [
        (401, "HF_TOKEN"),
        (404, "check the name"),
        (503, "try again"),
    ] {
        let mut hub = Hub::with(&[MODEL]);
        hub.settings.set_token("hf_example");
        hub.state().refusal = Some(status);
        let message = hub.pull().unwrap_err().to_string();
        assert!(
            message.contains("o/n") && message.contains(advice) && !message.contains("hf_example"),
            "{message}"
        );
    }
}
