//! The sets of levels that a code can stand for.

use wide::{f32x8, i32x8};

use crate::codebook::IQ4;

pub trait Levels {
    /// The level nearest to each number.
    fn nearest(numbers: f32x8) -> f32x8;

    /// The codes of those levels, in the low byte of each lane.
    fn codes(numbers: f32x8) -> i32x8;
}

/// The integers from `LOW` to `HIGH`, coded from zero up.
pub struct Uniform<const LOW: i32, const HIGH: i32>;

impl<const LOW: i32, const HIGH: i32> Levels for Uniform<LOW, HIGH> {
    #[inline(always)]
    fn nearest(numbers: f32x8) -> f32x8 {
        round_within(numbers, LOW as f32, HIGH as f32)
    }

    #[inline(always)]
    fn codes(numbers: f32x8) -> i32x8 {
        within(numbers, LOW as f32, HIGH as f32).fast_round_int() - i32x8::splat(LOW)
    }
}

/// The levels of IQ4_NL and IQ4_XS.
pub struct NonLinear;

impl NonLinear {
    /// The levels are integers, so the nearest one is the same throughout each half unit from -128
    /// up.
    const BY_HALF_UNIT: [(f32, i32); 512] = {
        let mut table = [(0.0, 0); 512];
        let (mut at, mut code) = (0, 0);
        while at < table.len() {
            if code < 15 && at as i32 - 256 >= IQ4[code] as i32 + IQ4[code + 1] as i32 {
                code += 1;
            }
            table[at] = (IQ4[code] as f32, code as i32);
            at += 1;
        }
        table
    };

    #[inline(always)]
    fn look_up<T>(numbers: f32x8, part: impl Fn((f32, i32)) -> T) -> [T; 8] {
        let half_units =
            within(numbers + numbers + f32x8::splat(256.0), 0.0, 511.0).fast_trunc_int();
        let table = &Self::BY_HALF_UNIT;
        std::array::from_fn(|lane| part(table[half_units.as_array()[lane] as usize & 511]))
    }
}

impl Levels for NonLinear {
    #[inline(always)]
    fn nearest(numbers: f32x8) -> f32x8 {
        f32x8::from_array(Self::look_up(numbers, |(level, _)| level))
    }

    #[inline(always)]
    fn codes(numbers: f32x8) -> i32x8 {
        i32x8::from_array(Self::look_up(numbers, |(_, code)| code))
    }
}

/// E2M1 floats, doubled: 0, 1, 2, 3, 4, 6, 8, 12 and their opposites.
pub struct Fp4;

impl Levels for Fp4 {
    #[inline(always)]
    fn nearest(numbers: f32x8) -> f32x8 {
        let numbers = within(numbers, -12.0, 12.0);
        // Infinity's bits are those of the exponent. Levels are half a power of two apart, and at
        // least 1.
        let power_of_two = (numbers & f32x8::splat(f32::INFINITY)).fast_max(f32x8::splat(2.0));
        let shift = power_of_two * f32x8::splat(ROUNDER / 2.0);
        numbers + shift - shift
    }

    #[inline(always)]
    fn codes(numbers: f32x8) -> i32x8 {
        let level = Self::nearest(numbers);
        let size = level.abs();
        // Codes count the magnitudes one by one up to 4, then two by two, and end at 7.
        let code = size
            .fast_min(size * f32x8::HALF + f32x8::splat(2.0))
            .fast_min(f32x8::splat(7.0));
        (code + (level.simd_lt(f32x8::ZERO) & f32x8::splat(8.0))).fast_trunc_int()
    }
}

/// A sum with this has no bits left for a fraction. Baseline x86-64 has no instruction that rounds.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[inline(always)]
fn within(numbers: f32x8, low: f32, high: f32) -> f32x8 {
    numbers
        .fast_max(f32x8::splat(low))
        .fast_min(f32x8::splat(high))
}

/// The nearest integers from `low` to `high`.
#[inline(always)]
pub fn round_within(numbers: f32x8, low: f32, high: f32) -> f32x8 {
    within(numbers, low, high) + f32x8::splat(ROUNDER) - f32x8::splat(ROUNDER)
}
