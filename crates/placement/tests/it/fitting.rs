//! Devices that are too small.

use std::sync::Arc;

use guanaco_graph::{DeviceKind, PAGE_TOKENS};
use guanaco_placement::{
    Devices, Layers, Memory, Placement, PlacementError, PlacementOptions, Requirements,
};

use crate::support::*;

fn tight() -> PlacementOptions {
    PlacementOptions {
        margins: vec![0],
        ..PlacementOptions::default()
    }
}

#[test]
fn the_table_leaves_first_then_experts_then_layers() {
    let graph = model(8);
    let (mut free, mut seen) = (whole_bytes(&graph), vec![]);
    loop {
        let report = place(&graph, &devices([StandIn::new("A", free)], tight())).unwrap();
        seen.push(
            report
                .fallbacks
                .iter()
                .map(|fallback| fallback.what.clone())
                .collect::<String>(),
        );
        let Some(share) = report.shares.iter().find(|share| share.device == "A") else {
            break;
        };
        assert!(share.bytes() <= free);
        free = share.bytes() - 1;
    }
    let expected = [
        "",
        "the embedding tables stay on the CPU",
        "the CPU runs the experts of layer 0, as with -ncmoe 1",
        "the CPU runs the experts of layers 0-1, as with -ncmoe 2",
        "the CPU runs the experts of layers 0-2, as with -ncmoe 3",
        "the CPU runs the experts of layers 0-3, as with -cmoe",
        "the CPU runs layer 0 and the experts of layers 1-3, as with -cmoe -ngl 4",
        "the CPU runs layers 0-1 and the experts of layers 2-3, as with -cmoe -ngl 3",
        "the CPU runs layers 0-2 and the experts of layer 3, as with -cmoe -ngl 2",
        "the CPU runs layers 0-3, as with -cmoe -ngl 1",
        "the whole model runs on the CPU",
    ];
    assert_eq!(seen, expected);
}

#[test]
fn only_fitting_leaves_a_margin() {
    let graph = model(0);
    let exact = || [StandIn::new("A", whole_bytes(&graph))];
    assert!(
        fallbacks(&place(&graph, &devices(exact(), PlacementOptions::default())).unwrap())[0]
            .contains("is left unused")
    );
    assert_eq!(
        place(
            &graph,
            &devices(
                exact(),
                PlacementOptions {
                    layers: Layers::All,
                    ..PlacementOptions::default()
                }
            )
        )
        .unwrap()
        .fallbacks,
        []
    );
}

#[test]
fn what_was_asked_for_and_does_not_fit_is_an_error_that_says_what_would() {
    for (experts, flags, remedy) in [
        (
            8,
            "-ncmoe 3",
            PlacementOptions {
                cpu_experts: 3,
                ..tight()
            },
        ),
        (
            0,
            "-ngl 3",
            PlacementOptions {
                layers: Layers::Count(3),
                ..tight()
            },
        ),
    ] {
        let graph = model(experts);
        let small = || [StandIn::new("A", whole_bytes(&graph) / 2)];
        for options in [
            PlacementOptions {
                layers: Layers::Count(99),
                ..tight()
            },
            PlacementOptions {
                fit: false,
                ..tight()
            },
        ] {
            let error = place(&graph, &devices(small(), options))
                .unwrap_err()
                .to_string();
            assert!(
                error.starts_with("A is out of memory")
                    && error.ends_with(&format!("would fit with {flags}")),
                "{error}"
            );
        }
        assert_eq!(
            place(&graph, &devices(small(), remedy)).unwrap().fallbacks,
            []
        );
    }
}

#[test]
fn a_given_context_must_fit_and_the_models_own_need_not() {
    let graph = model(0);
    let devices = devices(
        [StandIn::new("A", 3 << 20)],
        PlacementOptions {
            layers: Layers::All,
            ..tight()
        },
    );
    let error = Placement::new(&graph, &devices, &needs(65536))
        .err()
        .unwrap();
    assert!(error.to_string().ends_with("or with -c 4096"), "{error}");
    let report = Placement::new(
        &graph,
        &devices,
        &Requirements {
            context_is_given: false,
            ..needs(65536)
        },
    )
    .unwrap()
    .report;
    // Two caches hold every token, and the window takes two pages.
    let (position, recurrent) = (2 * WIDTH * 4, graph.states().iter().sum::<usize>() * 4);
    assert_eq!(
        report.shares[0].state as usize,
        (2 * 4096 + 2 * PAGE_TOKENS) * position + 2 * recurrent
    );
}

#[test]
fn running_out_while_loading_says_what_to_try() {
    let (graph, device) = (
        model(0),
        StandIn {
            free: None,
            runs_out: true,
            ..StandIn::roomy("A")
        },
    );
    let devices = devices([device], PlacementOptions::default());
    let error = Placement::new(&graph, &devices, &needs(64))
        .unwrap()
        .load()
        .err()
        .unwrap();
    assert!(
        matches!(error, PlacementError::Failed { .. }) && error.to_string().ends_with("-ngl 2"),
        "{error}"
    );
}

#[test]
fn an_integrated_device_has_no_more_than_the_system() {
    let cpu = StandIn::new("CPU", 1000);
    let integrated = StandIn {
        kind: DeviceKind::Integrated,
        ..StandIn::roomy("A")
    };
    assert_eq!(
        Memory::of(&integrated, &cpu),
        Memory {
            total: Some(1000),
            free: Some(1000)
        }
    );
    assert_eq!(Memory::of(&StandIn::roomy("A"), &cpu).free, Some(1 << 30));
    let report = place(
        &model(0),
        &Devices::new(vec![Arc::new(integrated)], Arc::new(cpu)),
    )
    .unwrap();
    assert_eq!(report.device_names(), "CPU");
}

#[test]
fn state_is_bounded_by_the_device_that_fills_first() {
    let (graph, free) = (model(0), 1 << 20);
    let devices = devices(
        [StandIn::new("A", free)],
        PlacementOptions {
            layers: Layers::Count(3),
            ..tight()
        },
    );
    let mut placement = Placement::new(&graph, &devices, &needs(64)).unwrap();
    let share = placement.report.shares[0].clone();
    let spare = (free - share.weights - share.scratch) as usize;
    // The device has half of each page, and seven tenths of each recurrent state.
    assert_eq!(
        placement.load().unwrap().state_limit(),
        Some((spare - spare / 8) * 10 / 7)
    );
}
