//! Refusing a model before its weights are fetched.

use std::cell::RefCell;
use std::fs;

use guanaco_hostile::files_in;
use guanaco_hub::{Error, Preview, Request, Verdict};

use crate::mock_hub::{Fault, Hub, MODEL, blob_id, request};

const HEADER_BYTES: usize = 20_000;

fn refuse(_: Preview<'_>) -> Verdict {
    Verdict::Refuse("unknown architecture".into())
}

/// Accepts a GGUF file whose header is all ones.
fn by_header(preview: Preview<'_>) -> Verdict {
    match preview {
        Preview::GgufPrefix(bytes) if bytes.len() < HEADER_BYTES => Verdict::NeedMore,
        Preview::GgufPrefix(bytes) if bytes[..HEADER_BYTES].iter().all(|&byte| byte == 1) => {
            Verdict::Accept
        }
        _ => refuse(preview),
    }
}

#[test]
fn a_checkpoint_is_refused_by_its_config_alone() {
    let hub = Hub::with(&[
        "added_tokens.json",
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    ]);
    hub.state()
        .files
        .insert("config.json".into(), b"\xff\xfe{\0}\0".into());
    // The second time, the config is in the cache.
    for _ in 0..2 {
        let precheck = |preview: Preview<'_>| {
            assert!(matches!(preview, Preview::Config("{}")));
            refuse(preview)
        };
        let message = hub
            .ask_with(&request(None), &precheck)
            .0
            .unwrap_err()
            .to_string();
        assert!(
            message.contains("o/n") && message.contains("config.json: unknown architecture"),
            "{message}"
        );
        assert_eq!(hub.files_sent(), ["config.json"]);
    }
}

#[test]
fn a_checkpoint_is_refused_by_its_tokenizer_before_its_weights() {
    let hub = Hub::with(&["config.json", "model.safetensors", "tekken.json"]);
    let precheck = |preview: Preview<'_>| match preview {
        Preview::Tokenizer(folder) if folder.join("tekken.json").is_file() => refuse(preview),
        _ => Verdict::Accept,
    };
    let refusal = hub.ask_with(&request(None), &precheck).0.unwrap_err();
    assert!(refusal.to_string().contains("its tokenizer"), "{refusal}");
    assert_eq!(hub.files_sent(), ["config.json", "tekken.json"]);
}

#[test]
fn a_gguf_file_is_refused_as_soon_as_its_header_has_come() {
    let hub = Hub::with(&[]);
    hub.state().files.insert(MODEL.into(), vec![2; 1 << 20]);
    // Anything past this would take a second request.
    hub.state()
        .faults
        .push_back(Fault::CapRange(2 * HEADER_BYTES));
    assert!(matches!(
        hub.ask_with(&request(None), &by_header).0,
        Err(Error::Unsupported { .. })
    ));
    assert_eq!(hub.starts(), [0]);
    assert!(files_in(&hub.repo_folder()).is_empty());
}

#[test]
fn a_header_is_shown_in_growing_prefixes_until_there_is_a_verdict() {
    for (size, expected) in [
        (1 << 20, &[4096, 8192, 16384, 32768][..]),
        (9000, &[4096, 8192, 9000]),
    ] {
        let (hub, lengths) = (Hub::with(&[]), RefCell::new(vec![]));
        hub.state().files.insert(MODEL.into(), vec![1; size]);
        let precheck = |preview: Preview<'_>| {
            let Preview::GgufPrefix(bytes) = preview else {
                panic!()
            };
            lengths.borrow_mut().push(bytes.len());
            by_header(preview)
        };
        hub.ask_with(&request(None), &precheck).0.unwrap();
        assert_eq!((&lengths.borrow()[..], hub.starts()), (expected, vec![0]));
    }
}

#[test]
fn a_split_model_is_refused_by_its_first_part() {
    let parts = [
        "m-Q4_K_M-00001-of-00002.gguf",
        "m-Q4_K_M-00002-of-00002.gguf",
    ];
    let hub = Hub::with(&parts);
    let is_refused = || {
        matches!(
            hub.ask_with(&request(None), &refuse).0,
            Err(Error::Unsupported { .. })
        )
    };
    assert!(is_refused());
    assert_eq!(hub.files_sent(), parts[..1]);

    // The same when that part is in the cache.
    hub.state().absent_routes.push(parts[1]);
    assert!(hub.pull().is_err());
    hub.state().absent_routes.clear();
    hub.state().seen.clear();
    assert!(is_refused() && hub.files_sent().is_empty());
}

#[test]
fn a_damaged_partial_file_is_not_held_against_the_model() {
    let (hub, model) = (Hub::with(&[]), vec![1; 1 << 16]);
    hub.state().files.insert(MODEL.into(), model.clone());
    let blobs = hub.repo_folder().join("blobs");
    fs::create_dir_all(&blobs).unwrap();
    fs::write(
        blobs.join(format!("{}.incomplete", blob_id(MODEL, &model))),
        [0; 40_000],
    )
    .unwrap();
    assert_eq!(
        fs::read(hub.ask_with(&request(None), &by_header).0.unwrap().path).unwrap(),
        model
    );
}

#[test]
fn a_side_file_that_is_asked_for_by_name_is_not_checked() {
    for (file, is_fetched) in [
        ("mmproj-F16.gguf", true),
        ("MTP/m-Q8_0.gguf", true),
        (MODEL, false),
    ] {
        let request = Request {
            file: Some(file.into()),
            ..request(None)
        };
        assert_eq!(
            Hub::with(&[file]).ask_with(&request, &refuse).0.is_ok(),
            is_fetched,
            "{file}"
        );
    }
}

#[test]
fn the_cached_version_stands_in_for_a_newer_one_that_is_refused() {
    let hub = Hub::with(&[MODEL]);
    let cached = hub.pull().unwrap().path;
    hub.state().commit = "b".repeat(40);
    hub.state().files.insert(MODEL.into(), vec![2; 100]);
    let (download, notices) = hub.ask_with(&request(None), &refuse);
    assert_eq!(download.unwrap().path, cached);
    assert!(
        notices[0].contains("cached copy") && notices[0].contains("unknown architecture"),
        "{notices:?}"
    );
}
