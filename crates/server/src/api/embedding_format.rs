//! How an embedding is truncated, normalized and encoded.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use guanaco_engine::Pooling;
use guanaco_runtime::ModelInfo;

use super::extras::decimal;
use super::raw_json::list;
use crate::error::Result;
use crate::field::Field;

/// What llama.cpp scales the largest component to, so that all fit 16 bits.
const INT16_SCALE: f64 = 32760.0;

#[derive(Clone, Copy, PartialEq)]
enum Norm {
    MaxAbs,
    /// 1 is the taxicab norm, and 2 the Euclidean.
    P(i32),
}

pub struct EmbeddingFormat {
    dimensions: usize,
    norm: Option<Norm>,
    is_base64: bool,
    /// The engine does L2 normalization itself, before it rounds to `f32`.
    pub is_normalized_by_engine: bool,
}

impl EmbeddingFormat {
    pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<Self> {
        let dimensions = body
            .get("dimensions")
            .within(1..=model.embedding_size)?
            .unwrap_or(model.embedding_size);
        let field = body.get("embd_normalize");
        let norm = match field.or(model.defaults.embd_normalize)? {
            ..-1 => {
                return Err(field.error(
                    "must be -1 for none, 0 for the range of 16 bits, or the p of a p-norm",
                ));
            }
            // Per-token states and rank scores are never normalized, as in llama.cpp.
            _ if matches!(model.pooling, Some(Pooling::None | Pooling::Rank)) => None,
            -1 => None,
            0 => Some(Norm::MaxAbs),
            power => Some(Norm::P(power.try_into().unwrap_or(i32::MAX))),
        };
        let format = body.get("encoding_format");
        let is_base64 = match format.or("float")? {
            "float" => false,
            "base64" => true,
            _ => return Err(format.not_one_of("float or base64")),
        };
        let is_normalized_by_engine =
            norm == Some(Norm::P(2)) && dimensions == model.embedding_size;
        Ok(Self {
            dimensions,
            norm,
            is_base64,
            is_normalized_by_engine,
        })
    }

    /// As JSON.
    pub fn write(&self, mut vector: Vec<f32>) -> String {
        vector.truncate(self.dimensions);
        if let Some(norm) = self.norm.filter(|_| !self.is_normalized_by_engine) {
            norm.normalize(&mut vector);
        }
        if self.is_base64 {
            format!(
                "\"{}\"",
                STANDARD.encode(Vec::from_iter(vector.iter().flat_map(|x| x.to_le_bytes())))
            )
        } else {
            list(
                vector
                    .into_iter()
                    .map(|x| serde_json::Value::from(decimal(x))),
            )
        }
    }
}

impl Norm {
    fn normalize(self, vector: &mut [f32]) {
        let magnitudes = vector.iter().map(|x| f64::from(x.abs()));
        let largest = magnitudes.clone().fold(0.0, f64::max);
        let length = match self {
            Self::MaxAbs => largest / INT16_SCALE,
            // Relative to the largest, so that no power overflows.
            Self::P(p) => {
                largest
                    * magnitudes
                        .map(|x| (x / largest).powi(p))
                        .sum::<f64>()
                        .powf(1.0 / f64::from(p))
            }
        };
        if length > 0.0 {
            vector
                .iter_mut()
                .for_each(|x| *x = (f64::from(*x) / length) as f32);
        }
    }
}
