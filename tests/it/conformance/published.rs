//! The corpus's descriptions of published files, rebuilt at full size with holes for weights.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use guanaco_models::{Verdict, check_gguf_prefix};
use guanaco_quant::WeightType;
use serde_json::{Map, Value as Json, json};

use crate::support::{assert_fails, corpus, guanaco};

const ALIGNMENT: usize = 32;
/// The files that must be refused, and what their message says.
const REFUSED: [(&str, &str); 3] = [
    ("bonsai-2-27b-pq2_0", "PQ2_0, of Prism's fork"),
    ("bonsai-27b-legacy-q2_0", "blocks of 128"),
    ("qwen3.8-27b-mtp-only", "draft block"),
];

fn count(json: &Json) -> usize {
    json.as_u64().unwrap() as usize
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

/// `entry` is a type's name, and a value or an array of them.
fn put_value(out: &mut Vec<u8>, entry: &Json) {
    let kinds = [
        "u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "str", "array", "u64",
    ];
    let id =
        |kind: &str| (kinds.iter().position(|&known| known == kind).unwrap() as u32).to_le_bytes();
    let kind = entry[0].as_str().unwrap();
    let items = match &entry[1] {
        Json::Array(items) => {
            out.extend([id("array"), id(kind)].concat());
            out.extend((items.len() as u64).to_le_bytes());
            items
        }
        item => {
            out.extend(id(kind));
            std::slice::from_ref(item)
        }
    };
    for item in items {
        match kind {
            "str" => put_text(out, item.as_str().unwrap()),
            "bool" => out.push(item.as_bool().unwrap().into()),
            "f32" => out.extend((item.as_f64().unwrap() as f32).to_le_bytes()),
            "u64" => out.extend(item.as_u64().unwrap().to_le_bytes()),
            _ => out.extend(&item.as_i64().unwrap().to_le_bytes()[..4]),
        }
    }
}

/// The described special tokens, among made-up ones that cover every byte.
fn add_vocabulary(keys: &mut Map<String, Json>, vocabulary: &Json) {
    let is_byte_level = keys["tokenizer.ggml.model"][1] == "gpt2";
    let letters = ('!'..='~')
        .chain('¡'..='¬')
        .chain('®'..='Ń')
        .map(|letter| (letter.into(), 1));
    let bytes = (0..256).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let mut plain = letters
        .chain(bytes.filter(|_| !is_byte_level))
        .chain([("ab".to_owned(), 1)])
        .chain((0..).map(|number| (format!("t{number}"), 1)));
    let token = |id: usize| match vocabulary["special"].get(id.to_string()) {
        Some(special) => serde_json::from_value(special.clone()).unwrap(),
        None => plain.next().unwrap(),
    };
    let (tokens, types): (Vec<String>, Vec<i32>) =
        (0..count(&vocabulary["size"])).map(token).unzip();
    let mut set = |name: &str, entry| keys.insert(format!("tokenizer.ggml.{name}"), entry);
    if !is_byte_level {
        set("scores", json!(["f32", vec![0.0; tokens.len()]]));
    }
    if is_byte_level || vocabulary["merges"] == true {
        set("merges", json!(["str", ["a b"]]));
    }
    set("tokens", json!(["str", tokens]));
    set("token_type", json!(["i32", types]));
}

/// A type's number, and the values and bytes of its block.
fn layout(name: &str) -> (u32, usize, usize) {
    match (name, WeightType::from_name(name)) {
        (_, Some(ty)) => (ty.id(), ty.block_values(), ty.block_bytes()),
        ("Q2_0_G128", _) => (WeightType::Q2_0.id(), 128, 34),
        ("PQ2_0", _) => (142, 128, 34),
        _ => panic!("unknown type {name}"),
    }
}

/// Writes the file, and returns its header.
fn rebuild(description: &Json, path: &Path) -> Vec<u8> {
    let mut keys = description["keys"].as_object().unwrap().clone();
    let vocabulary = &description["vocabulary"];
    add_vocabulary(&mut keys, vocabulary);
    let architecture = keys["general.architecture"][1].as_str().unwrap();
    let layers = count(&keys[&format!("{architecture}.block_count")][1]);
    let dimension = |dim: &Json| match dim.as_str() {
        None => count(dim),
        Some("vocabulary") => count(vocabulary.get("rows").unwrap_or(&vocabulary["size"])),
        Some(product) => {
            layers
                * product
                    .trim_end_matches("*layers")
                    .parse::<usize>()
                    .unwrap()
        }
    };

    let (mut entries, mut tensors, mut offset) = (vec![], 0u64, 0);
    for tensor in description["tensors"].as_array().unwrap() {
        let (name, (id, values, bytes)) = (
            tensor[0].as_str().unwrap(),
            layout(tensor[1].as_str().unwrap()),
        );
        let dims: Vec<_> = tensor[2]
            .as_array()
            .unwrap()
            .iter()
            .map(dimension)
            .collect();
        let names = match tensor[3].as_array() {
            Some(layers) => layers
                .iter()
                .map(|layer| format!("blk.{layer}.{name}"))
                .collect(),
            None => vec![name.to_owned()],
        };
        for name in names {
            put_text(&mut entries, &name);
            entries.extend((dims.len() as u32).to_le_bytes());
            entries.extend(dims.iter().flat_map(|&dim| (dim as u64).to_le_bytes()));
            entries.extend(id.to_le_bytes());
            entries.extend((offset as u64).to_le_bytes());
            offset += (dims.iter().product::<usize>() / values * bytes).next_multiple_of(ALIGNMENT);
            tensors += 1;
        }
    }

    let mut header = b"GGUF\x03\0\0\0".to_vec();
    header.extend([tensors, keys.len() as u64].map(u64::to_le_bytes).concat());
    for (key, entry) in &keys {
        put_text(&mut header, key);
        put_value(&mut header, entry);
    }
    header.extend(entries);
    let mut file = File::create(path).unwrap();
    file.write_all(&header).unwrap();
    file.set_len((header.len().next_multiple_of(ALIGNMENT) + offset) as u64)
        .unwrap();
    header
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn every_file_plans_without_a_warning_or_is_refused_as_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.gguf");
    let (mut planned, mut refused) = (0, 0);
    for entry in fs::read_dir(corpus().join("headers")).unwrap() {
        let path = entry.unwrap().path();
        let Some(name) = path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .strip_suffix(".json")
        else {
            continue;
        };
        let description = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let preview = check_gguf_prefix(&rebuild(&description, &model));
        let mut plan = guanaco();
        plan.args(["plan", "-c", "512", "-m"]).arg(&model);
        if let Some((_, words)) = REFUSED.iter().find(|(known, _)| *known == name) {
            assert!(preview.unwrap_err().to_string().contains(words), "{name}");
            assert_fails(&mut plan, 1, words);
            refused += 1;
            continue;
        }
        assert!(matches!(preview, Ok(Verdict::Runs)), "{name}: {preview:?}");
        let output = plan.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && !log.contains("warning"),
            "{name}: {log}"
        );
        planned += 1;
    }
    assert!(planned > 0 && refused == REFUSED.len());
}
