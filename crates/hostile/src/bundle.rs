//! The files of a checkpoint as one input.

use std::fs;
use std::path::Path;

use crate::scratch;

/// Starts a file, and is followed by its place in [`NAMES`]. So no input can name a file outside
/// its folder.
const MARK: &[u8] = b"\n=FILE=";
const NAMES: [&str; 23] = [
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "generation_config.json",
    "modules.json",
    "1_Pooling/config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "rwkv_vocab_v20230424.txt",
    "chat_template.jinja",
    "chat_template.json",
    "text.txt",
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
    "3_Dense/config.json",
    "3_Dense/model.safetensors",
];

#[derive(Default)]
pub struct Bundle {
    pub files: Vec<(&'static str, Vec<u8>)>,
}

impl Bundle {
    pub fn read(folder: &Path) -> Self {
        Self {
            files: NAMES
                .iter()
                .filter_map(|&name| Some((name, fs::read(folder.join(name)).ok()?)))
                .collect(),
        }
    }

    pub fn parse(input: &[u8]) -> Self {
        let marks =
            (0..input.len()).filter(|&at| input[at] == MARK[0] && input[at..].starts_with(MARK));
        let marks: Vec<_> = marks.chain([input.len()]).collect();
        let file = |pair: &[usize]| {
            let (&number, bytes) = input[pair[0] + MARK.len()..pair[1]].split_first()?;
            Some((*NAMES.get(usize::from(number))?, bytes.into()))
        };
        Self {
            files: marks.windows(2).filter_map(file).collect(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let number = |name| {
            NAMES
                .iter()
                .position(|known| known == name)
                .expect("a known name") as u8
        };
        self.files
            .iter()
            .flat_map(|(name, bytes)| [MARK, &[number(name)], bytes].concat())
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.files
            .iter()
            .find(|file| file.0 == name)
            .map(|file| &file.1[..])
    }

    pub fn set(&mut self, name: &'static str, bytes: impl Into<Vec<u8>>) {
        self.files.retain(|file| file.0 != name);
        self.files.push((name, bytes.into()));
    }

    /// Each file of weights gets `zeros` after it.
    pub fn write(&self, folder: &Path, zeros: u64) {
        for (name, bytes) in &self.files {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            scratch::write_padded(
                &path,
                bytes,
                if name.ends_with(".safetensors") {
                    zeros
                } else {
                    0
                },
            );
        }
    }
}

/// The header of a safetensors file, and the data after it.
pub fn split_safetensors(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)
}

pub fn join_safetensors(header: &[u8], data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header, data].concat()
}
