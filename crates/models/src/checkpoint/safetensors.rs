//! Finds a checkpoint's shards and reads their headers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use guanaco_files::{check_json_size, is_contained};
use guanaco_gguf::{MappedFile, Problem};
use serde::Deserialize;

use super::config::Config;
use super::stored::Stored;
use crate::error::{Error, Result};

const SINGLE_FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// In all shards together.
const MAX_TENSORS: usize = 1 << 20;
const MAX_DIMS: usize = 8;

/// Every tensor of the checkpoint in `folder`. Where it holds several, `chosen` is a file of the
/// one meant.
pub(super) fn read(folder: &Path, chosen: Option<&Path>) -> Result<Vec<Stored>> {
    let chosen = chosen
        .and_then(Path::file_name)
        .map(|name| name.to_string_lossy());
    let mut tensors = vec![];
    for path in shards(folder, chosen.as_deref())? {
        tensors.extend(read_shard(&path)?);
        if tensors.len() > MAX_TENSORS {
            return Err(Problem::Limit {
                what: "tensors",
                limit: MAX_TENSORS,
            }
            .at(path)
            .into());
        }
    }
    Ok(tensors)
}

fn problem_at(path: &Path, problem: impl Into<String>) -> Error {
    Error::Checkpoint {
        path: path.into(),
        problem: problem.into(),
    }
}

fn shards(folder: &Path, chosen: Option<&str>) -> Result<Vec<PathBuf>> {
    let chosen = chosen.or(folder.join(SINGLE_FILE).exists().then_some(SINGLE_FILE));
    let index = folder.join(INDEX);
    let mut names = if index.exists() && chosen != Some(SINGLE_FILE) {
        indexed(&index)?
    } else {
        vec![]
    };
    match chosen {
        Some(name) if !names.iter().any(|listed| listed == name) => names = siblings(name),
        None if names.is_empty() => names = siblings(&first_file(folder)?),
        _ => {}
    }
    let paths: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    match paths.iter().find(|path| paths.len() > 1 && !path.exists()) {
        Some(path) => Err(problem_at(
            path,
            "this shard of the checkpoint is missing; download it again",
        )),
        None => Ok(paths),
    }
}

fn indexed(index: &Path) -> Result<Vec<String>> {
    let invalid = || {
        problem_at(
            index,
            "weight_map must give a file in the same folder for each tensor",
        )
    };
    let map = Config::read(index)?
        .section("weight_map")
        .ok()
        .flatten()
        .ok_or_else(invalid)?;
    let names = map.keys().map(|tensor| {
        let name = map.get(tensor).and_then(|name| name.as_str());
        name.filter(|name| is_contained(name) && !name.contains('/'))
            .ok_or_else(invalid)
    });
    Ok(names
        .collect::<Result<BTreeSet<_>>>()?
        .into_iter()
        .map(String::from)
        .collect())
}

/// All the shards that a name like `model-00002-of-00004.safetensors` implies.
fn siblings(name: &str) -> Vec<String> {
    let numbered = || {
        let (head, total) = name.strip_suffix(".safetensors")?.rsplit_once("-of-")?;
        let (stem, number) = head.rsplit_once('-')?;
        let (digits, count) = (number.len(), total.parse::<u16>().ok()?);
        let shard = |index| format!("{stem}-{index:0digits$}-of-{total}.safetensors");
        (1..=count)
            .contains(&number.parse().ok()?)
            .then(|| (1..=count).map(shard).collect())
    };
    numbered().unwrap_or_else(|| vec![name.into()])
}

fn first_file(folder: &Path) -> Result<String> {
    let entries = fs::read_dir(folder).map_err(|error| Problem::from(error).at(folder))?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let names = names.filter(|name| name.ends_with(".safetensors"));
    names
        .min_by_key(|name| (!name.starts_with("model"), name.clone()))
        .ok_or_else(|| {
            problem_at(
                folder,
                "this checkpoint has no .safetensors file; PyTorch .bin files are not read",
            )
        })
}

#[derive(Deserialize)]
struct Header {
    #[serde(rename = "__metadata__", default)]
    _metadata: serde::de::IgnoredAny,
    #[serde(flatten)]
    tensors: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [usize; 2],
}

fn read_shard(path: &Path) -> Result<Vec<Stored>> {
    let file = MappedFile::open(path)?;
    let size = file.bytes().len();
    let truncated = || Problem::TruncatedHeader { size }.at(path);
    let (length, rest) = file.bytes().split_first_chunk().ok_or_else(truncated)?;
    let length = u64::from_le_bytes(*length);
    if length > MAX_HEADER_BYTES || rest.first().is_some_and(|&byte| byte != b'{') {
        return Err(problem_at(
            path,
            "this is not a safetensors file; download it again",
        ));
    }
    let header = rest.get(..length as usize).ok_or_else(truncated)?;
    let start = size_of::<u64>() + header.len();
    check_json_size(header).map_err(|error| Problem::Damaged(error.to_string()).at(path))?;
    let header: Header = serde_json::from_slice(header)
        .map_err(|error| Problem::Damaged(error.to_string()).at(path))?;
    file.release(0..start);

    let ends = header
        .tensors
        .values()
        .map(|entry| entry.data_offsets[1].saturating_add(start));
    let needed = ends.max().unwrap_or(start);
    let tensors = header.tensors.into_iter().map(
        |(
            name,
            Entry {
                dtype,
                shape,
                data_offsets,
            },
        )| {
            let [begin, end] = data_offsets.map(|offset| offset.saturating_add(start));
            if end > size {
                return Err(Problem::TruncatedData {
                    tensor: name,
                    size,
                    needed,
                }
                .at(path)
                .into());
            } else if begin > end {
                return Err(
                    Problem::Damaged(format!("tensor {name} ends before it begins"))
                        .at(path)
                        .into(),
                );
            } else if shape.len() > MAX_DIMS {
                return Err(Problem::Damaged(format!(
                    "tensor {name} has {} dimensions",
                    shape.len()
                ))
                .at(path)
                .into());
            }
            let dims = if shape.is_empty() {
                vec![1]
            } else {
                shape.into_iter().rev().collect()
            };
            Ok(Stored {
                name,
                dtype,
                dims,
                file: file.clone(),
                range: begin..end,
            })
        },
    );
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    check_apart(&tensors).map_err(|problem| problem.at(path))?;
    Ok(tensors)
}

/// With tensors that share their bytes, a small file could describe a model of any size.
fn check_apart(tensors: &[Stored]) -> Result<(), Problem> {
    let mut by_position: Vec<_> = tensors
        .iter()
        .filter(|tensor| !tensor.range.is_empty())
        .collect();
    by_position.sort_by_key(|tensor| tensor.range.start);
    match by_position
        .windows(2)
        .find(|pair| pair[0].range.end > pair[1].range.start)
    {
        Some(pair) => Err(Problem::Damaged(format!(
            "tensor {} overlaps {}",
            pair[0].name, pair[1].name
        ))),
        None => Ok(()),
    }
}
