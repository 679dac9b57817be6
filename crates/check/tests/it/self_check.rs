//! What the self-check concludes and keeps, on devices that compute as `reference` does unless told
//! otherwise.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use guanaco_check::{KernelSet, OpenedDevice, Outcome, SelfChecking, Tier, cases};
use guanaco_files::DiskCache;
use guanaco_graph::{Backend, CacheType, DeviceError, Graph, Plan, PlanOptions, Reference, Value};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    WrongAttention,
    BrokenCompiler,
    OutOfMemory,
    LostForMemory,
    LostOnce,
    AlwaysLost,
    /// Only the model's own kernels are rejected.
    Unloadable,
}

struct Card {
    /// Of the fast kernels, and of the plain ones.
    faults: Mutex<[Fault; 2]>,
    openings: AtomicUsize,
    plans: AtomicUsize,
    cache: TempDir,
}

struct Kernels {
    card: Arc<Card>,
    set: usize,
    is_for_model: bool,
}

impl Backend for Kernels {
    fn name(&self) -> &str {
        "Card0"
    }

    fn description(&self) -> String {
        "a card".into()
    }

    fn refusal(&self, graph: &Graph, node: Value, options: &PlanOptions) -> Option<String> {
        Reference.refusal(graph, node, options)
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        self.card.plans.fetch_add(1, Relaxed);
        let (device, fault) = (
            self.name().into(),
            &mut self.card.faults.lock().unwrap()[self.set],
        );
        match *fault {
            Fault::WrongAttention => Reference.compile(
                graph,
                &PlanOptions {
                    value_type: CacheType::Q4_0,
                    ..options.clone()
                },
            ),
            Fault::BrokenCompiler => Err(DeviceError::Unsupported {
                device,
                what: "a kernel".into(),
            }),
            Fault::Unloadable if self.is_for_model => Err(DeviceError::Unsupported {
                device,
                what: "it".into(),
            }),
            Fault::OutOfMemory => Err(DeviceError::OutOfMemory {
                device,
                what: "a weight",
                bytes: 1,
            }),
            Fault::LostForMemory => Err(DeviceError::DeviceLost {
                device,
                reason: "CL_OUT_OF_HOST_MEMORY".into(),
            }),
            Fault::LostOnce => {
                *fault = Fault::None;
                Err(DeviceError::DeviceLost {
                    device,
                    reason: "a reset".into(),
                })
            }
            Fault::AlwaysLost => Err(DeviceError::DeviceLost {
                device,
                reason: "a reset".into(),
            }),
            Fault::None | Fault::Unloadable => Reference.compile(graph, options),
        }
    }
}

fn card() -> Arc<Card> {
    let (faults, (openings, plans)) = (Mutex::new([Fault::None; 2]), Default::default());
    Arc::new(Card {
        faults,
        openings,
        plans,
        cache: TempDir::new().unwrap(),
    })
}

/// It has attention, convolutions, row ops and an output head.
fn model() -> (Graph, PlanOptions) {
    let case = cases(Tier::Full, 0)
        .into_iter()
        .find(|case| case.parameters.starts_with("ops=model"));
    let Outcome::Ok(model) = case.unwrap().graph(&Reference) else {
        panic!("it has no graph")
    };
    model
}

fn check_again(device: &dyn Backend) -> Result<Arc<dyn Backend>, DeviceError> {
    let (graph, options) = model();
    device.self_checked(&graph, &options).map(Option::unwrap)
}

/// As a new run of the program would.
fn check(card: &Arc<Card>, faults: [Fault; 2]) -> Result<Arc<dyn Backend>, DeviceError> {
    *card.faults.lock().unwrap() = faults;
    let (cache, card) = (
        DiskCache::at(card.cache.path().into(), 1 << 20),
        card.clone(),
    );
    let open = move || {
        card.openings.fetch_add(1, Relaxed);
        let set = |(set, without): (usize, &str)| {
            let card = card.clone();
            let kernels = move |is_for_model| {
                Arc::new(Kernels {
                    card: card.clone(),
                    set,
                    is_for_model,
                })
            };
            let for_cases = kernels(false);
            KernelSet {
                without: without.into(),
                for_cases,
                for_model: Box::new(move || Ok(kernels(true))),
            }
        };
        let sets: Vec<_> = ["", "tricks"].into_iter().enumerate().map(set).collect();
        Ok(OpenedDevice {
            identity: "a card".into(),
            unchecked: sets[0].for_cases.clone(),
            sets,
            lacks_f32: false,
        })
    };
    check_again(&SelfChecking::with_cache(open, Some(cache))?)
}

/// Its fallbacks, and the ops that it refuses.
fn verdict(device: &dyn Backend) -> String {
    let (graph, options) = model();
    let refused = (0..graph.nodes().len())
        .filter(|&node| device.refusal(&graph, Value(node), &options).is_some());
    let mut parts: Vec<_> = refused
        .map(|node| graph.nodes()[node].op.name().to_owned())
        .collect();
    parts.dedup();
    parts.extend(device.fallbacks().into_iter().map(|fallback| fallback.what));
    parts.join(", ")
}

#[test]
fn wrong_kernels_give_way_to_plainer_ones_and_then_to_the_cpu_and_that_is_kept() {
    use Fault::{None, WrongAttention};
    for (faults, expected) in [
        ([None; 2], ""),
        ([WrongAttention, None], "Card0 runs without tricks"),
        ([WrongAttention; 2], "Attention"),
    ] {
        let card = card();
        assert_eq!(verdict(&*check(&card, faults).unwrap()), expected);
        assert!(card.plans.swap(0, Relaxed) > 5);
        assert_eq!(verdict(&*check(&card, faults).unwrap()), expected);
        assert_eq!(card.plans.load(Relaxed), 0);
    }
}

#[test]
fn a_failure_of_the_install_is_never_kept() {
    for fault in [
        Fault::BrokenCompiler,
        Fault::OutOfMemory,
        Fault::LostForMemory,
        Fault::AlwaysLost,
    ] {
        let card = card();
        assert!(check(&card, [fault; 2]).is_err());
        assert_eq!(verdict(&*check(&card, [Fault::None; 2]).unwrap()), "");
    }
}

#[test]
fn a_device_that_is_lost_once_is_opened_again_and_no_kernel_is_blamed() {
    let card = card();
    assert_eq!(
        verdict(&*check(&card, [Fault::LostOnce, Fault::None]).unwrap()),
        ""
    );
    assert_eq!(card.openings.load(Relaxed), 2);
}

#[test]
fn loading_blames_the_kernels_only_for_a_second_loss() {
    let ((graph, options), card) = (model(), card());
    let mut device = check(&card, [Fault::None; 2]).unwrap();
    for expected in ["", "Card0 runs without tricks"] {
        card.faults.lock().unwrap()[0] = Fault::LostOnce;
        assert!(device.compile(&graph, &options).is_err());
        device = check_again(&*device).unwrap();
        assert_eq!(verdict(&*device), expected);
    }
    assert_eq!(card.openings.load(Relaxed), 3);
}

#[test]
fn the_fastest_kernels_keep_what_they_can_if_the_plainer_ones_cannot_load_the_model() {
    let ((graph, options), card) = (model(), card());
    let plain = check(&card, [Fault::WrongAttention, Fault::Unloadable]).unwrap();
    assert!(plain.compile(&graph, &options).is_err());
    assert_eq!(verdict(&*check_again(&*plain).unwrap()), "Attention");
}

#[test]
fn kernels_that_cannot_load_the_model_give_way_too() {
    let ((graph, options), card) = (model(), card());
    let fast = check(&card, [Fault::Unloadable; 2]).unwrap();
    assert!(verdict(&*fast).is_empty() && fast.compile(&graph, &options).is_err());
    let plain = check_again(&*fast).unwrap();
    assert!(
        verdict(&*plain) == "Card0 runs without tricks" && plain.compile(&graph, &options).is_err()
    );
    assert!(
        check_again(&*plain)
            .err()
            .unwrap()
            .to_string()
            .contains("loading failed")
    );
}
