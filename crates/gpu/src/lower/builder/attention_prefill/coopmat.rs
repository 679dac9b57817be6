//! The sizes of `attention_coopmat.wgsl`.

use crate::CoopmatSize;
use crate::kernel::{TemplateParams, params};
use crate::lower::sizes::{F16_BYTES, F16_ROW_PADDING, F32_BYTES, MAX_THREADS, WARP};
use crate::native::{NativeAttention, NativeKernel, PrefillAttention};

/// What Metal offers. Other devices can then run several workgroups on a core.
pub const SHARED_BYTES: usize = 32 << 10;
/// The subgroups that multiply, unless they may be narrower than a warp.
const SUBGROUPS: usize = 4;
/// The outputs that a workgroup can keep in registers: 64 in each thread of those subgroups.
const MAX_SUMS: usize = 64 * SUBGROUPS * WARP;
/// The queries and the keys of a tile, from the best. More queries mean fewer reads of the cache.
const TILES: [[usize; 2]; 5] = [[64, 32], [32, 64], [32, 32], [16, 64], [16, 32]];
const MIN_QUERIES: usize = TILES[TILES.len() - 1][0];
/// The most columns in a chunk, from the best. Each chunk costs two barriers.
const CHUNK_LIMITS: [usize; 3] = [128, 96, 64];
/// Keeps the rows of `scores` aligned to 16 bytes, and in different banks.
const SCORE_ROW_PADDING: usize = 16 / F32_BYTES;

/// A head, padded and cut into equal parts.
#[derive(Clone, Copy)]
struct Chunks {
    count: usize,
    width: usize,
}

impl Chunks {
    fn new(size: usize, limit: usize, multiple: usize) -> Self {
        let width = size
            .div_ceil(size.div_ceil(limit))
            .next_multiple_of(multiple);
        let count = size.div_ceil(width);
        Self { count, width }
    }

    fn params(self) -> TemplateParams {
        params! { count: self.count, width: self.width }
    }
}

/// Deals a product of `down` x `across` matrices evenly to a grid of as many subgroups as possible,
/// so that each loads the fewest operands.
fn subgroup_grid([down, across]: [usize; 2], subgroups: usize) -> TemplateParams {
    let divisors = |count: usize| (1..=count).filter(move |&part| count.is_multiple_of(part));
    let (rows, columns) = divisors(down)
        .flat_map(|rows| divisors(across).map(move |columns| (rows, columns)))
        .filter(|(rows, columns)| rows * columns <= subgroups)
        .min_by_key(|(rows, columns)| {
            let [down, across] = [down / rows, across / columns];
            (down * across, down + across)
        })
        .unwrap_or((1, 1));
    params! { rows, columns }
}

/// `None` if the heads are too large.
pub fn kernel(
    size: CoopmatSize,
    subgroup_sizes: [u32; 2],
    attention: &PrefillAttention,
) -> Option<NativeAttention> {
    let [m, n, k] = [size.m, size.n, size.k].map(|side| side as usize);
    let [narrowest, widest] = subgroup_sizes.map(|size| size as usize);
    let threads = if narrowest == widest {
        (SUBGROUPS * widest.max(WARP)).min(MAX_THREADS)
    } else {
        MAX_THREADS
    };
    let subgroups = threads / widest;
    let fit = |[queries, keys]: [usize; 2], limit| {
        let key_chunks = Chunks::new(attention.key_size, limit, k);
        let across = (subgroups.min(SUBGROUPS) * m / queries).max(1);
        let value_chunks = Chunks::new(attention.value_size, limit, across * n);
        let halves = queries * (key_chunks.count * key_chunks.width + F16_ROW_PADDING)
            + keys * (key_chunks.width.max(value_chunks.width) + F16_ROW_PADDING)
            + queries * (keys + F16_ROW_PADDING);
        // The two reductions need shared memory if a query's threads span subgroups.
        let partials = usize::from(threads / queries > narrowest) * 2 * threads;
        let floats = queries * (keys + SCORE_ROW_PADDING) + partials;
        let fits = F16_BYTES * halves + F32_BYTES * floats <= SHARED_BYTES
            && queries * attention.value_size <= MAX_SUMS;
        fits.then(|| {
            let params = params! {
                keys,
                coopmat_size: m.max(n).max(k),
                m,
                n,
                k,
                element_f16s: size.element_f16s as usize,
                key_chunks: key_chunks.params(),
                value_chunks: value_chunks.params(),
                s_grid: subgroup_grid([queries / m, keys / n], subgroups),
                o_grid: subgroup_grid([queries / m, value_chunks.width / n], subgroups),
                score_row_padding: SCORE_ROW_PADDING,
            };
            let kernel = NativeKernel {
                template: "attention_coopmat",
                threads,
                params,
            };
            NativeAttention { kernel, queries }
        })
    };
    // A larger tile than one row's heads need would stay mostly empty in sparse attention.
    let is_filled = |&[queries, _]: &[usize; 2]| {
        !attention.is_sparse || queries <= attention.gqa_ratio.next_power_of_two().max(MIN_QUERIES)
    };
    TILES
        .into_iter()
        .filter(is_filled)
        .find_map(|tile| CHUNK_LIMITS.into_iter().find_map(|limit| fit(tile, limit)))
}
