//! Mutates one file of a [`Bundle`], each in the way that suits it.

use super::{Picker, bytes, json};
use crate::Bundle;
use crate::bundle::{join_safetensors, split_safetensors};

pub fn mutate(input: &mut Vec<u8>, picker: &mut Picker<'_>) {
    let mut bundle = Bundle::parse(input);
    let donor = Bundle::parse(picker.pick::<Vec<u8>>(&picker.mutator.seeds));
    // The first file is the one with the most to get wrong.
    let at = if picker.one_in(3) {
        0
    } else {
        picker.below(bundle.files.len())
    };
    if bundle.files.is_empty() || picker.one_in(24) {
        let (name, bytes) = picker.pick(&donor.files).clone();
        bundle.set(name, bytes);
    } else if picker.one_in(48) {
        bundle.files.remove(at);
    } else {
        let (name, file) = &mut bundle.files[at];
        match (name.rsplit('.').next(), split_safetensors(file)) {
            (Some("json"), _) => json::mutate(file, picker),
            (Some("txt" | "jinja"), _) => bytes::text(file, picker),
            (Some("safetensors"), Some((header, data))) if !picker.one_in(6) => {
                let mut header = header.to_vec();
                json::mutate(&mut header, picker);
                *file = join_safetensors(&header, data);
            }
            _ => bytes::binary(file, picker),
        }
    }
    *input = bundle.to_bytes();
}
