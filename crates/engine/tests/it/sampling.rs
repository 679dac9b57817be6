use std::collections::BTreeSet;

use guanaco_engine::{Random, Sampler, SamplerKind, Sampling, SamplingOverrides};
use proptest::prelude::*;

fn greedy() -> Sampling {
    Sampling {
        temperature: 0.0,
        ..Sampling::default()
    }
}

fn sample(settings: Sampling, logits: &[f32], history: &[u32]) -> Option<u32> {
    Sampler::new(settings, logits.len())
        .unwrap()
        .sample(&mut logits.to_vec(), history)
}

/// The samplers by their definitions: sort everything, cut three times, and walk the rest in order
/// of id.
fn sample_naively(settings: &Sampling, logits: &[f32], fraction: f64) -> u32 {
    let mut kept: Vec<usize> = (0..logits.len()).collect();
    kept.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    if settings.top_k > 0 {
        kept.truncate(settings.top_k);
    }
    let best = logits[kept[0]];
    let weight =
        |token: usize, temperature: f32| f64::from(((logits[token] - best) / temperature).exp());
    let total: f64 = kept.iter().map(|&token| weight(token, 1.0)).sum();
    let mut before = 0.0;
    kept.retain(|&token| {
        let inside = before == 0.0 || before < f64::from(settings.top_p) * total;
        before += weight(token, 1.0);
        inside && weight(token, 1.0) >= f64::from(settings.min_p)
    });
    kept.sort();
    let mut remaining = fraction
        * kept
            .iter()
            .map(|&token| weight(token, settings.temperature))
            .sum::<f64>();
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
            let expected = sample_naively(&settings, &logits, random.fraction());
            prop_assert_eq!(sampler.sample(&mut logits.clone(), &[]), Some(expected));
        }
    }
}

#[test]
fn the_generator_is_splitmix64() {
    let mut random = Random::new(0);
    assert_eq!(
        [random.bits(), random.bits()],
        [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]
    );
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
    let token = Sampler::new(settings, 4)
        .unwrap()
        .sample(&mut logits, &[2, 0, 1, 0]);
    assert_eq!((token, logits), (Some(2), [1.0, -8.75, 4.0, 4.0]));
}

#[test]
fn bias_can_force_and_forbid() {
    for settings in [
        greedy(),
        Sampling::default(),
        Sampling {
            top_k: 1,
            ..Sampling::default()
        },
    ] {
        let biased = |biases: Vec<_>| {
            sample(
                Sampling {
                    logit_bias: biases.into(),
                    ..settings.clone()
                },
                &[0.0, 50.0],
                &[],
            )
        };
        assert_eq!(biased(vec![(0, 100.0)]), Some(0));
        assert_eq!(biased(vec![(0, f32::MAX), (0, f32::MAX)]), Some(0));
        assert_eq!(biased(vec![(1, f32::NEG_INFINITY)]), Some(0));
        assert_eq!(
            biased(vec![(0, f32::NEG_INFINITY), (1, f32::NEG_INFINITY)]),
            None
        );
    }
}

#[test]
fn bad_settings_name_their_field() {
    let cases = [
        (
            "temperature",
            Sampling {
                temperature: -1.0,
                ..greedy()
            },
        ),
        (
            "temperature",
            Sampling {
                temperature: f32::NAN,
                ..greedy()
            },
        ),
        (
            "typical_p",
            Sampling {
                typical_p: 2.0,
                ..greedy()
            },
        ),
        (
            "mirostat",
            Sampling {
                mirostat: 3,
                ..greedy()
            },
        ),
        (
            "dry_base",
            Sampling {
                dry_base: f32::NAN,
                ..greedy()
            },
        ),
        (
            "top_p",
            Sampling {
                top_p: 1.5,
                ..greedy()
            },
        ),
        (
            "min_p",
            Sampling {
                min_p: -0.1,
                ..greedy()
            },
        ),
        (
            "repeat_penalty",
            Sampling {
                repeat_penalty: 0.0,
                ..greedy()
            },
        ),
        (
            "presence_penalty",
            Sampling {
                presence_penalty: f32::INFINITY,
                ..greedy()
            },
        ),
        (
            "frequency_penalty",
            Sampling {
                frequency_penalty: f32::NAN,
                ..greedy()
            },
        ),
        (
            "logit_bias",
            Sampling {
                logit_bias: [(10, 1.0)].into(),
                ..greedy()
            },
        ),
        (
            "logit_bias",
            Sampling {
                logit_bias: [(1, f32::NAN)].into(),
                ..greedy()
            },
        ),
    ];
    for (field, settings) in cases {
        assert_eq!(settings.check(10).unwrap_err().field, field);
    }
}

fn unrestricted() -> Sampling {
    Sampling {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        seed: Some(1),
        ..Sampling::default()
    }
}

/// The tokens that can be drawn from these probabilities.
fn drawn(settings: Sampling, probabilities: &[f32]) -> Vec<u32> {
    let logits: Vec<f32> = probabilities.iter().map(|p| p.ln()).collect();
    let mut sampler = Sampler::new(settings, logits.len()).unwrap();
    let tokens: BTreeSet<_> = (0..2000)
        .map(|_| sampler.sample(&mut logits.clone(), &[]).unwrap())
        .collect();
    tokens.into_iter().collect()
}

#[test]
fn each_sampler_keeps_the_tokens_of_its_definition() {
    let keeps = |settings, expected: &[u32]| {
        assert_eq!(drawn(settings, &[0.4, 0.25, 0.2, 0.1, 0.05]), expected)
    };
    keeps(unrestricted(), &[0, 1, 2, 3, 4]);
    // The entropy is 1.415 nats, and the surprisals are 0.92, 1.39, 1.61, 2.30 and 3.00.
    keeps(
        Sampling {
            typical_p: 0.2,
            ..unrestricted()
        },
        &[1],
    );
    keeps(
        Sampling {
            typical_p: 0.4,
            ..unrestricted()
        },
        &[1, 2],
    );
    // Their standard deviation is 0.73.
    keeps(
        Sampling {
            top_n_sigma: 1.0,
            ..unrestricted()
        },
        &[0, 1, 2],
    );
    let xtc = Sampling {
        xtc_probability: 1.0,
        xtc_threshold: 0.15,
        ..unrestricted()
    };
    keeps(xtc.clone(), &[2, 3, 4]);
    keeps(
        Sampling {
            min_keep: 4,
            ..xtc.clone()
        },
        &[0, 1, 2, 3, 4],
    );
    keeps(
        Sampling {
            temperature: 0.0,
            ..xtc
        },
        &[2],
    );
    keeps(
        Sampling {
            min_p: 0.9,
            min_keep: 3,
            ..unrestricted()
        },
        &[0, 1, 2],
    );
    keeps(
        Sampling {
            top_p: 0.1,
            min_keep: 2,
            ..unrestricted()
        },
        &[0, 1],
    );
    keeps(
        Sampling {
            temperature: 0.0,
            dynatemp_range: 2.0,
            ..unrestricted()
        },
        &[0, 1, 2, 3, 4],
    );
    keeps(
        Sampling {
            temperature: 0.0,
            dynatemp_range: 2.0,
            dynatemp_exponent: 200.0,
            ..unrestricted()
        },
        &[0],
    );
}

#[test]
fn samplers_run_in_the_order_given() {
    let with = |names| {
        let samplers = SamplerKind::list(names).unwrap();
        drawn(
            Sampling {
                samplers,
                temperature: 4.0,
                min_p: 0.5,
                top_k: 1,
                ..unrestricted()
            },
            &[0.6, 0.35, 0.05],
        )
    };
    assert_eq!(with("min_p;temperature"), [0, 1]);
    assert_eq!(with("temp;min-p"), [0, 1, 2]);
    assert_eq!(with("top_k"), [0]);
    let penalised = |letters| {
        let samplers = SamplerKind::from_letters(letters).unwrap();
        sample(
            Sampling {
                samplers,
                top_k: 1,
                presence_penalty: 9.0,
                ..greedy()
            },
            &[2.0, 1.0],
            &[0],
        )
    };
    assert_eq!([penalised("ekt"), penalised("ket")], [Some(1), Some(0)]);
    assert!(
        SamplerKind::list("top_k;tfs_z")
            .unwrap_err()
            .to_string()
            .ends_with("not tfs_z")
    );
}

#[test]
fn dry_penalises_by_the_length_of_the_repeat() {
    let mut logits = [0.0; 8];
    let settings = Sampling {
        dry_multiplier: 2.0,
        dry_base: 3.0,
        ..greedy()
    };
    Sampler::new(settings, 8)
        .unwrap()
        .sample(&mut logits, &[0, 1, 2, 4, 7, 1, 2, 5, 7, 2, 6, 0, 1, 2]);
    assert_eq!(logits, [0.0, 0.0, 0.0, 0.0, -6.0, -2.0, 0.0, 0.0]);
}

#[test]
fn mirostat_holds_the_surprisal_near_its_target() {
    let logits: Vec<f32> = (1..=1000).map(|rank| -1.1 * (rank as f32).ln()).collect();
    for mirostat in [1, 2] {
        let mean_log_rank = |mirostat_tau| {
            let mut sampler = Sampler::new(
                Sampling {
                    mirostat,
                    mirostat_tau,
                    ..unrestricted()
                },
                1000,
            )
            .unwrap();
            let ranks =
                (0..1500).map(|_| sampler.sample(&mut logits.clone(), &[]).unwrap() as usize);
            ranks.map(|rank| -logits[rank]).sum::<f32>() / 1500.0
        };
        // Cut at k tokens, this distribution has an entropy of 2 bits at k = 5, and of 5 bits at k
        // = 100.
        for (tau, k) in [(2.0, 5), (5.0, 100)] {
            let total: f32 = logits[..k].iter().map(|logit| logit.exp()).sum();
            let expected: f32 = logits[..k]
                .iter()
                .map(|logit| -logit * logit.exp() / total)
                .sum();
            let actual = mean_log_rank(tau);
            assert!(
                (actual / expected - 1.0).abs() < 0.15,
                "version {mirostat}: {actual} for {expected}"
            );
        }
    }
}

proptest! {
    #![proptest_config(crate::cases(2000))]

    #[test]
    fn no_settings_draw_a_token_that_is_masked(
        logits in prop::collection::vec(prop::sample::select(vec![f32::NEG_INFINITY, -1e30, -3.0, 0.0, 2.0, 1e30]), 1..9),
        samplers in prop::sample::subsequence(SamplerKind::ALL.repeat(2), 0..9).prop_shuffle(),
        adaptive_target in prop::sample::select(vec![-1.0, 0.0, 0.3, 1.0]),
        sizes in prop::array::uniform8(prop::sample::select(vec![0.0, 1e-40, 0.5, 1.0, 7.0, f32::MAX])),
        fractions in prop::array::uniform5(prop::sample::select(vec![0.0, 1e-40, 0.3, 1.0])),
        counts in prop::array::uniform3(prop::sample::select(vec![0, 1, 3, usize::MAX])),
        mirostat in 0..3u8,
    ) {
        let [temperature, dynatemp_range, dynatemp_exponent, top_n_sigma, dry_multiplier, dry_base, mirostat_tau, mirostat_eta] =
            sizes;
        let ([top_p, min_p, typical_p, xtc_probability, xtc_threshold], [top_k, min_keep, dry_allowed_length]) =
            (fractions, counts);
        let settings = Sampling {
            samplers, temperature, dynatemp_range, dynatemp_exponent, top_n_sigma, dry_multiplier, dry_base,
            mirostat_tau, mirostat_eta, top_p, min_p, typical_p, xtc_probability, xtc_threshold, top_k, min_keep,
            dry_allowed_length, mirostat, adaptive_target, repeat_penalty: 1.5, seed: Some(1), ..Sampling::default()
        };
        let mut sampler = Sampler::new(settings, logits.len()).unwrap();
        for _ in 0..3 {
            let token = sampler.sample(&mut logits.clone(), &[0; 20]);
            let allowed = logits.iter().any(|logit| logit.is_finite()).then_some(true);
            prop_assert_eq!(token.map(|token| logits[token as usize].is_finite()), allowed);
        }
    }
}

proptest! {
    #![proptest_config(crate::cases(300))]

    #[test]
    fn dry_finds_the_repeats_that_a_naive_search_does(
        runs in prop::collection::vec((prop::collection::vec(0..4u32, 1..4), 1..120usize), 0..6),
        dry_allowed_length in 0..4usize,
        dry_penalty_last_n in prop::sample::select(vec![0, 5, 64, usize::MAX]),
    ) {
        let history: Vec<u32> = runs.iter().flat_map(|(run, times)| run.repeat(*times)).collect();
        let window = &history[history.len().saturating_sub(dry_penalty_last_n)..];
        let mut expected = [0.0f32; 4];
        for (index, &token) in window.iter().enumerate() {
            let pairs = window[..index].iter().rev().zip(window.iter().rev()).take(256);
            let length = pairs.take_while(|(a, b)| a == b).count();
            if length >= dry_allowed_length.max(1) {
                let penalty = 1.1f32.powi((length - dry_allowed_length) as i32);
                expected[token as usize] = expected[token as usize].min(-penalty);
            }
        }
        let settings = Sampling { dry_multiplier: 1.0, dry_base: 1.1, dry_allowed_length, dry_penalty_last_n, ..greedy() };
        let mut sampler = Sampler::new(settings, 4).unwrap();
        for _ in 0..2 {
            let mut logits = [0.0; 4];
            sampler.sample(&mut logits, &history);
            prop_assert_eq!(logits, expected);
        }
    }

    #[test]
    fn typical_p_keeps_what_a_sort_would(
        logits in prop::collection::vec(-4.0..4.0f32, 1..200),
        typical_p in 0.0..0.99f32,
        min_keep in 0..9usize,
    ) {
        let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        let logprobs: Vec<f64> = logits.iter().map(|&logit| f64::from(logit) - total).collect();
        let entropy: f64 = logprobs.iter().map(|logprob| -logprob * logprob.exp()).sum();
        let mut order: Vec<usize> = (0..logits.len()).collect();
        order.sort_by(|&a, &b| (logprobs[a] + entropy).abs().total_cmp(&(logprobs[b] + entropy).abs()));
        let mut sum = 0.0;
        let short = order.iter().take_while(|&&token| {
            sum += logprobs[token].exp();
            sum <= f64::from(typical_p)
        });
        order.truncate((short.count() + 1).max(min_keep));
        order.sort_unstable();
        let left = final_logits(Sampling { typical_p, min_keep, ..unrestricted() }, &logits);
        prop_assert_eq!(Vec::from_iter((0..logits.len()).filter(|&token| left[token].is_finite())), order);
    }
}

fn final_logits(settings: Sampling, logits: &[f32]) -> Vec<f32> {
    let (mut sampler, mut row) = (
        Sampler::new(settings, logits.len()).unwrap(),
        logits.to_vec(),
    );
    sampler.sample(&mut row, &[]);
    sampler.write_final_logits(&mut row);
    row
}

#[test]
fn a_large_top_k_keeps_that_many() {
    let logits: Vec<f32> = (0..5000)
        .map(|token| (token * 7 % 5000) as f32 / 1000.0)
        .collect();
    let left = final_logits(
        Sampling {
            top_k: 2000,
            ..unrestricted()
        },
        &logits,
    );
    assert!(
        logits
            .iter()
            .zip(left)
            .all(|(&logit, left)| left.is_finite() == (logit >= 3.0))
    );
}

#[test]
fn adaptive_p_aims_to_make_up_for_the_tokens_drawn() {
    let probabilities = [0.6f32, 0.25, 0.1, 0.05];
    let logits = probabilities.map(f32::ln);
    let settings = Sampling {
        adaptive_target: 0.4,
        adaptive_decay: 0.7,
        ..unrestricted()
    };
    let mut sampler = Sampler::new(settings.clone(), 4).unwrap();
    // The history begins as if every token so far had been on target.
    let (mut drawn, mut seen) = (vec![0.4; 60], [false; 4]);
    for _ in 0..50 {
        let weighted = drawn
            .iter()
            .rev()
            .zip(0..)
            .map(|(p, age)| p * 0.7f32.powi(age));
        let aim = 0.8 - 0.3 * weighted.sum::<f32>();
        let mut row = logits;
        let token = sampler.sample(&mut row, &[]).unwrap() as usize;
        sampler.write_final_logits(&mut row);
        for (p, logit) in probabilities.iter().zip(row) {
            let distance = (p - aim).abs() / 0.3;
            assert!((logit + 10.0 * distance * distance / (1.0 + distance)).abs() < 1e-3);
        }
        drawn.push(probabilities[token]);
        seen[token] = true;
    }
    assert!(seen[0] && seen[1]);
    assert_eq!(
        final_logits(
            Sampling {
                samplers: vec![],
                ..settings
            },
            &logits
        ),
        logits
    );
}

#[test]
fn later_overrides_win_and_logit_biases_accumulate() {
    let flags = SamplingOverrides {
        temperature: Some(0.5),
        top_k: Some(7),
        dry_base: Some(2.0),
        seed: Some(Some(1)),
        logit_bias: vec![(1, 1.0)],
        ..SamplingOverrides::default()
    };
    let request = SamplingOverrides {
        top_k: Some(0),
        dry_base: Some(0.5),
        seed: Some(None),
        logit_bias: vec![(2, -1.0)],
        ..SamplingOverrides::default()
    };
    let base = Sampling {
        top_p: 0.5,
        logit_bias: [(0, f32::NEG_INFINITY)].into(),
        ..Sampling::default()
    };
    let expected = Sampling {
        temperature: 0.5,
        top_k: 0,
        dry_base: 2.0,
        seed: None,
        logit_bias: [(0, f32::NEG_INFINITY), (1, 1.0), (2, -1.0)].into(),
        ..base.clone()
    };
    assert_eq!(SamplingOverrides::default().apply(&base), base);
    assert_eq!(request.apply(&flags.apply(&base)), expected);
    assert_eq!(flags.merge(request).apply(&base), expected);
}
