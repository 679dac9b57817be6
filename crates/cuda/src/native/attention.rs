//! The sizes of prefill's attention on tensor cores.

use guanaco_gpu::native::{NativeAttention, NativeKernel, PrefillAttention};
use guanaco_gpu::sizes::{F16_BYTES, F16_ROW_PADDING, F32_BYTES, MAX_THREADS, MMA_SIZE, WARP};
use guanaco_gpu::{Capabilities, params};
use guanaco_graph::{CacheType, PAGE_TOKENS};

/// In a workgroup of `attention_mma.wgsl`, where each pair of warps takes one matrix of queries.
const QUERIES: usize = MAX_THREADS / (2 * WARP) * MMA_SIZE;
const THREADS_PER_QUERY: usize = MAX_THREADS / QUERIES;
/// The columns that a pair of warps multiplies at once. Heads are padded to a multiple of it.
const COLUMNS: usize = 2 * MMA_SIZE;
/// How many columns of a page it may load at a time. Fewer need less shared memory, and more
/// barriers.
const CHUNKS: [usize; 3] = [4 * COLUMNS, 2 * COLUMNS, COLUMNS];

/// If it loads `chunk` columns of a page at a time.
fn shared_bytes(attention: &PrefillAttention, chunk: usize) -> usize {
    let [key, value] =
        [attention.key_size, attention.value_size].map(|size| size.next_multiple_of(COLUMNS));
    let queries = QUERIES * (key + F16_ROW_PADDING);
    let kv_tile = PAGE_TOKENS * (key.max(value).min(chunk) + F16_ROW_PADDING);
    let probabilities = QUERIES * (PAGE_TOKENS + F16_ROW_PADDING);
    let sum_tile = QUERIES * (value.min(chunk).max(PAGE_TOKENS) + THREADS_PER_QUERY);
    F16_BYTES * (queries + kv_tile + probabilities) + F32_BYTES * sum_tile
}

pub(super) fn kernel(
    attention: &PrefillAttention,
    on: &Capabilities,
) -> Result<NativeAttention, String> {
    if [attention.key_type, attention.value_type].contains(&CacheType::F32) {
        return Err("they would round the F32 cache to F16".into());
    }
    let has = on.shared_bytes as usize;
    let fits = |&chunk: &usize| shared_bytes(attention, chunk) <= has;
    let Some(chunk) = CHUNKS.into_iter().find(fits) else {
        let (size, needs) = (attention.key_size, shared_bytes(attention, COLUMNS));
        return Err(format!(
            "key heads of {size} need {needs} bytes of shared memory, and the device has {has}"
        ));
    };
    Ok(NativeAttention {
        kernel: NativeKernel {
            template: "attention_mma",
            threads: MAX_THREADS,
            params: params! { chunk, coopmat_size: MMA_SIZE, threads_per_query: THREADS_PER_QUERY },
        },
        queries: QUERIES,
    })
}
