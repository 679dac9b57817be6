//! `hadamard_packing.json`, in which a checkpoint lists its rotated weights.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use guanaco_gguf::{Metadata, Value};
use serde::Deserialize;

use super::Import;
use super::config::read_json;
use crate::error::{Error, Result};
use crate::rotation::{AXIS, PREFIX, TRANSFORM};

const FILE: &str = "hadamard_packing.json";
const MATRIX: &str = "fold-before-matmul";
const TABLE: &str = "inverse-after-lookup";

#[derive(Deserialize)]
pub(super) struct Manifest {
    #[serde(skip)]
    path: PathBuf,
    schema_version: u32,
    kind: String,
    status: String,
    transform: Transform,
    #[serde(default)]
    signs: BTreeMap<u32, Vec<i32>>,
    tensors: Vec<Entry>,
    #[serde(default)]
    tied_output: bool,
}

#[derive(Deserialize)]
struct Transform {
    name: String,
    block_size: u32,
    sign_mode: String,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    axis: i32,
    role: Option<String>,
}

/// What an import must know of the manifest, and what it adds to it.
#[derive(Default)]
pub(super) struct Rotated {
    /// As the checkpoint names them.
    pub names: HashSet<String>,
    /// Whether `ssm_out` kept the checkpoint's order of value heads.
    pub has_grouped_heads: bool,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        let manifest: Self = read_json(&path, "a list of rotated weights")?;
        let manifest = Self { path, ..manifest };
        let has_known_entries = manifest.tensors.iter().all(|entry| {
            entry.axis == -1 && matches!(entry.role.as_deref(), None | Some(MATRIX | TABLE))
        });
        let checks = [
            ("schema_version", (1..=3).contains(&manifest.schema_version)),
            (
                "tied_output",
                manifest.tied_output == (manifest.schema_version == 3),
            ),
            ("kind", manifest.kind == "hadamard-weight-fold"),
            ("status", manifest.status == "requires-matching-runtime"),
            (
                "transform",
                manifest.transform.name == "normalized-signed-sylvester-walsh-hadamard",
            ),
            ("axis or role of a tensor", has_known_entries),
        ];
        match checks.into_iter().find(|(_, is_known)| !is_known) {
            Some((field, _)) => Err(manifest.error(format!("its {field} is not supported"))),
            None => Ok(Some(manifest)),
        }
    }

    pub fn rotated(&self) -> Rotated {
        Rotated {
            names: self
                .tensors
                .iter()
                .map(|entry| entry.name.clone())
                .collect(),
            has_grouped_heads: false,
        }
    }

    /// Adds the GGUF keys, once `import` has named the tensors.
    pub fn describe(&self, import: &Import, metadata: &mut Metadata) -> Result {
        let mut made_from: HashMap<&str, Vec<&str>> = HashMap::new();
        for name in import
            .tensors
            .keys()
            .filter(|name| name.ends_with(".weight"))
        {
            if let Some(origin) = import.origins.get(name) {
                made_from.entry(origin).or_default().push(name);
            }
        }
        let (mut matrices, mut tables) = (Vec::<&str>::new(), Vec::<&str>::new());
        for Entry { name, role, .. } in &self.tensors {
            let unknown = || self.error(format!("it lists {name}, which is not a whole weight"));
            let names = made_from.get(name.as_str()).ok_or_else(unknown)?;
            match role.as_deref() {
                Some(TABLE) => tables.extend(names),
                _ => matrices.extend(names),
            }
        }
        let mut set = |name: &str, value: Value| metadata.set(format!("{PREFIX}{name}"), value);
        set("version", (1 + u32::from(self.tied_output)).into());
        set("block_size", self.transform.block_size.into());
        set("transform", TRANSFORM.into());
        set("axis", AXIS.into());
        set("sign_mode", self.transform.sign_mode.as_str().into());
        set("weight_names", matrices.into());
        if !tables.is_empty() {
            set("inverse_weight_names", tables.into());
        }
        if !self.signs.is_empty() {
            if let Some((width, _)) = self
                .signs
                .iter()
                .find(|(width, signs)| signs.len() != **width as usize)
            {
                return Err(self.error(format!("its signs for {width} inputs have another length")));
            }
            let widths: Vec<_> = self.signs.keys().map(|width| width.cast_signed()).collect();
            let values: Vec<_> = self.signs.values().flatten().copied().collect();
            set("sign_widths", widths.into());
            set("sign_values", values.into());
        }
        for (name, is_set) in [
            ("tied_output", self.tied_output),
            ("gdn_v_grouped", import.rotated.has_grouped_heads),
        ] {
            if is_set {
                set(name, true.into());
            }
        }
        Ok(())
    }

    fn error(&self, problem: String) -> Error {
        Error::Checkpoint {
            path: self.path.clone(),
            problem,
        }
    }
}
