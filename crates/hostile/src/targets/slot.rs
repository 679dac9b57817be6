//! A saved slot without its checksum, which is added so that damage gets past it.

use std::fs;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use guanaco_engine::{Engine, Generation, Request, RequestError};
use guanaco_graph::{Graph, PAGE_TOKENS};

use super::{Outcome, Target, refusal};
use crate::mutate::{self, Picker};
use crate::{scratch, toy};

pub static SLOT: Target = Target {
    run,
    seeds,
    mutate,
    words: "",
    sources: &[],
};

const VOCAB_SIZE: usize = 8;
const CONTEXT: usize = 140;
/// The magic, the version and the fingerprint.
const PREAMBLE: usize = 24;
const VERSION_AT: usize = 8;

static GRAPH: LazyLock<Graph> = LazyLock::new(|| toy::graph(VOCAB_SIZE, &[Some(5), None]));

fn run(input: &[u8]) -> Outcome {
    let folder = scratch::folder();
    let path = folder.path().join("slot");
    fs::write(
        &path,
        [input, &xxhash_rust::xxh3::xxh3_64(input).to_le_bytes()].concat(),
    )
    .unwrap();
    let mut engine = toy::engine(&GRAPH, CONTEXT);
    let restored = engine.restore_slot(0, &path).map_err(refusal);
    if let Ok(restored) = &restored {
        let tokens = input[PREAMBLE + 8..]
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| u32::from_le_bytes(bytes));
        let tokens: Vec<_> = tokens.take(restored.tokens).collect();
        if let Some(prefill) = &restored.prefill {
            reply(
                &mut engine,
                prefill.tokens.clone(),
                prefill.snapshots.clone(),
            )
            .unwrap();
        }
        engine.save_slot(0, &path).unwrap();
        engine.restore_slot(1, &path).unwrap();
        for kept in [tokens.len(), tokens.len() * 3 / 4] {
            let _ = reply(&mut engine, [&tokens[..kept], &[1]].concat(), vec![]).map_err(refusal);
        }
        engine.clear_cache();
    }
    assert_eq!(engine.states().used_bytes(), 0);
    restored.map(drop)
}

fn reply(engine: &mut Engine, prompt: Vec<u32>, snapshots: Vec<usize>) -> Result<(), RequestError> {
    let generation = Generation {
        max_tokens: Some(2),
        slot: Some(0),
        ..Generation::default()
    };
    let request = Request {
        snapshots,
        ..Request::new(prompt, generation.into())
    };
    engine.run(request, |_| ControlFlow::Continue(())).map(drop)
}

fn seeds() -> Vec<Vec<u8>> {
    let saved = |length: u32| {
        let (folder, mut engine) = (scratch::folder(), toy::engine(&GRAPH, CONTEXT));
        let prompt = (0..length).map(|place| place % VOCAB_SIZE as u32).collect();
        reply(&mut engine, prompt, vec![length as usize / 2]).unwrap();
        let path = folder.path().join("slot");
        engine.save_slot(0, &path).unwrap();
        let mut bytes = fs::read(path).unwrap();
        bytes.truncate(bytes.len() - 8);
        bytes
    };
    [1, 9, 63, 70].map(saved).into()
}

/// A changed count also changes how much must follow it, so some files are made anew around their
/// counts.
fn mutate(file: &mut Vec<u8>, picker: &mut Picker<'_>) {
    // The toy's rows lie in the same order in a file of version 1.
    if let Some(version) = file.get_mut(VERSION_AT).filter(|_| picker.one_in(4)) {
        *version = 1;
    }
    if !picker.one_in(3) {
        return mutate::bytes::binary(file, picker);
    }
    let any = picker.below(CONTEXT);
    let tokens = *picker.pick(&[0, 1, 2, 6, PAGE_TOKENS, PAGE_TOKENS + 1, CONTEXT, any]);
    file.truncate(PREAMBLE);
    file.extend((tokens as u64).to_le_bytes());
    file.extend((0..tokens).flat_map(|_| (picker.below(VOCAB_SIZE) as u32).to_le_bytes()));
    let states = picker.below(7);
    file.extend((states as u64).to_le_bytes());
    for state in 0..states {
        let end = if state == 0 {
            tokens
        } else {
            picker.below(tokens + 1)
        };
        file.extend((end as u64).to_le_bytes());
        let pools = GRAPH
            .pools()
            .iter()
            .enumerate()
            .filter(|(_, pool)| state == 0 || pool.window.is_some());
        let rows = pools.flat_map(|(index, pool)| {
            (pool.first_visible(end) / PAGE_TOKENS * PAGE_TOKENS..end)
                .map(move |_| GRAPH.position_width(index))
        });
        for width in rows.chain([GRAPH.states().iter().sum()]) {
            let value = if picker.one_in(100) {
                picker.float()
            } else {
                0.25
            };
            file.push(4);
            file.extend(value.to_le_bytes().repeat(width));
        }
    }
}
