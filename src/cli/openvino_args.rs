//! The flags for OpenVINO's devices.

use std::sync::Arc;

use guanaco_graph::CacheType;
use guanaco_openvino::{PREFIX, Requant};
use guanaco_placement::Devices;
use guanaco_runtime::load::OpenVinoOptions;
use guanaco_runtime::report::NOTE;
use tracing::warn;

#[derive(Clone, Default, clap::Args)]
#[command(about = None)]
pub struct OpenVinoArgs {
    /// OpenVINO: keep each sequence's state in the runtime, as is the default on a discrete GPU and
    /// for one sequence without drafts [env: GGML_OPENVINO_STATEFUL_EXECUTION=1]
    #[arg(long)]
    stateful: bool,
    /// OpenVINO: requantise weights of over 4 bits to q4_asym64 or q4_sym128; with the suffix _all,
    /// every quantised weight [env: GGML_OPENVINO_REQUANT_KQUANT]
    #[arg(long, value_name = "FORM")]
    requant: Option<Requant>,
    /// OpenVINO: run every expert on every token, as a baseline [env: GGML_OPENVINO_MOE_OP=0]
    #[arg(long)]
    no_moe_fusion: bool,
    #[arg(skip)]
    suits_stateful: bool,
}

impl OpenVinoArgs {
    /// Stateful execution is the faster for one sequence that no rejected draft rolls back. It
    /// keeps an unquantised copy of the KV cache, which would defeat a quantised one.
    pub fn tune_for(&mut self, sequences: usize, has_drafts: bool, cache_types: [CacheType; 2]) {
        self.suits_stateful = sequences == 1 && !has_drafts && cache_types == [CacheType::F16; 2];
    }

    /// Call it before opening devices.
    pub fn adopt(&self) {
        let options = OpenVinoOptions {
            is_stateful: self.stateful,
            suits_stateful: self.suits_stateful,
            is_unfused: self.no_moe_fusion,
            requant: self.requant,
            listener: Some(Arc::new(|line| warn!(target: NOTE, "note: {line}"))),
            ..OpenVinoOptions::DEFAULT
        };
        options.set_global();
    }

    /// The flags that were given, if none of `devices` is OpenVINO's.
    pub fn ignored_flags(&self, devices: &Devices) -> impl Iterator<Item = &'static str> {
        let has_openvino = devices
            .all()
            .iter()
            .any(|device| device.name().starts_with(PREFIX));
        let flags = [
            ("stateful", self.stateful),
            ("requant", self.requant.is_some()),
            ("no-moe-fusion", self.no_moe_fusion),
        ];
        flags
            .into_iter()
            .filter(move |&(_, is_given)| is_given && !has_openvino)
            .map(|(name, _)| name)
    }
}
