//! How far a model's predictions are from a base model's, in llama.cpp's layout so that scripts can read it.

use std::io::{self, Write};

use rayon::prelude::*;

use crate::cli::scoring::{Mean, Row};

const PERCENTILES: [f64; 12] = [100.0, 99.9, 99.0, 95.0, 90.0, 75.0, 50.0, 25.0, 10.0, 5.0, 1.0, 0.1];

/// Statistics over the scored tokens.
#[derive(Default)]
pub struct Divergence {
    pub surprise: Mean,
    base_surprise: Mean,
    added_surprise: Mean,
    divergence: Sample,
    /// In the probability of the text's own token, in percent.
    change: Sample,
    squared_change: Mean,
    same_top: Mean,
}

#[derive(Default)]
struct Sample {
    mean: Mean,
    values: Vec<f64>,
}

impl Sample {
    fn add(&mut self, value: f64) {
        self.mean.add(value);
        self.values.push(value);
    }

    /// From the maximum to the minimum, each with its label.
    fn percentiles(&self) -> impl Iterator<Item = (String, f64)> {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        PERCENTILES.into_iter().chain([0.0]).map(move |percent| {
            let place = percent / 100.0 * (sorted.len() - 1) as f64;
            let [below, above] = [place.floor(), place.ceil()].map(|index| sorted[index as usize]);
            let label = match percent {
                100.0 => "Maximum".into(),
                50.0 => "Median".into(),
                0.0 => "Minimum".into(),
                _ => format!("{percent:4.1}%"),
            };
            (label, below + place.fract() * (above - below))
        })
    }
}

/// Tokens to which the base gives a log-probability of `floor` or less are left out.
fn kl_divergence(base: &Row, row: &Row, floor: f64) -> f64 {
    let term = |(&base_logit, &logit): (&f32, &f32)| {
        let expected = f64::from(base_logit) - base.normaliser;
        if expected > floor { expected.exp() * (expected - (f64::from(logit) - row.normaliser)) } else { 0.0 }
    };
    base.logits.iter().zip(row.logits).map(term).sum()
}

impl Divergence {
    pub fn add(&mut self, base: &[Row], rows: &[Row], tokens: &[u32], floor: f64) {
        let pairs = base.par_iter().zip(rows);
        let divergences: Vec<_> = pairs.map(|(base, row)| kl_divergence(base, row, floor)).collect();
        for (((base, row), &token), divergence) in base.iter().zip(rows).zip(tokens).zip(divergences) {
            let (before, after) = (base.surprise(token), row.surprise(token));
            let change = 100.0 * ((-after).exp() - (-before).exp());
            self.surprise.add(after);
            self.base_surprise.add(before);
            self.added_surprise.add(after - before);
            self.divergence.add(divergence);
            self.change.add(change);
            self.squared_change.add(change * change);
            self.same_top.add(if base.top == row.top { 100.0 } else { 0.0 });
        }
    }

    pub fn show_chunk(&self, number: usize) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if number == 1 {
            let titles = ["PPL", "ln(PPL(Q)/PPL(base))", "KL Divergence"].map(|title| format!("{title:>26}"));
            writeln!(out, "chunk{}{:>22}{:>22}", titles.concat(), "Δp RMS", "Same top p")?;
        }
        write!(out, "{number:5}")?;
        for (value, error) in [self.surprise.exp(), self.added_surprise.plain(), self.divergence.mean.plain()]
        {
            write!(out, "{value:13.5} ± {error:10.5}")?;
        }
        for (value, error) in [self.squared_change.root(), self.same_top.plain()] {
            write!(out, "{value:11.3} ± {error:6.3} %")?;
        }
        writeln!(out)
    }

    pub fn show_summary(&self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let precise = |(value, error): (f64, f64)| format!("{value:10.6} ± {error:10.6}");
        let percent = |(value, error): (f64, f64)| format!("{value:6.3} ± {error:5.3} %");

        let [own, base, added] = [self.surprise, self.base_surprise, self.added_surprise].map(Mean::error);
        let correlation =
            (own * own + base * base - added * added) / (2.0 * own * base).max(f64::MIN_POSITIVE);
        let ((ppl, error), (base_ppl, base_error)) = (self.surprise.exp(), self.base_surprise.exp());
        let variance = error * error + base_error * base_error - 2.0 * correlation * error * base_error;
        writeln!(out, "\n====== Perplexity statistics ======")?;
        for (label, figure) in [
            ("Mean PPL(Q)", precise((ppl, error))),
            ("Mean PPL(base)", precise((base_ppl, base_error))),
            ("Cor(ln(PPL(Q)), ln(PPL(base)))", format!("{:6.2}%", 100.0 * correlation)),
            ("Mean ln(PPL(Q)/PPL(base))", precise(self.added_surprise.plain())),
            ("Mean PPL(Q)/PPL(base)", precise(self.added_surprise.exp())),
            ("Mean PPL(Q)-PPL(base)", precise((ppl - base_ppl, variance.max(0.0).sqrt()))),
        ] {
            writeln!(out, "{label:30}: {figure}")?;
        }

        writeln!(out, "\n====== KL divergence statistics ======")?;
        writeln!(out, "Mean    KLD: {}", precise(self.divergence.mean.plain()))?;
        for (label, value) in self.divergence.percentiles() {
            writeln!(out, "{label:7} KLD: {value:10.6}")?;
        }

        writeln!(out, "\n====== Token probability statistics ======")?;
        writeln!(out, "Mean    Δp: {}", percent(self.change.mean.plain()))?;
        for (label, value) in self.change.percentiles() {
            writeln!(out, "{label:7} Δp: {value:6.3}%")?;
        }
        writeln!(out, "RMS Δp    : {}", percent(self.squared_change.root()))?;
        writeln!(out, "Same top p: {}", percent(self.same_top.plain()))
    }
}
