//! The codebook formats, whose block is one super-block. Their layouts are described with the
//! decoders.

use std::sync::LazyLock;

use super::bits::pack;
use super::grid_search::{Fit, Search};
use super::nearest::Codebook;
use super::super_block::SuperBlock;
use crate::{WeightType, codebook};

pub fn iq2_xxs(super_block: &SuperBlock, block: &mut [u8]) {
    static CODEBOOK: LazyLock<Codebook<8, 3>> = LazyLock::new(|| Codebook::new(&codebook::IQ2_XXS));
    let search = Search::<_, _, true> {
        codebook: &CODEBOOK,
        units_in_d: 8.0,
    };
    let fit = search.fit::<32, 1, 8>(super_block);
    let (lows, _) = split_indices(&fit);
    for (group, bytes) in block[2..].chunks_exact_mut(8).enumerate() {
        bytes[..4].copy_from_slice(&lows[4 * group..][..4]);
        bytes[4..].copy_from_slice(&sign_word(&fit, group));
    }
    super_block.rescale(WeightType::IQ2_XXS, block, &[(0, fit.d)]);
}

pub fn iq2_xs(super_block: &SuperBlock, block: &mut [u8]) {
    static CODEBOOK: LazyLock<Codebook<8, 3>> = LazyLock::new(|| Codebook::new(&codebook::IQ2_XS));
    let search = Search::<_, _, true> {
        codebook: &CODEBOOK,
        units_in_d: 8.0,
    };
    let fit = search.fit::<16, 2, 16>(super_block);
    for (octet, word) in block[2..66].as_chunks_mut().0.iter_mut().enumerate() {
        *word = (fit.indices[octet] | u16::from(fit.signs[octet] & 127) << 9).to_le_bytes();
    }
    pack::<4, 1>(&fit.s, 0, &mut block[66..]);
    super_block.rescale(WeightType::IQ2_XS, block, &[(0, fit.d)]);
}

pub fn iq2_s(super_block: &SuperBlock, block: &mut [u8]) {
    static CODEBOOK: LazyLock<Codebook<8, 3>> = LazyLock::new(|| Codebook::new(&codebook::IQ2_S));
    let search = Search::<_, _, false> {
        codebook: &CODEBOOK,
        units_in_d: 8.0,
    };
    let fit = search.fit::<16, 2, 16>(super_block);
    let (lows, tops) = split_indices(&fit);
    block[2..34].copy_from_slice(&lows[..32]);
    block[34..66].copy_from_slice(&fit.signs);
    pack::<2, 1>(&tops[..32], 0, &mut block[66..]);
    pack::<4, 1>(&fit.s, 0, &mut block[74..]);
    super_block.rescale(WeightType::IQ2_S, block, &[(0, fit.d)]);
}

pub fn iq3_xxs(super_block: &SuperBlock, block: &mut [u8]) {
    static CODEBOOK: LazyLock<Codebook<4, 8>> = LazyLock::new(|| Codebook::new(&codebook::IQ3_XXS));
    let search = Search::<_, _, true> {
        codebook: &CODEBOOK,
        units_in_d: 4.0,
    };
    let fit = search.fit::<32, 1, 8>(super_block);
    block[2..66].copy_from_slice(&split_indices(&fit).0);
    for (group, word) in block[66..].as_chunks_mut().0.iter_mut().enumerate() {
        *word = sign_word(&fit, group);
    }
    super_block.rescale(WeightType::IQ3_XXS, block, &[(0, fit.d)]);
}

pub fn iq3_s(super_block: &SuperBlock, block: &mut [u8]) {
    static CODEBOOK: LazyLock<Codebook<4, 8>> = LazyLock::new(|| Codebook::new(&codebook::IQ3_S));
    let search = Search::<_, _, false> {
        codebook: &CODEBOOK,
        units_in_d: 1.0,
    };
    let fit = search.fit::<32, 1, 8>(super_block);
    let (lows, tops) = split_indices(&fit);
    block[2..66].copy_from_slice(&lows);
    pack::<1, 1>(&tops, 0, &mut block[66..]);
    block[74..106].copy_from_slice(&fit.signs);
    pack::<4, 1>(&fit.s, 0, &mut block[106..]);
    super_block.rescale(WeightType::IQ3_S, block, &[(0, fit.d)]);
}

/// The low and the high byte of each index.
fn split_indices<const GROUPS: usize>(fit: &Fit<GROUPS>) -> ([u8; 64], [u8; 64]) {
    (
        fit.indices.map(|index| index as u8),
        fit.indices.map(|index| (index >> 8) as u8),
    )
}

fn sign_word(fit: &Fit<8>, group: usize) -> [u8; 4] {
    let octets = fit.signs[4 * group..][..4].iter().rev();
    octets
        .fold(u32::from(fit.s[group]), |word, signs| {
            word << 7 | u32::from(signs & 127)
        })
        .to_le_bytes()
}
