//! What a plan does besides giving logits: hidden states, matmul inputs, and saving and restoring
//! state.

use guanaco_check::{CaseBuilder, Outputs, WorkloadBuilder};
use guanaco_cpu::Cpu;
use guanaco_graph::{
    Attention, Backend, Batch, CacheType, CausalConv, Gating, Graph, KvCache, OutputKind, Plan,
    PlanOptions, Recurrence, Reference, Route, SsmScan,
};
use guanaco_quant::Tensor;

fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = actual
        .iter()
        .zip(expected)
        .map(|(a, e)| (a - e).powi(2))
        .sum();
    (error / expected.iter().map(|e| e * e).sum::<f32>()).sqrt()
}

fn tensor(case: &mut CaseBuilder, name: &str, dims: &[usize]) -> Tensor {
    Tensor::from_f32(
        name,
        dims.into(),
        &case.vector(dims.iter().product(), -1.0, 1.0),
    )
    .unwrap()
}

fn model(bidirectional: bool) -> Graph {
    let mut case = CaseBuilder::new(&Reference, 1);
    let (positions, experts) = (
        tensor(&mut case, "positions", &[80, 20]),
        tensor(&mut case, "experts", &[80, 9, 4]),
    );
    let [key, value, logits] = [80, 80, 4].map(|width| case.input(width, -1.0, 1.0));
    let ([b, c], dt) = (
        [(); 2].map(|()| case.input(5, -1.0, 1.0)),
        case.input(2, 0.1, 1.0),
    );
    let (weight, a, head) = (
        case.vector(240, -1.0, 1.0),
        case.vector(2, -1.0, 0.0),
        tensor(&mut case, "head", &[9, 30]),
    );
    let g = &mut case.graph;
    let (query, cache) = (
        g.embed_positions(positions),
        g.cache(KvCache {
            heads: 2,
            key_size: 40,
            value_size: 40,
            window: None,
        }),
    );
    let store = Some([key, value]);
    let x = g.attention(Attention {
        query,
        store,
        cache,
        scale: 0.5,
        softcap: None,
        sinks: None,
        bidirectional,
        latent_query: None,
        picks: None,
    });
    let x = g.recurrent(Recurrence::CausalConv(CausalConv {
        x,
        taps: 3,
        weight,
        bias: None,
    }));
    let x = g.recurrent(Recurrence::SsmScan(SsmScan {
        x,
        b,
        c,
        dt,
        d: a.clone(),
        a,
        groups: 1,
    }));
    let routing = g.route(
        logits,
        Route {
            top_k: 2,
            gating: Gating::Softmax,
            choice_bias: None,
            normalise: true,
            scale: 1.0,
            groups: None,
        },
    );
    let x = g.expert_matmul(x, routing, experts.into());
    let hidden = g.combine(x, routing);
    g.mark_hidden(hidden);
    let logits = g.matmul(hidden, head.into());
    case.graph.finish(logits).unwrap()
}

fn batch(graph: &Graph, position: usize, len: usize) -> Batch {
    let tokens: Vec<_> = (position..position + len)
        .map(|position| position as u32)
        .collect();
    let mut workload = WorkloadBuilder::for_graph(graph);
    workload.seek(0, position);
    workload.batch_of(&[(0, &tokens, Outputs::All)])
}

fn plans(graph: &Graph, cache: CacheType) -> [Box<dyn Plan>; 2] {
    let options = PlanOptions {
        key_type: cache,
        value_type: cache,
        ..PlanOptions::default()
    };
    [
        Cpu::every_isa()[0].compile(graph, &options).unwrap(),
        Reference.compile(graph, &options).unwrap(),
    ]
}

#[test]
fn hidden_rows_match_the_reference_and_only_an_encoder_looks_ahead() {
    for bidirectional in [false, true] {
        let graph = model(bidirectional);
        let hidden = |len| {
            plans(&graph, CacheType::F32).map(|mut plan| {
                let batch = Batch {
                    output_kinds: vec![OutputKind::Hidden],
                    ..batch(&graph, 0, len)
                };
                plan.step(&batch).unwrap().values[0].to_vec()
            })
        };
        let ([long, expected], [short, _]) = (hidden(20), hidden(5));
        assert_eq!(long.len(), 20 * 9);
        assert!(relative_error(&long, &expected) < 1e-5);
        assert_eq!(long[..5 * 9] != short, bidirectional);
        assert!(
            plans(&graph, CacheType::F32)[0]
                .step(&batch(&graph, 0, 21))
                .is_err()
        );
    }
}

#[test]
fn an_activation_hook_sees_the_rows_that_the_reference_multiplies() {
    let graph = model(false);
    let [actual, expected] = plans(&graph, CacheType::F32).map(|mut plan| {
        let (sender, rows) = std::sync::mpsc::channel();
        let hook = move |tensor: &Tensor, expert: usize, row: &[f32]| {
            let index = if tensor.name() == "head" { 4 } else { expert };
            sender
                .send((index, row.iter().map(|x| x * x).sum::<f32>()))
                .unwrap();
        };
        plan.hook_activations(std::sync::Arc::new(hook)).unwrap();
        plan.step(&batch(&graph, 0, 20)).unwrap();
        let mut squares = [0.0; 5];
        rows.try_iter()
            .for_each(|(index, sum)| squares[index] += sum);
        squares
    });
    assert!(
        actual
            .iter()
            .zip(expected)
            .all(|(actual, expected)| (actual / expected - 1.0).abs() < 1e-4)
    );
}

#[test]
fn state_that_is_read_out_resumes_exactly_here_and_closely_on_another_device() {
    let graph = model(false);
    for cache in CacheType::ALL {
        let [mut source, _] = plans(&graph, cache);
        let prompt = batch(&graph, 0, 12);
        let (page, state) = (
            prompt.spans[0].tables[0].pages[0],
            prompt.spans[0].state_index,
        );
        source.step(&prompt).unwrap();
        let mut targets = plans(&graph, cache);
        let (mut row, mut values) = (
            vec![0.0; graph.position_width(0)],
            vec![0.0; graph.states().iter().sum()],
        );
        source.read_recurrent(state, &mut values).unwrap();
        for target in &mut targets {
            target.write_recurrent(state, &values).unwrap();
            for position in 0..12 {
                source.read_position(0, page, position, &mut row).unwrap();
                target.write_position(0, page, position, &row).unwrap();
            }
        }
        let next = batch(&graph, 12, 3);
        let [same, other] = targets.map(|mut plan| plan.step(&next).unwrap().values[0].to_vec());
        assert_eq!(same, source.step(&next).unwrap().values[0], "{cache:?}");
        assert!(relative_error(&other, &same) < 1e-5, "{cache:?}");
    }
}
