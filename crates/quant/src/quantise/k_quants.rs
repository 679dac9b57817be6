//! The K formats, whose block is one super-block. Their layouts are described with the decoders.

use super::bits::pack;
use super::centred::Sweep;
use super::levels::Uniform;
use super::super_block::SuperBlock;
use super::{affine, centred};
use crate::WeightType;

pub fn q2_k(super_block: &SuperBlock, block: &mut [u8]) {
    const SEARCH: affine::ScaleSearch = affine::ScaleSearch {
        limit: 15.0,
        clip_margins: &[0.0, 0.4, 1.0],
        radii: (2, 1),
    };
    let fit = SEARCH.fit::<3, 16, 2, 16>(&super_block.groups());
    for (byte, (scale, offset)) in block
        .iter_mut()
        .zip(fit.scales.into_iter().zip(fit.offsets))
    {
        *byte = scale | offset << 4;
    }
    pack::<2, 32>(&fit.codes, 0, &mut block[16..]);
    super_block.rescale(WeightType::Q2_K, block, &[(80, fit.d), (82, fit.m)]);
}

pub fn q3_k(super_block: &SuperBlock, block: &mut [u8]) {
    const SWEEPS: &[Sweep] = &[
        Sweep {
            from: -3.4,
            to: -5.0,
            tries: 8,
        },
        Sweep {
            from: 2.9,
            to: 3.7,
            tries: 4,
        },
        Sweep {
            from: -5.3,
            to: -7.5,
            tries: 6,
        },
        Sweep {
            from: 4.1,
            to: 5.3,
            tries: 4,
        },
    ];
    // Clipping far pays only where some columns hardly matter.
    let sweeps = if super_block.has_importance {
        SWEEPS
    } else {
        &SWEEPS[..2]
    };
    let fit = centred::ScaleSearch {
        limit: 32.0,
        anchor: -3.7,
        sweeps,
    }
    .fit::<Uniform<-4, 3>, 16, 2, 16>(&super_block.groups());
    let scales = fit.scales.map(|scale| scale.wrapping_add(32));
    pack::<1, 32>(&fit.codes, 2, block);
    pack::<2, 32>(&fit.codes, 0, &mut block[32..]);
    pack::<4, 8>(&scales, 0, &mut block[96..]);
    pack::<2, 4>(&scales, 4, &mut block[104..]);
    super_block.rescale(WeightType::Q3_K, block, &[(108, fit.d)]);
}

pub fn q4_k(super_block: &SuperBlock, block: &mut [u8]) {
    const SEARCH: affine::ScaleSearch = affine::ScaleSearch {
        limit: 63.0,
        clip_margins: &[0.0, -0.5, 0.5, -1.0, 1.1],
        radii: (4, 1),
    };
    let fit = SEARCH.fit::<15, 32, 1, 8>(&super_block.groups());
    put_six_bit_groups(&fit, block);
    pack::<4, 32>(&fit.codes, 0, &mut block[16..]);
    super_block.rescale(WeightType::Q4_K, block, &[(0, fit.d), (2, fit.m)]);
}

pub fn q5_k(super_block: &SuperBlock, block: &mut [u8]) {
    const SEARCH: affine::ScaleSearch = affine::ScaleSearch {
        limit: 63.0,
        clip_margins: &[0.0, -0.5, 0.5, -1.2],
        radii: (5, 1),
    };
    let fit = SEARCH.fit::<31, 32, 1, 8>(&super_block.groups());
    put_six_bit_groups(&fit, block);
    pack::<1, 32>(&fit.codes, 4, &mut block[16..]);
    pack::<4, 32>(&fit.codes, 0, &mut block[48..]);
    super_block.rescale(WeightType::Q5_K, block, &[(0, fit.d), (2, fit.m)]);
}

pub fn q6_k(super_block: &SuperBlock, block: &mut [u8]) {
    const SEARCH: centred::ScaleSearch = centred::ScaleSearch {
        limit: 128.0,
        anchor: -27.0,
        sweeps: &[
            Sweep {
                from: -32.6,
                to: -25.0,
                tries: 26,
            },
            Sweep {
                from: -33.2,
                to: -38.0,
                tries: 4,
            },
            Sweep {
                from: 30.7,
                to: 31.3,
                tries: 2,
            },
        ],
    };
    let fit = SEARCH.fit::<Uniform<-32, 31>, 16, 2, 16>(&super_block.groups());
    pack::<4, 64>(&fit.codes, 0, block);
    pack::<2, 32>(&fit.codes, 4, &mut block[128..]);
    block[192..208].copy_from_slice(&fit.scales);
    super_block.rescale(WeightType::Q6_K, block, &[(208, fit.d)]);
}

fn put_six_bit_groups(fit: &affine::Fit<8>, block: &mut [u8]) {
    let (scales, offsets) = (fit.scales, fit.offsets);
    for at in 0..4 {
        block[4 + at] = scales[at] | (scales[at + 4] >> 4) << 6;
        block[8 + at] = offsets[at] | (offsets[at + 4] >> 4) << 6;
        block[12 + at] = scales[at + 4] & 15 | offsets[at + 4] << 4;
    }
}
