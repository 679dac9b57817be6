//! The store of blobs that `huggingface_hub` shares between repositories.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use guanaco_hub::{CachedRepo, inventory, total_bytes};

use crate::mock_hub::{Hub, MODEL, blob_id, content};

/// Gives a repository `file`, with 1,000 bytes that depend on the name alone, and returns the
/// shared blob.
fn share(hub: &Hub, folder: &str, file: &str) -> PathBuf {
    let (root, id, hash) = (
        hub.cache.path(),
        blob_id(file, &content(file)),
        blob_id(file, file.as_bytes()),
    );
    let (in_store, link) = (
        format!("blobs/{}/{hash}", &hash[..2]),
        format!("{folder}/blobs/{id}"),
    );
    let (blob, named) = (
        root.join(&in_store),
        root.join(folder)
            .join("snapshots")
            .join("a".repeat(40))
            .join(file),
    );
    for path in [&blob, &root.join(&link), &named] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    }
    fs::write(root.join("blobs/.huggingface-shared-blobs"), "1\n").unwrap();
    fs::write(&blob, content(file)).unwrap();
    let mut refs = fs::File::options()
        .create(true)
        .append(true)
        .open(blob.with_extension("refs"))
        .unwrap();
    writeln!(refs, "{link}").unwrap();
    symlink(format!("../../{in_store}"), root.join(link)).unwrap();
    symlink(format!("../../blobs/{id}"), named).unwrap();
    blob
}

fn repo(hub: &Hub, name: &str) -> CachedRepo {
    inventory(&hub.settings)
        .unwrap()
        .into_iter()
        .find(|repo| repo.repo.name() == name)
        .unwrap()
}

#[test]
fn a_shared_blob_counts_once_and_goes_with_its_last_user() {
    let hub = Hub::with(&[MODEL]);
    let common = share(&hub, "models--o--n", MODEL);
    share(&hub, "models--o--copy", MODEL);
    let own = share(&hub, "models--o--copy", "m-Q8_0.gguf");
    let repos = inventory(&hub.settings).unwrap();
    assert_eq!(
        (repos[0].bytes, repos[1].bytes, total_bytes(&repos)),
        (2000, 1000, 2000)
    );

    assert_eq!(repo(&hub, "copy").remove().unwrap(), 1000);
    assert!(!own.exists() && !own.with_extension("refs").exists());
    hub.assert_pulls_model();
    assert!(hub.starts().is_empty());

    assert_eq!(repo(&hub, "n").remove_named("Q4_K_M").unwrap(), 1000);
    assert!(!common.exists());
    assert_eq!(
        fs::read_dir(hub.repo_folder().join("blobs"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_blob_stays_while_anything_links_to_it_whatever_its_list_says() {
    for whole_repository in [false, true] {
        let hub = Hub::with(&[]);
        let blob = share(&hub, "models--o--n", MODEL);
        share(&hub, "datasets--o--data", MODEL);
        fs::write(blob.with_extension("refs"), "").unwrap();
        let repo = repo(&hub, "n");
        assert_eq!(
            if whole_repository {
                repo.remove()
            } else {
                repo.remove_named(MODEL)
            }
            .unwrap(),
            0
        );
        assert_eq!(fs::read(blob).unwrap(), content(MODEL));
    }
}

#[test]
fn a_store_of_an_unknown_layout_is_left_alone() {
    let hub = Hub::with(&[]);
    let blob = share(&hub, "models--o--n", MODEL);
    fs::write(
        hub.cache.path().join("blobs/.huggingface-shared-blobs"),
        "2\n",
    )
    .unwrap();
    assert_eq!(repo(&hub, "n").remove().unwrap(), 0);
    assert!(blob.exists());
}
