//! The other forms that Qwen3-Next's and Qwen4's files come in.

use guanaco_gguf::{Contents, Value};
use guanaco_graph::Op;
use guanaco_models::{build, check_config};
use serde_json::json;

use crate::support::{
    Checkpoint, add, assert_refused, contents, logits, logits_of, relative_l2, remove,
};

const RATIOS: &str = "qwen4exp.attention.compress_ratios";
const TABLE: &str = "model.language_model.layers.0.ple.ple_embedding.ngram_embedding";

fn with(case: &str, key: &str, value: impl Into<Value>) -> Contents {
    let mut contents = contents(case);
    contents.metadata.set(key, value);
    contents
}

/// Past the indexer's budget.
fn long_logits(contents: &Contents) -> Vec<f32> {
    logits_of(contents, (0..60).map(|index| 3 + 4 * index).collect())
}

#[test]
fn the_first_qwen3next_files_keep_their_projections_by_key_head() {
    let mut old = contents("qwen3next");
    let [mixed, gate] = ["attn_qkv", "attn_gate"]
        .map(|stem| remove(&mut old, &format!("blk.0.{stem}.weight")).to_f32());
    let (width, key_heads, key_size) = (22, 2, 8);
    let (query, rest) = mixed.split_at(key_heads * key_size * width);
    let (key, value) = rest.split_at(query.len());
    let mut values = vec![];
    for head in 0..key_heads {
        for part in [query, key, value, &gate] {
            values.extend(part.chunks(part.len() / key_heads).nth(head).unwrap());
        }
    }
    let dims = [width, values.len() / width];
    add(&mut old, "blk.0.ssm_in.weight", &dims, &values);
    assert!(relative_l2(&logits(&old), &logits(&contents("qwen3next"))) < 1e-6);
}

#[test]
fn a_block_size_that_the_converter_lost_comes_from_the_mtp_layer_or_is_warned_of() {
    let mut drafted = with("qwen4exp", RATIOS, vec![0, 0, 3]);
    drafted.metadata.set("qwen4exp.block_count", 3u32);
    drafted.metadata.set("qwen4exp.nextn_predict_layers", 1u32);
    let layers = vec![true, false, false];
    drafted
        .metadata
        .set("qwen4exp.attention.recurrent_layers", layers);
    let expected = long_logits(&contents("qwen4exp"));
    assert_eq!(long_logits(&drafted), expected);
    assert_eq!(long_logits(&with("qwen4exp", RATIOS, 3)), expected);

    let model = build(&with("qwen4_moe", RATIOS, vec![0; 3])).unwrap();
    assert!(matches!(&model.warnings[..], [warning] if warning.contains(RATIOS)));
    let mut ops = model.graph.nodes().iter().map(|node| &node.op);
    assert!(ops.any(|op| matches!(op, Op::PickBlocks(op) if (op.block, op.count) == (4, 12))));
}

#[test]
fn a_bad_qwen4_key_is_named() {
    let cases: [(&str, Value); 8] = [
        ("attention.compress_ratios", vec![0, 5].into()),
        ("attention.indexer.key_length", 4u32.into()),
        ("attention.indexer.kpool", 4u32.into()),
        ("ple.layers", vec![2].into()),
        ("ple.ngram_size", 1u32.into()),
        ("ple.layer_multipliers", vec![3u64, 5].into()),
        ("ple.head_vocab_sizes", vec![41u64, 0, 47, 53].into()),
        ("ssm.output_gate", "relu".into()),
    ];
    for (key, value) in cases {
        let key = format!("qwen4exp.{key}");
        assert_refused(build(&with("qwen4exp", &key, value)), &[&key]);
    }
    let beyond = with("qwen4exp", "qwen4exp.ple.head_offsets", vec![u64::MAX; 4]);
    assert_refused(build(&beyond), &["per_layer_token_embd.weight"]);
}

#[test]
fn a_missing_shard_or_a_bad_setting_of_the_ngram_table_is_named() {
    for shard in 0..3 {
        let (checkpoint, shard) = (
            Checkpoint::copy("qwen4exp"),
            format!(".shard_{shard}.weight"),
        );
        checkpoint.edit_header(|header| drop(header.remove(&format!("{TABLE}{shard}")).unwrap()));
        assert_refused(checkpoint.open(), &[&shard, "missing"]);
    }
    for (key, value) in [
        ("ple_layer_ids", json!([0])),
        ("ple_embed_dim", json!(25)),
        ("eos_token_id", json!([])),
        ("indexer_kv_heads", json!(2)),
        ("output_gate_type", json!("tanh")),
        ("clip_qkv", json!(8)),
    ] {
        let checkpoint = Checkpoint::copy("qwen4exp");
        assert_refused(checkpoint.set(key, value).open(), &[key]);
        let config = std::fs::read_to_string(checkpoint.file("config.json")).unwrap();
        assert_refused(check_config(&config), &[key]);
    }
}

#[test]
fn an_fp8_table_has_one_scale_for_all_its_shards() {
    let (checkpoint, mut expected) = (Checkpoint::copy("qwen4exp"), contents("qwen4exp"));
    let (mut header, mut data) = checkpoint.weights();
    let mut values = vec![];
    for shard in 0..3 {
        let entry = &mut header[&format!("{TABLE}.shard_{shard}.weight")];
        let shape = entry["shape"].as_array().unwrap().iter();
        let count: u64 = shape.map(|dim| dim.as_u64().unwrap()).product();
        let start = data.len();
        for _ in 0..count {
            // Codes 0x38 to 0x3f are 1 to 1.875, and the top bit is the sign.
            let (step, is_negative) = (values.len() * 5 % 7, values.len() % 11 < 5);
            data.push(0x38 + step as u8 + 0x80 * u8::from(is_negative));
            values.push((1.0 + step as f32 / 8.0) * if is_negative { -0.25 } else { 0.25 });
        }
        (entry["dtype"], entry["data_offsets"]) = (json!("F8_E4M3"), json!([start, data.len()]));
    }
    let offsets = [data.len(), data.len() + 4];
    let scale = json!({ "dtype": "F32", "shape": [1], "data_offsets": offsets });
    header.insert(format!("{TABLE}.weight_scale"), scale);
    data.extend(0.25f32.to_le_bytes());
    checkpoint.write_weights("model.safetensors", &header, &data);

    let table = remove(&mut expected, "per_layer_token_embd.weight");
    add(&mut expected, table.name(), table.dims(), &values);
    assert!(relative_l2(&logits(&checkpoint.open().unwrap()), &logits(&expected)) < 1e-6);
}
