use guanaco_engine::{Random, Sampler, Sampling};
use proptest::prelude::*;

fn greedy() -> Sampling {
    Sampling { temperature: 0.0, ..Sampling::default() }
}

fn sample(settings: Sampling, logits: &[f32], history: &[u32]) -> Option<u32> {
    Sampler::new(settings, logits.len()).unwrap().sample(&mut logits.to_vec(), history)
}

/// The samplers by their definitions: sort everything, cut three times, and walk the rest in order of id.
fn sample_plainly(settings: &Sampling, logits: &[f32], fraction: f64) -> u32 {
    let mut kept: Vec<usize> = (0..logits.len()).collect();
    kept.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    if settings.top_k > 0 {
        kept.truncate(settings.top_k);
    }
    let best = logits[kept[0]];
    let weight = |token: usize, temperature: f32| f64::from(((logits[token] - best) / temperature).exp());
    let total: f64 = kept.iter().map(|&token| weight(token, 1.0)).sum();
    let mut before = 0.0;
    kept.retain(|&token| {
        let inside = before == 0.0 || before < f64::from(settings.top_p) * total;
        before += weight(token, 1.0);
        inside && weight(token, 1.0) >= f64::from(settings.min_p)
    });
    kept.sort();
    let mut remaining = fraction * kept.iter().map(|&token| weight(token, settings.temperature)).sum::<f64>();
    let drawn = kept.into_iter().find(|&token| {
        remaining -= weight(token, settings.temperature);
        remaining < 0.0
    });
    drawn.unwrap() as u32
}

proptest! {
    #![proptest_config(crate::cases(500))]

    #[test]
    fn shortcuts_draw_what_the_definitions_draw(
        steps in prop::collection::vec(-400..400i16, 1..600),
        spread in prop::sample::select(vec![0.001f32, 0.01, 0.1]),
        top_k in prop::sample::select(vec![0, 1, 3, 40, 1000]),
        top_p in prop_oneof![Just(0.0f32), Just(1.0), 0.0..1.0f32],
        min_p in prop_oneof![Just(0.0f32), 0.0..1.0f32],
        (temperature, seed) in (0.1..3.0f32, any::<u64>()),
    ) {
        let logits: Vec<f32> = steps.iter().map(|&step| f32::from(step) * spread).collect();
        let settings = Sampling { temperature, top_k, top_p, min_p, seed: Some(seed), ..Sampling::default() };
        let mut sampler = Sampler::new(settings.clone(), logits.len()).unwrap();
        let mut random = Random::new(seed);
        for _ in 0..8 {
            let expected = sample_plainly(&settings, &logits, random.fraction());
            prop_assert_eq!(sampler.sample(&mut logits.clone(), &[]), Some(expected));
        }
    }
}

#[test]
fn the_generator_is_splitmix64() {
    let mut random = Random::new(0);
    assert_eq!([random.bits(), random.bits()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
}

#[test]
fn greedy_takes_the_first_of_the_best() {
    assert_eq!(sample(greedy(), &[1.0, 3.0, 3.0, -2.0], &[]), Some(1));
}

#[test]
fn penalties_count_only_recent_tokens() {
    let mut logits = [4.0, -4.0, 4.0, 4.0];
    let settings = Sampling {
        repeat_last_n: 3,
        repeat_penalty: 2.0,
        presence_penalty: 0.5,
        frequency_penalty: 0.25,
        ..greedy()
    };
    let token = Sampler::new(settings, 4).unwrap().sample(&mut logits, &[2, 0, 1, 0]);
    assert_eq!((token, logits), (Some(2), [1.0, -8.75, 4.0, 4.0]));
}

#[test]
fn bias_can_force_and_forbid() {
    for settings in [greedy(), Sampling::default(), Sampling { top_k: 1, ..Sampling::default() }] {
        let biased = |logit_bias| sample(Sampling { logit_bias, ..settings.clone() }, &[0.0, 50.0], &[]);
        assert_eq!(biased(vec![(0, 100.0)]), Some(0));
        assert_eq!(biased(vec![(0, f32::MAX), (0, f32::MAX)]), Some(0));
        assert_eq!(biased(vec![(1, f32::NEG_INFINITY)]), Some(0));
        assert_eq!(biased(vec![(0, f32::NEG_INFINITY), (1, f32::NEG_INFINITY)]), None);
    }
}

#[test]
fn bad_settings_name_their_field() {
    let cases = [
        ("temperature", Sampling { temperature: -1.0, ..greedy() }),
        ("temperature", Sampling { temperature: f32::NAN, ..greedy() }),
        ("top_p", Sampling { top_p: 1.5, ..greedy() }),
        ("min_p", Sampling { min_p: -0.1, ..greedy() }),
        ("repeat_penalty", Sampling { repeat_penalty: 0.0, ..greedy() }),
        ("presence_penalty", Sampling { presence_penalty: f32::INFINITY, ..greedy() }),
        ("frequency_penalty", Sampling { frequency_penalty: f32::NAN, ..greedy() }),
        ("logit_bias", Sampling { logit_bias: vec![(10, 1.0)], ..greedy() }),
        ("logit_bias", Sampling { logit_bias: vec![(1, f32::NAN)], ..greedy() }),
    ];
    for (field, settings) in cases {
        assert_eq!(settings.check(10).unwrap_err().field, field);
    }
}
