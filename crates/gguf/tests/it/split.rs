//! Models in several files.

use std::fs;
use std::path::PathBuf;

use guanaco_gguf::{Contents, Metadata};
use tempfile::TempDir;

use crate::{sample, to_bytes};

/// The sample in three parts, the first of which has only metadata.
fn split_sample(edit_last: impl Fn(&mut Contents)) -> (TempDir, [PathBuf; 3]) {
    let folder = tempfile::tempdir().unwrap();
    let paths = [0, 1, 2].map(|index: usize| {
        let mut part = match index.checked_sub(1) {
            None => Contents {
                tensors: vec![],
                ..sample()
            },
            Some(tensor) => Contents {
                metadata: Metadata::new(),
                tensors: vec![sample().tensors.remove(tensor)],
            },
        };
        part.metadata.set("split.no", index as u16);
        part.metadata.set("split.count", 3u16);
        part.metadata.set("split.tensors.count", 2i32);
        if index == 2 {
            edit_last(&mut part);
        }
        let path = folder
            .path()
            .join(format!("m-{:05}-of-00003.gguf", index + 1));
        part.write(&path).unwrap();
        path
    });
    (folder, paths)
}

#[test]
fn any_part_opens_the_whole_model() {
    let (_folder, paths) = split_sample(|_| {});
    for path in paths {
        assert_eq!(
            to_bytes(&Contents::open(path).unwrap()),
            to_bytes(&sample())
        );
    }
}

#[test]
fn a_missing_or_renamed_part_is_named() {
    let (folder, paths) = split_sample(|_| {});
    let renamed = folder.path().join("m.gguf");
    fs::rename(&paths[1], &renamed).unwrap();
    let message = |path| Contents::open(path).unwrap_err().to_string();
    assert!(
        message(&paths[0])
            .contains("m-00002-of-00003.gguf: part 2 of 3 of this split model is missing")
    );
    assert!(message(&renamed).contains("must end in -00002-of-00003.gguf"));
}

#[test]
fn a_part_of_another_model_is_refused() {
    let assert_refused = |edit: fn(&mut Contents), words| {
        let (_folder, paths) = split_sample(edit);
        let message = Contents::open(&paths[0]).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    };
    assert_refused(
        |part| part.metadata.set("split.no", 1u16),
        "it says it is part 2 of 3",
    );
    assert_refused(
        |part| part.metadata.set("split.tensors.count", 5),
        "another number of tensors",
    );
    assert_refused(
        |part| part.tensors = sample().tensors,
        "tensor one is also in an earlier part",
    );
    assert_refused(
        |part| part.tensors.clear(),
        "promises 2 tensors, but the parts hold 1",
    );
}
