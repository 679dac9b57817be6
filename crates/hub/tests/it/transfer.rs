//! Resuming, retrying and verifying.

use std::fs;
use std::path::PathBuf;

use guanaco_hub::Error;

use crate::mock_hub::{Fault, Hub, MODEL, blob_id, content, request};

fn partial(hub: &Hub) -> PathBuf {
    hub.repo_folder().join(format!(
        "blobs/{}.incomplete",
        blob_id(MODEL, &content(MODEL))
    ))
}

fn assert_nothing_looks_complete(hub: &Hub) {
    assert!(!partial(hub).with_extension("").exists());
    assert!(
        !hub.repo_folder().join("snapshots").exists() && !hub.repo_folder().join("refs").exists()
    );
}

#[test]
fn cut_transfers_resume_for_as_long_as_they_advance() {
    let hub = Hub::with(&[MODEL]);
    hub.state().faults.extend(
        [Fault::CutAfter(100); 7]
            .into_iter()
            .chain([Fault::Status(503)]),
    );
    hub.assert_pulls_model();
    assert_eq!(hub.starts(), [0, 100, 200, 300, 400, 500, 600, 700, 700]);
}

#[test]
fn a_failed_download_is_resumed_by_the_next() {
    let hub = Hub::with(&[MODEL]);
    hub.state().faults.extend(
        [Fault::CutAfter(300)]
            .into_iter()
            .chain([Fault::CutAfter(0); 4]),
    );
    assert!(matches!(hub.pull(), Err(Error::Network { .. })));
    assert_nothing_looks_complete(&hub);
    assert_eq!(fs::read(partial(&hub)).unwrap(), content(MODEL)[..300]);

    hub.assert_pulls_model();
    assert_eq!(hub.starts().last(), Some(&300));
    assert!(!partial(&hub).exists());
}

#[test]
fn a_server_may_ignore_ranges() {
    let hub = Hub::with(&[MODEL]);
    hub.state()
        .faults
        .extend([Fault::CutAfter(300), Fault::IgnoreRange]);
    hub.assert_pulls_model();
    assert_eq!(hub.starts(), [0, 300]);
}

#[test]
fn a_server_may_send_less_than_the_range() {
    let hub = Hub::with(&[MODEL]);
    hub.state().faults.extend([Fault::CapRange(400); 2]);
    let (download, notices) = hub.ask(&request(None));
    assert_eq!(fs::read(download.unwrap().path).unwrap(), content(MODEL));
    assert_eq!((hub.starts(), notices), (vec![0, 400, 800], vec![]));
}

#[test]
fn wrong_bytes_are_discarded() {
    let hub = Hub::with(&[MODEL]);
    hub.state().faults.push_back(Fault::Corrupt);
    assert!(matches!(hub.pull(), Err(Error::Checksum { file, .. }) if file == MODEL));
    assert_nothing_looks_complete(&hub);
    assert!(!partial(&hub).exists());

    let hub = Hub::with(&["config.json", "model.safetensors"]);
    hub.state().faults.push_back(Fault::Corrupt);
    assert!(matches!(hub.pull(), Err(Error::Checksum { file, .. }) if file == "config.json"));
}

#[test]
fn a_damaged_partial_file_is_replaced() {
    for (size, starts) in [(10, &[10, 0][..]), (1000, &[0]), (2000, &[0])] {
        let hub = Hub::with(&[MODEL]);
        fs::create_dir_all(hub.repo_folder().join("blobs")).unwrap();
        fs::write(partial(&hub), vec![0; size]).unwrap();
        hub.assert_pulls_model();
        assert_eq!(hub.starts(), starts);
    }
}

#[test]
fn simultaneous_pulls_download_once() {
    let hub = Hub::with(&[MODEL]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| hub.assert_pulls_model());
        }
    });
    assert_eq!(hub.starts(), [0]);
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_its_storage() {
    let (mut hub, storage) = (Hub::with(&[MODEL]), Hub::with(&[MODEL]));
    hub.settings.set_token("hf_example");
    hub.state().storage = Some(storage.settings.endpoint.clone());
    storage.state().faults.push_back(Fault::CutAfter(300));
    hub.assert_pulls_model();
    assert_eq!(storage.starts(), [0, 300]);
    assert!(
        hub.state()
            .seen
            .iter()
            .all(|seen| seen.authorization.as_deref() == Some("Bearer hf_example"))
    );
    assert!(
        storage
            .state()
            .seen
            .iter()
            .all(|seen| seen.authorization.is_none())
    );
}

#[test]
fn the_token_does_not_follow_a_link_to_the_next_page() {
    let files = ["a.txt", "b.txt", MODEL];
    let (mut hub, other) = (Hub::with(&files), Hub::with(&files));
    hub.settings.set_token("hf_example");
    hub.state().later_pages = other.settings.endpoint.trim_end_matches('/').into();
    hub.assert_pulls_model();
    assert!(matches!(&other.state().seen[..], [page] if page.authorization.is_none()));
}
