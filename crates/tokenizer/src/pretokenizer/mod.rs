//! Splits text into the words within which byte-level BPE merges.

mod presets;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use crate::Exceeded;

pub use presets::{GPT2, NUMBER, NUMBERS, PRESETS, PUNCTUATION, Preset, QWEN2};

/// How published patterns end: white space, less its last character if something else follows. It
/// is their only look-ahead, so handling it apart lets the rest run on a finite automaton, without
/// backtracking.
pub const SPACE_RULE: &str = r"|\s+(?!\S)|\s+";

/// The large Unicode classes make many states; the default cache would thrash on mixed scripts.
const AUTOMATON_CACHE_BYTES: usize = 16 << 20;

type Emit<'a> = dyn FnMut(&str) -> Result<(), Exceeded> + 'a;

pub struct PreTokenizer {
    steps: Vec<Regex>,
}

impl PreTokenizer {
    pub fn new(preset: &Preset) -> Self {
        let compile = |pattern: &&str| {
            let patterns = pattern
                .strip_suffix(SPACE_RULE)
                .map_or(vec![*pattern], |rest| vec![rest, r"\s+"]);
            Regex::builder()
                .configure(Regex::config().hybrid_cache_capacity(AUTOMATON_CACHE_BYTES))
                .build_many(&patterns)
                .expect("the presets are valid patterns")
        };
        Self {
            steps: preset.steps.iter().map(compile).collect(),
        }
    }

    pub fn for_each_word(&self, text: &str, emit: &mut Emit<'_>) -> Result<(), Exceeded> {
        split(&self.steps, text, emit)
    }
}

/// Cuts `text` before and after each match of the first step, and gives every part to the other
/// steps.
fn split(steps: &[Regex], text: &str, emit: &mut Emit<'_>) -> Result<(), Exceeded> {
    let Some((step, later_steps)) = steps.split_first() else {
        return emit(text);
    };
    let mut position = 0;
    while position < text.len() {
        let input = Input::new(text).range(position..);
        // Most steps match everywhere, and an anchored search needs no second pass to find its
        // start.
        let Some(found) = step
            .search(&input.clone().anchored(Anchored::Yes))
            .or_else(|| step.search(&input))
        else {
            return split(later_steps, &text[position..], emit);
        };
        if found.start() > position {
            split(later_steps, &text[position..found.start()], emit)?;
        }
        position = found.end();
        if found.pattern().as_usize() == 1 && position < text.len() {
            let last_space = text.floor_char_boundary(position - 1);
            if last_space > found.start() {
                position = last_space;
            }
        }
        split(later_steps, &text[found.start()..position], emit)?;
    }
    Ok(())
}
