//! The sizes of prefill's attention on tensor cores, in `attention_mma.wgsl`.

use guanaco_gpu::native::{NativeAttention, NativeKernel, PrefillAttention};
use guanaco_gpu::sizes::{F16_BYTES, F16_ROW_PADDING, MAX_THREADS, MMA_SIZE, WARP};
use guanaco_gpu::{Capabilities, params};
use guanaco_graph::CacheType;

use super::AMPERE;

/// The columns of the output that one warp can keep, in 128 registers of each thread.
const MAX_WARP_COLUMNS: usize = 256;
/// Turing would spill those. It has shared memory for few queries, so it also has warps to spare.
const MAX_TURING_WARP_COLUMNS: usize = 128;
/// Up to this width of key and value together, a thread has registers for its queries too.
const MAX_SMALL_HEADS: usize = 256;
/// The warps and the keys of a tile, from the best. With small heads that are only copied, two
/// workgroups of four warps hide each other's barriers. Otherwise eight share the cost of a tile.
const SMALL_COPIED_TILES: [[usize; 2]; 1] = [[4, 64]];
const SMALL_TILES: [[usize; 2]; 1] = [[8, 64]];
const LARGE_TILES: [[usize; 2]; 5] = [[8, 32], [8, 16], [4, 32], [4, 16], [2, 16]];
/// One row's heads fill few warps, so four share its values, and the loading of its scattered tiles.
const SPARSE_WARPS: usize = 4;
const SPARSE_TILES: [[usize; 2]; 2] = [[SPARSE_WARPS, 32], [SPARSE_WARPS, 16]];

pub(super) fn kernel(
    attention: &PrefillAttention,
    on: &Capabilities,
) -> Result<NativeAttention, String> {
    let types = [attention.key_type, attention.value_type];
    if types.contains(&CacheType::F32) {
        return Err("they would round the F32 cache to F16".into());
    }
    let copies = on.native.is_some_and(|profile| profile.level >= AMPERE);
    let columns = if copies {
        MAX_WARP_COLUMNS
    } else {
        MAX_TURING_WARP_COLUMNS
    };
    let mut parts = attention.value_size.div_ceil(columns).next_power_of_two();
    if attention.is_sparse {
        parts =
            parts.max(SPARSE_WARPS / attention.gqa_ratio.div_ceil(MMA_SIZE).next_power_of_two());
    }
    let key_width = attention.key_size.next_multiple_of(MMA_SIZE);
    let value_width = attention.value_size.next_multiple_of(parts * MMA_SIZE);
    let shares_queries = key_width + value_width > MAX_SMALL_HEADS;
    let tiles: &[_] = match (shares_queries, copies && types == [CacheType::F16; 2]) {
        _ if attention.is_sparse => &SPARSE_TILES,
        (true, _) => &LARGE_TILES,
        (false, true) => &SMALL_COPIED_TILES,
        (false, false) => &SMALL_TILES,
    };
    let (has, mut needs) = (on.shared_bytes as usize, 0);
    for &[warps, keys] in tiles.iter().filter(|[warps, _]| *warps >= parts) {
        let (threads, queries) = (warps * WARP, warps / parts * MMA_SIZE);
        let query_tile = usize::from(shares_queries) * queries * key_width;
        needs = F16_BYTES * (query_tile + keys * (key_width + value_width + 2 * F16_ROW_PADDING));
        if needs <= has {
            let params = params! {
                keys,
                key_width,
                value_width,
                parts,
                copies,
                shares_queries,
                resident_workgroups: MAX_THREADS / threads,
            };
            let kernel = NativeKernel {
                template: "attention_mma",
                threads,
                params,
            };
            return Ok(NativeAttention { kernel, queries });
        }
    }
    let size = attention.key_size;
    Err(format!(
        "key heads of {size} need {needs} bytes of shared memory, and the device has {has}"
    ))
}
