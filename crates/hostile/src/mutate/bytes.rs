//! Mutations that know nothing of a format.

use super::Picker;

/// Kinds of white space, halves of pairs, and characters of each length.
const ODD_TEXT: [&str; 14] = [
    "\0", "\n", "\r\n", " ", "\u{a0}", "\u{feff}", "\u{fdd0}", "▁", "e\u{301}", "İ", "語", "😀",
    "\\", "\"",
];

pub fn binary(bytes: &mut Vec<u8>, picker: &mut Picker<'_>) {
    let at = picker.below(bytes.len());
    match picker.below(8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..bytes.len().min(at + 1 + picker.below(16)))),
        2 => drop(bytes.splice(at..at, vec![picker.random.u8(..); 1 + picker.below(8)])),
        3 | 4 => number_at(bytes, at, picker),
        _ => bytes
            .iter_mut()
            .skip(at)
            .take(1)
            .for_each(|byte| *byte ^= 1 << picker.below(8)),
    }
}

/// Replaces a little-endian integer or float.
pub fn number_at(bytes: &mut [u8], at: usize, picker: &mut Picker<'_>) {
    let width = *picker.pick(&[4, 4, 8]);
    let Some(field) = bytes.get_mut(at..at + width) else {
        return;
    };
    let old = field
        .iter()
        .rev()
        .fold(0, |number, &byte| number << 8 | u64::from(byte));
    let new = if picker.one_in(6) {
        picker.float().to_bits().into()
    } else {
        picker.number(old)
    };
    field.copy_from_slice(&new.to_le_bytes()[..width]);
}

pub fn text(bytes: &mut Vec<u8>, picker: &mut Picker<'_>) {
    let at = picker.below(bytes.len() + 1);
    let end = bytes.len().min(at + 1 + picker.below(24));
    let (replaced, new) = match picker.below(10) {
        0 => (at..bytes.len(), vec![]),
        1 | 2 => (at..end, vec![]),
        3 => (
            at..at,
            bytes[at..end].repeat(*picker.pick(&[1, 2, 70, 200])),
        ),
        4 => (at..at, picker.pick(&ODD_TEXT).as_bytes().into()),
        5 => (at..end, picker.word().into()),
        6 => (at..at, picker.number(1).to_string().into()),
        7 => {
            let donor = picker.pick(&picker.mutator.seeds);
            let from = picker.below(donor.len());
            (
                at..at,
                donor[from..donor.len().min(from + picker.below(80))].into(),
            )
        }
        _ => (at..at, picker.word().into()),
    };
    bytes.splice(replaced, new);
}
