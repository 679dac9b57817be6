//! Each way in which a file can be wrong has its own message, and none panics.

use guanaco_gguf::{Contents, Metadata, Problem};
use guanaco_quant::{Tensor, WeightType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{from_bytes, sample, to_bytes};

#[track_caller]
fn assert_refused(bytes: &[u8], words: &str) {
    let message = from_bytes(bytes).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// The sample file, with `patch` written `offset` bytes after the start of `landmark`.
fn patched(landmark: &str, offset: usize, patch: &[u8]) -> Vec<u8> {
    let mut bytes = to_bytes(&sample());
    let start = bytes
        .windows(landmark.len())
        .position(|window| window == landmark.as_bytes())
        .unwrap()
        + offset;
    bytes[start..][..patch.len()].copy_from_slice(patch);
    bytes
}

#[test]
fn other_kinds_of_file_are_recognised() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(
        Contents::open(&folder).unwrap_err().problem,
        Problem::Directory
    ));
    let missing = Contents::open(folder.path().join("absent.gguf"))
        .unwrap_err()
        .to_string();
    assert!(missing.contains("absent.gguf: no such file"));

    assert_refused(b"", "is empty");
    assert_refused(
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
        "Git LFS pointer",
    );
    assert_refused(b"\n<!DOCTYPE html>", "HTML");
    assert_refused(b"<\0\0\0\0\0\0\0{\"a\":{}}", "safetensors");
    assert_refused(b"tjgg\x03\0\0\0", "old GGML");
    assert_refused(b"GGUF\0\0\0\x03", "big-endian");
    assert_refused(b"GGUF\x01\0\0\0", "version 1");
    assert_refused(b"plain text", "not a GGUF file");
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let bytes = to_bytes(&sample());
    (1..bytes.len()).for_each(|size| assert_refused(&bytes[..size], "truncated"));
}

#[test]
fn damage_is_named() {
    let huge = &u64::MAX.to_le_bytes();
    assert_refused(&patched("GGUF", 8, huge), "18446744073709551615 tensors");
    assert_refused(&patched("GGUF", 16, huge), "metadata keys");
    assert_refused(&patched("key.b", 13, huge), "items in an array");
    assert_refused(&patched("key.b", 5, &[99]), "key.b, 99 is not a value type");
    assert_refused(&patched("key.b", 0, b"key.a"), "key.a appears twice");
    assert_refused(&patched("two", 0, b"one"), "tensor one appears twice");
    assert_refused(&patched("one", 3, &[9]), "tensor one has 9 dimensions");
    assert_refused(&patched("one", 7, huge), "too large");
    assert_refused(&patched("one", 7, &[9]), "overlaps two");
    assert_refused(
        &patched("two", 7, &[31]),
        "does not divide into Q8_0 blocks",
    );
    assert_refused(
        &patched("one", 15, &[77]),
        "tensor one has the unknown type 77",
    );
    assert_refused(
        &patched("one", 19, &[1]),
        "tensor one has the impossible offset 1",
    );
}

#[test]
fn a_count_over_its_limit_is_refused_even_if_the_file_is_long_enough() {
    let refused = |landmark, offset, count: u64, words: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, patched(landmark, offset, &count.to_le_bytes())).unwrap();
        file.as_file().set_len(300 << 20).unwrap();
        let message = Contents::open(&file).unwrap_err().to_string();
        assert!(
            message.contains(&format!("over the limit of {words}")),
            "{message}"
        );
    };
    refused("GGUF", 8, 16385, "16384 tensors");
    refused("GGUF", 16, 16385, "16384 metadata keys");
    refused("GGUF", 24, 1025, "1024 bytes in a name");
    refused("key.a", 9, (1 << 26) + 1, "67108864 bytes in a string");
    refused("key.a", 9, 1 << 28, "268435456 bytes of header");
    refused("key.b", 13, (1 << 23) + 1, "8388608 items in its arrays");

    let mut contents = sample();
    contents.metadata.set("general.alignment", 1u32 << 31);
    let message = contents
        .write("never-written.gguf")
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("2097152 bytes in general.alignment"),
        "{message}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_header_is_refused_or_describes_bytes_that_exist(
        changes in prop::collection::vec((0..192usize, any::<u8>()), 1..4),
    ) {
        static GOOD: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| to_bytes(&sample()));
        let mut bytes = GOOD.clone();
        changes.into_iter().for_each(|(position, byte)| bytes[position] = byte);
        for tensor in from_bytes(&bytes).map(|contents| contents.tensors).unwrap_or_default() {
            prop_assert!(tensor.size() < bytes.len());
            prop_assert_eq!(tensor.to_f32().len(), tensor.values());
        }
    }
}

#[test]
fn fp8_with_a_scale_in_each_block_is_told_by_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fp8.gguf");
    let tensor = |name, rows| {
        Tensor::from_bytes(
            name,
            WeightType::F8_E4M3,
            vec![64, rows],
            vec![0; 64 * rows],
        )
        .unwrap()
    };
    // 33 rows take the room of 32 in the other layout, whether a tensor or the end follows.
    for names in [&["wide"][..], &["wide", "next"]] {
        let contents = Contents {
            metadata: Metadata::new(),
            tensors: names.iter().map(|name| tensor(*name, 33)).collect(),
        };
        contents.write(&path).unwrap();
        Contents::open(&path).unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        let name = bytes
            .windows(4)
            .position(|window| window == b"wide")
            .unwrap();
        bytes[name + 4 + 4 + 8] = 32;
        assert_refused(
            &bytes,
            "tensor wide is Unsloth's FP8 of 33 bytes for 32 values",
        );
    }
}
