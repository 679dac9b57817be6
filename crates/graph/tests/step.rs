//! The step's contract, as `reference` defines it.

use guanaco_graph::*;
use guanaco_quant::Tensor;

const WIDTH: usize = 8;
const VOCAB_SIZE: usize = 10;

fn weights(name: &str, rows: usize) -> Tensor {
    let value = |index: usize| {
        ((index * index * 31 + index * 7 + name.len() * 101) % 61) as f32 / 40.0 - 0.75
    };
    Tensor::from_f32(
        name,
        vec![WIDTH, rows],
        &Vec::from_iter((0..WIDTH * rows).map(value)),
    )
    .unwrap()
}

/// One layer of attention with rope, whose output is marked.
fn model(bidirectional: bool, window: Option<usize>) -> Graph {
    let mut ops = Builder::default();
    let x = ops.embed(weights("table", VOCAB_SIZE));
    ops.begin_stage(Stage::Layer(0), x);
    let frequencies = [1.0, 0.3, 0.1, 0.03].into();
    let query = ops.rope(
        x,
        Rope {
            head_size: WIDTH,
            pairing: Pairing::Halves,
            frequencies,
            magnitude: 1.0,
            lag: 0,
        },
    );
    let cache = ops.cache(KvCache {
        heads: 1,
        key_size: WIDTH,
        value_size: WIDTH,
        window,
    });
    let (store, softcap, sinks) = (Some([query, x]), None, None);
    let x = ops.attention(Attention {
        query,
        store,
        cache,
        scale: 0.2,
        softcap,
        sinks,
        bidirectional,
        latent_query: None,
        picks: None,
    });
    ops.mark_output(OutputKind::Layer(0), x);
    ops.begin_stage(Stage::Output, x);
    let hidden = ops.unary(x, Unary::Tanh);
    ops.mark_hidden(hidden);
    let logits = ops.matmul(hidden, weights("head", VOCAB_SIZE).into());
    ops.finish(logits).unwrap()
}

fn causal() -> Graph {
    model(false, None)
}

/// One sequence from its start, returning its last `outputs` rows.
fn batch(tokens: &[u32], outputs: usize) -> Batch {
    let tables = vec![PageTable {
        skipped: 0,
        pages: vec![0],
    }];
    let span = Span {
        rows: 0..tokens.len(),
        tables,
        ..Span::default()
    };
    Batch::new(
        tokens.into(),
        vec![span],
        (tokens.len() - outputs..tokens.len()).collect(),
    )
}

fn run(graph: &Graph, batch: &Batch) -> Result<Vec<Vec<f32>>, DeviceError> {
    let options = PlanOptions {
        key_type: CacheType::F32,
        value_type: CacheType::F32,
        ..Default::default()
    };
    Ok(Reference
        .compile(graph, &options)?
        .step(batch)?
        .values
        .iter()
        .map(|rows| rows.to_vec())
        .collect())
}

fn logits(graph: &Graph, batch: &Batch) -> Vec<f32> {
    run(graph, batch).unwrap().remove(0)
}

#[test]
fn a_step_returns_several_outputs_in_the_order_asked() {
    let kinds = [OutputKind::Hidden, OutputKind::Logits, OutputKind::Layer(0)];
    let with = |kinds: &[OutputKind]| {
        run(
            &causal(),
            &Batch {
                output_kinds: kinds.into(),
                ..batch(&[1, 2, 3], 2)
            },
        )
    };
    let together = with(&kinds).unwrap();
    assert_eq!(together, kinds.map(|kind| with(&[kind]).unwrap().remove(0)));
    assert_eq!(
        Vec::from_iter(together.iter().map(Vec::len)),
        [2 * WIDTH, 2 * VOCAB_SIZE, 2 * WIDTH]
    );
    assert!(
        together[0]
            .iter()
            .zip(&together[2])
            .all(|(hidden, layer)| (hidden - layer.tanh()).abs() < 1e-6)
    );

    let error = with(&[OutputKind::Layer(1)]).unwrap_err().to_string();
    assert_eq!(
        error,
        "the model has no output for the hidden state of layer 1"
    );
    assert!(with(&[]).is_err() && with(&[OutputKind::Logits; 2]).is_err());
}

#[test]
fn input_embeddings_replace_their_rows_tokens() {
    let mut values = vec![0.0; 2 * WIDTH];
    weights("table", VOCAB_SIZE).decode_rows(5, &mut values);
    let embeddings = vec![InputEmbeddings {
        rows: 1..3,
        values: values.into(),
    }];
    let replaced = logits(
        &causal(),
        &Batch {
            embeddings,
            ..batch(&[1, 0, 0, 2], 4)
        },
    );
    assert_eq!(replaced, logits(&causal(), &batch(&[1, 5, 6, 2], 4)));
    assert_ne!(replaced, logits(&causal(), &batch(&[1, 0, 0, 2], 4)));
}

#[test]
fn rope_positions_and_visible_ranges_are_apart_from_cache_indices() {
    // The last two tokens get the positions and the view of a sequence of their own.
    let tail = Batch {
        rope_positions: [0, 1, 0, 1].map(|position| [position; 3]).into(),
        visible: vec![0..1, 0..2, 2..3, 2..4],
        ..batch(&[1, 2, 3, 4], 2)
    };
    assert_eq!(
        logits(&causal(), &tail),
        logits(&causal(), &batch(&[3, 4], 2))
    );
    let spread = Batch {
        rope_positions: vec![[0; 3], [5; 3]],
        ..batch(&[3, 4], 1)
    };
    assert_ne!(
        logits(&causal(), &spread),
        logits(&causal(), &batch(&[3, 4], 1))
    );
}

#[test]
fn visible_ranges_make_a_causal_model_bidirectional_within_its_window() {
    let text = batch(&[1, 2, 3, 4], 4);
    for (window, ends) in [(None, [4; 4]), (Some(2), [2, 3, 4, 4])] {
        let two_sided = Batch {
            visible: ends.map(|end| 0..end).into(),
            ..text.clone()
        };
        assert_eq!(
            logits(&model(false, window), &two_sided),
            logits(&model(true, window), &text)
        );
        assert_ne!(
            logits(&model(false, window), &two_sided),
            logits(&model(false, window), &text)
        );
    }
}

#[test]
fn optional_inputs_that_do_not_fit_the_batch_are_malformed() {
    let embeddings = |rows, len| {
        vec![InputEmbeddings {
            rows,
            values: vec![0.0; len].into(),
        }]
    };
    for bad in [
        Batch {
            embeddings: embeddings(0..1, WIDTH - 1),
            ..batch(&[1, 2], 1)
        },
        Batch {
            embeddings: embeddings(2..3, WIDTH),
            ..batch(&[1, 2], 1)
        },
        Batch {
            rope_positions: vec![[0; 3]],
            ..batch(&[1, 2], 1)
        },
        Batch {
            visible: vec![0..1, 0..1],
            ..batch(&[1, 2], 1)
        },
        Batch {
            visible: vec![0..3, 0..2],
            ..batch(&[1, 2], 1)
        },
    ] {
        assert!(
            matches!(
                run(&causal(), &bad),
                Err(DeviceError::Batch(BatchError::Malformed(_)))
            ),
            "{bad:?}"
        );
    }
}

#[test]
fn a_backend_refuses_by_name_what_it_has_not_implemented() {
    struct Empty;

    impl Backend for Empty {
        fn name(&self) -> &str {
            "Empty"
        }

        fn description(&self) -> String {
            "no kernels".into()
        }

        fn compile(
            &self,
            graph: &Graph,
            options: &PlanOptions,
        ) -> Result<Box<dyn Plan>, DeviceError> {
            Reference.compile(graph, options)
        }
    }
    let graph = causal();
    assert_eq!(
        Empty
            .refusal(&graph, Value(1), &PlanOptions::default())
            .unwrap(),
        "it has no kernel for Rope"
    );

    let embeddings = vec![InputEmbeddings {
        rows: 0..1,
        values: [0.0; WIDTH].into(),
    }];
    for (batch, name) in [
        (
            Batch {
                embeddings,
                ..batch(&[1, 2], 1)
            },
            "input embeddings",
        ),
        (
            Batch {
                rope_positions: vec![[0; 3]; 2],
                ..batch(&[1, 2], 1)
            },
            "rope positions",
        ),
        (
            Batch {
                visible: vec![0..2; 2],
                ..batch(&[1, 2], 1)
            },
            "an attention range",
        ),
    ] {
        let error = batch.check(&graph, 2, "Empty").unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("Empty cannot run {name}")),
            "{error}"
        );
    }
}
