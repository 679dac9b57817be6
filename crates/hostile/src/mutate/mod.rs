//! Structure-aware mutations, which leave enough of an input intact for a parser to get far.

pub mod bytes;
pub mod files;
pub mod gguf;
pub mod json;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::Value;

use crate::{Bundle, Target, scratch};

/// Longer values are mostly vocabularies.
const LONGEST_FIELD: usize = 600;

/// Makes the inputs of one target.
pub struct Mutator {
    target: &'static Target,
    seeds: Vec<Vec<u8>>,
    words: Vec<String>,
    fields: Vec<(String, Value)>,
}

impl Mutator {
    pub fn new(target: &'static Target) -> Self {
        let seeds = (target.seeds)();
        let mut words: BTreeSet<_> = target.words.split(' ').map(String::from).collect();
        let mut fields = BTreeSet::new();
        for seed in &seeds {
            let files = Bundle::parse(seed)
                .files
                .into_iter()
                .map(|(_, bytes)| bytes);
            let texts = files.chain([seed[2.min(seed.len())..].into()]);
            for json in texts.filter_map(|text| serde_json::from_slice::<Value>(&text).ok()) {
                collect_fields(&json, &mut fields);
            }
        }
        words.extend(fields.iter().map(|(key, _)| key.clone()));
        let fields = fields
            .into_iter()
            .map(|(key, text)| (key, text.parse().unwrap()))
            .collect();
        Self {
            target,
            seeds,
            words: words.into_iter().collect(),
            fields,
        }
    }

    /// Adds the string literals in the parser's source, which include the keys that no seed has.
    /// The tests do without, or any edit would change their inputs.
    pub fn with_parser_dictionary(mut self) -> Self {
        let mut words = BTreeSet::from_iter(self.words);
        self.target
            .sources
            .iter()
            .for_each(|folder| collect_quoted(&scratch::in_repository(folder), &mut words));
        self.words = words.into_iter().collect();
        self
    }

    /// Inputs that the parser accepts.
    pub fn seeds(&self) -> &[Vec<u8>] {
        &self.seeds
    }

    /// `input` with one to three changes, which depend only on `seed`.
    pub fn mutate(&self, input: &[u8], seed: u64) -> Vec<u8> {
        let (mut picker, mut input) = (
            Picker {
                random: Rng::with_seed(seed),
                mutator: self,
            },
            input.to_vec(),
        );
        for _ in 0..*picker.pick(&[1, 1, 1, 2, 2, 3]) {
            (self.target.mutate)(&mut input, &mut picker);
        }
        input
    }
}

/// A seeded random generator, and the dictionary that it picks from.
pub struct Picker<'a> {
    pub random: Rng,
    mutator: &'a Mutator,
}

impl<'a> Picker<'a> {
    /// Zero if `bound` is.
    pub fn below(&mut self, bound: usize) -> usize {
        self.random.usize(..bound.max(1))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<'i, T>(&mut self, items: &'i [T]) -> &'i T {
        &items[self.below(items.len())]
    }

    pub fn word(&mut self) -> &'a str {
        self.pick::<String>(&self.mutator.words)
    }

    /// A number near `old`, or at the edge of some type or limit.
    pub fn number(&mut self, old: u64) -> u64 {
        match self.below(8) {
            0 | 1 => self.below(5) as u64,
            2 => self.below(300) as u64,
            3 => old.wrapping_add(*self.pick(&[1, u64::MAX, 32])),
            4 => *self.pick(&[old / 2, old.wrapping_mul(2), old.wrapping_mul(3)]),
            _ => {
                let power = 1u64
                    .checked_shl(*self.pick(&[6, 8, 12, 16, 20, 22, 24, 31, 32, 40, 62, 63, 64]));
                power.unwrap_or(0).wrapping_sub(self.below(2) as u64)
            }
        }
    }

    pub fn float(&mut self) -> f32 {
        *self.pick(&[
            0.0,
            -0.0,
            0.5,
            1.0,
            -1.0,
            1e-45,
            1e-30,
            1e30,
            f32::MAX,
            f32::INFINITY,
            f32::NAN,
        ])
    }
}

fn collect_fields(json: &Value, fields: &mut BTreeSet<(String, String)>) {
    json.as_array()
        .into_iter()
        .flatten()
        .for_each(|item| collect_fields(item, fields));
    for (key, value) in json
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "vocab")
    {
        fields.extend(
            Some((key.clone(), value.to_string())).filter(|(_, text)| text.len() <= LONGEST_FIELD),
        );
        collect_fields(value, fields);
    }
}

fn collect_quoted(path: &Path, words: &mut BTreeSet<String>) {
    if path.is_dir() {
        return scratch::entries(path)
            .iter()
            .for_each(|path| collect_quoted(path, words));
    }
    let source = fs::read_to_string(path).unwrap();
    let quoted = source
        .lines()
        .flat_map(|line| line.split('"').skip(1).step_by(2));
    words.extend(
        quoted
            .filter(|word| !word.contains([' ', '{']))
            .map(String::from),
    );
}
