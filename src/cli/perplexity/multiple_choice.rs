//! The flags and output of the multiple-choice benchmarks.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use guanaco_eval::multiple_choice::{self, Question, Removal, Score};

use super::ModelSetup;
use crate::cli::scoring::load_scorer;
use crate::cli::text_file;

const KL_FLAGS: [&str; 4] = [
    "kl_divergence",
    "kl_divergence_base",
    "base_model",
    "base_device",
];

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Benchmarks")]
pub struct ChoiceArgs {
    /// Score the HellaSwag tasks in -f
    #[arg(long, group = "benchmark", conflicts_with_all = KL_FLAGS)]
    hellaswag: bool,
    /// How many to draw; 0 takes all
    #[arg(long, value_name = "N", default_value_t = 400)]
    hellaswag_tasks: usize,
    /// Score the Winogrande tasks in -f
    #[arg(long, group = "benchmark", conflicts_with_all = KL_FLAGS)]
    winogrande: bool,
    /// How many to draw; 0 takes all
    #[arg(long, value_name = "N", default_value_t = 0)]
    winogrande_tasks: usize,
    /// Score the tasks in -f, a binary file of ARC, MMLU or TruthfulQA
    #[arg(long, group = "benchmark", conflicts_with_all = KL_FLAGS)]
    multiple_choice: bool,
    /// How many to draw; 0 takes all
    #[arg(long, value_name = "N", default_value_t = 0)]
    multiple_choice_tasks: usize,
}

impl ChoiceArgs {
    pub fn is_given(&self) -> bool {
        self.hellaswag || self.winogrande || self.multiple_choice
    }

    pub(super) fn run(&self, file: &Path, setup: &ModelSetup) -> Result<()> {
        let questions = self
            .questions(file)
            .with_context(|| format!("cannot use {}", file.display()))?;
        let ModelSetup {
            path,
            devices,
            settings,
        } = setup;
        let (mut scorer, tokenizer, ()) =
            load_scorer(path, devices, settings, |model, _, tokenizer| {
                let sequences = questions
                    .iter()
                    .flat_map(|question| question.sequences(tokenizer));
                model.limit_sequences(sequences.map(|tokens| tokens.len()).max().unwrap_or(0));
                Ok(())
            })?;
        let mut out = io::stdout().lock();
        writeln!(out, "task\tacc_norm\t95% confidence interval")?;
        let mut score = Score::default();
        for (number, question) in (1..).zip(&questions) {
            score
                .add_task(&mut scorer, &tokenizer, question)
                .with_context(|| format!("task {number}"))?;
            let [low, high] = score.confidence_interval();
            writeln!(
                out,
                "{number}\t{:.8}%\t[{low:.4}%, {high:.4}%]",
                score.accuracy.value()
            )?;
        }
        let label = match self.winogrande {
            true => format!("Final Winogrande score({} tasks)", questions.len()),
            false => "Final result".into(),
        };
        writeln!(out, "\nRandom chance: {:.4}", score.chance.value())?;
        Ok(writeln!(
            out,
            "{label}: {:.4} +/- {:.4}",
            score.accuracy.value(),
            score.accuracy.error()
        )?)
    }

    fn questions(&self, file: &Path) -> Result<Vec<Question>> {
        let (all, count, removal) = if self.hellaswag {
            (
                multiple_choice::hellaswag(&text_file::read(file)?)?,
                self.hellaswag_tasks,
                Removal::Shift,
            )
        } else if self.winogrande {
            (
                multiple_choice::winogrande(&text_file::read(file)?)?,
                self.winogrande_tasks,
                Removal::Swap,
            )
        } else {
            (
                multiple_choice::binary(&text_file::read_bytes(file)?)?,
                self.multiple_choice_tasks,
                Removal::Swap,
            )
        };
        ensure!(!all.is_empty(), "it has no tasks");
        Ok(multiple_choice::draw(all, count, removal))
    }
}
