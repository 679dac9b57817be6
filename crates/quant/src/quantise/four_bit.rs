//! The formats with 16 unevenly spaced levels. Their layouts are described with the decoders.

use wide::f32x8;

use super::bits::pack;
use super::centred::{ScaleSearch, Sweep, fit_blocks};
use super::groups::{Affine, Best, Groups};
use super::levels::{Fp4, NonLinear};
use super::linear::put_blocks;
use super::super_block::{SUPER_BLOCK, SuperBlock};
use crate::WeightType;
use crate::decode::{power_of_two, unsigned_e4m3};

const IQ4_SWEEPS: &[Sweep] = &[
    Sweep {
        from: -90.0,
        to: -146.0,
        tries: 20,
    },
    Sweep {
        from: -152.0,
        to: -210.0,
        tries: 6,
    },
    Sweep {
        from: 80.0,
        to: 130.0,
        tries: 18,
    },
    Sweep {
        from: 136.0,
        to: 186.0,
        tries: 6,
    },
];

pub fn iq4_nl(super_block: &SuperBlock, out: &mut [u8]) {
    let (scales, codes) = fit_blocks::<NonLinear>(super_block, IQ4_SWEEPS);
    put_blocks::<18, 1>(scales.map(|d| [d]), &codes, out);
}

pub fn iq4_xs(super_block: &SuperBlock, block: &mut [u8]) {
    const SEARCH: ScaleSearch = ScaleSearch {
        limit: 32.0,
        anchor: -110.0,
        sweeps: IQ4_SWEEPS,
    };
    let fit = SEARCH.fit::<NonLinear, 32, 1, 8>(&super_block.groups());
    let scales = fit.scales.map(|scale| scale.wrapping_add(32));
    pack::<2, 1>(&scales, 4, &mut block[2..]);
    pack::<4, 1>(&scales, 0, &mut block[4..]);
    pack::<4, 16>(&fit.codes, 0, &mut block[8..]);
    super_block.rescale(WeightType::IQ4_XS, block, &[(0, fit.d)]);
}

pub fn mxfp4(super_block: &SuperBlock, out: &mut [u8]) {
    let [groups] = super_block.groups::<32, 1>();
    let mut codes = [0; SUPER_BLOCK];
    // The exponent that puts the largest magnitude between 4 and 8, where the top level is 6.
    let first_guess = |largest: f32| (largest.to_bits() >> 23) as i32 - 2;
    let halved_scale = |byte: u8| power_of_two(i32::from(byte) - 128);
    let scales = fit_fp4(
        &groups,
        first_guess,
        &[0, 1, -1],
        254,
        halved_scale,
        &mut codes,
    );
    for ((block, scale), codes) in out
        .chunks_exact_mut(17)
        .zip(scales)
        .zip(codes.as_chunks::<32>().0)
    {
        block[0] = scale;
        pack::<4, 16>(codes, 0, &mut block[1..]);
    }
}

pub fn nvfp4(super_block: &SuperBlock, out: &mut [u8]) {
    for (groups, out) in super_block
        .groups::<16, 2>()
        .iter()
        .zip(out.chunks_mut(2 * 36))
    {
        let mut codes = [0; SUPER_BLOCK / 2];
        let first_guess = |largest: f32| e4m3_below(largest / 6.0);
        let halved_scale = |byte: u8| 0.5 * unsigned_e4m3(byte);
        let scales = fit_fp4(
            groups,
            first_guess,
            &[0, 1, -1, 2, 3, 4, 5, 6],
            126,
            halved_scale,
            &mut codes,
        );
        for (at, block) in out.chunks_exact_mut(36).enumerate() {
            block[..4].copy_from_slice(&scales[4 * at..][..4]);
            pack::<4, 8>(&codes[64 * at..][..64], 0, &mut block[4..]);
        }
    }
}

/// Chooses each group's scale byte from those that are one of `steps` away from a first guess.
fn fit_fp4<const N: usize>(
    groups: &Groups<N>,
    first_guess: impl Fn(f32) -> i32,
    steps: &[i32],
    last_byte: i32,
    scale_of: impl Fn(u8) -> f32,
    codes: &mut [u8],
) -> [u8; 8] {
    let guesses = groups.extreme().abs().to_array().map(first_guess);
    let mut best = Best::new();
    for step in steps {
        let bytes = guesses.map(|guess| (guess + step).clamp(0, last_byte) as u8);
        let scales = f32x8::from_array(bytes.map(&scale_of));
        best.offer(
            [f32x8::from_array(bytes.map(f32::from)), scales],
            groups.error::<Fp4>(Affine::through_zero(scales)),
        );
    }
    let [bytes, scales] = best.candidate;
    groups.write_codes::<Fp4>(Affine::through_zero(scales), codes);
    bytes.to_array().map(|byte| byte as u8)
}

/// The byte of the largest E4M3 number up to `number`, were there no end to them.
fn e4m3_below(number: f32) -> i32 {
    const LEAST_NORMAL: f32 = 1.0 / 64.0;
    if number < LEAST_NORMAL {
        (number * 8.0 / LEAST_NORMAL) as i32
    } else {
        8 + ((number.to_bits() - LEAST_NORMAL.to_bits()) >> 20) as i32
    }
}
