//! Reads `prism.hadamard.*`, which lists the weights that are stored rotated, as in Ternary
//! Bonsai 2.
//!
//! The graph's builder applies the rotations by tensor name, so no architecture takes part.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use guanaco_gguf::{FromValue, Metadata};
use guanaco_graph::{Graph, Op, Rotation, Vector};

use crate::error::{Error, Result};
use crate::net::Net;

pub(crate) const PREFIX: &str = "prism.hadamard.";
pub(crate) const TRANSFORM: &str = "normalized-sylvester-walsh-hadamard";
pub(crate) const AXIS: &str = "input-last-dimension";
const KEYS: &str =
    "version block_size transform axis sign_mode sign_widths sign_values weight_names
    inverse_weight_names tied_output gdn_v_grouped";
/// The modules of a layer that may be rotated. Every architecture multiplies their rows as stored.
const MODULES: &str = "attn_q attn_k attn_v attn_qkv attn_gate attn_qkv_gate attn_output ssm_out
    ffn_gate ffn_up ffn_down ffn_gate_exps ffn_up_exps ffn_down_exps ffn_gate_up_exps
    ffn_gate_shexp ffn_up_shexp ffn_down_shexp";
const TABLE: &str = "token_embd.weight";
const HEAD: &str = "output.weight";

pub(crate) struct RotatedWeights<'a> {
    /// The embedding table included.
    names: Vec<&'a str>,
    block: usize,
    /// By the length of a weight's rows. `None` if all signs are 1.
    signs: Option<HashMap<usize, Vector>>,
    has_tied_head: bool,
    /// Whether `ssm_out` has the value heads of each key head together, as a checkpoint does.
    has_grouped_heads: bool,
}

impl<'a> RotatedWeights<'a> {
    /// Checks the keys against each other. `None` if there are none.
    pub fn read(metadata: &'a Metadata) -> Result<Option<Self>> {
        let own = || {
            metadata
                .iter()
                .filter_map(|(key, _)| key.strip_prefix(PREFIX))
        };
        if own().next().is_none() {
            return Ok(None);
        } else if let Some(name) = own().find(|name| !is_among(KEYS, name)) {
            return Err(invalid(
                name,
                "is not one that is known for rotated weights".into(),
            ));
        }
        let version: u32 = required(metadata, "version")?;
        if !matches!(version, 1 | 2) {
            return Err(unsupported("version", version));
        }
        for (name, known) in [("transform", TRANSFORM), ("axis", AXIS)] {
            let stated: &str = required(metadata, name)?;
            if stated != known {
                return Err(unsupported(name, stated));
            }
        }
        let block: usize = required(metadata, "block_size")?;
        if !block.is_power_of_two() {
            return Err(invalid(
                "block_size",
                format!("is {block}, not a power of two"),
            ));
        }
        let flag = |name| metadata.optional(&key(name)).map(|flag| flag == Some(true));
        let rotated = Self {
            names: read_names(metadata)?,
            block,
            signs: read_signs(metadata)?,
            has_tied_head: flag("tied_output")?,
            has_grouped_heads: flag("gdn_v_grouped")?,
        };
        if rotated.has_tied_head != (version == 2) {
            return Err(invalid(
                "tied_output",
                "must be true in version 2, and only there".into(),
            ));
        }
        Ok(Some(rotated))
    }

    pub fn declare(&self, net: &mut Net) -> Result {
        if self.has_tied_head != (self.names.contains(&TABLE) && !net.weights.has(HEAD)) {
            let problem =
                format!("must be true if {TABLE} is rotated and is the head, and only then");
            return Err(invalid("tied_output", problem));
        }
        let mut shared: HashMap<(usize, bool), Arc<Rotation>> = HashMap::new();
        for name in self.outside_drafts(net.layer_count) {
            let width = net.weights.inputs_of(name)?;
            let is_grouped = self.has_grouped_heads && name.ends_with(".ssm_out.weight");
            let rotation = match shared.get(&(width, is_grouped)) {
                Some(rotation) => rotation.clone(),
                None => Arc::new(Rotation {
                    order: is_grouped
                        .then(|| grouped_order(net, width))
                        .transpose()?
                        .flatten(),
                    ..self.rotation(name, width)?
                }),
            };
            net.ops.declare_rotated(name, rotation.clone());
            shared.insert((width, is_grouped), rotation);
        }
        Ok(())
    }

    /// Refuses a rotated weight that `graph` does not use under its own name, since that use would
    /// have gone without the rotation.
    pub fn check_applied(&self, graph: &Graph, layers: usize) -> Result {
        let weights = graph.nodes().iter().filter_map(|node| match &node.op {
            Op::MatMul { matrix, .. } | Op::ExpertMatMul { matrix, .. } => {
                Some(matrix.tensor.name())
            }
            Op::Embed { table, .. } => Some(table.name()),
            _ => None,
        });
        let applied: HashSet<_> = weights.collect();
        match self
            .outside_drafts(layers)
            .find(|name| !applied.contains(name))
        {
            Some(name) => Err(cannot_rotate("weight_names", name)),
            None => Ok(()),
        }
    }

    fn outside_drafts(&self, layers: usize) -> impl Iterator<Item = &'a str> {
        let is_run = move |name: &&str| in_layer(name).is_none_or(|(layer, _)| layer < layers);
        self.names.iter().copied().filter(is_run)
    }

    fn rotation(&self, name: &str, width: usize) -> Result<Rotation> {
        let block = self.block;
        if !width.is_multiple_of(block) {
            let problem = format!("is {block}, which does not divide the {width} inputs of {name}");
            return Err(invalid("block_size", problem));
        }
        let lacking = || {
            invalid(
                "sign_widths",
                format!("lacks {width}, the inputs of {name}"),
            )
        };
        let signs = self.signs.as_ref();
        let signs = signs.map(|signs| signs.get(&width).cloned().ok_or_else(lacking));
        Ok(Rotation {
            order: None,
            signs: signs.transpose()?,
            block,
        })
    }
}

fn read_names(metadata: &Metadata) -> Result<Vec<&str>> {
    let matrices: &[String] = required(metadata, "weight_names")?;
    let tables = metadata.optional::<&[String]>(&key("inverse_weight_names"))?;
    let tables = tables.unwrap_or_default();
    let is_matrix = |name: &str| {
        name == HEAD || in_layer(name).is_some_and(|(_, module)| is_among(MODULES, module))
    };
    if let Some(name) = matrices.iter().find(|name| !is_matrix(name)) {
        return Err(cannot_rotate("weight_names", name));
    } else if let Some(name) = tables.iter().find(|name| *name != TABLE) {
        return Err(cannot_rotate("inverse_weight_names", name));
    } else if matrices.is_empty() {
        return Err(invalid("weight_names", "is empty".into()));
    }
    let names: Vec<_> = matrices.iter().chain(tables).map(String::as_str).collect();
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(**name)) {
        Some(name) => Err(invalid("weight_names", format!("lists {name} twice"))),
        None => Ok(names),
    }
}

/// `sign_values` has a vector for each of `sign_widths`, one after another.
fn read_signs(metadata: &Metadata) -> Result<Option<HashMap<usize, Vector>>> {
    match required(metadata, "sign_mode")? {
        "explicit" => {}
        "identity" => {
            // They have no effect in this mode. Reading them says so.
            for name in ["sign_widths", "sign_values"] {
                metadata.get(&key(name));
            }
            return Ok(None);
        }
        other => return Err(unsupported("sign_mode", other)),
    }
    let widths: Vec<usize> = required(metadata, "sign_widths")?;
    let values: Vec<i32> = required(metadata, "sign_values")?;
    if let Some(value) = values.iter().find(|value| !matches!(value, 1 | -1)) {
        return Err(invalid(
            "sign_values",
            format!("has {value}, which is not 1 or -1"),
        ));
    }
    let total = widths
        .iter()
        .fold(0, |sum, &width| width.saturating_add(sum));
    if total != values.len() {
        let problem = format!(
            "has {} entries, but sign_widths adds up to {total}",
            values.len()
        );
        return Err(invalid("sign_values", problem));
    }
    let (mut signs, mut values) = (HashMap::new(), values.into_iter());
    for width in widths {
        let vector = values
            .by_ref()
            .take(width)
            .map(|sign| sign as f32)
            .collect();
        if signs.insert(width, vector).is_some() {
            return Err(invalid("sign_widths", format!("lists {width} twice")));
        }
    }
    Ok(Some(signs))
}

/// DeltaNet's value heads cycle through the key heads. This order puts those of each key head
/// together. `None` if that changes nothing.
fn grouped_order(net: &Net, width: usize) -> Result<Option<Vec<usize>>> {
    let keys = &net.keys;
    let inner = keys.count("ssm.inner_size")?;
    if inner != width {
        return Err(keys.invalid(
            "ssm.inner_size",
            format!("is {inner}, but ssm_out has {width} inputs"),
        ));
    }
    let heads = keys.divisor("ssm.time_step_rank", width, "ssm.inner_size")?;
    let key_heads = keys.divisor("ssm.group_count", heads, "ssm.time_step_rank")?;
    let (size, each) = (width / heads, heads / key_heads);
    let source = |index: usize| {
        let head = index / size;
        (head % each * key_heads + head / each) * size + index % size
    };
    Ok((each > 1).then(|| (0..width).map(source).collect()))
}

/// The layer and module of `blk.LAYER.MODULE.weight`.
fn in_layer(name: &str) -> Option<(usize, &str)> {
    let (layer, module) = name.strip_prefix("blk.")?.split_once('.')?;
    Some((layer.parse().ok()?, module.strip_suffix(".weight")?))
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

fn required<'a, T: FromValue<'a>>(metadata: &'a Metadata, name: &str) -> Result<T> {
    Ok(metadata.required(&key(name))?)
}

fn invalid(name: &str, problem: String) -> Error {
    Error::InvalidKey {
        key: key(name),
        problem,
    }
}

fn unsupported(name: &str, value: impl ToString) -> Error {
    Error::Unsupported {
        key: key(name),
        value: value.to_string(),
    }
}

fn cannot_rotate(list: &str, name: &str) -> Error {
    invalid(
        list,
        format!("lists {name}, which this model cannot use rotated"),
    )
}
