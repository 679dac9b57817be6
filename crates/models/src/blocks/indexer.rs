//! The indexer of Qwen's sparse attention (QSA), which picks the blocks of positions that a token
//! attends to.

use guanaco_graph::{CausalConv, KvCache, PickBlocks, Picks, Recurrence, Rope, Value};

use crate::error::Result;
use crate::net::Net;

const RATIOS: &str = "attention.compress_ratios";
/// A sequence keeps this many keys, less one, in each layer's recurrent state.
const MAX_BLOCK: usize = 256;
/// That of every published model.
const USUAL_BLOCK: usize = 4;

pub(crate) struct Indexer {
    /// The positions per block, where the file gives no layer any.
    assumed_block: Option<usize>,
}

impl Indexer {
    /// llama.cpp's converter writes a ratio of 0 for each layer that the config calls
    /// `indexed_attention`, as transformers now does. Only an MTP layer then has the right one.
    pub fn read(net: &mut Net) -> Result<Self> {
        let ratios: Vec<usize> = match net.keys.is_array(RATIOS) {
            true => net.keys.required(RATIOS)?,
            false => vec![net.keys.optional_count(RATIOS)?.unwrap_or(0)],
        };
        let has_tensors = |layer| {
            net.weights
                .has(&format!("blk.{layer}.indexer.k_proj.weight"))
        };
        let assumed_block = match ratios.iter().position(|&ratio| ratio > 0) {
            Some(layer) if layer < net.layer_count => None,
            Some(draft) => Some(ratios[draft]),
            None if (0..net.layer_count).any(has_tensors) => {
                let key = format!("{}.{RATIOS}", net.keys.architecture);
                net.warnings.push(format!(
                    "{key} lacks the indexer's block size, so the usual {USUAL_BLOCK} is assumed; \
                     if indexer_compress_ratio is another, give --override-kv {key}=int:N"
                ));
                Some(USUAL_BLOCK)
            }
            None => None,
        };
        Ok(Self { assumed_block })
    }

    /// `None` if the layer attends to everything. `rope` is that of its attention.
    pub fn pick(&self, net: &mut Net, x: Value, rope: Option<&Rope>) -> Result<Option<Picks>> {
        let Some(block) = net.keys.optional_count(RATIOS)?.or(self.assumed_block) else {
            net.weights.ignore_all("indexer.");
            return Ok(None);
        };
        let budget = net.keys.count("attention.indexer.top_k")?;
        if block > MAX_BLOCK || !budget.is_multiple_of(block) {
            let problem = format!(
                "is {block}, but must divide the budget of {budget} and be at most {MAX_BLOCK}"
            );
            return Err(net.keys.invalid(RATIOS, problem));
        }
        let heads = net.keys.count("attention.indexer.head_count")?;
        let size = net.keys.count("attention.indexer.key_length")?;
        let rotated = rope.map_or(0, |rope| 2 * rope.frequencies.len());
        if size < rotated {
            let problem = format!("is {size}, but RoPE rotates {rotated} values");
            return Err(net.keys.invalid("attention.indexer.key_length", problem));
        }

        let query = net.linear(x, "indexer.q_proj", heads * size)?;
        let key = net.linear(x, "indexer.k_proj", size)?;
        // Every position gets the key of a block that would end there: the mean of its keys, rotated
        // as its first. So a step needs no knowledge of where blocks begin.
        let key = net.ops.recurrent(Recurrence::CausalConv(CausalConv {
            x: key,
            taps: block,
            weight: vec![(block as f32).recip(); size * block].into(),
            bias: None,
        }));
        let mut position = |x, norm, lag| -> Result<Value> {
            let x = net.head_norm(x, norm, size)?;
            let own = |rope: &Rope| Rope {
                head_size: size,
                lag,
                ..rope.clone()
            };
            Ok(rope.map_or(x, |rope| net.ops.rope(x, own(rope))))
        };
        let query = position(query, "indexer.q_norm", 0)?;
        let key = position(key, "indexer.k_norm", block - 1)?;
        let cache = net.ops.cache(KvCache {
            heads: 1,
            key_size: size,
            value_size: 0,
            window: None,
        });
        Ok(Some(net.ops.pick_blocks(PickBlocks {
            query,
            key,
            cache,
            block,
            count: budget / block,
        })))
    }
}
