//! Collects the activations that make an importance matrix.
//!
//! Load the model on an [`Observed`] backend, [`run_chunk`] each chunk, and drain the backend's
//! collector into the matrix.

mod observed;

use guanaco_engine::Caching;

pub use self::observed::Observed;
use crate::chunks::scored_positions;
use crate::{Error, Perplexity, Scorer};

/// Runs every position of a chunk through every layer, and scores it too if given a `perplexity`.
pub fn run_chunk(
    scorer: &mut Scorer,
    prompt: &[u32],
    perplexity: Option<&mut Perplexity>,
) -> Result<(), Error> {
    // The last layer runs only for the rows whose logits are requested, so request them all.
    scorer.start(prompt, 0, Caching::Off)?;
    let Some(perplexity) = perplexity else {
        return scorer.skip(prompt.len());
    };
    let scored = scored_positions(prompt.len());
    scorer.skip(scored.start)?;
    perplexity
        .nll
        .extend(scorer.nlls(&prompt[scored.start + 1..])?);
    scorer.skip(prompt.len() - scored.end)
}
