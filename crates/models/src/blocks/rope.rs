//! RoPE frequencies, with every kind of scaling folded in.

use std::f64::consts::TAU;

use guanaco_graph::{Pairing, Rope};

use crate::error::Result;
use crate::keys::Keys;
use crate::net::Net;

/// A divisor in `rope_freqs.weight` that marks a pair that is not rotated.
pub(crate) const NOT_ROTATED: f32 = 1e30;
const LOG_MULTIPLIER: &str = "rope.scaling.yarn_log_multiplier";

#[derive(Clone, Copy)]
pub(crate) struct Rotary {
    pub head_size: usize,
    pub pairing: Pairing,
    pub base: f32,
    /// The key that says how many dimensions of a head are rotated. Without it, all are.
    pub dimension_key: &'static str,
    /// Whether `rope.scaling.*` and `rope_freqs.weight` apply.
    pub scaled: bool,
}

impl Rotary {
    /// The RoPE that the plain `rope.*` keys describe.
    pub fn read(net: &Net, head_size: usize, pairing: Pairing) -> Result<Self> {
        let base = net.keys.factor("rope.freq_base")?.unwrap_or(10_000.0);
        Ok(Self {
            head_size,
            pairing,
            base,
            dimension_key: "rope.dimension_count",
            scaled: true,
        })
    }

    /// The RoPE of Gemma's sliding-window layers, which never look far enough to need scaling.
    pub fn sliding(net: &Net, head_size: usize) -> Result<Self> {
        let base = net.keys.factor("rope.freq_base_swa")?.unwrap_or(10_000.0);
        let own = "rope.dimension_count_swa";
        let has_own = net.keys.has(own) || net.keys.has("attention.key_length_swa");
        let dimension_key = if has_own { own } else { "rope.dimension_count" };
        Ok(Self {
            head_size,
            pairing: Pairing::Halves,
            base,
            dimension_key,
            scaled: false,
        })
    }

    /// Rounded as transformers rounds them, since a last-place difference grows with the position.
    pub fn frequencies(base: f32, dimensions: usize) -> Vec<f32> {
        // In f64, since `powf` in f32 differs between C libraries, and saved slots are tied to
        // these bits.
        let power = |exponent: f32| f64::from(base).powf(exponent.into()) as f32;
        (0..dimensions / 2)
            .map(|pair| power((2 * pair) as f32 / dimensions as f32).recip())
            .collect()
    }

    pub fn build(self, net: &mut Net) -> Result<Rope> {
        let Self {
            head_size, pairing, ..
        } = self;
        let stated = net.keys.has(self.dimension_key);
        let dimensions = if stated {
            net.keys.count(self.dimension_key)?
        } else {
            head_size
        };
        if dimensions > head_size || !dimensions.is_multiple_of(2) {
            let problem =
                format!("must be even and at most the head size of {head_size}, not {dimensions}");
            return Err(net.keys.invalid(self.dimension_key, problem));
        }
        let mut frequencies = Self::frequencies(self.base, dimensions);
        let mut magnitude = 1.0;
        if self.scaled {
            magnitude = self.scale(&net.keys, &mut frequencies)?;
            let divisors = net.weights.shared(|weights| {
                weights.optional_vector("rope_freqs.weight", &[dimensions / 2])
            })?;
            for (frequency, &divisor) in frequencies
                .iter_mut()
                .zip(divisors.as_deref().unwrap_or_default())
            {
                *frequency = if divisor >= NOT_ROTATED {
                    0.0
                } else {
                    *frequency / divisor
                };
            }
        }
        Ok(Rope {
            head_size,
            pairing,
            frequencies: frequencies.into(),
            magnitude,
            lag: 0,
        })
    }

    /// Applies `rope.scaling.*`, and returns the magnitude.
    fn scale(self, keys: &Keys, frequencies: &mut [f32]) -> Result<f32> {
        keys.only("rope.scaling.alpha", &[0.0])?;
        let factor = || match keys.factor("rope.scaling.factor")? {
            None => keys
                .factor("rope.scale_linear")
                .map(|factor| factor.unwrap_or(1.0)),
            Some(factor) => Ok(factor),
        };
        let magnitude = match keys.text("rope.scaling.type")?.unwrap_or("linear") {
            "none" => 1.0,
            "linear" => {
                let factor = factor()?;
                frequencies
                    .iter_mut()
                    .for_each(|frequency| *frequency /= factor);
                1.0
            }
            "yarn" => self.yarn(keys, factor()?, frequencies)?,
            other => return Err(keys.unsupported("rope.scaling.type", other)),
        };
        Ok(magnitude * keys.factor("rope.scaling.attn_factor")?.unwrap_or(1.0))
    }

    /// Scales down the low frequencies, which made few rotations in the original context, keeps the
    /// high ones, and ramps between.
    fn yarn(self, keys: &Keys, factor: f32, frequencies: &mut [f32]) -> Result<f32> {
        keys.only("rope.scaling.yarn_ext_factor", &[1.0, -1.0])?;
        let original = match keys.optional_length("rope.scaling.original_context_length")? {
            Some(length) => length,
            None => keys.length("context_length")?,
        };
        let pairs = frequencies.len() as f64;
        let pair_turning = |turns: f32| {
            pairs * (original as f64 / (f64::from(turns) * TAU)).ln() / f64::from(self.base).ln()
        };
        let mut low = pair_turning(keys.factor("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0));
        let mut high = pair_turning(keys.factor("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0));
        if keys.flag("rope.scaling.yarn_truncate")?.unwrap_or(true) {
            (low, high) = (low.floor(), high.ceil());
        }
        (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        let span = if high == low { 0.001 } else { high - low };
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f64 - low) / span).clamp(0.0, 1.0) as f32;
            *frequency = *frequency / factor * slowed + *frequency * (1.0 - slowed);
        }
        // Converters store two config keys here: `attention_factor`, which replaces the usual
        // magnitude, and `attn_factor`, which transformers ignores and which is only ever set to
        // that magnitude's inverse.
        let usual = yarn_magnitude(factor, 1.0);
        // Files keep the config's `mscale_all_dim`, but not the `mscale` that it divides. In every
        // published model that is the same in DeepSeek's family, and 1 in Mistral's.
        let implied = match (keys.factor(LOG_MULTIPLIER)?, keys.architecture) {
            (None, _) => usual,
            (Some(_), "deepseek2") => 1.0,
            (Some(strength), "mistral3") => usual / yarn_magnitude(factor, strength),
            (Some(other), _) => return Err(keys.unsupported(LOG_MULTIPLIER, other)),
        };
        let stated = keys.factor("rope.scaling.yarn_attn_factor")?;
        Ok(stated
            .filter(|stated| (stated * usual - 1.0).abs() > 1e-4)
            .unwrap_or(implied))
    }
}

pub(crate) fn yarn_magnitude(factor: f32, strength: f32) -> f32 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

/// DeepSeek's scaling gives a magnitude to whole queries and keys, rotated or not. This is what that
/// multiplies scores by. Its files store a tenth of the strength.
pub(crate) fn deepseek_score_factor(keys: &Keys) -> Result<f32> {
    let is_scaled = keys.text("rope.scaling.type")? != Some("none");
    let Some(tenth) = keys.factor(LOG_MULTIPLIER)?.filter(|_| is_scaled) else {
        return Ok(1.0);
    };
    let factor = keys.factor("rope.scaling.factor")?.unwrap_or(1.0);
    Ok(yarn_magnitude(factor, 10.0 * tenth).powi(2))
}
