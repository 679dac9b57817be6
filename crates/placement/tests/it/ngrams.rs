//! An n-gram table, which stays on disk.

use std::sync::Arc;

use guanaco_graph::{Builder, NgramHash, Stage};
use guanaco_placement::{Placement, PlacementOptions};
use guanaco_quant::{RowSource, Tensor, WeightType};

use crate::support::*;

struct NeverRead;

impl RowSource for NeverRead {
    fn row<'a>(&'a self, index: usize, _: &'a mut [u8]) -> &'a [u8] {
        panic!("row {index} was read")
    }
}

#[test]
fn the_table_takes_no_memory_and_its_lookup_on_the_cpu_is_no_fallback() {
    const ROWS: usize = 1 << 30;
    let weight = |name, dims: [usize; 2]| {
        Tensor::from_f32(name, dims.into(), &vec![1.0; dims[0] * dims[1]]).unwrap()
    };
    let table = Tensor::new(
        "ngrams",
        WeightType::F32,
        vec![WIDTH, ROWS],
        Arc::new(NeverRead),
    );
    let hash = NgramHash {
        multipliers: [3, 5].into(),
        heads: [[0, ROWS]].into(),
        separator: 0,
    };
    let mut ops = Builder::default();
    let mut x = ops.embed_ngrams(table.unwrap(), hash);
    let tokens = ops.embed(weight("token_embd.weight", [WIDTH, WIDTH]));
    for layer in 0..3 {
        ops.begin_stage(Stage::Layer(layer), x);
        x = ops.add(x, tokens);
        x = ops.matmul(x, weight("ffn_up.weight", [WIDTH, WIDTH]).into());
    }
    ops.begin_stage(Stage::Output, x);
    let logits = ops.matmul(x, weight("output.weight", [WIDTH, WIDTH]).into());
    let graph = ops.finish(logits).unwrap();

    let devices = devices([StandIn::roomy("A")], PlacementOptions::default());
    let mut placement = Placement::new(&graph, &devices, &needs(64)).unwrap();
    placement.load().unwrap();
    let report = placement.report;
    assert_eq!(outline(&report), "AC A A A A");
    assert_eq!(
        (&report.fallbacks[..], report.is_short_of_memory),
        (&[][..], false)
    );
    assert_eq!(report.on_disk, (ROWS * WIDTH * 4) as u64);
    assert_eq!(report.shares[1].weights, 0);
    assert!(
        report.stages[0]
            .parts
            .iter()
            .all(|part| part.weights < 1 << 20)
    );
}
