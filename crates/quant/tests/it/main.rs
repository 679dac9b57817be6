//! The formats against block vectors from `tools/fixtures/make_quants.py`, and against the
//! conformance corpus.

mod quantise;

use std::fs;
use std::path::Path;

use guanaco_gguf::Contents;
use guanaco_quant::{WeightType, decode, encode};

const WRITABLE: [WeightType; 5] = [
    WeightType::F32,
    WeightType::F16,
    WeightType::BF16,
    WeightType::Q8_0,
    WeightType::Q4_0,
];

fn fixture(name: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name);
    fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect()
}

fn encoded(ty: WeightType, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0; ty.bytes_for(values.len()).unwrap()];
    encode(ty, values, &mut bytes).unwrap();
    bytes
}

fn assert_close(ty: WeightType, actual: &[f32], expected: &[f32]) {
    assert!(
        !expected.is_empty() && actual.len() == expected.len(),
        "{ty}: {} values",
        actual.len()
    );
    for (i, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= 1e-6 * expected.abs(),
            "{ty}[{i}] is {actual}, not {expected}"
        );
    }
}

#[test]
fn every_type_decodes_random_blocks() {
    for &ty in WeightType::ALL {
        let file = fixture(&format!("decode/{ty}.bin"));
        let count = file.len() / (ty.block_bytes() + 4 * ty.block_values());
        let (blocks, expected) = file.split_at(count * ty.block_bytes());
        let mut values = vec![f32::NAN; count * ty.block_values()];
        decode(ty, blocks, &mut values);
        assert_close(ty, &values, &floats(expected));
    }
}

#[test]
fn decoding_stops_at_the_last_whole_block() {
    for &ty in WeightType::ALL {
        let (bytes, values) = (ty.block_bytes(), ty.block_values());
        for (bytes_given, room) in [(2 * bytes - 1, 3 * values), (3 * bytes, 2 * values - 1)] {
            let mut out = vec![f32::NAN; room];
            decode(ty, &vec![0; bytes_given], &mut out);
            assert_eq!(
                out.iter().filter(|value| !value.is_nan()).count(),
                values,
                "{ty}"
            );
        }
    }
}

#[test]
fn quantisers_write_the_reference_bytes() {
    let source = floats(&fixture("encode/source.f32"));
    for ty in WRITABLE {
        assert_eq!(
            encoded(ty, &source),
            fixture(&format!("encode/{ty}.bin")),
            "{ty}"
        );
    }
}

#[test]
fn quantising_does_not_hide_a_non_finite_value() {
    for ty in WRITABLE {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut values = [1.0; 32];
            values[5] = bad;
            decode(ty, &encoded(ty, &values), &mut values);
            assert!(
                !values[5].is_finite(),
                "{ty} turned {bad} into {}",
                values[5]
            );
        }
    }
}

#[test]
fn a_type_without_a_quantiser_is_refused_by_name() {
    for &ty in WeightType::ALL.iter().filter(|ty| !WRITABLE.contains(ty)) {
        let error = encode(ty, &[0.0; 256], &mut [0; 256]).unwrap_err();
        assert!(error.to_string().contains(ty.name()), "{error}");
    }
}

fn corpus() -> Contents {
    let folder =
        std::env::var_os("GUANACO_CONFORMANCE").expect("GUANACO_CONFORMANCE names the corpus");
    Contents::open(Path::new(&folder).join("quants.gguf")).unwrap()
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn every_type_decodes_the_corpus() {
    let corpus = corpus();
    let is_there = |ty: &&WeightType| **ty != WeightType::F32 && !ty.is_fp8();
    for &ty in WeightType::ALL.iter().filter(is_there) {
        let stored = corpus.tensor(ty.name()).unwrap();
        assert_eq!(stored.ty(), ty);
        assert_close(
            ty,
            &stored.to_f32(),
            &corpus.tensor(&format!("{ty}.f32")).unwrap().to_f32(),
        );
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn quantisers_write_the_bytes_of_the_corpus() {
    let corpus = corpus();
    let source = corpus.tensor("source.f32").unwrap();
    for ty in WRITABLE.into_iter().filter(|&ty| ty != WeightType::F32) {
        let stored = corpus.tensor(ty.name()).unwrap();
        let mut scratch = vec![0; stored.row_bytes()];
        for (index, row) in source.to_f32().chunks(source.cols()).enumerate() {
            assert_eq!(
                encoded(ty, row),
                stored.row(index, &mut scratch),
                "{ty}, row {index}"
            );
        }
    }
}
