//! Changes a GGUF header at its names, which are found by their look so that a damaged header has
//! them too.

use std::ops::Range;

use super::{Picker, bytes};

/// The magic, the version and the two counts.
const PREAMBLE: usize = 24;
const KEY_COUNT: usize = 16;
const ARCHITECTURE: &[u8] = b"general.architecture";

pub fn mutate(file: &mut Vec<u8>, picker: &mut Picker<'_>) {
    let names = names(file);
    let Some(last) = names.last() else {
        return bytes::binary(file, picker);
    };
    // Keys are fewer than tensors, and each has code of its own.
    let keys = names
        .iter()
        .take_while(|name| !file[(*name).clone()].ends_with(b".weight"))
        .count();
    let among = if picker.one_in(2) { keys } else { names.len() };
    let name = names[picker.below(among)].clone();
    match picker.below(12) {
        0 => bytes::binary(file, picker),
        1 => bytes::number_at(file, picker.below(last.end), picker),
        2 => bytes::number_at(
            file,
            *picker.pick(&[4, 8, KEY_COUNT, name.start - 8]),
            picker,
        ),
        3 => file[name.end - 1] ^= 1,
        4 | 5 => add_key(file, &names, picker),
        // A type and a value; or a rank, dimensions, a type and an offset.
        6..9 => bytes::number_at(file, name.end + 4, picker),
        _ => bytes::number_at(file, name.end + 4 * picker.below(10), picker),
    }
}

fn string_at(file: &[u8], at: usize) -> Option<Range<usize>> {
    let length = u64::from_le_bytes(*file.get(at..)?.first_chunk()?);
    let text = at + 8..at + 8 + usize::from(u8::try_from(length).ok()?);
    file.get(text.clone())?
        .iter()
        .all(u8::is_ascii_graphic)
        .then_some(text)
}

fn names(file: &[u8]) -> Vec<Range<usize>> {
    let strings = (PREAMBLE..file.len())
        .filter(|&at| file[at] > 4)
        .filter_map(|at| string_at(file, at));
    strings
        .filter(|text| file[text.clone()].contains(&b'.'))
        .collect()
}

fn stored(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text].concat()
}

/// An earlier key of the same name is renamed.
fn add_key(file: &mut Vec<u8>, names: &[Range<usize>], picker: &mut Picker<'_>) {
    let find = |key: &[u8]| {
        names
            .iter()
            .find(|name| file[(*name).clone()] == *key)
            .cloned()
    };
    let architecture = find(ARCHITECTURE).and_then(|key| string_at(file, key.end + 4));
    let key = match (picker.word(), architecture) {
        (word, Some(name)) if !word.starts_with("tokenizer.") && !word.starts_with("general.") => {
            [&file[name], b".", word.as_bytes()].concat()
        }
        (word, _) => word.into(),
    };
    if let Some(old) = find(&key) {
        file[old.end - 1] ^= 1;
    }
    let integer = |picker: &mut Picker<'_>| (picker.number(8) as u32).to_le_bytes();
    let (kind, value): (u32, Vec<u8>) = match picker.below(8) {
        0 => (6, picker.float().to_le_bytes().into()),
        1 => (7, vec![picker.below(2) as u8]),
        2 => (8, stored(picker.word().as_bytes())),
        3 => {
            let count = picker.below(7) as u64;
            let items: Vec<_> = (0..count).flat_map(|_| integer(picker)).collect();
            (
                9,
                [&4u32.to_le_bytes()[..], &count.to_le_bytes(), &items].concat(),
            )
        }
        _ => (4, integer(picker).into()),
    };
    file[KEY_COUNT] = file[KEY_COUNT].wrapping_add(1);
    file.splice(
        PREAMBLE..PREAMBLE,
        [stored(&key), kind.to_le_bytes().into(), value].concat(),
    );
}
