//! Checks an accelerator against `reference` before a model first uses it, and keeps it from what
//! it gets wrong.
//!
//! A device layer offers its [`KernelSet`]s, the fastest first. A model gets the set that fails the
//! fewest of [its cases](crate::model_cases), and the nodes whose cases still fail are refused, so
//! that they go to the CPU.

mod journal;
mod kernel_sets;
mod trials;
mod verdict;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use guanaco_files::DiskCache;
use guanaco_graph::{
    Backend, DeviceError, DeviceKind, Fallback, Footprint, Graph, Op, Plan, PlanOptions, Rounding,
    Value,
};
use guanaco_quant::WeightType;

pub use self::kernel_sets::{KernelSet, OpenedDevice};
use self::trials::Trials;
use self::verdict::Verdict;
use crate::model_cases;

const JOURNAL_BYTES: u64 = 4 << 20;

type Open = dyn Fn() -> Result<OpenedDevice, DeviceError> + Send + Sync;

/// What a device's backends for all models share.
struct Device {
    name: String,
    /// Called again when a kernel has lost the device.
    open: Box<Open>,
    opened: Mutex<Arc<OpenedDevice>>,
    journals: Option<DiskCache>,
    /// Held during a check, so that a lost device is blamed on the right kernel.
    check_lock: Mutex<()>,
}

impl Device {
    fn opened(&self) -> Arc<OpenedDevice> {
        self.opened
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn reopen(&self) -> Result<(), DeviceError> {
        let opened = Arc::new((self.open)()?);
        *self.opened.lock().unwrap_or_else(PoisonError::into_inner) = opened;
        Ok(())
    }
}

/// An accelerator with a self-check. As opened it has its fastest kernels, unchecked, which is what
/// `check-ops` tests. Models run on what [`Backend::self_checked`] returns.
pub struct SelfChecking {
    device: Arc<Device>,
    /// `None` before a check.
    choice: Option<Choice>,
}

/// What the check chose for one model.
struct Choice {
    set: usize,
    backend: Arc<dyn Backend>,
    fallback: Option<Fallback>,
    refused: HashMap<Value, String>,
    /// The sets that passed their cases and then could not load the model, each with the reason.
    unloadable: Vec<(usize, String)>,
    /// Why this one could not either, and whether that lost the device. The next check goes on from
    /// there.
    load_failure: OnceLock<(String, bool)>,
    /// Whether an earlier attempt to load the model lost the device.
    was_lost: bool,
}

impl SelfChecking {
    /// Keeps its verdicts in the user's cache.
    pub fn open(
        open: impl Fn() -> Result<OpenedDevice, DeviceError> + Send + Sync + 'static,
    ) -> Result<Self, DeviceError> {
        Self::with_cache(open, DiskCache::of_user("self-check", JOURNAL_BYTES))
    }

    pub fn with_cache(
        open: impl Fn() -> Result<OpenedDevice, DeviceError> + Send + Sync + 'static,
        journals: Option<DiskCache>,
    ) -> Result<Self, DeviceError> {
        let opened = open()?;
        let (name, opened) = (
            opened.sets[0].for_cases.name().into(),
            Mutex::new(Arc::new(opened)),
        );
        let device = Device {
            name,
            open: Box::new(open),
            opened,
            journals,
            check_lock: Mutex::new(()),
        };
        Ok(Self {
            device: Arc::new(device),
            choice: None,
        })
    }

    fn backend(&self) -> Arc<dyn Backend> {
        let chosen = self.choice.as_ref().map(|choice| choice.backend.clone());
        chosen.unwrap_or_else(|| self.device.opened().unchecked.clone())
    }

    fn unsupported(&self, what: String) -> DeviceError {
        DeviceError::Unsupported {
            device: self.device.name.clone(),
            what,
        }
    }

    /// The next choice's `unloadable` and `was_lost`.
    fn after_loading(&self) -> Result<(Vec<(usize, String)>, bool), DeviceError> {
        let Some(choice) = &self.choice else {
            return Ok((vec![], false));
        };
        let mut sets = choice.unloadable.clone();
        let Some((why, is_lost)) = choice.load_failure.get() else {
            return Ok((sets, choice.was_lost));
        };
        if *is_lost {
            self.device.reopen()?;
        }
        // The device may have been lost while it was idle, so the first loss is blamed on no
        // kernel.
        if !is_lost || choice.was_lost {
            sets.push((choice.set, why.clone()));
        }
        Ok((sets, choice.was_lost || *is_lost))
    }

    fn choose(&self, graph: &Graph, options: &PlanOptions) -> Result<Choice, DeviceError> {
        let _guard = self
            .device
            .check_lock
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (unloadable, was_lost) = self.after_loading()?;
        let (sets, cases) = {
            let opened = self.device.opened();
            let sets = (0..opened.sets.len())
                .filter(|set| unloadable.iter().all(|(other, _)| other != set));
            let is_accepted = |node| opened.unchecked.refusal(graph, node, options).is_none();
            (
                Vec::from_iter(sets),
                model_cases(graph, options, is_accepted),
            )
        };
        let load_failure = unloadable
            .first()
            .map(|(_, why)| format!("loading failed: {why}"));
        if let (true, Some(why)) = (sets.is_empty(), &load_failure) {
            return Err(self.unsupported(format!("this model: {why}")));
        }

        let mut trials = Trials::new(&self.device);
        let subjects = Vec::from_iter(cases.iter().map(|case| &case.nodes));
        let Verdict {
            set,
            cured,
            failures,
        } = verdict::reach(&sets, &subjects, |set, case| {
            trials.failure(set, &cases[case].case)
        })?;
        trials.finish(failures.is_empty() && cured.is_none());
        let blame = |why: &String| format!("its self-check failed: {why}");
        let nodes = |(case, why): &(usize, String)| {
            Vec::from_iter(cases[*case].nodes.iter().map(|&node| (node, blame(why))))
        };
        let refused: HashMap<_, _> = failures.iter().rev().flat_map(nodes).collect();
        if let Some((_, first)) = failures
            .first()
            .filter(|_| has_most_matmuls(graph, &refused))
        {
            return Err(self.unsupported(format!("this model: {}", blame(first))));
        }

        let opened = self.device.opened();
        let KernelSet {
            without, for_model, ..
        } = &opened.sets[set];
        let fallback = cured
            .as_ref()
            .map(blame)
            .or(load_failure)
            .filter(|_| !without.is_empty())
            .map(|reason| Fallback {
                what: format!("{} runs without {without}", self.device.name),
                reason,
            });
        Ok(Choice {
            set,
            backend: for_model()?,
            fallback,
            refused,
            unloadable,
            load_failure: OnceLock::new(),
            was_lost,
        })
    }
}

/// With most dense weights on the CPU, a step would cross over for every other op, and be slower
/// than the CPU alone.
fn has_most_matmuls(graph: &Graph, nodes: &HashMap<Value, String>) -> bool {
    let mut bytes = [0, 0];
    for (index, node) in graph.nodes().iter().enumerate() {
        if let Op::MatMul { matrix, .. } = &node.op {
            bytes[usize::from(nodes.contains_key(&Value(index)))] += matrix.tensor.size();
        }
    }
    bytes[1] > bytes[0]
}

impl Backend for SelfChecking {
    fn name(&self) -> &str {
        &self.device.name
    }

    fn description(&self) -> String {
        self.backend().description()
    }

    fn kind(&self) -> DeviceKind {
        self.backend().kind()
    }

    fn total_bytes(&self) -> Option<u64> {
        self.backend().total_bytes()
    }

    fn free_bytes(&self) -> Option<u64> {
        self.backend().free_bytes()
    }

    fn dedicated_bytes(&self) -> u64 {
        self.backend().dedicated_bytes()
    }

    fn rounding(&self, weights: WeightType) -> Rounding {
        self.backend().rounding(weights)
    }

    /// After a check, `graph` is the one that was checked.
    fn refusal(&self, graph: &Graph, node: Value, options: &PlanOptions) -> Option<String> {
        let failed = self
            .choice
            .as_ref()
            .and_then(|choice| choice.refused.get(&node).cloned());
        failed.or_else(|| self.backend().refusal(graph, node, options))
    }

    fn footprint(&self, graph: &Graph, options: &PlanOptions) -> Option<Footprint> {
        self.backend().footprint(graph, options)
    }

    fn self_checked(
        &self,
        graph: &Graph,
        options: &PlanOptions,
    ) -> Result<Option<Arc<dyn Backend>>, DeviceError> {
        Ok(Some(Arc::new(Self {
            device: self.device.clone(),
            choice: Some(self.choose(graph, options)?),
        })))
    }

    fn fallbacks(&self) -> Vec<Fallback> {
        let own = self
            .choice
            .as_ref()
            .and_then(|choice| choice.fallback.clone());
        own.into_iter().chain(self.backend().fallbacks()).collect()
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        self.backend().compile(graph, options).inspect_err(|error| {
            let is_lost = matches!(error, DeviceError::DeviceLost { .. });
            if let Some(choice) = self
                .choice
                .as_ref()
                .filter(|_| !matches!(error, DeviceError::OutOfMemory { .. }))
            {
                choice
                    .load_failure
                    .get_or_init(|| (error.to_string(), is_lost));
            }
        })
    }
}
