//! Which partial files a later run removes.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::mock_hub::{Hub, MODEL, blob_id, content};

#[test]
fn only_partial_files_that_nothing_will_finish_are_removed() {
    let hub = Hub::with(&[MODEL, "m-Q8_0.gguf"]);
    let listed = blob_id(MODEL, &content("m-Q8_0.gguf"));
    let [gone, busy, whole] = ["1", "2", "3"].map(|digit| digit.repeat(64));
    let (here, elsewhere) = ("models--o--n/blobs", "models--o--other/blobs");
    let files = [
        (format!("{here}/{listed}.incomplete"), 9000, true),
        (format!("{here}/{gone}.incomplete"), 0, false),
        (format!("{here}/{busy}.incomplete"), 9000, true),
        (format!("{here}/{gone}.downloadInProgress"), 9000, true),
        (format!("{elsewhere}/{gone}.incomplete"), 9000, true),
        (format!("{elsewhere}/{gone}.0a1b2c3d.incomplete"), 2, false),
        (format!("{elsewhere}/{gone}.4e5f6a7b.incomplete"), 0, true),
        (format!("{elsewhere}/{whole}"), 0, true),
        (format!("{elsewhere}/{whole}.incomplete"), 0, false),
        (
            "models--o--other/guanaco/v1/c/.m.gguf.guanaco-Ab12Cd-Ef34Gh.incomplete".into(),
            0,
            false,
        ),
        (format!(".locks/models--o--n/{busy}.lock"), 0, true),
    ];
    let path_of = |name: &str| hub.cache.path().join(name);
    for (name, hours_old, _) in &files {
        fs::create_dir_all(path_of(name).parent().unwrap()).unwrap();
        let modified = SystemTime::now() - Duration::from_secs(hours_old * 3600);
        File::create(path_of(name))
            .unwrap()
            .set_modified(modified)
            .unwrap();
    }
    let lock = File::open(path_of(&files[10].0)).unwrap();
    lock.lock().unwrap();

    // A listing without checksums cannot tell which file is gone.
    hub.state().absent_routes.push("/tree/");
    hub.assert_pulls_model();
    assert!(path_of(&files[1].0).exists());
    hub.state().absent_routes.clear();
    hub.assert_pulls_model();
    for (name, _, stays) in &files {
        assert_eq!(path_of(name).exists(), *stays, "{name}");
    }
}
