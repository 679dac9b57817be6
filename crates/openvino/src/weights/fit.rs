//! Finds the codes, scale and zero point of one group of decoded values.
//!
//! The exact fits search for the grid that the values lie on, and check every value against it. So
//! there is no second description of the stored layouts here, and a grid that is not found shows in
//! the reported error.

use super::Fit;

/// Twice the magnitudes of E2M1, by code.
const FP4_DOUBLED: [f32; 8] = [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0];

/// A few roundings of f32, relative to the group's largest magnitude.
const ON_GRID: f32 = 5e-7;

/// Adding this leaves the nearest integer in a float's low bits. `round` is a library call on
/// baseline x86-64.
const ROUNDER: f32 = 12_582_912.0;

#[derive(Clone, Copy)]
pub struct Grid {
    pub scale: f32,
    pub zero: f32,
    /// The sum of the squared errors.
    pub error: f32,
}

fn nearest(x: f32) -> f32 {
    (x + ROUNDER) - ROUNDER
}

/// `values` is a multiple of eight long, and `codes` as long. A signed code is two's complement.
pub fn fit(fit: Fit, bits: usize, values: &[f32], codes: &mut [u8]) -> Grid {
    let (least, most) = range(values);
    let (half, extreme) = (
        (1 << (bits - 1)) as f32,
        if most > -least { most } else { least },
    );
    let slack = ON_GRID * extreme.abs();
    let exact = |scale, zero| Grid {
        scale,
        zero,
        error: 0.0,
    };
    if values
        .iter()
        .fold(false, |found, value| found | !value.is_finite())
    {
        codes.fill(1);
        return exact(f32::NAN, 0.0);
    } else if extreme == 0.0 {
        codes.fill(0);
        return exact(0.0, 0.0);
    }
    match fit {
        Fit::Multiples(top) => {
            // The extreme value takes the negative end, which has one code more.
            let mut scales = (1..=top).rev().map(|count| extreme / -f32::from(count));
            let scale =
                scales.find(|&scale| encode_exactly(values, 0.0, scale, slack, half - 1.0, codes));
            scale.map_or_else(
                || symmetric(values, extreme, half, codes),
                |scale| exact(scale, 0.0),
            )
        }
        Fit::Steps(_) if least == most => {
            codes.fill(1);
            exact(least, 0.0)
        }
        Fit::Steps(top) => {
            let mut scales = (1..=top)
                .rev()
                .map(|count| (most - least) / f32::from(count));
            let scale = scales
                .find(|&scale| encode_exactly(values, least, scale, slack, top.into(), codes));
            scale.map_or_else(
                || asymmetric(values, least, most, half, codes),
                |scale| exact(scale, -least / scale),
            )
        }
        Fit::Offset(top) => {
            let (grid, middle) = (
                self::fit(Fit::Steps(top), bits, values, codes),
                top.div_ceil(2),
            );
            codes
                .iter_mut()
                .for_each(|code| *code = code.wrapping_sub(middle));
            Grid {
                zero: grid.zero - f32::from(middle),
                ..grid
            }
        }
        Fit::Fp4 => {
            let mut best = Grid {
                error: f32::INFINITY,
                ..exact(0.0, 0.0)
            };
            for top in FP4_DOUBLED[1..].iter().rev() {
                best = fp4(values, extreme.abs() / top, codes);
                if best.error <= slack * slack * values.len() as f32 {
                    return exact(best.scale, 0.0);
                }
            }
            best
        }
        Fit::Symmetric => symmetric(values, extreme, half, codes),
        Fit::Asymmetric => asymmetric(values, least, most, half, codes),
    }
}

fn range(values: &[f32]) -> (f32, f32) {
    let (mut least, mut most) = ([f32::INFINITY; 8], [f32::NEG_INFINITY; 8]);
    for run in values.as_chunks::<8>().0 {
        least = std::array::from_fn(|i| if run[i] < least[i] { run[i] } else { least[i] });
        most = std::array::from_fn(|i| if run[i] > most[i] { run[i] } else { most[i] });
    }
    (
        least.into_iter().fold(f32::INFINITY, f32::min),
        most.into_iter().fold(f32::NEG_INFINITY, f32::max),
    )
}

/// Whether each value is within `slack` of `origin + code * scale`, with no code above `top`.
fn encode_exactly(
    values: &[f32],
    origin: f32,
    scale: f32,
    slack: f32,
    top: f32,
    codes: &mut [u8],
) -> bool {
    values
        .as_chunks::<8>()
        .0
        .iter()
        .zip(codes.as_chunks_mut::<8>().0)
        .all(|(values, codes)| {
            let steps = values.map(|value| nearest((value - origin) / scale));
            *codes = steps.map(|step| (step + ROUNDER).to_bits() as u8);
            let fits = |i: usize| {
                ((values[i] - origin - steps[i] * scale).abs() <= slack) & (steps[i] <= top)
            };
            (0..8).fold(true, |all, i| all & fits(i))
        })
}

fn fp4(values: &[f32], unit: f32, codes: &mut [u8]) -> Grid {
    let mut error = 0.0;
    for (value, code) in values.iter().zip(codes) {
        let level = FP4_DOUBLED
            .partition_point(|&level| level < nearest(value.abs() / unit))
            .min(7);
        error += (value.abs() - FP4_DOUBLED[level] * unit).powi(2);
        *code = level as u8 | u8::from(*value < 0.0) << 3;
    }
    Grid {
        scale: 2.0 * unit,
        zero: 0.0,
        error,
    }
}

fn symmetric(values: &[f32], extreme: f32, half: f32, codes: &mut [u8]) -> Grid {
    round(values, extreme / -half, 0.0, [-half, half - 1.0], codes)
}

fn asymmetric(values: &[f32], least: f32, most: f32, half: f32, codes: &mut [u8]) -> Grid {
    let (least, most, top) = (least.min(0.0), most.max(0.0), 2.0 * half - 1.0);
    let scale = (most - least) / top;
    round(values, scale, nearest(-least / scale), [0.0, top], codes)
}

/// Rounds with `scale`, and then takes the scale that suits those codes best.
fn round(values: &[f32], scale: f32, zero: f32, [low, high]: [f32; 2], codes: &mut [u8]) -> Grid {
    let steps = |value: f32| (nearest(value / scale) + zero).clamp(low, high) - zero;
    let (mut product, mut squares) = (0.0, 0.0);
    for (&value, code) in values.iter().zip(codes) {
        let steps = steps(value);
        *code = (steps + zero + ROUNDER).to_bits() as u8;
        (product, squares) = (product + steps * value, squares + steps * steps);
    }
    let best = if squares > 0.0 {
        product / squares
    } else {
        scale
    };
    Grid {
        scale: best,
        zero,
        error: values
            .iter()
            .map(|&value| (value - steps(value) * best).powi(2))
            .sum(),
    }
}
