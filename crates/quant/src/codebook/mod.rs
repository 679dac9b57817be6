//! The tables that the non-linear formats index.
//!
//! Each `.txt` file lists one table's entries in index order. An entry is a word with a digit per
//! value, and the digit picks one of the table's levels.

// Constants, so that kernels can derive tables of their own at compile time.
#![allow(clippy::large_const_arrays)]

const IQ2_LEVELS: &[u8] = &[8, 25, 43];

/// Magnitudes of eight consecutive IQ2_XXS values.
pub const IQ2_XXS: [[u8; 8]; 256] = expand(include_bytes!("iq2_xxs.txt"), IQ2_LEVELS);

/// Magnitudes of eight consecutive IQ2_XS values.
pub const IQ2_XS: [[u8; 8]; 512] = expand(include_bytes!("iq2_xs.txt"), IQ2_LEVELS);

/// Magnitudes of eight consecutive IQ2_S values.
pub const IQ2_S: [[u8; 8]; 1024] = expand(include_bytes!("iq2_s.txt"), IQ2_LEVELS);

/// Magnitudes of four consecutive IQ3_XXS values.
pub const IQ3_XXS: [[u8; 4]; 256] = expand(
    include_bytes!("iq3_xxs.txt"),
    &[4, 12, 20, 28, 36, 44, 52, 62],
);

/// Magnitudes of four consecutive IQ3_S values.
pub const IQ3_S: [[u8; 4]; 512] = expand(include_bytes!("iq3_s.txt"), &[1, 3, 5, 7, 9, 11, 13, 15]);

/// Eight consecutive IQ1_S or IQ1_M values, before their offset.
pub const IQ1: [[i8; 8]; 2048] = expand(include_bytes!("iq1.txt"), &[-1, 0, 1]);

/// The levels of IQ4_NL and IQ4_XS.
pub const IQ4: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];

/// Twice the value of each E2M1 float, which makes them all integers. Used by MXFP4 and NVFP4.
pub const FP4_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

const fn expand<T: Copy, const WIDTH: usize, const ENTRIES: usize>(
    text: &[u8],
    levels: &[T],
) -> [[T; WIDTH]; ENTRIES] {
    let mut table = [[levels[0]; WIDTH]; ENTRIES];
    let (mut at, mut filled) = (0, 0);
    while at < text.len() {
        if text[at].is_ascii_digit() {
            table[filled / WIDTH][filled % WIDTH] = levels[(text[at] - b'0') as usize];
            filled += 1;
        }
        at += 1;
    }
    assert!(filled == WIDTH * ENTRIES, "the codebook is incomplete");
    table
}
