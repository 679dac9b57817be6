//! A model with random weights: writing it, and counting the work that a token takes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use fastrand::Rng;
use guanaco_gguf::{Metadata, TensorInfo, Value, Writer};
use guanaco_quant::WeightType::{self, F32, NVFP4};

use crate::Result;

/// Quantising is slow, so a tensor's blocks are drawn from a pool of this many values.
const POOL_VALUES: usize = 1 << 16;
const F16_BYTES: usize = 2;

struct Tensor {
    info: TensorInfo,
    mean: f32,
    deviation: f32,
    /// The fraction of it that one token is multiplied by.
    used: f64,
}

pub struct Model {
    pub name: &'static str,
    pub description: &'static str,
    pub vocab_size: usize,
    architecture: &'static str,
    metadata: Metadata,
    tensors: Vec<Tensor>,
    /// Over all layers, the values in one position's queries, and in its keys and values.
    query_values: usize,
    cached_values: usize,
    /// Over all layers, the f32 values of recurrent state.
    state_values: usize,
}

impl Model {
    pub fn new(
        name: &'static str,
        description: &'static str,
        architecture: &'static str,
        vocab_size: usize,
    ) -> Self {
        let mut model = Self {
            name,
            description,
            vocab_size,
            architecture,
            metadata: Metadata::new(),
            tensors: vec![],
            query_values: 0,
            cached_values: 0,
            state_values: 0,
        };
        model.metadata.set("general.architecture", architecture);
        // Benchmarks pass token IDs, and this is how llama.cpp is told that there is no tokenizer.
        model.metadata.set("tokenizer.ggml.model", "none");
        model.set_counts(&[("vocab_size", vocab_size), ("context_length", 1 << 17)]);
        model
    }

    /// `key` is without the architecture's prefix.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let key = format!("{}.{key}", self.architecture);
        self.metadata.set(key, value);
    }

    pub fn set_counts(&mut self, counts: &[(&str, usize)]) {
        for &(key, count) in counts {
            self.set(key, count as u32);
        }
    }

    fn add(&mut self, name: String, ty: WeightType, dims: &[usize], mean: f32, deviation: f32) {
        let dims = dims.into();
        self.tensors.push(Tensor {
            info: TensorInfo { name, ty, dims },
            mean,
            deviation,
            used: 0.0,
        });
    }

    /// A small F32 tensor whose values are all the same.
    pub fn constant(&mut self, name: String, dims: &[usize], value: f32) {
        self.add(name, F32, dims, value, 0.0);
    }

    pub fn embeddings(&mut self, ty: WeightType, width: usize, deviation: f32) {
        let dims = [width, self.vocab_size];
        self.add("token_embd.weight".into(), ty, &dims, 0.0, deviation);
    }

    /// `dims` starts with the inputs. The outputs have `gain` times their deviation.
    pub fn matrix(&mut self, stem: &str, ty: WeightType, dims: &[usize], gain: f32) {
        self.experts(stem, ty, dims, gain, 1.0);
    }

    /// Matrices of which a token uses the fraction `used`.
    pub fn experts(&mut self, stem: &str, ty: WeightType, dims: &[usize], gain: f32, used: f64) {
        let mut deviation = gain / (dims[0] as f32).sqrt();
        if ty == NVFP4 {
            // Its blocks' 8-bit scales are too coarse for small weights.
            self.constant(format!("{stem}.scale"), &[1], deviation);
            deviation = 1.0;
        }
        self.add(format!("{stem}.weight"), ty, dims, 0.0, deviation);
        if let Some(tensor) = self.tensors.last_mut() {
            tensor.used = used;
        }
    }

    pub fn count_attention(&mut self, heads: usize, kv_heads: usize, head_size: usize) {
        self.query_values += heads * head_size;
        self.cached_values += 2 * kv_heads * head_size;
    }

    pub fn count_state(&mut self, values: usize) {
        self.state_values += values;
    }

    /// The weights and an F16 KV cache of `depth` positions.
    pub fn resident_bytes(&self, depth: usize) -> f64 {
        let weights: f64 = self.tensors.iter().map(Tensor::bytes).sum();
        weights + self.cache_bytes(depth)
    }

    fn cache_bytes(&self, depth: usize) -> f64 {
        (F16_BYTES * self.cached_values * depth) as f64
    }

    /// What decoding a token must move: the weights that it uses, the KV cache, and the recurrent
    /// state in both directions.
    pub fn decode_bytes(&self, depth: usize) -> f64 {
        let weights = self.tensors.iter().map(|each| each.used * each.bytes());
        let state = 2 * F32.block_bytes() * self.state_values;
        weights.sum::<f64>() + self.cache_bytes(depth) + state as f64
    }

    /// The FLOPs of the matmuls and attention for one token of a prompt. The output head is left
    /// out, since only the last token reaches it.
    pub fn prefill_flops(&self, depth: usize) -> f64 {
        let in_layers = self
            .tensors
            .iter()
            .filter(|each| each.info.name.starts_with("blk."));
        let weights: f64 = in_layers.map(|each| each.used * each.values() as f64).sum();
        2.0 * (weights + (2 * self.query_values * depth) as f64)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let infos = Vec::from_iter(self.tensors.iter().map(|tensor| tensor.info.clone()));
        let mut writer = Writer::create(path, &self.metadata, &infos)?;
        let (mut random, mut pools) = (Rng::with_seed(1), HashMap::new());
        for tensor in &self.tensors {
            let TensorInfo { ty, dims, .. } = &tensor.info;
            let key = (ty.name(), tensor.mean.to_bits(), tensor.deviation.to_bits());
            let pool = match pools.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(tensor.pool(&mut random)?),
            };
            let (block, mut row) = (ty.block_bytes(), vec![]);
            for _ in 0..tensor.values() / dims[0] {
                row.clear();
                for _ in 0..dims[0] / ty.block_values() {
                    let start = block * random.usize(..pool.len() / block);
                    row.extend_from_slice(&pool[start..][..block]);
                }
                writer.write(&row)?;
            }
        }
        Ok(writer.finish()?)
    }
}

impl Tensor {
    fn values(&self) -> usize {
        self.info.dims.iter().product()
    }

    fn bytes(&self) -> f64 {
        let ty = self.info.ty;
        (self.values() / ty.block_values() * ty.block_bytes()) as f64
    }

    /// Blocks of uniformly distributed values. Each has its negative in the pool, or the pool's
    /// mean would be common to all rows, and wide layers would amplify it.
    fn pool(&self, random: &mut Rng) -> Result<Vec<u8>> {
        let (ty, reach) = (self.info.ty, 3f32.sqrt() * self.deviation);
        let noise = Vec::from_iter((0..POOL_VALUES / 2).map(|_| 2.0 * random.f32() - 1.0));
        let values = [reach, -reach]
            .into_iter()
            .flat_map(|reach| noise.iter().map(move |noise| self.mean + reach * noise));
        let mut blocks = vec![0; POOL_VALUES / ty.block_values() * ty.block_bytes()];
        guanaco_quant::quantise(ty, &Vec::from_iter(values), None, &mut blocks)?;
        Ok(blocks)
    }
}
