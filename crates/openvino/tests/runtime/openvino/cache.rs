//! Compiled models on disk.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn a_model_is_compiled_once_for_all_token_counts() {
    for is_stateful in [false, true] {
        let (folder, notices) = (tempfile::tempdir().unwrap(), Notices::default());
        let device = open(notices.by(Settings {
            cache: Some(folder.path().into()),
            is_stateful,
            ..Settings::default()
        }));
        let subject = graph_of("ops=model tokens=1");
        let batches = [0..70, 70..71, 71..80].map(|positions| batch(&subject.0, &[(0, positions)]));
        assert!(error_over(&device, &subject, &batches) < 1e-4);
        // One up to each output: an inner layer, the hidden state and the logits. A link stays with
        // a file that is replaced.
        let (written, links) = (files(folder.path()), tempfile::tempdir().unwrap());
        assert_eq!(written.len(), 3);
        let link = links.path().join("link");
        fs::hard_link(&written[0], &link).unwrap();

        assert!(error_over(&device, &subject, &batches) < 1e-4);
        assert_eq!(
            (files(folder.path()).len(), notices.take()),
            (3, String::new())
        );

        // Only if the second load kept the file does this damage it.
        fs::write(&link, "damaged").unwrap();
        assert!(error_over(&device, &subject, &batches) < 1e-4);
        assert!(
            notices
                .take()
                .contains("a cached model could not be loaded")
        );
    }
}

#[test]
#[ignore = "needs tools/with-device openvino"]
fn other_weights_of_the_same_shape_are_another_model() {
    let folder = tempfile::tempdir().unwrap();
    let device = open(Settings {
        cache: Some(folder.path().into()),
        ..Settings::default()
    });
    for tokens in [1, 2] {
        let subject = graph_of(&format!("MatMul type=Q8_0 outputs=37 tokens={tokens}"));
        assert!(error_over(&device, &subject, &[batch(&subject.0, &[(0, 0..3)])]) < 1e-4);
        assert_eq!(files(folder.path()).len(), tokens);
    }
}
