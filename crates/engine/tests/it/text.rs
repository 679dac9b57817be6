//! Replies as text: stop strings, log-probabilities, grammars and choices.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use guanaco_engine::{
    Ending, Finish, Logprobs, Request, Sampler, SamplerKind, Sampling, Speculation, Task,
    TextEngine, TextEvent, TextRequest,
};
use guanaco_gguf::Metadata;
use guanaco_graph::Reference;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use crate::support::{HYBRID, VOCAB_SIZE, cold, engine, tokens};

const END: u32 = 0;
const MARK: u32 = 1;

fn tokenizer() -> Arc<Tokenizer> {
    let mut texts = ["<|im_end|>", "<mark>", "<other>", "ab", "abc"]
        .map(String::from)
        .to_vec();
    texts.extend(
        ('a'..='z')
            .chain('0'..='9')
            .chain("{}\":,ĊĠÃ©".chars())
            .map(String::from),
    );
    assert_eq!(texts.len(), VOCAB_SIZE);
    let mut metadata = Metadata::from_iter([
        ("tokenizer.ggml.model", "gpt2"),
        ("tokenizer.ggml.pre", "gpt-2"),
    ]);
    metadata.set(
        "tokenizer.ggml.token_type",
        [vec![3; 3], vec![1; VOCAB_SIZE - 3]].concat(),
    );
    metadata.set("tokenizer.ggml.tokens", texts);
    metadata.set("tokenizer.ggml.merges", Vec::<String>::new());
    Arc::new(Tokenizer::from_metadata(&metadata).unwrap())
}

fn text_engine() -> TextEngine {
    TextEngine::new(engine(&Reference, HYBRID, |_| {}), tokenizer())
}

fn request(seed: u64) -> TextRequest {
    let sampling = Sampling {
        seed: Some(seed),
        ..Sampling::default()
    };
    TextRequest {
        sampling,
        max_tokens: Some(60),
        ..TextRequest::new(tokens(1, 10))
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
        ..request(seed)
    }
}

struct Reply {
    text: String,
    /// Those of the prompt, then those of the reply.
    scores: Vec<(u32, Logprobs)>,
    ending: Ending,
}

fn reply(engine: &mut TextEngine, request: TextRequest) -> Reply {
    let (mut whole, mut scores) = (String::new(), vec![]);
    let ending = engine.run(request, |event| {
        match event {
            TextEvent::PromptToken { id, logprobs } => scores.push((id, logprobs)),
            TextEvent::Token { id, text, logprobs } => {
                whole += &text;
                scores.extend(logprobs.map(|logprobs| (id, logprobs)));
            }
            TextEvent::Tail(text) => whole += &text,
            _ => {}
        }
        ControlFlow::Continue(())
    });
    Reply {
        text: whole,
        scores,
        ending: ending.unwrap(),
    }
}

#[test]
fn a_grammar_is_enforced_and_ends_the_reply() {
    let mut engine = text_engine();
    for seed in 0..20 {
        let request = TextRequest {
            ignore_eos: seed % 2 == 0,
            ..constrained(&engine, r#""é{" /[0-9]{1,3}/ "}""#, seed)
        };
        let Reply { text, ending, .. } = reply(&mut engine, request);
        let digits = text
            .strip_prefix("é{")
            .and_then(|rest| rest.strip_suffix('}'))
            .unwrap();
        assert!(digits.parse::<u16>().unwrap() < 1000);
        assert_eq!(ending.summary.finish, Finish::GrammarEnd);
    }
}

#[test]
fn an_end_token_comes_only_where_the_grammar_may_end() {
    let mut engine = text_engine();
    let mut request = TextRequest {
        logprobs: Some(1),
        ..constrained(&engine, r#""xy" /z*/"#, 1)
    };
    request.sampling.logit_bias = [(END, 50.0)].into();
    let Reply { text, ending, .. } = reply(&mut engine, request);
    assert_eq!(
        (&*text, ending.summary.finish),
        ("xy", Finish::EndToken(END))
    );
    assert!(
        ending.end_logprobs.unwrap().logprob < -1.0,
        "the bias is no part of the model's probabilities"
    );
}

#[test]
fn a_bad_grammar_is_refused_with_its_fault() {
    let error = text_engine()
        .grammars()
        .compile("start: missing_rule")
        .unwrap_err()
        .to_string();
    assert!(error.contains("missing_rule"), "{error}");
}

#[test]
fn a_budget_in_tokens_forces_the_closing_marker() {
    let mut engine = text_engine();
    let request = constrained(
        &engine,
        "thought <[1]> <[2]> \"z\"\nthought[max_tokens=5]: /[d-k]+/",
        1,
    );
    let mut request = TextRequest {
        markers: vec![MARK],
        ..request
    };
    request.sampling.logit_bias = [(MARK, -50.0)].into();
    let text = reply(&mut engine, request).text;
    assert_eq!(&text[5..], "<mark>z");
}

#[test]
fn control_tokens_are_spelled_only_on_request() {
    let mut engine = text_engine();
    for (spell_control_tokens, expected) in [(false, "xy"), (true, "x<mark>y")] {
        let request = TextRequest {
            spell_control_tokens,
            ..constrained(&engine, r#""x" <[1]> "y""#, 1)
        };
        assert_eq!(reply(&mut engine, request).text, expected);
    }
}

#[test]
fn a_stop_string_ends_a_reply_even_within_a_draft() {
    for (stop, expected, finish) in [
        ("z1", "xyzxyzxyzxy", Finish::StopString),
        ("12z", "xyzxyzxyzxyz12", Finish::GrammarEnd),
    ] {
        let mut engine = text_engine();
        engine.engine_mut().speculate(Speculation {
            ngrams: true,
            fixed_cost: Some(0.0),
            ..Speculation::default()
        });
        let request = TextRequest {
            stop: [stop.into()].into(),
            ..constrained(&engine, r#""xyzxyzxyzxyz12""#, 1)
        };
        let Reply { text, ending, .. } = reply(&mut engine, request);
        assert_eq!((&*text, ending.summary.finish), (expected, finish));
        assert_eq!(ending.stop_string.is_some(), finish == Finish::StopString);
        assert!(ending.summary.accepted_tokens > 0);
    }
}

#[test]
fn logprobs_are_the_models_own_with_or_without_a_cache_hit() {
    let mut engine = text_engine();
    let echo = TextRequest {
        max_tokens: Some(1),
        logprobs: Some(3),
        prompt_logprobs: Some(3),
        ignore_eos: true,
        ..request(1)
    };
    let rows = cold(
        &Reference,
        HYBRID,
        &Request {
            logits_from: Some(0),
            ..Request::new(tokens(1, 10), Task::Prefill)
        },
    );
    for _ in 0..2 {
        let scores = reply(&mut engine, echo.clone()).scores;
        assert_eq!(scores.len(), 10);
        assert!(
            scores
                .iter()
                .map(|score| score.0)
                .take(9)
                .eq(tokens(1, 10).into_iter().skip(1))
        );
        for ((id, Logprobs { logprob, top }), (_, row)) in scores.iter().zip(&rows.logits) {
            let weights: Vec<f64> = row
                .iter()
                .map(|&bits| f64::from(f32::from_bits(bits)).exp())
                .collect();
            let expected =
                |id: u32| (weights[id as usize] / weights.iter().sum::<f64>()).ln() as f32;
            let mut ranked: Vec<u32> = (0..VOCAB_SIZE as u32).collect();
            ranked.sort_by(|&a, &b| expected(b).total_cmp(&expected(a)));
            assert!(
                top.iter()
                    .map(|entry| entry.0)
                    .eq(ranked.into_iter().take(3))
            );
            assert!(
                top.iter()
                    .chain([&(*id, *logprob)])
                    .all(|&(id, logprob)| (logprob - expected(id)).abs() < 1e-5)
            );
        }
    }
}

#[test]
fn choices_differ_and_the_first_is_the_request_itself() {
    let mut engine = text_engine();
    let request = TextRequest {
        prompt: tokens(1, 100),
        ignore_eos: true,
        ..request(5)
    };
    (0..3).for_each(|index| _ = engine.generate(request.choice(index)).unwrap());
    let (mut texts, mut cached) = (BTreeMap::<_, String>::new(), vec![]);
    while !engine.engine().is_idle() {
        engine.step(|id, event| match event {
            TextEvent::Started { cached_tokens, .. } => cached.push(cached_tokens),
            TextEvent::Token { text, .. } | TextEvent::Tail(text) => {
                *texts.entry(id).or_default() += &text
            }
            _ => {}
        });
    }
    let texts: Vec<_> = texts.into_values().collect();
    assert_eq!(cached, [0, 99, 99]);
    assert_eq!(texts[0], reply(&mut text_engine(), request).text);
    assert!(texts[0] != texts[1] && texts[1] != texts[2] && texts[0] != texts[2]);
}

#[test]
fn a_raw_prompt_gets_snapshots_at_the_ends_of_its_turns() {
    let mut engine = text_engine();
    let hits = [7, 8].map(|question| {
        let prompt = [vec![9; 50], vec![END], vec![question; 9]].concat();
        reply(
            &mut engine,
            TextRequest {
                prompt,
                ..request(1)
            },
        )
        .ending
        .summary
        .cached_tokens
    });
    assert_eq!(hits, [0, 51]);
}

#[test]
fn no_dry_repeat_reaches_across_a_breaker() {
    let tokenizer = tokenizer();
    let encode = |text| tokenizer.encode(text, EncodeOptions::default());
    let penalty = |history, next| {
        let breakers = vec![":".into(), "12".into()];
        let settings = Sampling {
            dry_multiplier: 1.0,
            dry_base: 2.0,
            dry_sequence_breakers: breakers.into(),
            ..Sampling::default()
        };
        let mut logits = [0.0; VOCAB_SIZE];
        let mut sampler = Sampler::new(settings, VOCAB_SIZE)
            .unwrap()
            .with_tokenizer(Some(tokenizer.clone()));
        sampler.sample(&mut logits, &encode(history));
        -logits[encode(next)[0] as usize]
    };
    assert_eq!(penalty("w,xyz w,xy", "z"), 4.0);
    assert_eq!(penalty("w:xyz w:xy", "z"), 1.0);
    assert_eq!(penalty("12xyz 12xy", "z"), 1.0);
    assert_eq!(penalty("wxy: wxy", ":"), 0.0);
}

#[test]
fn a_token_too_long_for_a_grammar_does_not_stop_one() {
    let mut metadata = Metadata::from_iter([("tokenizer.ggml.model", "gpt2")]);
    metadata.set("tokenizer.ggml.tokens", vec!["a", &"z".repeat(4000)]);
    metadata.set("tokenizer.ggml.merges", Vec::<String>::new());
    let tokenizer = Arc::new(Tokenizer::from_metadata(&metadata).unwrap());
    let mut engine = TextEngine::new(engine(&Reference, HYBRID, |_| {}), tokenizer);
    let request = constrained(&engine, r#""aa""#, 1);
    assert_eq!(reply(&mut engine, request).text, "aa");
}

#[test]
fn the_infill_sampler_continues_only_while_the_model_is_confident() {
    let tokenizer = tokenizer();
    let id = |text: &str| {
        (0..VOCAB_SIZE as u32)
            .find(|&id| tokenizer.piece(id) == text.as_bytes())
            .unwrap()
    };
    let left = |end: f32, probabilities: &[(&str, f32)]| {
        let mut logits = [f32::NEG_INFINITY; VOCAB_SIZE];
        logits[END as usize] = end.ln();
        probabilities
            .iter()
            .for_each(|&(text, probability)| logits[id(text) as usize] = probability.ln());
        let settings = Sampling {
            samplers: vec![SamplerKind::MinP, SamplerKind::Infill],
            ..Sampling::default()
        };
        let mut sampler = Sampler::new(settings, VOCAB_SIZE)
            .unwrap()
            .with_tokenizer(Some(tokenizer.clone()));
        sampler.sample(&mut logits, &[]);
        sampler.write_final_logits(&mut logits);
        Vec::from_iter((0..VOCAB_SIZE as u32).filter(|&id| logits[id as usize].is_finite()))
    };
    let alike = [
        ("ab", 0.16),
        ("abc", 0.15),
        ("a", 0.14),
        ("x", 0.4),
        ("y", 0.15),
    ];
    assert_eq!(left(1e-6, &alike), [id("ab"), id("x")]);
    assert_eq!(left(0.1, &alike), [END]);
    assert_eq!(left(1e-6, &[("x", 0.75), ("y", 0.25)]), [id("x")]);
    let unsure = [
        ("u", 0.15),
        ("v", 0.19),
        ("w", 0.16),
        ("x", 0.16),
        ("y", 0.17),
        ("z", 0.17),
    ];
    assert_eq!(left(1e-6, &unsure), [END]);
    assert_eq!(left(0.0, &unsure), [id("v")]);
}
