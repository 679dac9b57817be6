//! Has the runtime compile IR, or takes the result from the cache on disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use guanaco_files::DiskCache;
use guanaco_graph::{CacheType, Fallback, Graph, Op, Recurrence};
use xxhash_rust::xxh3::Xxh3;

use crate::error::Result;
use crate::ir::Ir;
use crate::lower::Target;
use crate::runtime::{Compiled, Core, Element, Tensor};
use crate::weights::Loss;
use crate::{Device, Listener};

/// Part of the disk cache's key. Raise it when the same IR and weights compile to something else.
const REVISION: u32 = 1;
/// The least recently used compiled models beyond this are evicted.
pub const CACHE_BYTES: u64 = 32 << 30;

/// What llama.cpp gives the NPU plugin for a model with a KV cache. NPUW compiles a layer once for
/// all that are alike, and keeps weights compressed. The driver's compiler is the faster, but does
/// not take Gated DeltaNet.
pub fn npu_options(graph: &Graph) -> Vec<(&'static str, &'static str)> {
    if graph.caches().is_empty() || graph.is_bidirectional() {
        return vec![];
    }
    let is_delta_net = |op: &Op| {
        matches!(
            op,
            Op::Recurrent {
                recurrence: Recurrence::DeltaNet(_),
                ..
            }
        )
    };
    let has_delta_net = graph.nodes().iter().any(|node| is_delta_net(&node.op));
    vec![
        (
            "NPU_COMPILER_TYPE",
            if has_delta_net { "PLUGIN" } else { "DRIVER" },
        ),
        ("NPU_COMPILER_DYNAMIC_QUANTIZATION", "YES"),
        ("NPU_USE_NPUW", "YES"),
        ("NPUW_DEVICES", "NPU"),
        ("NPUW_FOLD", "YES"),
        ("NPUW_DQ", "YES"),
        ("NPUW_DQ_FULL", "NO"),
        ("NPUW_FUNCALL_ASYNC", "YES"),
        // With the plugin's compiler, this is known to hang the NPU on long contexts.
        (
            "NPUW_FUNCALL_FOR_ALL",
            if has_delta_net { "NO" } else { "YES" },
        ),
    ]
}

pub struct Compiler {
    pub core: &'static Core,
    pub device: Device,
    pub threads: usize,
    pub is_profiling: bool,
    pub cache: Option<PathBuf>,
    pub listener: Option<Listener>,
    pub npu_options: Vec<(&'static str, &'static str)>,
    /// Those that steps have led to. The backend reports them.
    pub fallbacks: Arc<Mutex<Vec<Fallback>>>,
}

impl Compiler {
    pub fn notify(&self, line: impl std::fmt::Display) {
        self.listener
            .iter()
            .for_each(|listener| listener(&format!("{}: {line}", self.device.name)));
    }

    pub fn fall_back(&self, how: &str, reason: &str) {
        let fallback = Fallback {
            what: format!("{} runs {how}", self.device.name),
            reason: reason.into(),
        };
        let mut all = self
            .fallbacks
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if !all.contains(&fallback) {
            all.push(fallback);
        }
    }

    fn properties(&self, target: Target) -> Vec<(&'static str, String)> {
        let float = |is_half| String::from(if is_half { "f16" } else { "f32" });
        let mut all = vec![
            ("PERFORMANCE_HINT", "LATENCY".into()),
            (
                "PERF_COUNT",
                if self.is_profiling { "YES" } else { "NO" }.into(),
            ),
        ];
        all.extend(
            self.npu_options
                .iter()
                .map(|&(key, value)| (key, value.into())),
        );
        if !self.device.is_npu() {
            // Unless they are told, the plugins round activations and their own cache to 8 bits.
            all.extend([
                (
                    "INFERENCE_PRECISION_HINT",
                    float(target.profile.computes_in_f16),
                ),
                ("DYNAMIC_QUANTIZATION_GROUP_SIZE", "0".into()),
                (
                    "KV_CACHE_PRECISION",
                    float(target.cache_types == [CacheType::F16; 2]),
                ),
            ]);
        }
        if self.device.is_cpu() {
            all.extend([
                ("INFERENCE_NUM_THREADS", self.threads.to_string()),
                ("ENABLE_CPU_PINNING", "NO".into()),
            ]);
        }
        all
    }

    pub fn compile(
        &self,
        ir: &Ir,
        target: Target,
        has_fused_experts: bool,
    ) -> Result<(Compiled, Loss)> {
        let (plugin, properties) = (&self.device.plugin, self.properties(target));
        // The CPU plugin exports its fused op, and then cannot import it.
        let can_import = !(has_fused_experts && self.device.is_cpu());
        let cache = self
            .cache
            .clone()
            .map(|folder| DiskCache::at(folder, CACHE_BYTES).with_extension("model"));
        let entry = cache.as_ref().filter(|_| can_import).map(|cache| {
            let (mut hasher, driver) = (
                Xxh3::new(),
                self.core.property(plugin, "DEVICE_ARCHITECTURE").ok(),
            );
            let setting = (
                REVISION,
                self.core.version(),
                &self.device.description,
                driver,
                &properties,
            );
            hasher.update(format!("{setting:?}").as_bytes());
            ir.hash(&mut hasher);
            cache.entry(hasher.digest128())
        });
        if let Some((entry, file)) = entry
            .as_ref()
            .and_then(|entry| Some((entry, entry.open()?)))
        {
            let mut loss = Loss::default();
            let imported = self.core.import(&file, plugin, &properties, |bytes| {
                entry
                    .verify(bytes)
                    .and_then(split_export)
                    .inspect(|parsed| loss = parsed.1)
                    .map(|parsed| parsed.0)
            });
            match imported {
                Some(compiled) => return Ok((compiled, loss)),
                None => self.notify("a cached model could not be loaded, and is compiled again"),
            }
        }
        let mut constants = Tensor::new(
            self.core,
            None,
            "the weights",
            Element::U8,
            &[ir.bytes.max(1)],
        )?;
        let loss = ir.write_constants(constants.bytes_mut());
        let compiled = self
            .core
            .compile(&ir.xml(), constants, plugin, &properties)?;
        if let Some(Err(error)) =
            entry.map(|entry| entry.write_with(|path| write_export(&compiled, loss, path)))
        {
            self.notify(format_args!(
                "the compiled model could not be cached: {error}"
            ));
        }
        Ok((compiled, loss))
    }
}

/// A cached model is the runtime's export, and then the [`Loss`] of its weights.
fn write_export(compiled: &Compiled, loss: Loss, path: &Path) -> io::Result<()> {
    compiled.export(path).map_err(io::Error::other)?;
    let loss = [loss.error, loss.weights].map(f64::to_le_bytes);
    File::options()
        .append(true)
        .open(path)?
        .write_all(loss.as_flattened())
}

fn split_export(value: &[u8]) -> Option<(&[u8], Loss)> {
    let (export, loss) = value.split_last_chunk::<16>()?;
    let [error, weights] = [0, 1].map(|index| f64::from_le_bytes(loss.as_chunks().0[index]));
    Some((export, Loss { error, weights }))
}
