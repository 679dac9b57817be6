//! An opened device.

use std::sync::{Arc, Mutex, PoisonError};

use guanaco_graph::{
    Backend, DeviceError, DeviceKind, Fallback, Footprint, Graph, Plan, PlanOptions, Rounding,
    Rows, Value,
};
use guanaco_quant::WeightType;

use crate::compiler::{Compiler, npu_options};
use crate::error::Result;
use crate::lower::{Target, lower, refusal};
use crate::run::{OpenVinoPlan, Sections};
use crate::runtime::{Core, Element};
use crate::state::{Allocator, page_bytes, recurrent_bytes};
use crate::weights::{Form, Loss};
use crate::{Device, Settings};

/// About how many of a step's widest values the runtime holds at once.
const LIVE_VALUES: usize = 8;

pub struct OpenVino {
    device: Device,
    settings: Settings,
    allocator: Allocator,
    fallbacks: Arc<Mutex<Vec<Fallback>>>,
}

/// The bytes of a graph's matrices.
#[derive(Default)]
struct Sizes {
    stored: usize,
    lowered: usize,
    /// What the runtime makes of them.
    resident: usize,
    has_quantised: bool,
}

impl OpenVino {
    pub fn open(device: Device, settings: Settings) -> Result<Self> {
        let core = Core::shared()?;
        let context = device
            .profile
            .has_context
            .then(|| core.context(&device.plugin))
            .transpose()?;
        let allocator = Allocator {
            core,
            context: context.map(Arc::new),
        };
        Ok(Self {
            device,
            settings,
            allocator,
            fallbacks: Arc::default(),
        })
    }

    fn target(&self, options: &PlanOptions) -> Target {
        let (
            profile,
            Settings {
                is_stateful,
                fuses_experts,
                widens_experts,
                requant,
                ..
            },
        ) = (self.device.profile, self.settings.clone());
        let cache_types = [options.key_type, options.value_type];
        Target {
            profile,
            is_stateful: is_stateful && !profile.needs_static_shapes,
            fuses_experts,
            widens_experts,
            requant,
            cache_types,
        }
    }

    fn sizes(&self, graph: &Graph, target: Target) -> Sizes {
        let mut sizes = Sizes::default();
        for (_, packing) in graph
            .sections()
            .iter()
            .flat_map(|section| lower(graph, section, target, None).0.weights)
        {
            let (tensor, bytes) = (&packing.tensor, packing.sizes().iter().sum::<usize>());
            // The CPU plugin keeps our copy beside its own, and holds float or unfused experts as
            // f32.
            let is_widened = tensor.dims().len() > 2
                && (matches!(packing.form, Form::Float(_)) || !target.fuses_experts);
            let own = if is_widened {
                Element::F32.bytes_for(tensor.values())
            } else {
                bytes
            };
            sizes.resident += if self.device.is_cpu() {
                bytes + own
            } else {
                bytes
            };
            (sizes.stored, sizes.lowered) = (sizes.stored + tensor.size(), sizes.lowered + bytes);
            sizes.has_quantised |= tensor.ty().has_integer_codes();
        }
        // Each static length is a model of its own.
        sizes.resident *= if target.profile.needs_static_shapes {
            2
        } else {
            1
        };
        sizes
    }
}

fn describe_cost(sizes: &Sizes, loss: Loss) -> String {
    let [stored, lowered] =
        [sizes.stored, sizes.lowered].map(|bytes| bytes as f64 / f64::from(1 << 20));
    let error = match loss.error > 0.0 {
        true => format!(
            "those that were rounded have an RMS error of {:.2}%",
            100.0 * (loss.error / loss.weights).sqrt()
        ),
        false => "none was rounded".into(),
    };
    format!("{stored:.1} MiB of weights take {lowered:.1} MiB in OpenVINO's forms; {error}")
}

impl Backend for OpenVino {
    fn name(&self) -> &str {
        &self.device.name
    }

    fn description(&self) -> String {
        let Settings {
            is_stateful,
            fuses_experts,
            widens_experts,
            requant,
            ..
        } = &self.settings;
        let remarks = [
            (*is_stateful, ", stateful"),
            (!fuses_experts, ", experts unfused"),
            (*widens_experts, ", experts widened"),
            (requant.is_some(), ", requantised"),
        ];
        remarks
            .iter()
            .filter(|remark| remark.0)
            .fold(self.device.description.clone(), |text, remark| {
                text + remark.1
            })
    }

    fn kind(&self) -> DeviceKind {
        self.device.kind
    }

    fn total_bytes(&self) -> Option<u64> {
        self.device.total_bytes
    }

    fn rounding(&self, weights: WeightType) -> Rounding {
        let profile = self.device.profile;
        match () {
            // It is the weights of experts that may be cut to 8 bits, which costs as much.
            () if profile.needs_uniform_experts && weights.has_integer_codes() => Rounding::Int8,
            () if profile.computes_in_f16 => Rounding::F16,
            () => Rounding::None,
        }
    }

    fn refusal(&self, graph: &Graph, node: Value, _options: &PlanOptions) -> Option<String> {
        refusal(graph, node)
    }

    fn footprint(&self, graph: &Graph, options: &PlanOptions) -> Option<Footprint> {
        let (graph, target) = (Sections::of(graph).graph, self.target(options));
        let widths = graph
            .nodes()
            .iter()
            .filter(|node| node.rows == Rows::Tokens)
            .map(|node| match &node.op {
                guanaco_graph::Op::ExpertMatMul { matrix, .. } if !target.fuses_experts => {
                    matrix.tensor.rows()
                }
                _ => node.shape.width(),
            });
        let row = Element::F32.bytes_for(LIVE_VALUES * widths.max().unwrap_or(0));
        Some(Footprint {
            weights: self.sizes(&graph, target).resident as u64,
            scratch: (row as u64).saturating_mul(options.max_tokens as u64),
            pages: (0..graph.pools().len())
                .map(|pool| page_bytes(&graph, pool, target) as u64)
                .collect(),
            recurrent: recurrent_bytes(&graph, target) as u64,
        })
    }

    fn fallbacks(&self) -> Vec<Fallback> {
        self.fallbacks
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn compile(
        &self,
        graph: &Graph,
        options: &PlanOptions,
    ) -> std::result::Result<Box<dyn Plan>, DeviceError> {
        let (name, target) = (self.name(), self.target(options));
        if let Some(what) = (0..graph.nodes().len()).find_map(|node| refusal(graph, Value(node))) {
            return Err(DeviceError::Unsupported {
                device: name.into(),
                what,
            });
        }
        let compiler = Compiler {
            core: self.allocator.core,
            device: self.device.clone(),
            threads: options
                .threads
                .or_else(|| Some(std::thread::available_parallelism().ok()?.get()))
                .unwrap_or(1),
            is_profiling: false,
            cache: self.settings.cache.clone(),
            listener: self.settings.listener.clone(),
            npu_options: if self.device.is_npu() && self.settings.uses_npuw {
                npu_options(graph)
            } else {
                vec![]
            },
            fallbacks: self.fallbacks.clone(),
        };
        let sections = Sections::of(graph);
        let sizes = self.sizes(&sections.graph, target);
        let plan = OpenVinoPlan::new(
            sections,
            target,
            options.max_tokens,
            compiler,
            self.allocator.clone(),
        );
        let mut plan = plan.map_err(|error| error.while_loading(name))?;
        if sizes.has_quantised {
            plan.compiler().notify(describe_cost(&sizes, plan.loss()));
        }
        if self.settings.is_stateful && !target.is_stateful {
            let reason = "it needs static shapes, in which a cache cannot grow".into();
            plan.fallbacks.push(Fallback {
                what: format!("{name} runs stateless"),
                reason,
            });
        }
        Ok(Box::new(plan))
    }
}
