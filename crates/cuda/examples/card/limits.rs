//! What a card's memory and arithmetic allow.

use guanaco_cuda::{Adapter, roofline};

use crate::{Result, report};

/// Each is per second.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: f64,
    pub peak_flops: f64,
    pub cublas_flops: Option<f64>,
}

/// Prints each as it is measured.
pub fn measure(adapter: &Adapter, is_tiny: bool) -> Result<Limits> {
    let (bytes, size, side) = match is_tiny {
        true => (1 << 20, 4, 128),
        false => (1 << 30, 4096, 8192),
    };
    let device = adapter.device()?;
    let teraflops = |rate: f64| format!("{:.1} TFLOP/s", rate / 1e12);
    let bytes = roofline::bandwidth(&device, bytes)?;
    report("bandwidth", Ok(format!("{:.1} GB/s", bytes / 1e9)));
    let peak_flops = roofline::peak_rate(&device, size)?;
    report("peak", Ok(teraflops(peak_flops)));
    let cublas = roofline::f16_rate(&device, side);
    let line = match &cublas {
        Ok(Some(rate)) => teraflops(*rate),
        Ok(None) => "not measured: no cuBLAS".into(),
        Err(error) => format!("not measured: {error}"),
    };
    report("cuBLAS f16", Ok(line));
    Ok(Limits {
        bytes,
        peak_flops,
        cublas_flops: cublas.ok().flatten(),
    })
}
