//! The layout of a slot's file: a magic number, a version, the model's fingerprint, the tokens, the
//! states and a checksum.
//!
//! The first state holds all the tokens. The others are the last snapshots before it. They leave
//! out the full-attention pools, which they share with the first.

use std::io::{self, Read};
use std::ops::Range;

use guanaco_graph::{DeviceError, PAGE_TOKENS, PagePool};

use super::stream::Stream;

pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"GNCOSLOT");
pub(super) const VERSION: u64 = 2;
/// Besides the first state.
pub(super) const MAX_SNAPSHOTS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum SlotError {
    #[error("there is no slot {slot}; there are {count}")]
    Unknown { slot: usize, count: usize },
    #[error("slot {0} is in use")]
    Busy(usize),
    #[error("slot {0} holds media or uses an adapter, which a slot's file cannot store")]
    NotText(usize),
    #[error("the file is not a slot that guanaco saved")]
    NotASlot,
    #[error(
        "the file has version {0} of the slot format, and this guanaco reads versions 1 to {VERSION}"
    )]
    Version(u64),
    #[error("the file was saved with another model, or with other overrides or cache types")]
    OtherModel,
    #[error("the file holds {tokens} tokens, but the context holds {context}")]
    TooLong { tokens: u64, context: usize },
    #[error("the file is damaged or cut short")]
    Damaged,
    #[error("the file is damaged, or was saved with another model")]
    DamagedOrOtherModel,
    #[error("the file cannot be used: {0}")]
    Io(io::Error),
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl From<io::Error> for SlotError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => Self::Damaged,
            _ => Self::Io(error),
        }
    }
}

pub(super) fn read_version(input: &mut Stream<impl Read>) -> Result<u64, SlotError> {
    match input.get().map_err(SlotError::from) {
        Ok(MAGIC) => {}
        Ok(_) | Err(SlotError::Damaged) => return Err(SlotError::NotASlot),
        Err(error) => return Err(error),
    }
    match input.get()? {
        version @ 1..=VERSION => Ok(version),
        version => Err(SlotError::Version(version)),
    }
}

pub(super) fn read_tokens(
    input: &mut Stream<impl Read>,
    context: usize,
) -> Result<Vec<u32>, SlotError> {
    let tokens = input.get()?;
    if tokens > context as u64 {
        return Err(SlotError::TooLong { tokens, context });
    }
    Ok(input.get_tokens(tokens as usize)?)
}

/// Calls `read_rows` with each state's position and whether it is the first. Verifies the checksum.
pub(super) fn read_states<R: Read>(
    input: &mut Stream<R>,
    tokens: usize,
    mut read_rows: impl FnMut(&mut Stream<R>, usize, bool) -> Result<(), SlotError>,
) -> Result<(), SlotError> {
    let require = |holds: bool| {
        if holds {
            Ok(())
        } else {
            Err(SlotError::Damaged)
        }
    };
    let count = input.get()?;
    require(count <= 1 + MAX_SNAPSHOTS as u64)?;
    for index in 0..count {
        let position = input.get()?;
        require(
            position > 0
                && if index == 0 {
                    position == tokens as u64
                } else {
                    position < tokens as u64
                },
        )?;
        read_rows(input, position as usize, index == 0)?;
    }
    let checksum = input.checksum();
    require(input.get()? == checksum)
}

/// The positions of a pool that the file holds for the state that ends at `end`.
pub(super) fn stored_positions(pool: &PagePool, end: usize, is_first: bool) -> Range<usize> {
    let is_stored = is_first || pool.window.is_some();
    if is_stored {
        pool.first_visible(end) / PAGE_TOKENS * PAGE_TOKENS..end
    } else {
        end..end
    }
}
