//! Benchmarks in which a model picks the likeliest of several texts. Tasks are drawn and scored as
//! llama.cpp does it.

mod formats;

use guanaco_engine::Caching;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use rand_mt::Mt;

pub use self::formats::{Question, binary, hellaswag, winogrande};
use crate::{Error, Mean, Scorer};

/// With no more tokens than this from the gap on, the options are scored along with the ending.
const SHORT_ENDING: usize = 3;
/// Half the width of a 95% confidence interval, in standard deviations.
const Z_95: f64 = 1.959_964;

/// How a drawn task leaves the list, which decides what later draws get.
#[derive(Clone, Copy)]
pub enum Removal {
    /// The later tasks move up, as in llama.cpp's HellaSwag.
    Shift,
    /// The last task takes its place, as in llama.cpp's other benchmarks.
    Swap,
}

/// Draws `count` tasks with llama.cpp's generator and seed. Zero takes all.
pub fn draw(mut all: Vec<Question>, count: usize, removal: Removal) -> Vec<Question> {
    if !(1..all.len()).contains(&count) {
        return all;
    }
    let mut random = Mt::new(1);
    let draw = |_| {
        let index = ((u64::from(random.next_u32()) * all.len() as u64) >> 32) as usize;
        match removal {
            Removal::Shift => all.remove(index),
            Removal::Swap => all.swap_remove(index),
        }
    };
    (0..count).map(draw).collect()
}

/// The running score of a benchmark, in percent.
#[derive(Default)]
pub struct Score {
    pub accuracy: Mean,
    /// The accuracy of guessing at random.
    pub chance: Mean,
    tasks: u32,
}

impl Score {
    pub fn add_task(
        &mut self,
        scorer: &mut Scorer,
        tokenizer: &Tokenizer,
        question: &Question,
    ) -> Result<(), Error> {
        let picked = pick(question, scorer, tokenizer)?;
        self.accuracy.add(if question.options[picked].is_correct {
            100.0
        } else {
            0.0
        });
        self.chance.add(100.0 / question.options.len() as f64);
        self.tasks += 1;
        Ok(())
    }

    /// The 95% Wilson interval of the accuracy.
    pub fn confidence_interval(&self) -> [f64; 2] {
        wilson_interval(self.accuracy.value() / 100.0, self.tasks).map(|end| 100.0 * end)
    }
}

impl Question {
    /// The tokens of the whole text with each option.
    pub fn sequences(&self, tokenizer: &Tokenizer) -> Vec<Vec<u32>> {
        let ending = self.ending.as_deref().unwrap_or_default();
        let whole = |option: &formats::Choice| encode(tokenizer, &[&option.text, ending].concat());
        self.options.iter().map(whole).collect()
    }
}

fn encode(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    let options = EncodeOptions {
        add_special: true,
        parse_special: false,
    };
    tokenizer.encode(text, options)
}

/// The option with the lowest mean negative log-likelihood over the scored tokens.
fn pick(question: &Question, scorer: &mut Scorer, tokenizer: &Tokenizer) -> Result<usize, Error> {
    let (ending, sequences) = (&question.ending, question.sequences(tokenizer));
    let is_shared = |at: &usize| {
        sequences
            .iter()
            .all(|tokens| tokens.get(*at) == Some(&sequences[0][*at]))
    };
    let shared = (0..sequences[0].len()).take_while(is_shared).count();
    let skips_options = ending.is_some()
        && sequences
            .iter()
            .all(|tokens| tokens.len() - shared > SHORT_ENDING);

    let mut best = (0, f64::INFINITY);
    for (index, (tokens, option)) in sequences.iter().zip(&question.options).enumerate() {
        if tokens.len() < 2 {
            return Err(Error::OptionTooShort { number: index + 1 });
        }
        let start = if skips_options {
            encode(tokenizer, &option.text).len()
        } else {
            shared
        }
        .clamp(1, tokens.len() - 1);
        // The last token of a Winogrande sentence is its full stop.
        let end = tokens.len() - usize::from(ending.is_some() && tokens.len() - start > 1);
        scorer.start(&tokens[..end - 1], start - 1, Caching::ReadWrite)?;
        let nll = scorer.nlls(&tokens[start..end])?.iter().sum::<f64>() / (end - start) as f64;
        if nll < best.1 {
            best = (index, nll);
        }
    }
    Ok(best.0)
}

fn wilson_interval(rate: f64, count: u32) -> [f64; 2] {
    let z2_over_n = Z_95 * Z_95 / f64::from(count);
    let spread = (z2_over_n * (rate * (1.0 - rate) + z2_over_n / 4.0)).sqrt();
    [-spread, spread].map(|offset| (rate + z2_over_n / 2.0 + offset) / (1.0 + z2_over_n))
}
