//! Checkpoints against the GGUF files that llama.cpp's converter made of them.

use std::path::PathBuf;

use guanaco_gguf::Contents;
use guanaco_models::{build, open};

use crate::support::{cases_in, relative_l2};

/// Keys that the converter copies from the config, although nothing reads them.
fn is_inert(architecture: &str, key: &str) -> bool {
    key == "vocab_size" || (architecture.starts_with("nemotron_h") && key.starts_with("rope."))
}

fn assert_same_tensors(case: &str, checkpoint: &Contents, gguf: &Contents) {
    assert_eq!(checkpoint.tensors.len(), gguf.tensors.len(), "{case}");
    for expected in &gguf.tensors {
        let actual = checkpoint
            .tensor(expected.name())
            .unwrap_or_else(|| panic!("{case} lacks {expected:?}"));
        assert_eq!(
            (actual.ty(), actual.dims()),
            (expected.ty(), expected.dims()),
            "{case}: {expected:?}"
        );
        // Computed values depend on the last place of `exp` and `powf`.
        let is_computed = ["ssm_a", "rope_freqs.weight"]
            .iter()
            .any(|end| expected.name().ends_with(end));
        let error = relative_l2(&actual.to_f32(), &expected.to_f32());
        assert!(
            error <= if is_computed { 1e-6 } else { 0.0 },
            "{case}: {expected:?} is off by {error}"
        );
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn a_checkpoint_presents_the_keys_and_tensors_of_its_gguf() {
    let root = PathBuf::from(std::env::var_os("GUANACO_CONFORMANCE").unwrap()).join("models");
    for case in cases_in(&root) {
        let gguf = open(root.join(&case).join("model.gguf")).unwrap();
        let model = build(&gguf).unwrap();
        assert_eq!(model.warnings, [""; 0], "{case}");
        if !root.join(&case).join("model.safetensors").exists() {
            continue;
        }
        let checkpoint = open(root.join(&case)).unwrap();
        assert_eq!(build(&checkpoint).unwrap().warnings, [""; 0], "{case}");
        assert_same_tensors(&case, &checkpoint, &gguf);
        for (key, value) in gguf.metadata.iter() {
            let own_key = key.strip_prefix(&format!("{}.", model.architecture));
            if own_key.is_some_and(|key| !is_inert(&model.architecture, key))
                || key == "general.file_type"
            {
                assert_eq!(checkpoint.metadata.get(key), Some(value), "{case}: {key}");
            }
        }
    }
}
