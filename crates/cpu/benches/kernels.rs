//! The speed of the matrix kernels, and its fraction of the hardware's limit.
//!
//! `cargo bench -p guanaco-cpu -- Q4_K Q8_0` measures those types, and with no names all.

use std::error::Error;
use std::time::Duration;

use guanaco_cpu::Cpu;
use guanaco_graph::{Backend, Batch, Builder, Plan, PlanOptions, Span};
use guanaco_quant::{Tensor, WeightType, decode, encode};

const COLUMNS: usize = 2048;
/// Far more than any cache.
const WEIGHT_BYTES: usize = 256 << 20;
const TOKENS: [usize; 4] = [1, 8, 32, 128];

/// Random blocks that decode to ordinary numbers, since subnormal ones are slow.
fn weights(ty: WeightType) -> Result<Tensor, Box<dyn Error>> {
    let mut seed = 1u64;
    let mut random = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 56) as u8
    };
    let (mut pattern, mut values) = (
        vec![0; 1021 * ty.block_bytes()],
        vec![0.0; ty.block_values()],
    );
    for block in pattern.chunks_mut(ty.block_bytes()) {
        values.fill(0.0);
        while !(0.1..10.0)
            .contains(&(values.iter().map(|x: &f32| x.abs()).sum::<f32>() / values.len() as f32))
        {
            block.fill_with(&mut random);
            if ty.is_float() {
                encode(ty, &[1.0], block)?;
            }
            decode(ty, block, &mut values);
        }
    }
    let row_bytes = COLUMNS / ty.block_values() * ty.block_bytes();
    let rows = WEIGHT_BYTES / row_bytes;
    let mut bytes = pattern.repeat(WEIGHT_BYTES.div_ceil(pattern.len()));
    bytes.truncate(rows * row_bytes);
    Ok(Tensor::from_bytes(
        "weight",
        ty,
        vec![COLUMNS, rows],
        bytes,
    )?)
}

/// Bytes and multiplies per second, at the best of a few runs.
fn measure(plan: &mut dyn Plan, tokens: usize) -> Result<(f64, f64), Box<dyn Error>> {
    let spans = vec![Span {
        rows: 0..tokens,
        position: 0,
        tables: vec![],
        state_index: 0,
        history: vec![],
    }];
    let batch = Batch::new(vec![0; tokens], spans, (0..tokens).collect());
    let (mut best, mut spent) = ((0.0, 0.0), Duration::ZERO);
    plan.step(&batch)?;
    while spent < Duration::from_millis(500) {
        plan.start_profile();
        plan.step(&batch)?;
        let matmul = plan
            .take_profile()
            .into_iter()
            .find(|op| op.multiplies > 0)
            .ok_or("no matmul ran")?;
        let rate = |count: u64| count as f64 / matmul.time.as_secs_f64();
        best = (
            rate(matmul.weight_bytes).max(best.0),
            rate(matmul.multiplies).max(best.1),
        );
        spent += matmul.time;
    }
    Ok(best)
}

fn main() -> Result<(), Box<dyn Error>> {
    let names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let cpu = Cpu::new()?;
    let roofline = cpu.roofline(None)?;
    let (bandwidth, multiplies) = (roofline.bytes_per_second, roofline.multiplies_per_second);
    println!(
        "{}: {:.1} GB/s, {:.0} int8 GMAC/s\n",
        cpu.description(),
        bandwidth / 1e9,
        multiplies / 1e9
    );
    println!("| type | tokens | GB/s | GMAC/s | of the nearer limit |\n|---|--:|--:|--:|--:|");
    let wanted = |ty: &&WeightType| {
        names.is_empty()
            || names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(ty.name()))
    };
    for &ty in WeightType::ALL.iter().filter(wanted) {
        let inputs: Vec<f32> = (0..COLUMNS).map(|index| (index as f32).sin()).collect();
        let mut builder = Builder::default();
        let x = builder.embed(Tensor::from_f32("input", vec![COLUMNS, 1], &inputs)?);
        let y = builder.matmul(x, weights(ty)?.into());
        let mut plan = cpu.compile(&builder.finish(y)?, &PlanOptions::default())?;
        for tokens in TOKENS {
            let (read, multiplied) = measure(plan.as_mut(), tokens)?;
            let percent = 100.0 * (read / bandwidth).max(multiplied / multiplies);
            println!(
                "| {ty} | {tokens} | {:.1} | {:.0} | {percent:.0}% |",
                read / 1e9,
                multiplied / 1e9
            );
        }
    }
    Ok(())
}
