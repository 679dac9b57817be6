//! Files of version 1. Their fingerprint left out most of the ops' parameters, so their states may
//! be those of other settings. Only the tokens are taken, which mean the same under any.

use std::io::Read;

use guanaco_graph::Graph;

use super::format::{SlotError, read_states, stored_positions};
use super::stream::Stream;

/// The prompt that recomputes a file's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefill {
    pub tokens: Vec<u32>,
    pub snapshots: Vec<usize>,
}

/// Reads the rest of the file. The states of a model of another shape do not end where the checksum
/// is.
pub(super) fn read(
    graph: &Graph,
    tokens: Vec<u32>,
    input: &mut Stream<impl Read>,
) -> Result<Prefill, SlotError> {
    let (mut snapshots, recurrent_width) = (vec![], graph.states().iter().sum());
    let skipped = read_states(input, tokens.len(), |input, position, is_first| {
        for (index, pool) in graph.pools().iter().enumerate() {
            let mut row = vec![0.0; graph.position_width(index)];
            stored_positions(pool, position, is_first).try_for_each(|_| input.get_row(&mut row))?;
        }
        if recurrent_width > 0 {
            input.get_row(&mut vec![0.0; recurrent_width])?;
        }
        snapshots.extend((!is_first).then_some(position));
        Ok(())
    });
    match skipped {
        Ok(()) if tokens.iter().all(|&id| (id as usize) < graph.vocab_size()) => {
            Ok(Prefill { tokens, snapshots })
        }
        Ok(()) | Err(SlotError::Damaged) => Err(SlotError::DamagedOrOtherModel),
        Err(error) => Err(error),
    }
}
