//! Which devices are opened.

use guanaco_graph::DeviceError;
use guanaco_graph::DeviceKind::{self, Discrete, Host, Integrated, Software};
use guanaco_placement::{BackendFamily, Catalog, DeviceInfo, Devices, Placement, Requirements};

use crate::support::*;

fn found(name: &'static str, kind: DeviceKind) -> DeviceInfo {
    let device = StandIn {
        kind,
        ..StandIn::new(
            name,
            if name.ends_with('1') {
                8 << 20
            } else {
                4 << 20
            },
        )
    };
    DeviceInfo {
        name: name.into(),
        description: "a card".into(),
        kind,
        is_hidden: false,
        open: Box::new(move || Ok(Box::new(device.clone()))),
    }
}

fn broken(name: &'static str) -> DeviceInfo {
    let open = move || {
        Err(DeviceError::DeviceLost {
            device: name.into(),
            reason: "no compiler".into(),
        })
    };
    DeviceInfo {
        open: Box::new(open),
        ..found(name, Discrete)
    }
}

const fn family(prefixes: &'static [&'static str], find: fn() -> Vec<DeviceInfo>) -> BackendFamily {
    BackendFamily {
        prefixes,
        is_automatic: true,
        find,
    }
}

const CPU: BackendFamily = family(&["CPU"], || vec![found("CPU", Host)]);
const CUDA: BackendFamily = family(&["CUDA"], || {
    vec![found("CUDA0", Discrete), found("CUDA1", Discrete)]
});
const UNTOUCHED: BackendFamily = family(&["Vulkan"], || panic!("this backend was not needed"));
const VULKAN: BackendFamily = family(&["Vulkan", "DX12"], || {
    vec![
        found("Vulkan0", Integrated),
        found("Vulkan1", Discrete),
        found("DX120", Discrete),
        found("Vulkan2", Software),
    ]
});

fn names(devices: &Devices) -> String {
    devices
        .targets()
        .iter()
        .map(|device| device.name())
        .collect::<Vec<_>>()
        .join(",")
}

fn chosen(families: &[BackendFamily]) -> String {
    names(&Catalog(families).select(None).unwrap())
}

#[test]
fn the_best_real_devices_of_one_api_are_the_default() {
    assert_eq!(chosen(&[CUDA, UNTOUCHED, CPU]), "CUDA0,CUDA1");
    assert_eq!(
        chosen(&[
            BackendFamily {
                is_automatic: false,
                ..CUDA
            },
            VULKAN,
            CPU
        ]),
        "Vulkan1"
    );
    let integrated = || {
        family(&["CUDA"], || {
            vec![found("CUDA0", Integrated), found("CUDA1", Integrated)]
        })
    };
    assert_eq!(chosen(&[integrated(), VULKAN, CPU]), "Vulkan1");
    assert_eq!(chosen(&[integrated(), CPU]), "CUDA0");
    assert_eq!(
        chosen(&[
            family(&["Vulkan"], || vec![found("Vulkan0", Software)]),
            CPU
        ]),
        "CPU"
    );
}

#[test]
fn a_device_that_cannot_be_opened_is_a_fallback_unless_it_was_named() {
    let families = [family(&["CUDA"], || vec![broken("CUDA0")]), VULKAN, CPU];
    let report = place(&model(0), &Catalog(&families).select(Some("auto")).unwrap()).unwrap();
    assert_eq!(report.device_names(), "Vulkan1");
    assert_eq!(
        fallbacks(&report),
        ["CUDA0 (a card) is not used, which leaves Vulkan1: CUDA0 stopped working: no compiler"]
    );
    assert!(Catalog(&families).select(Some("CUDA0")).is_err());
}

#[test]
fn a_hidden_card_is_used_only_when_named() {
    let families = [
        family(&["Vulkan"], || {
            vec![DeviceInfo {
                is_hidden: true,
                ..found("Vulkan0", Discrete)
            }]
        }),
        CPU,
    ];
    assert_eq!(chosen(&families), "CPU");
    assert_eq!(
        names(&Catalog(&families).select(Some("Vulkan0")).unwrap()),
        "Vulkan0"
    );
}

#[test]
fn a_name_is_looked_up_in_its_own_backend() {
    let select = |list| {
        Catalog(&[UNTOUCHED, CUDA, CPU])
            .select(Some(list))
            .map(|devices| names(&devices))
    };
    assert_eq!(
        [select("cuda1,cpu").unwrap(), select("none").unwrap()],
        ["CUDA1,CPU", "CPU"]
    );
    assert_eq!(
        select("CUDA0,cuda0").unwrap_err().to_string(),
        "the device CUDA0 is named twice"
    );
    let error = Catalog(&[CUDA, CPU]).select(Some("CUDA2")).err().unwrap();
    assert_eq!(
        error.to_string(),
        "there is no device named CUDA2; the devices are CUDA0, CUDA1, CPU"
    );
}

#[test]
fn a_model_is_spread_only_if_the_largest_device_cannot_hold_its_whole_context() {
    let (graph, devices) = (model(0), Catalog(&[CUDA, CPU]).select(None).unwrap());
    let used = |context| {
        let needs = Requirements {
            context_is_given: false,
            ..needs(context)
        };
        Placement::new(&graph, &devices, &needs)
            .unwrap()
            .report
            .device_names()
    };
    assert_eq!([used(8192), used(65536)], ["CUDA1", "CUDA0,CUDA1"]);
}
