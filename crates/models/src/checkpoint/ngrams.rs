//! Maps Qwen4's `ple` modules: their weights, their hash constants and their sharded n-gram tables.

use guanaco_quant::Tensor;
use serde_json::{Value as Json, json};

use super::Import;
use super::packed::{self, Weight};
use super::stored::Stored;
use crate::blocks::NGRAM_TABLE;
use crate::error::{Error, Result};
use crate::views;

/// What the layers so far add up to.
#[derive(Default)]
struct Tables {
    shards: Vec<Tensor>,
    /// One for each layer.
    scales: Vec<f32>,
    multipliers: Vec<u64>,
    offsets: Vec<u64>,
    sizes: Vec<u64>,
}

impl Import {
    pub fn ngrams(&mut self, layer_count: usize) -> Result {
        self.config.default_to(json!({
            "ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4,
        }));
        self.config.alias("ple_embed_dim", "hidden_size");
        // The stored constants and shards show what these lead to.
        self.config
            .ignore("seed ngram_vocab_size_base make_ngram_vocab_size_divisible_by");
        self.config
            .ignore("split_ngram_parts number_of_conv_states");
        let mut numbers = self.config.indices("ple_layer_ids")?;
        numbers.sort_unstable();
        numbers.dedup();
        if numbers
            .iter()
            .any(|number| !(1..=layer_count).contains(number))
        {
            let problem = format!("must count layers from 1 to {layer_count}");
            return Err(self.config.invalid("ple_layer_ids", problem));
        } else if numbers.is_empty() {
            self.config
                .ignore("ngram_size heads_per_ngram ple_conv_kernel_size");
            return Ok(());
        }
        self.set_counts("ple.layers", numbers.iter().map(|number| number - 1));
        let (longest, heads) = self.ngram_keys()?;
        if self.unclaimed.is_empty() {
            // A config is being checked without its tensors.
            return Ok(());
        }

        let mut tables = Tables::default();
        for layer in numbers.iter().map(|number| number - 1) {
            let module = format!("layers.{layer}.ple.");
            self.within(module.clone(), format!("blk.{layer}."), Self::ngram_weights)?;
            self.within(module + "ple_embedding.", String::new(), |import| {
                import.ngram_table(longest, heads, &mut tables)
            })?;
        }
        self.set("ple.layer_multipliers", tables.multipliers);
        self.set("ple.head_offsets", tables.offsets);
        self.set("ple.head_vocab_sizes", tables.sizes);
        let name = format!("{NGRAM_TABLE}.weight");
        self.add(views::join_rows(&name, tables.shards)?);
        if tables.scales.iter().any(|&scale| scale != 1.0) {
            let (name, dims) = (format!("{NGRAM_TABLE}.scale"), vec![tables.scales.len()]);
            self.add(Tensor::from_f32(name, dims, &tables.scales)?);
        }
        Ok(())
    }

    /// Returns the length of the longest n-gram, and a layer's count of heads.
    fn ngram_keys(&mut self) -> Result<(usize, usize)> {
        let longest = self.copy_count("ngram_size", "ple.ngram_size")?;
        let heads = (longest - 1) * self.copy_count("heads_per_ngram", "ple.heads_per_ngram")?;
        self.copy_count("ple_conv_kernel_size", "ple.conv_kernel")?;
        let width = self.config.count("ple_embed_dim")?;
        if !width.is_multiple_of(heads) {
            let problem = format!("is {width}, which does not divide among {heads} n-gram heads");
            return Err(self.config.invalid("ple_embed_dim", problem));
        }
        self.set_count("embedding_length_per_layer_input", width / heads);

        // Of a list, transformers takes the first. llama.cpp's converter stores the last.
        let end = self.config.get("eos_token_id");
        let end = end.map(|ids| ids.get(0).unwrap_or(ids));
        let end = end
            .and_then(Json::as_u64)
            .and_then(|id| u32::try_from(id).ok());
        let problem = || "must give the token that ends n-grams".into();
        let end = end.ok_or_else(|| self.config.invalid("eos_token_id", problem()))?;
        self.set("ple.eos_token_id", end);
        Ok((longest, heads))
    }

    fn ngram_weights(&mut self) -> Result {
        self.modules(&[("key_proj", "ple_key"), ("value_proj", "ple_value")])?;
        for norm in ["key", "query", "conv"] {
            let name = format!("ple_norm_{norm}.weight");
            self.parameters(&[(&format!("norm_{norm}.weight"), &name)])?;
            self.edit_values(&name, |weight| weight + 1.0)?;
        }
        self.parameters(&[("conv1d.weight", "ple_conv1d.weight")])?;
        self.reshape("ple_conv1d.weight", |kernel| {
            vec![kernel.cols(), kernel.rows()]
        })
    }

    /// transformers derives the constants from the config's `seed`, and then loads the stored ones
    /// over them.
    fn ngram_table(&mut self, longest: usize, heads: usize, tables: &mut Tables) -> Result {
        let mut constants = |name: &str, count| self.require(name, name)?.integers(count);
        let multipliers = constants("layer_multipliers", longest)?;
        let offsets = constants("ngram_heads_offsets", heads)?;
        let sizes = constants("ngram_heads_vocab_sizes", heads)?;
        let ends = offsets
            .iter()
            .zip(&sizes)
            .map(|(a, b)| a.saturating_add(*b));
        let needed = ends.max().unwrap_or(0);

        let earlier: u64 = tables.shards.iter().map(|shard| shard.rows() as u64).sum();
        let (shards, scale) = self.ngram_shards(needed)?;
        tables.shards.extend(shards);
        tables.scales.push(scale);
        tables.multipliers.extend(multipliers);
        tables
            .offsets
            .extend(offsets.iter().map(|offset| earlier + offset));
        tables.sizes.extend(sizes);
        Ok(())
    }

    /// The parts of one table, which have at least `needed` rows, and the factor that they share.
    fn ngram_shards(&mut self, needed: u64) -> Result<(Vec<Tensor>, f32)> {
        const WHOLE: &str = "ngram_embedding.weight";
        let name = format!("{NGRAM_TABLE}.weight");
        // An FP8 table has one scale, which is named as if it had no shards.
        let scale = self.take("ngram_embedding.weight_scale", &name);
        let is_whole = self.has(WHOLE);
        let (mut shards, mut rows, mut shared) = (vec![], 0, None);
        loop {
            let from = match shards.len() {
                0 if is_whole => WHOLE.into(),
                index => format!("ngram_embedding.shard_{index}.weight"),
            };
            if rows >= needed && !self.has(&from) {
                return Ok((shards, shared.unwrap_or(1.0)));
            }
            let stored = self.require(&from, &name)?;
            let Weight { tensor, factors } = self.ngram_shard(&from, &stored, scale.as_ref())?;
            if factors != [*shared.get_or_insert(factors[0])] {
                let method = format!("a scale of its own for {}", stored.name);
                return Err(Error::UnsupportedQuantisation { method });
            }
            rows += tensor.rows() as u64;
            shards.push(tensor);
        }
    }

    fn ngram_shard(
        &mut self,
        from: &str,
        stored: &Stored,
        scale: Option<&Stored>,
    ) -> Result<Weight> {
        let mut scale = scale.cloned();
        let weight = packed::unpack(stored, &stored.name, |end| {
            let own = self
                .unclaimed
                .remove(&format!("{}{from}{end}", self.scope.0));
            own.or_else(|| scale.take_if(|_| end == "_scale"))
        })?;
        match scale {
            Some(unused) => Err(unused.bad_shape("scales a table that is not FP8")),
            None => Ok(weight),
        }
    }
}
