//! A device that keeps its logits gives the same tokens, and is asked for them only at need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use guanaco_engine::{
    Engine, Limits, Random, RequestError, SamplerKind, Sampling, Speculation, TextEngine,
    TextEvent, TextRequest,
};
use guanaco_gguf::Metadata;
use guanaco_graph::{
    Backend, Batch, Builder, DeviceError, Forward, Graph, PendingStep, Plan, PlanOptions,
    Reference, Reporting, Stage, StateStore, StepOutput, shortlist_of,
};
use guanaco_quant::Tensor;
use guanaco_tokenizer::Tokenizer;

const VOCAB_SIZE: usize = 400;
const REPLY: usize = 30;
/// It ends a reply, and is always among the likeliest.
const END: u32 = 0;

type Done = Result<(), DeviceError>;
type Row = fn(&mut Random) -> f32;

const DISTINCT: Row = |random| 4.0 * random.fraction() as f32 - 2.0;
/// A top-k of 40 ends among zeros of both signs.
const TIED: Row = |random| {
    [1.0, 0.0, -0.0, 0.0, -0.0]
        .get(random.bits() as usize % 25)
        .map_or(-1.0, |&logit| logit)
};

/// Counts the rows of logits that reach the host.
struct Keeping {
    plan: Box<dyn Plan>,
    logits: Vec<f32>,
    returned: Vec<f32>,
    non_finite: Vec<Option<Stage>>,
    can_shortlist: bool,
    is_unplugged: bool,
    rows_read: Arc<AtomicUsize>,
}

impl Forward for Keeping {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        let output = self.plan.step(batch)?;
        (self.logits, self.non_finite) = (output.values[0].to_vec(), output.non_finite.to_vec());
        self.returned = if batch.wants_shortlists {
            self.logits
                .chunks(VOCAB_SIZE)
                .flat_map(shortlist_of)
                .collect()
        } else {
            self.rows_read.fetch_add(batch.output_rows.len(), Relaxed);
            std::mem::take(&mut self.logits)
        };
        let (values, non_finite) = (vec![&mut self.returned[..]], &self.non_finite[..]);
        Ok(PendingStep::deferred(move || {
            Ok(StepOutput { values, non_finite })
        }))
    }

    fn can_shortlist(&self, _: &Batch) -> bool {
        self.can_shortlist
    }

    fn read_logits(&mut self, index: usize, out: &mut [f32]) -> Done {
        if self.is_unplugged {
            let (device, reason) = ("Keeping".into(), "it was unplugged".into());
            return Err(DeviceError::DeviceLost { device, reason });
        }
        self.rows_read.fetch_add(1, Relaxed);
        out.copy_from_slice(&self.logits[index * VOCAB_SIZE..][..VOCAB_SIZE]);
        Ok(())
    }
}

impl Reporting for Keeping {}

/// The model has no state.
impl StateStore for Keeping {
    fn copy_page(&mut self, _: usize, _: u32, _: u32) -> Done {
        Ok(())
    }

    fn copy_recurrent(&mut self, _: u32, _: u32) -> Done {
        Ok(())
    }

    fn read_position(&mut self, _: usize, _: u32, _: usize, _: &mut [f32]) -> Done {
        Ok(())
    }

    fn write_position(&mut self, _: usize, _: u32, _: usize, _: &[f32]) -> Done {
        Ok(())
    }

    fn read_recurrent(&mut self, _: u32, _: &mut [f32]) -> Done {
        Ok(())
    }

    fn write_recurrent(&mut self, _: u32, _: &[f32]) -> Done {
        Ok(())
    }

    fn page_bytes(&self, _: usize) -> usize {
        0
    }

    fn recurrent_bytes(&self) -> usize {
        0
    }
}

/// Each token's embedding is the logits of the next.
fn bigrams(logit: Row) -> Graph {
    let (mut builder, mut random) = (Builder::default(), Random::new(5));
    let mut table: Vec<f32> = (0..VOCAB_SIZE.pow(2)).map(|_| logit(&mut random)).collect();
    table
        .chunks_mut(VOCAB_SIZE)
        .for_each(|row| row[END as usize] = 1.8);
    let logits = builder.embed(Tensor::from_f32("table", vec![VOCAB_SIZE; 2], &table).unwrap());
    builder.finish(logits).unwrap()
}

/// Every token but the end is a number of three digits.
fn tokenizer() -> Arc<Tokenizer> {
    let mut texts: Vec<_> = (0..VOCAB_SIZE).map(|id| format!("{id:03}")).collect();
    let mut types = vec![1; VOCAB_SIZE];
    (texts[END as usize], types[END as usize]) = ("<|im_end|>".into(), 3);
    let mut metadata = Metadata::from_iter([
        ("tokenizer.ggml.model", "gpt2"),
        ("tokenizer.ggml.pre", "gpt-2"),
    ]);
    metadata.set("tokenizer.ggml.token_type", types);
    metadata.set("tokenizer.ggml.tokens", texts);
    metadata.set("tokenizer.ggml.merges", Vec::<String>::new());
    Arc::new(Tokenizer::from_metadata(&metadata).unwrap())
}

fn engine(
    graph: &Graph,
    rows_read: &Arc<AtomicUsize>,
    adjust: impl FnOnce(&mut Keeping),
) -> Engine {
    let options = PlanOptions::default();
    let (logits, returned, non_finite) = Default::default();
    let mut plan = Keeping {
        plan: Reference.compile(graph, &options).unwrap(),
        logits,
        returned,
        non_finite,
        can_shortlist: true,
        is_unplugged: false,
        rows_read: rows_read.clone(),
    };
    adjust(&mut plan);
    Engine::with_plan(
        Box::new(plan),
        graph,
        &options,
        Limits::new(graph, &options, 1 << 20),
    )
}

fn request(seed: u64, adjust: impl FnOnce(&mut Sampling)) -> TextRequest {
    let mut sampling = Sampling {
        seed: Some(seed),
        ..Sampling::default()
    };
    adjust(&mut sampling);
    TextRequest {
        sampling,
        max_tokens: Some(REPLY),
        ignore_eos: true,
        ..TextRequest::new(Random::new(seed).tokens(200, VOCAB_SIZE))
    }
}

fn constrained(engine: &TextEngine, rule: &str, seed: u64) -> TextRequest {
    let constraint = Some(
        engine
            .grammars()
            .compile(&format!("start: {rule}"))
            .unwrap(),
    );
    TextRequest {
        constraint,
        ..request(seed, |_| {})
    }
}

/// Runs the requests together, with shortlists and without. Returns the rows of logits that the
/// first way read.
#[track_caller]
fn rows_read(logit: Row, requests: impl Fn(&mut TextEngine) -> Vec<TextRequest>) -> usize {
    let graph = bigrams(logit);
    let [(replies, rows_read), (expected, _)] = [true, false].map(|can_shortlist| {
        let rows_read = Arc::default();
        let engine = engine(&graph, &rows_read, |plan| {
            plan.can_shortlist = can_shortlist
        });
        let (mut engine, mut replies) = (TextEngine::new(engine, tokenizer()), BTreeMap::new());
        for request in requests(&mut engine) {
            replies.insert(engine.generate(request).unwrap(), vec![]);
        }
        while !engine.engine().is_idle() {
            engine.step(|request, event| match event {
                TextEvent::Token { id, logprobs, .. } => {
                    replies.get_mut(&request).unwrap().push((id, logprobs))
                }
                TextEvent::Ended(ending) => drop(ending.unwrap()),
                _ => {}
            });
        }
        (replies, rows_read.load(Relaxed))
    });
    assert!(expected.values().all(|reply| reply.len() == REPLY));
    assert_eq!(replies, expected);
    rows_read
}

fn rows_read_with(logit: Row, adjust: fn(&mut Sampling)) -> usize {
    rows_read(logit, |_| {
        (0..4).map(|seed| request(seed, adjust)).collect()
    })
}

#[test]
fn the_usual_samplers_read_no_logits() {
    let settings: [fn(&mut Sampling); 7] = [
        |_| {},
        |sampling| (sampling.temperature, sampling.top_k) = (0.0, 0),
        |sampling| (sampling.top_k, sampling.top_p) = (127, 1.0),
        |sampling| (sampling.repeat_penalty, sampling.presence_penalty) = (1.3, 1.5),
        |sampling| (sampling.dry_multiplier, sampling.dry_allowed_length) = (2.0, 1),
        |sampling| {
            (
                sampling.xtc_probability,
                sampling.xtc_threshold,
                sampling.typical_p,
            ) = (0.5, 0.03, 0.9)
        },
        |sampling| {
            sampling.logit_bias = (1..100)
                .map(|token| (token, [-0.1, f32::NEG_INFINITY][token as usize % 2]))
                .collect()
        },
    ];
    for (index, adjust) in settings.into_iter().enumerate() {
        assert_eq!(rows_read_with(DISTINCT, adjust), 0, "setting {index}");
    }
    assert_eq!(rows_read_with(TIED, |sampling| sampling.top_p = 1.0), 0);
}

#[test]
fn samplers_that_see_or_raise_unlikely_tokens_read_every_row() {
    let settings: [fn(&mut Sampling); 9] = [
        |sampling| sampling.top_k = 0,
        |sampling| sampling.top_k = 300,
        |sampling| sampling.top_n_sigma = 1.0,
        |sampling| sampling.mirostat = 2,
        |sampling| sampling.samplers = vec![SamplerKind::TopP, SamplerKind::TopK],
        |sampling| sampling.logit_bias = [(7, 3.0)].into(),
        |sampling| sampling.repeat_penalty = 0.5,
        |sampling| sampling.presence_penalty = -3.0,
        |sampling| sampling.frequency_penalty = -3.0,
    ];
    for (index, adjust) in settings.into_iter().enumerate() {
        assert_eq!(
            rows_read_with(DISTINCT, adjust),
            4 * REPLY,
            "setting {index}"
        );
    }
}

#[test]
fn a_row_is_read_when_too_few_of_its_shortlist_are_left() {
    let some = 1..4 * REPLY;
    assert!(some.contains(&rows_read_with(DISTINCT, |sampling| {
        (
            sampling.top_k,
            sampling.repeat_last_n,
            sampling.presence_penalty,
        ) = (75, 1000, 2.0)
    })));
    assert!(some.contains(&rows_read_with(TIED, |sampling| sampling.top_k = 80)));
    assert_eq!(rows_read_with(|_| 0.5, |_| {}), 4 * REPLY);
}

#[test]
fn a_grammar_reads_a_row_only_where_it_is_strict() {
    let read = |rule| rows_read(DISTINCT, |engine| vec![constrained(engine, rule, 1)]);
    assert_eq!(read("/([0-9][0-9][0-7])+/"), 0);
    assert_eq!(read("/(1[0-9]7){5}([0-9][0-9][0-9])+/"), 5);
}

#[test]
fn each_request_of_a_step_gets_what_it_needs() {
    let scored = |seed, post_sampling| TextRequest {
        logprobs: Some(200),
        post_sampling,
        ..request(seed, |_| {})
    };
    let plain = |seed| request(seed, |_| {});
    let requests = |_: &mut TextEngine| {
        vec![
            plain(1),
            scored(2, false),
            plain(3),
            scored(4, true),
            plain(5),
        ]
    };
    assert!((2 * REPLY..3 * REPLY).contains(&rows_read(DISTINCT, requests)));
}

#[test]
fn drafts_are_made_and_verified_with_shortlists() {
    let draft_rows = Arc::default();
    let requests = |target: &mut TextEngine| {
        target.engine_mut().speculate(Speculation {
            model: Some(engine(&bigrams(DISTINCT), &draft_rows, |_| {})),
            fixed_cost: Some(0.0),
            ..Speculation::default()
        });
        vec![request(1, |sampling| sampling.top_k = 2)]
    };
    assert_eq!(rows_read(DISTINCT, requests), 0);
    assert_eq!(draft_rows.load(Relaxed), 0);
}

#[test]
fn a_device_that_is_lost_while_a_row_is_read_stays_lost() {
    let engine = engine(&bigrams(|_| 0.5), &Arc::default(), |plan| {
        plan.is_unplugged = true
    });
    let mut engine = TextEngine::new(engine, tokenizer());
    let ending = engine.run(request(1, |_| {}), |_| std::ops::ControlFlow::Continue(()));
    assert!(matches!(ending, Err(RequestError::Device(_))));
    assert!(engine.engine().device_loss().is_some());
}
