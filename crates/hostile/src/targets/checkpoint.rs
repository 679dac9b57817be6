//! A checkpoint's configuration and the headers of its weights, through to logits.

use serde_json::{Map, Value, json};

use super::{Outcome, Target, model, refusal};
use crate::bundle::{join_safetensors, split_safetensors};
use crate::{Bundle, mutate, scratch};

pub static CHECKPOINT: Target = Target {
    run,
    seeds,
    mutate: mutate::files::mutate,
    words: "F32 F16 BF16 U8 F8_E4M3 I64 .. / ../config.json yarn llama3 linear sliding_attention",
    sources: &["crates/models/src"],
};

const WEIGHTS: &str = "model.safetensors";
const SHARDS: [&str; 2] = [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
];

fn run(input: &[u8]) -> Outcome {
    let folder = scratch::folder();
    Bundle::parse(input).write(folder.path(), scratch::WEIGHT_BYTES);
    model::convert_and_run(&guanaco_models::open(folder.path()).map_err(refusal)?)
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![];
    for folder in scratch::checkpoints() {
        let mut bundle = Bundle::read(&folder);
        // Tokenizers have a target of their own, so this one takes the least that will load.
        bundle
            .files
            .retain(|(name, _)| !name.starts_with("tokenizer"));
        bundle.set("rwkv_vocab_v20230424.txt", "1 'a' 1");
        let (header, data) = split_safetensors(bundle.get(WEIGHTS).unwrap()).unwrap();
        let (header, data) = (header.to_vec(), data[..integers_end(header)].to_vec());
        bundle.set(WEIGHTS, join_safetensors(&header, &data));
        seeds.push(bundle.to_bytes());
        if folder.ends_with("llama") {
            seeds.push(
                sharded_and_packed(bundle, serde_json::from_slice(&header).unwrap()).to_bytes(),
            );
        }
    }
    seeds
}

/// Weights may be zeros, but not the integers that come before them, which are sizes.
fn integers_end(header: &[u8]) -> usize {
    let header: Map<String, Value> = serde_json::from_slice(header).unwrap();
    let integers = header.values().filter(|entry| entry["dtype"] == "I64");
    integers
        .filter_map(|entry| entry["data_offsets"][1].as_u64())
        .max()
        .unwrap_or(0) as usize
}

/// Moves three matrices to a second shard, as FP8, NVFP4 and MXFP4.
fn sharded_and_packed(mut bundle: Bundle, mut first: Map<String, Value>) -> Bundle {
    let (mut second, mut end) = (Map::new(), 0);
    let mut add = |name: String, dtype: &str, shape: &[u64]| {
        let size = shape.iter().product::<u64>() * if dtype == "F32" { 4 } else { 1 };
        second.insert(
            name,
            json!({"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}),
        );
        end += size;
    };
    for module in ["self_attn.q_proj", "self_attn.k_proj", "mlp.up_proj"] {
        let name = format!("model.layers.0.{module}.weight");
        let [rows, cols]: [u64; 2] =
            serde_json::from_value(first.remove(&name).unwrap()["shape"].take()).unwrap();
        let scale = format!("{name}_scale");
        if module.ends_with("q_proj") {
            add(scale, "F32", &[rows.div_ceil(16), cols.div_ceil(16)]);
            add(name, "F8_E4M3", &[rows, cols]);
            continue;
        } else if module.ends_with("k_proj") {
            add(format!("{scale}_2"), "F32", &[]);
            add(scale, "F8_E4M3", &[rows, cols / 16]);
        } else {
            add(scale, "U8", &[rows, cols / 32]);
        }
        add(name, "U8", &[rows, cols / 2]);
    }
    bundle.files.retain(|(name, _)| *name != WEIGHTS);
    let index = json!({"weight_map": {"a": SHARDS[0], "b": SHARDS[1]}});
    bundle.set("model.safetensors.index.json", index.to_string());
    bundle.set(
        "generation_config.json",
        r#"{"top_k": 4, "temperature": 0.5, "suppress_tokens": [1]}"#,
    );
    for (name, header) in SHARDS.into_iter().zip([first, second]) {
        bundle.set(
            name,
            join_safetensors(Value::from(header).to_string().as_bytes(), &[]),
        );
    }
    bundle
}
