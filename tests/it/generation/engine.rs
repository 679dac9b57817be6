//! Every architecture gives the same bits alone, batched, and from the prefix cache.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use guanaco_engine::{CacheOptions, Caching, Engine, Event, Random, Request, Task};
use guanaco_graph::PlanOptions;
use guanaco_runtime::load::{EngineSettings, OpenModel, select_devices};

use super::every_fixture;

/// Runs the prompts together, and gives each one's last logits and how many of its tokens were
/// cached.
fn read(
    engine: &mut Engine,
    prompts: &[Vec<u32>],
    caching: Caching,
) -> (Vec<Vec<u32>>, Vec<usize>) {
    for prompt in prompts {
        let request = Request::new(prompt.clone(), Task::Prefill);
        let logits_from = Some(prompt.len() - 1);
        engine
            .submit(Request {
                logits_from,
                caching,
                snapshots: vec![100],
                ..request
            })
            .unwrap();
    }
    let (mut rows, mut cached) = (BTreeMap::new(), BTreeMap::new());
    while !engine.is_idle() {
        engine.step(|id, event| {
            match event {
                Event::Logits { logits, .. } => {
                    drop(rows.insert(id, logits.iter().map(|x| x.to_bits()).collect()))
                }
                Event::Ended(ending) => drop(cached.insert(id, ending.unwrap().cached_tokens)),
                _ => {}
            }
            ControlFlow::Continue(())
        });
    }
    (rows.into_values().collect(), cached.into_values().collect())
}

#[test]
fn batching_and_rolling_back_change_no_bit() {
    let plan = PlanOptions {
        max_tokens: 96,
        threads: Some(1),
        ..PlanOptions::default()
    };
    let settings = EngineSettings {
        plan,
        context: None,
        cache: CacheOptions::default(),
        strict: true,
    };
    let devices = select_devices(Some("CPU")).unwrap();
    let tokens = |seed, count| Random::new(seed).tokens(count, 200);
    let first = [3, 17, 64, 130].map(|count| tokens(count as u64, count));
    let long = &first[3];
    let second = [
        long.clone(),
        [&long[..100], &tokens(1, 9)].concat(),
        [&long[..], &tokens(2, 5)].concat(),
    ];
    for folder in every_fixture() {
        let (model, _) = OpenModel::open(&folder).unwrap();
        let (mut engine, _) = model.start(&devices, &settings).unwrap();
        for (prompts, expected_hits) in
            [(&first[..], &[0, 0, 0, 0][..]), (&second, &[129, 100, 130])]
        {
            let alone = prompts
                .chunks(1)
                .flat_map(|prompt| read(&mut engine, prompt, Caching::Off).0);
            let alone: Vec<_> = alone.collect();
            let (together, hits) = read(&mut engine, prompts, Caching::ReadWrite);
            assert!(together == alone, "{} differs", folder.display());
            assert_eq!(hits, expected_hits, "{}", folder.display());
        }
    }
}
