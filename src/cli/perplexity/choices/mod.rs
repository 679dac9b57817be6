//! Benchmarks in which a model picks the likeliest of several texts. Tasks are drawn and scored as llama.cpp
//! does it, so that figures compare.

mod files;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use guanaco_engine::Caching;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use rand_mt::Mt;

use self::files::Question;
use super::Subject;
use crate::cli::scoring::{Mean, Reader};
use crate::cli::text_file;

/// With no more tokens than this from the gap on, the options are scored along with the ending.
const SHORT_ENDING: usize = 3;
const COMPARING: [&str; 4] = ["kl_divergence", "kl_divergence_base", "base_model", "base_device"];
/// The width of a 95% confidence interval, in standard deviations on each side.
const CONFIDENCE: f64 = 1.959_964;

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Benchmarks")]
pub struct ChoiceArgs {
    /// Score the HellaSwag tasks in -f
    #[arg(long, group = "benchmark", conflicts_with_all = COMPARING)]
    hellaswag: bool,
    /// How many to draw; 0 takes all
    #[arg(long, value_name = "N", default_value_t = 400)]
    hellaswag_tasks: usize,
    /// Score the Winogrande tasks in -f
    #[arg(long, group = "benchmark", conflicts_with_all = COMPARING)]
    winogrande: bool,
    /// How many to draw; 0 takes all
    #[arg(long, value_name = "N", default_value_t = 0)]
    winogrande_tasks: usize,
    /// Score the tasks in -f, a binary file of ARC, MMLU or TruthfulQA
    #[arg(long, group = "benchmark", conflicts_with_all = COMPARING)]
    multiple_choice: bool,
    /// How many to draw; 0 takes all
    #[arg(long, value_name = "N", default_value_t = 0)]
    multiple_choice_tasks: usize,
}

impl ChoiceArgs {
    pub fn is_given(&self) -> bool {
        self.hellaswag || self.winogrande || self.multiple_choice
    }

    pub(super) fn run(&self, file: &Path, subject: &Subject) -> Result<()> {
        let questions = self.questions(file).with_context(|| format!("cannot use {}", file.display()))?;
        let (mut reader, tokenizer, ()) = subject.load(|_| Ok(()))?;
        let mut out = io::stdout().lock();
        writeln!(out, "task\tacc_norm\t95% confidence interval")?;
        let (mut accuracy, mut chance) = (Mean::default(), Mean::default());
        for (number, question) in (1..).zip(&questions) {
            let picked = pick(question, &mut reader, &tokenizer).with_context(|| format!("task {number}"))?;
            accuracy.add(if question.options[picked].is_right { 100.0 } else { 0.0 });
            chance.add(100.0 / question.options.len() as f64);
            let [low, high] = wilson_interval(accuracy.value() / 100.0, number).map(|end| 100.0 * end);
            writeln!(out, "{number}\t{:.8}%\t[{low:.4}%, {high:.4}%]", accuracy.value())?;
        }
        let label = match self.winogrande {
            true => format!("Final Winogrande score({} tasks)", questions.len()),
            false => "Final result".into(),
        };
        writeln!(out, "\nRandom chance: {:.4}", chance.value())?;
        Ok(writeln!(out, "{label}: {:.4} +/- {:.4}", accuracy.value(), accuracy.error())?)
    }

    fn questions(&self, file: &Path) -> Result<Vec<Question>> {
        let (mut all, wanted) = if self.hellaswag {
            (files::hellaswag(&text_file::read(file)?)?, self.hellaswag_tasks)
        } else if self.winogrande {
            (files::winogrande(&text_file::read(file)?)?, self.winogrande_tasks)
        } else {
            (files::multiple_choice(&text_file::read_bytes(file)?)?, self.multiple_choice_tasks)
        };
        ensure!(!all.is_empty(), "it has no tasks");
        if !(1..all.len()).contains(&wanted) {
            return Ok(all);
        }
        let mut random = Mt::new(1);
        let draw = |_| {
            let index = ((u64::from(random.next_u32()) * all.len() as u64) >> 32) as usize;
            if self.hellaswag { all.remove(index) } else { all.swap_remove(index) }
        };
        Ok((0..wanted).map(draw).collect())
    }
}

/// The option with the least mean surprise over the tokens that are scored.
fn pick(question: &Question, reader: &mut Reader, tokenizer: &Tokenizer) -> Result<usize> {
    let encode =
        |text: &str| tokenizer.encode(text, EncodeOptions { add_special: true, parse_special: false });
    let ending = question.ending.as_deref();
    let whole = |option: &files::Choice| encode(&[&option.text, ending.unwrap_or_default()].concat());
    let sequences: Vec<_> = question.options.iter().map(whole).collect();
    let is_shared = |at: &usize| sequences.iter().all(|tokens| tokens.get(*at) == Some(&sequences[0][*at]));
    let shared = (0..sequences[0].len()).take_while(is_shared).count();
    let skips_options =
        ending.is_some() && sequences.iter().all(|tokens| tokens.len() - shared > SHORT_ENDING);

    let mut best = (0, f64::INFINITY);
    for (index, (tokens, option)) in sequences.iter().zip(&question.options).enumerate() {
        ensure!(tokens.len() > 1, "option {} is too short to score", index + 1);
        let start =
            if skips_options { encode(&option.text).len() } else { shared }.clamp(1, tokens.len() - 1);
        // The last token of a Winogrande sentence is its full stop.
        let end = tokens.len() - usize::from(ending.is_some() && tokens.len() - start > 1);
        reader.start(&tokens[..end - 1], start - 1, Caching::ReadWrite)?;
        let surprise = reader.surprises(&tokens[start..end])?.iter().sum::<f64>() / (end - start) as f64;
        if surprise < best.1 {
            best = (index, surprise);
        }
    }
    Ok(best.0)
}

fn wilson_interval(rate: f64, count: u32) -> [f64; 2] {
    let pull = CONFIDENCE * CONFIDENCE / f64::from(count);
    let spread = (pull * (rate * (1.0 - rate) + pull / 4.0)).sqrt();
    [-spread, spread].map(|offset| (rate + pull / 2.0 + offset) / (1.0 + pull))
}
