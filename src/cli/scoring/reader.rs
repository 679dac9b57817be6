//! A model that hands out its predictions for a sequence, a few rows at a time.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use guanaco::internal::{EngineSettings, OpenModel};
use guanaco_engine::{Caching, Engine, Event, Request, Task};
use guanaco_gguf::Contents;
use guanaco_placement::Devices;
use guanaco_tokenizer::Tokenizer;
use rayon::prelude::*;
use tracing::warn;

/// The probabilities of the next token.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub logits: &'a [f32],
    /// What to subtract from a logit to get a log-probability.
    pub normaliser: f64,
    /// The likeliest token.
    pub top: usize,
}

impl<'a> Row<'a> {
    pub fn of_log_probabilities(logits: &'a [f32]) -> Self {
        let higher = |best: (usize, f32), (token, &logit)| if logit > best.1 { (token, logit) } else { best };
        Self { logits, normaliser: 0.0, top: logits.iter().enumerate().fold((0, f32::MIN), higher).0 }
    }

    fn of_logits(logits: &'a [f32]) -> Self {
        let row = Self::of_log_probabilities(logits);
        let highest = logits[row.top];
        let total: f64 = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum();
        Self { normaliser: f64::from(highest) + total.ln(), ..row }
    }

    /// The negative log-probability.
    pub fn surprise(&self, token: u32) -> f64 {
        self.normaliser - f64::from(self.logits[token as usize])
    }
}

pub struct Reader {
    engine: Engine,
    /// Rows that the engine has made. Those before `taken` are handed out already.
    logits: Vec<f32>,
    taken: usize,
}

impl Reader {
    /// A number of rows to ask for at once: enough for every core, and small beside the model.
    pub const BATCH: usize = 64;

    /// `inspect` sees the model's files before any weight is loaded, so that mistakes are found early.
    pub fn load<T>(
        path: &Path,
        devices: &Devices,
        settings: &EngineSettings,
        inspect: impl FnOnce(&Contents, &Tokenizer) -> Result<T>,
    ) -> Result<(Self, Tokenizer, T)> {
        if let Some(threads) = settings.plan.threads {
            // It fails only if the pool is running already.
            let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
        }
        let (model, contents) = OpenModel::open(path)?;
        let tokenizer = Tokenizer::from_metadata(&contents.metadata)
            .with_context(|| format!("cannot load the tokenizer of {}", path.display()))?;
        if let Some(warning) = tokenizer.warning() {
            warn!("{warning}");
        }
        let found = inspect(&contents, &tokenizer)?;
        drop(contents);
        let (engine, _) = model.start(devices, settings)?;
        Ok((Self { engine, logits: vec![], taken: 0 }, tokenizer, found))
    }

    /// Begins a sequence, once all rows of the last are taken. It has a row for each position from `from` on.
    pub fn start(&mut self, tokens: &[u32], from: usize, caching: Caching) -> Result<()> {
        let request = Request { logits_from: Some(from), caching, ..Request::new(tokens.into(), Task::Read) };
        self.engine.submit(request)?;
        Ok(())
    }

    pub fn take(&mut self, count: usize) -> Result<Vec<Row<'_>>> {
        let width = self.engine.token_count();
        let logits = self.take_logits(count * width)?;
        Ok(logits.par_chunks(width).map(Row::of_logits).collect())
    }

    pub fn skip(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.take_logits(self.engine.token_count()).map(drop))
    }

    /// The surprise of each of these tokens, one to a row.
    pub fn surprises(&mut self, tokens: &[u32]) -> Result<Vec<f64>> {
        let mut surprises = vec![];
        for tokens in tokens.chunks(Self::BATCH) {
            let rows = self.take(tokens.len())?;
            surprises.extend(rows.iter().zip(tokens).map(|(row, &token)| row.surprise(token)));
        }
        Ok(surprises)
    }

    fn take_logits(&mut self, count: usize) -> Result<&[f32]> {
        while self.logits.len() < self.taken + count {
            ensure!(!self.engine.is_idle(), "this model does not predict tokens");
            self.logits.drain(..std::mem::take(&mut self.taken));
            let mut ending = Ok(());
            self.engine.step(|_, event| {
                match event {
                    Event::Logits { logits, .. } => self.logits.extend_from_slice(logits),
                    Event::Ended(result) => ending = result.map(drop),
                    _ => {}
                }
                ControlFlow::Continue(())
            });
            ending?;
        }
        self.taken += count;
        Ok(&self.logits[self.taken - count..self.taken])
    }
}
