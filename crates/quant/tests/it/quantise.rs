//! The searching quantisers, judged by what their blocks decode to.

use guanaco_quant::WeightType::{self, *};
use guanaco_quant::{can_quantise, decode, nvfp4_tensor_scale, quantise};

/// Each type with the RMSE that ggml's quantiser has on the corpus, and on [`weights`] without
/// importance.
const GGML_ERRORS: [(WeightType, f64, f64); 19] = [
    (Q4_0, 0.0994, 1.46e-03),
    (Q4_1, 0.0772, 1.34e-03),
    (Q5_0, 0.0495, 7.30e-04),
    (Q5_1, 0.0375, 6.55e-04),
    (Q8_0, 0.00636, 9.16e-05),
    (Q2_K, 0.293, 5.22e-03),
    (Q3_K, 0.153, 2.59e-03),
    (Q4_K, 0.0732, 1.23e-03),
    (Q5_K, 0.0365, 6.23e-04),
    (Q6_K, 0.0196, 3.03e-04),
    (IQ4_NL, 0.0779, 1.32e-03),
    (IQ4_XS, 0.0787, 1.33e-03),
    (MXFP4, 0.108, 2.06e-03),
    (NVFP4, 0.0741, 1.99e-03),
    (IQ3_XXS, 0.21, 3.79e-03),
    (IQ3_S, 0.169, 2.89e-03),
    (IQ2_XXS, 0.351, 6.20e-03),
    (IQ2_XS, 0.29, 5.38e-03),
    (IQ2_S, 0.285, 4.64e-03),
];

const COLUMNS: usize = 4096;

fn types() -> impl Iterator<Item = WeightType> {
    GGML_ERRORS.into_iter().map(|(ty, ..)| ty)
}

/// Numbers from 0 to 1.
fn uniform(mut state: u64) -> impl FnMut() -> f32 {
    move || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 40) as f32 / (1 << 24) as f32
    }
}

/// A bell curve with the size of a real model's weights.
fn weights() -> Vec<f32> {
    let mut next = uniform(1);
    (0..COLUMNS)
        .map(|_| (next() + next() + next() + next() - 2.0) / 32.0)
        .collect()
}

/// A few columns matter hundreds of times as much as most.
fn importance() -> Vec<f32> {
    let mut next = uniform(2);
    (0..COLUMNS).map(|_| 1.0 / (next() + 0.001)).collect()
}

fn quantised(ty: WeightType, row: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    // Not zeros, which would hide a byte that is never written.
    let mut bytes = vec![0xa5; ty.bytes_for(row.len()).unwrap()];
    quantise(ty, row, importance, &mut bytes).unwrap();
    bytes
}

fn round_trip(ty: WeightType, row: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    let mut values = vec![f32::NAN; row.len()];
    decode(ty, &quantised(ty, row, importance), &mut values);
    values
}

fn weighted_rmse(a: &[f32], b: &[f32], weights: &[f32]) -> f64 {
    let squares = a
        .iter()
        .zip(b)
        .zip(weights)
        .map(|((a, b), &w)| f64::from(a - b).powi(2) * f64::from(w));
    (squares.sum::<f64>() / a.len() as f64).sqrt()
}

fn rmse(a: &[f32], b: &[f32]) -> f64 {
    weighted_rmse(a, b, &vec![1.0; a.len()])
}

fn assert_no_worse(ty: WeightType, row: &[f32], reference: f64) {
    for importance in [None, Some(&vec![1.0; row.len()][..])] {
        let error = rmse(row, &round_trip(ty, row, importance));
        let given = importance.is_some();
        assert!(
            error <= 1.02 * reference,
            "{ty}, importance {given}: {error} against {reference}"
        );
    }
}

#[test]
fn errors_are_no_larger_than_ggmls() {
    for (ty, _, reference) in GGML_ERRORS {
        assert_no_worse(ty, &weights(), reference);
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn errors_on_the_corpus_are_no_larger_than_ggmls() {
    let source = crate::corpus().tensor("source.f32").unwrap().to_f32();
    for (ty, reference, _) in GGML_ERRORS {
        assert_no_worse(ty, &source, reference);
    }
}

#[test]
fn importance_moves_the_error_to_columns_that_matter_less() {
    let (row, importance) = (weights(), importance());
    for ty in types().filter(|&ty| ty != Q8_0) {
        let error =
            |given: &[f32]| weighted_rmse(&row, &round_trip(ty, &row, Some(given)), &importance);
        let (informed, uninformed) = (error(&importance), error(&[1.0; COLUMNS]));
        // MXFP4 has only powers of two to choose from.
        let share = if ty == MXFP4 { 1.0 } else { 0.9 };
        assert!(
            informed < share * uninformed,
            "{ty}: {informed} against {uninformed}"
        );
    }
}

#[test]
fn the_size_of_the_importance_is_irrelevant() {
    let (row, importance) = (weights(), importance());
    for ty in types() {
        for factor in [2f32.powi(-100), 2f32.powi(100)] {
            let scaled: Vec<_> = importance.iter().map(|column| column * factor).collect();
            assert_eq!(
                quantised(ty, &row, Some(&scaled)),
                quantised(ty, &row, Some(&importance)),
                "{ty}"
            );
        }
        assert_eq!(
            quantised(ty, &row, Some(&[0.0; COLUMNS])),
            quantised(ty, &row, Some(&[1.0; COLUMNS])),
            "{ty}"
        );
    }
}

#[test]
fn columns_that_were_never_used_are_still_stored() {
    let row = weights();
    let importance: Vec<_> = (0..COLUMNS)
        .map(|column| if column % 256 < 32 { 1.0 } else { 0.0 })
        .collect();
    for (ty, _, reference) in GGML_ERRORS {
        let error = rmse(&row, &round_trip(ty, &row, Some(&importance)));
        assert!(error < 1.2 * reference, "{ty}: {error} against {reference}");
    }
}

#[test]
fn constant_rows_and_lone_values_survive() {
    let mut lone = [0.0; 256];
    lone[77] = -3.0;
    for (ty, _, reference) in GGML_ERRORS {
        let usual = reference / rmse(&weights(), &[0.0; COLUMNS]);
        // The codebooks have no zero to put beside a lone value.
        let has_zero = ![IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S].contains(&ty);
        for importance in [None, Some(&[1.0; 256][..])] {
            assert_eq!(round_trip(ty, &[0.0; 256], importance), [0.0; 256], "{ty}");
            for row in [[0.75; 256], [-0.75; 256]]
                .into_iter()
                .chain(has_zero.then_some(lone))
            {
                let error = rmse(&row, &round_trip(ty, &row, importance)) / rmse(&row, &[0.0; 256]);
                assert!(
                    error < usual,
                    "{ty}: relative error {error} on a row with {}",
                    row[77]
                );
            }
        }
    }
}

#[test]
fn any_input_decodes_to_finite_values() {
    let sizes = [
        0.0,
        1e-45,
        1e-38,
        1e-20,
        1e-8,
        1.0,
        7e4,
        1e10,
        1e30,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let mut next = uniform(3);
    let mut rows: Vec<Vec<f32>> = Vec::new();
    for size in sizes {
        rows.push(vec![size; 256]);
        rows.push((0..256).map(|_| size * (2.0 * next() - 1.0)).collect());
        rows.push(
            (0..256)
                .map(|_| sizes[(next() * 12.0) as usize].copysign(next() - 0.5))
                .collect(),
        );
    }
    for ty in types() {
        for (at, row) in rows.iter().enumerate() {
            for importance in [
                None,
                Some(&rows[(7 * at + 5) % rows.len()][..]),
                Some(&row[..3]),
            ] {
                assert!(
                    round_trip(ty, row, importance)
                        .iter()
                        .all(|value| value.is_finite()),
                    "{ty}, row {at}"
                );
            }
        }
    }
}

#[test]
fn only_whole_blocks_are_written_and_all_of_their_bytes() {
    let (row, importance) = (weights(), importance());
    for ty in types() {
        let (values, bytes) = (9 * ty.block_values(), 9 * ty.block_bytes());
        for importance in [None, Some(&importance[..values])] {
            let expected = quantised(ty, &row[..values], importance);
            for (given, room) in [(values + 31, 2 * bytes), (COLUMNS, bytes + 16)] {
                let mut out = vec![0x5a; room];
                quantise(ty, &row[..given], importance, &mut out).unwrap();
                assert_eq!(out[..bytes], expected, "{ty}");
                assert!(out[bytes..].iter().all(|&byte| byte == 0x5a), "{ty}");
            }
        }
    }
}

#[test]
fn four_bit_floats_are_requantised_exactly() {
    for ty in [MXFP4, NVFP4] {
        for size in [1.0, 1000.0] {
            let once = round_trip(
                ty,
                &weights()
                    .iter()
                    .map(|value| value * size)
                    .collect::<Vec<_>>(),
                None,
            );
            assert_eq!(round_trip(ty, &once, None), once, "{ty}");
        }
    }
}

#[test]
fn the_nvfp4_tensor_scale_suits_weights_of_any_size() {
    for size in [1e-12, 1.0, 1e12] {
        let row: Vec<_> = weights().iter().map(|value| value * size).collect();
        let scale = nvfp4_tensor_scale(
            row.iter()
                .fold(0.0, |largest, value| value.abs().max(largest)),
        );
        let row: Vec<_> = row.iter().map(|value| value / scale).collect();
        let error = rmse(&row, &round_trip(NVFP4, &row, None)) / rmse(&row, &[0.0; COLUMNS]);
        assert!(error < 0.085, "relative error {error} at size {size}");
    }
    assert_eq!(nvfp4_tensor_scale(0.0), 1.0);
}

#[test]
fn other_types_are_refused_by_name() {
    for &ty in WeightType::ALL {
        assert_eq!(
            can_quantise(ty),
            ty.is_float() || types().any(|known| known == ty),
            "{ty}"
        );
        if let Err(error) = quantise(ty, &[0.0; 256], None, &mut [0; 256]) {
            assert!(
                error
                    .to_string()
                    .starts_with(&format!("cannot write {ty} ")),
                "{error}"
            );
        }
    }
}
