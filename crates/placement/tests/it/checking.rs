//! What placement makes of self-checks, and of fallbacks that begin during a step.

use std::sync::{Arc, Mutex};

use guanaco_graph::*;
use guanaco_placement::{Device, Devices, Override, Placement};

use crate::support::*;

#[derive(Clone, Default)]
struct Checking {
    fails: bool,
    late: Arc<Mutex<Vec<Fallback>>>,
}

impl Backend for Checking {
    fn name(&self) -> &str {
        "A"
    }

    fn description(&self) -> String {
        "a card".into()
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Discrete
    }

    fn self_checked(&self, _: &Graph, _: &PlanOptions) -> Result<Option<Device>, DeviceError> {
        match self.fails {
            true => Err(DeviceError::Unsupported {
                device: "A".into(),
                what: "this model".into(),
            }),
            false => Ok(Some(Arc::new(self.clone()))),
        }
    }

    fn fallbacks(&self) -> Vec<Fallback> {
        self.late.lock().unwrap().clone()
    }

    fn refusal(&self, graph: &Graph, node: Value, options: &PlanOptions) -> Option<String> {
        Reference.refusal(graph, node, options)
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        Reference.compile(graph, options)
    }
}

#[test]
fn the_work_of_a_device_that_fails_goes_to_the_others_or_to_the_cpu() {
    let failing: Device = Arc::new(Checking {
        fails: true,
        ..Checking::default()
    });
    let [other, cpu] = ["B", "CPU"].map(|name| Arc::new(StandIn::roomy(name)) as Device);
    let report = place(&model(0), &Devices::new(vec![failing.clone()], cpu.clone())).unwrap();
    assert_eq!(report.device_names(), "CPU");
    assert_eq!(
        fallbacks(&report),
        ["A is not used, which leaves CPU: A cannot run this model"]
    );

    let mut devices = Devices::new(vec![failing, other], cpu);
    devices.options.split = vec![3.0, 1.0];
    devices.options.overrides = vec![
        Override::new("blk.0", 1).unwrap(),
        Override::new("blk.1", 0).unwrap(),
    ];
    assert_eq!(
        outline(&place(&model(0), &devices).unwrap()),
        "C B BC B B B"
    );
}

#[test]
fn a_fallback_during_a_step_is_told_once_or_fails_every_step() {
    for is_strict in [false, true] {
        let (graph, device, told) = (model(0), Checking::default(), Arc::new(Mutex::new(0)));
        let devices = Devices::new(
            vec![Arc::new(device.clone())],
            Arc::new(StandIn::roomy("CPU")),
        );
        let (mut placement, count) = (
            Placement::new(&graph, &devices, &needs(64)).unwrap(),
            told.clone(),
        );
        placement.on_fallback = Some(Arc::new(move |fallback| {
            *count.lock().unwrap() += 1;
            let refusal = DeviceError::Unsupported {
                device: "A".into(),
                what: fallback.to_string(),
            };
            if is_strict { Err(refusal) } else { Ok(()) }
        }));
        let mut plan = placement.load().unwrap();
        assert!(plan.step(&Batch::default()).is_ok());
        device.late.lock().unwrap().push(Fallback {
            what: "A runs in f32".into(),
            reason: "overflow".into(),
        });
        assert_eq!(
            [(); 2].map(|()| plan.step(&Batch::default()).is_err()),
            [is_strict; 2]
        );
        assert_eq!(
            (*told.lock().unwrap(), plan.fallbacks().len()),
            if is_strict { (2, 0) } else { (1, 1) }
        );
    }
}
