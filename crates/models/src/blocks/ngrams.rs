//! Embeddings of hashed n-grams, which a few layers add to their residual streams. Qwen calls them
//! per-layer embeddings (PLE).
//!
//! llama.cpp allows one such layer. For more, the table and each list of hash constants hold those
//! of every layer, one after another.

use guanaco_gguf::FromValue;
use guanaco_graph::{CausalConv, NgramHash, Recurrence, Unary, Value};

use crate::error::Result;
use crate::net::Net;

pub(crate) const NGRAM_TABLE: &str = "per_layer_token_embd";
/// A layer's convolution keeps this many rows of state for each of its taps.
const MAX_NGRAM: usize = 32;
/// Of the magnitude whose root is the gate's logit.
const GATE_FLOOR: f32 = 1e-6;

#[derive(Default)]
pub(crate) struct Ngrams {
    /// The layers that have them, each with its embeddings.
    layers: Vec<(usize, Value)>,
    /// The tokens in the longest n-gram.
    longest: usize,
}

impl Ngrams {
    /// Call it before any other op. The host does the lookups, and an accelerator can then run the
    /// rest of a step without a break.
    pub fn embed(net: &mut Net) -> Result<Self> {
        if !net.keys.has("ple.layers") {
            return Ok(Self::default());
        }
        let layers: Vec<usize> = net.keys.required("ple.layers")?;
        let Some(&last) = layers.last() else {
            return Ok(Self::default());
        };
        if !layers.is_sorted_by(|a, b| a < b) || last >= net.layer_count {
            let problem = format!("must ascend, and stay below {}", net.layer_count);
            return Err(net.keys.invalid("ple.layers", problem));
        }
        let longest = net.keys.count("ple.ngram_size")?;
        if !(2..=MAX_NGRAM).contains(&longest) {
            let problem = format!("is {longest}, but must be from 2 to {MAX_NGRAM}");
            return Err(net.keys.invalid("ple.ngram_size", problem));
        }
        let heads = (longest - 1) * net.keys.count("ple.heads_per_ngram")?;
        let separator = net.keys.required("ple.eos_token_id")?;
        let multipliers: Vec<u64> = list(net, "ple.layer_multipliers", layers.len() * longest)?;
        let firsts: Vec<usize> = list(net, "ple.head_offsets", layers.len() * heads)?;
        let counts: Vec<usize> = list(net, "ple.head_vocab_sizes", layers.len() * heads)?;
        if counts.contains(&0) {
            return Err(net.keys.invalid("ple.head_vocab_sizes", "has a 0".into()));
        }
        let ranges: Vec<[usize; 2]> = firsts.into_iter().zip(counts).map(Into::into).collect();

        // The table is padded, by an amount that no key records.
        let name = format!("{NGRAM_TABLE}.weight");
        let ends = ranges
            .iter()
            .map(|[first, count]| first.saturating_add(*count));
        let rows = ends.fold(net.weights.outputs_of(&name)?, usize::max);
        let cols = net.keys.count("embedding_length_per_layer_input")?;
        let table = net.weights.tensor(&name, &[cols, rows])?;
        let scales = net.weights.scale(NGRAM_TABLE, layers.len())?;

        let embed = |(index, layer): (usize, usize)| {
            let own = &multipliers[index * longest..][..longest];
            let hash = NgramHash {
                multipliers: own.iter().map(|bits| bits.cast_signed()).collect(),
                heads: ranges[index * heads..][..heads].into(),
                separator,
            };
            let rows = net.ops.embed_ngrams(table.clone(), hash);
            let scale = scales.as_ref().map_or(1.0, |all| all[index % all.len()]);
            (layer, net.ops.scale(rows, scale))
        };
        let layers = layers.into_iter().enumerate().map(embed).collect();
        Ok(Self { layers, longest })
    }

    /// Adds the embeddings of `layer`, if it has any. Each stream takes as much of their value as
    /// it resembles its own key, along with a convolution of what it took at earlier tokens.
    pub fn inject(&self, net: &mut Net, layer: usize, streams: Value) -> Result<Value> {
        let Some(&(_, rows)) = self.layers.iter().find(|(own, _)| *own == layer) else {
            return Ok(streams);
        };
        let (width, all) = (net.width, net.ops.width(streams));
        let norm = |net: &mut Net, x, name| {
            let weight = net.weights.vector(name, &[all])?;
            net.group_norm(x, width, Some(weight))
        };
        let key = net.linear(rows, "ple_key", all)?;
        let value = net.linear(rows, "ple_value", width)?;
        let key = norm(net, key, "ple_norm_key.weight")?;
        let query = norm(net, streams, "ple_norm_query.weight")?;

        let products = net.ops.mul(key, query);
        let gate = net.ops.sum(products, 1, width);
        let gate = net.ops.scale(gate, (width as f32).sqrt().recip());
        let gate = net.ops.unary(gate, Unary::SignedSqrt(GATE_FLOOR));
        let gate = net.ops.unary(gate, Unary::Sigmoid);
        let value = net.ops.repeat(value, all / width);
        let taken = net.ops.mul(value, gate);

        let normed = norm(net, taken, "ple_norm_conv.weight")?;
        let earlier = self.convolve(net, normed)?;
        let update = net.ops.add(taken, earlier);
        Ok(net.ops.add(streams, update))
    }

    /// The taps are an n-gram apart, which is a plain convolution with zeros between them.
    fn convolve(&self, net: &mut Net, x: Value) -> Result<Value> {
        let (kernel, channels) = (net.keys.count("ple.conv_kernel")?, net.ops.width(x));
        let stored = net
            .weights
            .vector("ple_conv1d.weight", &[kernel, channels])?;
        let taps = (kernel - 1) * self.longest + 1;
        let mut weight = vec![0.0; channels * taps];
        for (spread, own) in weight.chunks_mut(taps).zip(stored.chunks(kernel)) {
            let spread = spread.iter_mut().step_by(self.longest);
            spread.zip(own).for_each(|(tap, &own)| *tap = own);
        }
        let y = net.ops.recurrent(Recurrence::CausalConv(CausalConv {
            x,
            taps,
            weight: weight.into(),
            bias: None,
        }));
        Ok(net.ops.unary(y, Unary::Silu))
    }
}

fn list<T>(net: &Net, key: &str, len: usize) -> Result<Vec<T>>
where
    Vec<T>: for<'v> FromValue<'v>,
{
    let list: Vec<T> = net.keys.required(key)?;
    if list.len() != len {
        let problem = format!("has {} entries, but should have {len}", list.len());
        return Err(net.keys.invalid(key, problem));
    }
    Ok(list)
}
