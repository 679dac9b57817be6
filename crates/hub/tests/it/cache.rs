//! The cache's layout, and working from it.

use std::fs;

use guanaco_hub::Error;

use crate::mock_hub::{Fault, Hub, MODEL, content, request};

#[test]
fn the_layout_is_that_of_huggingface_hub() {
    let hub = Hub::with(&["config.json", "model.safetensors"]);
    hub.state()
        .files
        .values_mut()
        .for_each(|bytes| *bytes = b"hello\n".into());
    let snapshot = hub.pull().unwrap().path;
    assert_eq!(
        snapshot,
        hub.repo_folder().join("snapshots").join("a".repeat(40))
    );
    assert_eq!(
        fs::read_to_string(hub.repo_folder().join("refs/main")).unwrap(),
        "a".repeat(40)
    );
    // From `git hash-object` and `sha256sum`.
    for (file, blob) in [
        (
            "config.json",
            "blobs/ce013625030ba8dba906f756967f9e9ca394464a",
        ),
        (
            "model.safetensors",
            "blobs/5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03",
        ),
    ] {
        assert_eq!(fs::read(hub.repo_folder().join(blob)).unwrap(), b"hello\n");
        if cfg!(unix) {
            assert_eq!(
                fs::read_link(snapshot.join(file))
                    .unwrap()
                    .to_str()
                    .unwrap(),
                format!("../../{blob}")
            );
        }
    }
}

#[test]
fn a_blob_is_downloaded_again_only_if_it_is_cut() {
    let hub = Hub::with(&[MODEL]);
    hub.assert_pulls_model();
    hub.state().commit = "b".repeat(40);
    let download = hub.pull().unwrap();
    assert_eq!((download.commit, hub.starts().len()), ("b".repeat(40), 1));

    fs::write(download.path, "cut").unwrap();
    hub.assert_pulls_model();
}

#[test]
fn offline_mode_asks_nothing_and_finds_older_snapshots() {
    let mut hub = Hub::with(&[MODEL, "m-Q8_0.gguf", "m-F16.gguf"]);
    hub.assert_pulls_model();
    hub.state().commit = "b".repeat(40);
    hub.ask(&request(Some("Q8_0"))).0.unwrap();

    hub.settings.offline = true;
    hub.state().seen.clear();
    hub.assert_pulls_model();
    assert!(matches!(
        hub.ask(&request(Some("F16"))).0,
        Err(Error::Offline(_))
    ));
    fs::remove_dir_all(hub.repo_folder()).unwrap();
    assert!(matches!(hub.pull(), Err(Error::NotCached { .. })));
    assert!(hub.state().seen.is_empty());
}

#[test]
fn the_cache_stands_in_for_a_failing_hub_with_a_notice() {
    let hub = Hub::with(&[MODEL]);
    hub.assert_pulls_model();
    let assert_falls_back = || {
        let (download, notices) = hub.ask(&request(None));
        assert_eq!(fs::read(download.unwrap().path).unwrap(), content(MODEL));
        assert!(
            notices
                .last()
                .unwrap()
                .contains("using the cached copy of o/n")
        );
        assert_eq!(
            fs::read_to_string(hub.repo_folder().join("refs/main")).unwrap(),
            "a".repeat(40)
        );
    };

    hub.state().commit = "b".repeat(40);
    hub.state().files.insert(MODEL.into(), content("newer"));
    hub.state().faults.extend([Fault::CutAfter(0); 5]);
    assert_falls_back();
    hub.state().refusal = Some(503);
    assert_falls_back();
}
