//! Files that hold part of a model.

use std::fs;

use guanaco_gguf::Contents;
use guanaco_models::{build, check_gguf_prefix, open};

use crate::support::{add, assert_refused, contents, logits, remove};

#[test]
fn a_per_layer_table_joins_its_model_from_beside_it() {
    const TABLE: &str = "per_layer_token_embd.weight";
    let folder = tempfile::tempdir().unwrap();
    let [model, table] =
        ["no-ple-a-BF16.gguf", "ple-a-BF16.gguf"].map(|name| folder.path().join(name));
    let mut rest = contents("gemma4");
    let tensors = vec![remove(&mut rest, TABLE)];
    rest.write(&model).unwrap();
    assert_refused(build(&open(&model).unwrap()), &[TABLE, "missing"]);

    Contents { tensors, ..rest }.write(&table).unwrap();
    assert_eq!(logits(&open(&model).unwrap()), logits(&contents("gemma4")));
    assert_refused(
        build(&open(&table).unwrap()),
        &["only a per-layer embedding table"],
    );
}

#[test]
fn a_lone_draft_block_is_refused_from_its_header() {
    let mut draft = contents("qwen35");
    draft
        .tensors
        .retain(|tensor| !tensor.name().starts_with("blk."));
    draft.metadata.set("qwen35.nextn_predict_layers", 1u32);
    add(&mut draft, "blk.3.nextn.enorm.weight", &[2], &[1.0; 2]);
    assert_refused(build(&draft), &["only", "draft block"]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("draft.gguf");
    draft.write(&path).unwrap();
    assert_refused(
        check_gguf_prefix(&fs::read(path).unwrap()),
        &["only", "draft block"],
    );
}
