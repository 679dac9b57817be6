//! Weights of every type, made of random bits, which reach codes and scales that no quantiser would
//! choose.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use fastrand::Rng;
use guanaco_quant::{Tensor, WeightType, decode, encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    /// A block's mean magnitude is within a factor of four of 1.
    Unit,
    /// As in a trained model, where many f16 scales are subnormal.
    Small,
    /// Like `Unit`, with about seven bytes in eight set to 0xff.
    Saturated,
}

impl Size {
    /// Most random blocks have an absurd scale, so tensors draw from a pool of usable ones that is
    /// found once for each type. Saturated blocks take hundreds of tries each.
    fn pool_blocks(self) -> usize {
        if self == Self::Saturated { 64 } else { 512 }
    }
}

pub fn tensor(rng: &mut Rng, ty: WeightType, size: Size, dims: &[usize]) -> Tensor {
    tensor_by_row(rng, ty, |_| size, dims)
}

pub fn tensor_by_row(
    rng: &mut Rng,
    ty: WeightType,
    size_of_row: impl Fn(usize) -> Size,
    dims: &[usize],
) -> Tensor {
    let (rows, blocks) = (
        dims[1..].iter().product::<usize>(),
        dims[0] / ty.block_values(),
    );
    let mut bytes = Vec::with_capacity(rows * blocks * ty.block_bytes());
    for size in (0..rows).map(size_of_row) {
        let pool = block_pool(ty, size);
        for _ in 0..blocks {
            let block = rng.usize(..size.pool_blocks());
            bytes.extend_from_slice(&pool[block * ty.block_bytes()..][..ty.block_bytes()]);
        }
    }
    let name = format!("weight {:08x}", rng.u32(..));
    Tensor::from_bytes(name, ty, dims.into(), bytes).expect("a case's rows are whole blocks")
}

fn block_pool(ty: WeightType, size: Size) -> Arc<[u8]> {
    type Pools = BTreeMap<(WeightType, Size), Arc<[u8]>>;
    static POOLS: Mutex<Pools> = Mutex::new(BTreeMap::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    pools
        .entry((ty, size))
        .or_insert_with(|| find_blocks(ty, size).into())
        .clone()
}

fn find_blocks(ty: WeightType, size: Size) -> Vec<u8> {
    let typical = if size == Size::Small {
        1.0 / 128.0
    } else {
        1.0
    };
    let mut rng = Rng::with_seed(ty.id().into());
    let (mut bytes, mut values) = (
        vec![0; size.pool_blocks() * ty.block_bytes()],
        vec![0.0; ty.block_values()],
    );
    for block in bytes.chunks_mut(ty.block_bytes()) {
        if ty.is_float() {
            encode(ty, &[(rng.f32() * 4.0 - 2.0) * typical], block).expect("floats can be encoded");
            continue;
        }
        for attempt in 0.. {
            rng.fill(block);
            // Some types seldom have a usable scale with so many bits set.
            if size == Size::Saturated && attempt < 2000 {
                block
                    .iter_mut()
                    .filter(|_| rng.u8(..8) > 0)
                    .for_each(|byte| *byte = 0xff);
            }
            decode(ty, block, &mut values);
            let mean = values.iter().map(|value| value.abs()).sum::<f32>() / values.len() as f32;
            if (0.25..4.0).contains(&(mean / typical)) {
                break;
            }
        }
    }
    bytes
}
