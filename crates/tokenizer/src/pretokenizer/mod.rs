//! Splits text into the words within which byte-level BPE merges.

mod presets;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use crate::Exceeded;

pub use presets::{GPT2, NUMBER, NUMBERS, PRESETS, PUNCTUATION, Preset, QWEN2, QWEN35};

// Published patterns look ahead in only these three ways. Handling them apart lets the rest run on
// a finite automaton, without backtracking.

/// How most patterns end: white space, less its last character if something else follows.
pub const SPACE_RULE: &str = r"|\s+(?!\S)|\s+";
/// Digits in threes, counted from the right. No other alternative may match at a digit.
const NUMBER_RULE: &str = r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}";
/// A whole step, which cuts only in front of each run of line breaks.
pub const LINE_RULE: &str = r"(?:\r?\n)+(?!\r?\n)";

/// The large Unicode classes make many states; the default cache would thrash on mixed scripts.
const AUTOMATON_CACHE_BYTES: usize = 16 << 20;

type Emit<'a> = dyn FnMut(&str) -> Result<(), Exceeded> + 'a;

/// How a match is cut out of the text.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Whole,
    BeforeLastSpace,
    InThrees,
    OnlyInFront,
}

/// A pattern as alternatives that have no look-ahead, in order of priority.
pub fn alternatives(pattern: &str) -> Vec<(String, Cut)> {
    if pattern == LINE_RULE {
        return vec![(r"(?:\r?\n)+".into(), Cut::OnlyInFront)];
    }
    let without_spaces = pattern.strip_suffix(SPACE_RULE);
    let rest = without_spaces.unwrap_or(pattern);
    let mut alternatives = vec![(rest.replace(NUMBER_RULE, ""), Cut::Whole)];
    if rest.contains(NUMBER_RULE) {
        alternatives.push((NUMBERS.into(), Cut::InThrees));
    }
    alternatives.extend(without_spaces.map(|_| (r"\s+".into(), Cut::BeforeLastSpace)));
    alternatives
}

struct Step {
    regex: Regex,
    /// For each of its patterns.
    cuts: Vec<Cut>,
}

pub struct PreTokenizer {
    steps: Vec<Step>,
}

impl PreTokenizer {
    pub fn new(preset: &Preset) -> Self {
        let compile = |pattern: &&str| {
            let (patterns, cuts): (Vec<_>, _) = alternatives(pattern).into_iter().unzip();
            let regex = Regex::builder()
                .configure(Regex::config().hybrid_cache_capacity(AUTOMATON_CACHE_BYTES))
                .build_many(&patterns)
                .expect("the presets are valid patterns");
            Step { regex, cuts }
        };
        Self {
            steps: preset.steps.iter().map(compile).collect(),
        }
    }

    pub fn for_each_word(&self, text: &str, emit: &mut Emit<'_>) -> Result<(), Exceeded> {
        split(&self.steps, text, emit)
    }
}

/// Cuts `text` at the matches of the first step, and gives every part to the other steps.
fn split(steps: &[Step], text: &str, emit: &mut Emit<'_>) -> Result<(), Exceeded> {
    let Some((Step { regex, cuts }, later_steps)) = steps.split_first() else {
        return emit(text);
    };
    let mut part_start = 0;
    let mut cut_at = |end: usize| match std::mem::replace(&mut part_start, end) {
        start if start < end => split(later_steps, &text[start..end], emit),
        _ => Ok(()),
    };
    let mut position = 0;
    while position < text.len() {
        let input = Input::new(text).range(position..);
        // Most steps match everywhere, and an anchored search needs no second pass to find its
        // start.
        let Some(found) = regex
            .search(&input.clone().anchored(Anchored::Yes))
            .or_else(|| regex.search(&input))
        else {
            break;
        };
        cut_at(found.start())?;
        position = found.end();
        match cuts[found.pattern().as_usize()] {
            Cut::Whole => {}
            Cut::BeforeLastSpace => {
                let last_space = text.floor_char_boundary(position - 1);
                if position < text.len() && last_space > found.start() {
                    position = last_space;
                }
            }
            Cut::InThrees => {
                let digits = text[found.range()].char_indices();
                let leading = digits.clone().count() % 3;
                for (offset, _) in digits.skip(leading).step_by(3) {
                    cut_at(found.start() + offset)?;
                }
            }
            Cut::OnlyInFront => continue,
        }
        cut_at(position)?;
    }
    cut_at(text.len())
}
