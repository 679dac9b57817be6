//! Models with rotated weights, which must give the logits of the models that they were made from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use guanaco_gguf::{Contents, Value};
use guanaco_graph::Op;
use guanaco_models::build;
use guanaco_quant::Tensor;
use serde_json::json;

use crate::support::{Checkpoint, assert_refused, contents, logits, relative_l2, remove};

const TABLE: &str = "token_embd.weight";

fn signs(width: usize) -> Vec<i32> {
    let sign = |index: usize| 1 - 2 * ((index * index + width) % 7 % 2) as i32;
    (0..width).map(sign).collect()
}

/// Each row times the signs, then each of its blocks times the Hadamard matrix, by definition.
fn rotate(values: &[f32], signs: &[i32], block: usize) -> Vec<f32> {
    let signed = values.iter().zip(signs.iter().cycle());
    let signed: Vec<_> = signed.map(|(value, &sign)| value * sign as f32).collect();
    let entry =
        |i: usize, j: usize| (-1f32).powi((i & j).count_ones() as i32) / (block as f32).sqrt();
    let output = |run: &[f32], j| (0..block).map(|i| run[i] * entry(i, j)).sum::<f32>();
    let runs = signed.chunks(block);
    runs.flat_map(|run| (0..block).map(move |j| output(run, j)))
        .collect()
}

#[derive(Clone, Copy)]
struct Options {
    block: usize,
    has_signs: bool,
    has_table: bool,
    groups_heads: bool,
}

const ALL: Options = Options {
    block: 2,
    has_signs: true,
    has_table: true,
    groups_heads: true,
};

/// Moves the columns of `ssm_out` from GGUF's order of value heads back to a checkpoint's.
fn group_heads(contents: &Contents, values: &[f32], width: usize) -> Vec<f32> {
    let architecture: &str = contents.metadata.required("general.architecture").unwrap();
    let [heads, key_heads] = ["time_step_rank", "group_count"].map(|name| {
        let key = format!("{architecture}.ssm.{name}");
        contents.metadata.required::<usize>(&key).unwrap()
    });
    let mut grouped = vec![];
    for row in values.chunks(width) {
        for key_head in 0..key_heads {
            grouped.extend(
                row.chunks(width / heads)
                    .skip(key_head)
                    .step_by(key_heads)
                    .flatten(),
            );
        }
    }
    grouped
}

/// The fixture with every matrix rotated whose rows are whole blocks.
fn rotated(case: &str, options: Options) -> Contents {
    let plain = contents(case);
    let (mut contents, mut names, mut widths) = (plain.clone(), vec![], BTreeSet::new());
    for tensor in &mut contents.tensors {
        let (name, width) = (tensor.name().to_owned(), tensor.cols());
        let is_listed = ["attn_", "ffn_", "ssm_out", "output."]
            .iter()
            .any(|part| name.contains(part))
            && name.ends_with(".weight")
            && !["norm", "_inp"].iter().any(|part| name.contains(part));
        if !(is_listed || (options.has_table && name == TABLE)) || width % options.block != 0 {
            continue;
        }
        let mut values = tensor.to_f32();
        if options.groups_heads && name.contains("ssm_out") {
            values = group_heads(&plain, &values, width);
        }
        let signs = if options.has_signs {
            signs(width)
        } else {
            vec![1]
        };
        let values = rotate(&values, &signs, options.block);
        *tensor = Tensor::from_f32(&name, tensor.dims().into(), &values).unwrap();
        names.extend(is_listed.then_some(name));
        widths.insert(width);
    }
    let is_tied = options.has_table && plain.tensor("output.weight").is_none();
    let tables = Vec::from_iter(options.has_table.then_some(TABLE));
    let values: Vec<_> = widths.iter().flat_map(|&width| signs(width)).collect();
    let widths: Vec<_> = widths.iter().map(|&width| width as i32).collect();
    let keys: [(_, Value); 11] = [
        ("version", (1 + u32::from(is_tied)).into()),
        ("tied_output", is_tied.into()),
        ("block_size", (options.block as u32).into()),
        ("transform", "normalized-sylvester-walsh-hadamard".into()),
        ("axis", "input-last-dimension".into()),
        (
            "sign_mode",
            if options.has_signs {
                "explicit"
            } else {
                "identity"
            }
            .into(),
        ),
        ("sign_widths", widths.into()),
        ("sign_values", values.into()),
        ("weight_names", names.into()),
        ("inverse_weight_names", tables.into()),
        ("gdn_v_grouped", options.groups_heads.into()),
    ];
    let keys = keys.map(|(name, value)| (format!("prism.hadamard.{name}"), value));
    contents.metadata.extend(keys);
    contents
}

#[test]
fn every_option_gives_the_logits_of_the_plain_model() {
    let plain_heads = Options {
        groups_heads: false,
        ..ALL
    };
    for (case, options) in [
        (
            "llama",
            Options {
                block: 32,
                ..plain_heads
            },
        ),
        (
            "llama",
            Options {
                block: 8,
                has_signs: false,
                has_table: false,
                ..plain_heads
            },
        ),
        (
            "qwen3",
            Options {
                block: 16,
                ..plain_heads
            },
        ),
        (
            "qwen3moe",
            Options {
                block: 4,
                ..plain_heads
            },
        ),
        ("qwen35", ALL),
        ("qwen35", plain_heads),
        ("qwen35moe", ALL),
        ("qwen3next", plain_heads),
        (
            "gpt_oss",
            Options {
                block: 32,
                ..plain_heads
            },
        ),
    ] {
        let error = relative_l2(&logits(&rotated(case, options)), &logits(&contents(case)));
        assert!(error < 1e-5, "{case} is off by {error}");
    }
}

#[test]
fn matmuls_of_one_input_share_its_transform() {
    let contents = rotated("llama", ALL);
    let layers: usize = contents.metadata.required("llama.block_count").unwrap();
    let graph = build(&contents).unwrap().graph;
    let transforms = graph
        .nodes()
        .iter()
        .filter(|node| matches!(node.op, Op::Hadamard { .. }));
    // Q, K and V; the output; gate and up; down. Then the table and the head.
    assert_eq!(transforms.count(), 4 * layers + 2);
}

#[test]
fn keys_that_cannot_be_obeyed_are_refused() {
    let model = rotated("llama", ALL);
    let cases: [(_, Value, _); 14] = [
        ("version", 3u32.into(), "version to 3"),
        ("version", 2u32.into(), "tied_output"),
        ("tied_output", true.into(), "tied_output"),
        ("block_size", 3u32.into(), "power of two"),
        ("block_size", 4096u32.into(), "does not divide"),
        ("transform", "fourier".into(), "fourier"),
        ("axis", "output".into(), "axis"),
        ("sign_mode", "seeded".into(), "seeded"),
        ("sign_values", vec![1, 0].into(), "not 1 or -1"),
        ("sign_widths", vec![32].into(), "adds up to 32"),
        (
            "weight_names",
            vec!["blk.0.attn_norm.weight"].into(),
            "blk.0.attn_norm.weight",
        ),
        (
            "weight_names",
            vec!["blk.0.ssm_out.weight"].into(),
            "blk.0.ssm_out.weight",
        ),
        (
            "inverse_weight_names",
            vec!["output.weight"].into(),
            "output.weight",
        ),
        ("seed", 1u32.into(), "prism.hadamard.seed"),
    ];
    for (name, value, words) in cases {
        let mut contents = model.clone();
        contents
            .metadata
            .set(format!("prism.hadamard.{name}"), value);
        assert_refused(build(&contents), &[words]);
    }

    let mut untied = model.clone();
    remove(&mut untied, "output.weight");
    assert_refused(build(&untied), &["tied_output"]);

    let mut idle = model.clone();
    let query = model.tensor("blk.0.attn_q.weight").unwrap();
    idle.tensors.push(query.renamed("blk.0.attn_gate.weight"));
    idle.metadata.set(
        "prism.hadamard.weight_names",
        vec!["blk.0.attn_gate.weight"],
    );
    assert_refused(
        build(&idle),
        &["blk.0.attn_gate.weight", "cannot use rotated"],
    );
}

#[test]
fn a_checkpoint_lists_its_rotated_weights_in_a_manifest() {
    const BLOCK: usize = 2;
    let checkpoint = Checkpoint::copy("qwen35");
    let (mut header, mut data) = checkpoint.weights();
    let (mut entries, mut all_signs) = (vec![], BTreeMap::new());
    for (name, entry) in &mut header {
        let role = match name.rsplit('.').nth(1).unwrap() {
            "embed_tokens" => "inverse-after-lookup",
            "in_proj_qkv" | "in_proj_z" | "out_proj" | "q_proj" | "down_proj" => {
                "fold-before-matmul"
            }
            _ => continue,
        };
        assert_eq!(entry["dtype"], "BF16");
        let [start, end] = serde_json::from_value(entry["data_offsets"].clone()).unwrap();
        let widen = |&[low, high]: &[u8; 2]| f32::from_le_bytes([0, 0, low, high]);
        let values: Vec<_> = data[start..end].as_chunks().0.iter().map(widen).collect();
        let width = entry["shape"][1].as_u64().unwrap() as usize;
        let start = data.len();
        data.extend(
            rotate(&values, &signs(width), BLOCK)
                .iter()
                .flat_map(|value| value.to_le_bytes()),
        );
        (entry["dtype"], entry["data_offsets"]) = (json!("F32"), json!([start, data.len()]));
        entries.push(json!({ "name": name, "axis": -1, "role": role }));
        all_signs.insert(width.to_string(), signs(width));
    }
    checkpoint.write_weights("model.safetensors", &header, &data);
    let mut manifest = json!({
        "schema_version": 3, "kind": "hadamard-weight-fold", "status": "requires-matching-runtime",
        "transform":
            { "name": "normalized-signed-sylvester-walsh-hadamard", "block_size": BLOCK, "sign_mode": "explicit" },
        "signs": all_signs, "tensors": entries, "tied_output": true,
    });
    let open = |manifest: &serde_json::Value| {
        fs::write(
            checkpoint.file("hadamard_packing.json"),
            manifest.to_string(),
        )
        .unwrap();
        checkpoint.open()
    };
    let error = relative_l2(
        &logits(&open(&manifest).unwrap()),
        &logits(&contents("qwen35")),
    );
    assert!(error < 1e-5, "off by {error}");

    manifest["tensors"][0]["name"] = json!("absent.weight");
    assert_refused(open(&manifest), &["hadamard_packing.json", "absent.weight"]);
    manifest["kind"] = json!("other");
    assert_refused(open(&manifest), &["hadamard_packing.json", "kind"]);
}
