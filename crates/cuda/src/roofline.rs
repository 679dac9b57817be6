//! Measures a GPU's roofline: its memory bandwidth and peak FLOP/s, to compare a model's speed
//! with.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Instant;

use guanaco_gpu::{Device, Launch, Source, Upload};
use guanaco_graph::DeviceError;

use crate::library::{Handle, Library, functions};
use crate::memory::Buffer;
use crate::{Cuda, Vendor};

const ROUNDS: usize = 3;
const REPEATS: usize = 8;
const BLOCK_BYTES: u64 = 64 << 10;

const READ: &str = "
    @group(0) @binding(1) var<storage, read> data: array<vec4<u32>>;
    @group(0) @binding(2) var<storage, read_write> found: array<vec4<u32>>;
    @compute @workgroup_size(256)
    fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
        var bits = vec4(0u);
        for (var i = 0u; i < 16u; i++) { bits |= data[4096u * group.x + 256u * i + thread]; }
        if any(bits != vec4(0u)) { found[0] = bits; }
    }";

/// Four independent MMAs per iteration, so that none waits for the previous one.
const MULTIPLY_MATRICES: &str = "
    enable f16;
    enable wgpu_cooperative_matrix;
    diagnostic(off, derivative_uniformity);
    @group(0) @binding(0) var<uniform> iterations: array<vec4<u32>, 1>;
    @group(0) @binding(1) var<storage, read_write> out: array<f32>;
    var<workgroup> inputs: array<f16, 1024>;
    var<workgroup> sums: array<f32, 2048>;
    @compute @workgroup_size(256)
    fn main(@builtin(local_invocation_index) thread: u32) {
        for (var i = thread; i < 1024u; i += 256u) { inputs[i] = f16(f32(i * 37u % 101u) / 400.0 - 0.125); }
        workgroupBarrier();
        let a = coopLoadT<coop_mat16x16<f16, A>>(&inputs[0], 16u);
        let b = coopLoadT<coop_mat16x16<f16, A>>(&inputs[256], 16u);
        let c = coopLoad<coop_mat16x16<f16, B>>(&inputs[512], 16u);
        let d = coopLoad<coop_mat16x16<f16, B>>(&inputs[768], 16u);
        var ac = coop_mat16x16<f32, C>();
        var ad = ac;
        var bc = ac;
        var bd = ac;
        for (var i = 0u; i < iterations[0].x; i++) {
            ac = coopMultiplyAdd(a, c, ac);
            ad = coopMultiplyAdd(a, d, ad);
            bc = coopMultiplyAdd(b, c, bc);
            bd = coopMultiplyAdd(b, d, bd);
        }
        coopStoreT(ac + ad + bc + bd, &sums[thread / 32u * 256u], 16u);
        workgroupBarrier();
        out[thread] = sums[8u * thread];
    }";

const MULTIPLY_FLOATS: &str = "
    @group(0) @binding(0) var<uniform> iterations: array<vec4<u32>, 1>;
    @group(0) @binding(1) var<storage, read_write> out: array<f32>;
    @compute @workgroup_size(256)
    fn main(@builtin(local_invocation_index) thread: u32) {
        let factor = vec4(f32(thread) / 512.0);
        var a = vec4(1.0, 2.0, 3.0, 4.0);
        var b = a + 4.0;
        var c = b + 4.0;
        var d = c + 4.0;
        for (var i = 0u; i < iterations[0].x; i++) {
            a = fma(a, factor, factor);
            b = fma(b, factor, factor);
            c = fma(c, factor, factor);
            d = fma(d, factor, factor);
        }
        out[thread] = dot(a + b + c + d, vec4(1.0));
    }";

/// The seconds that one repeat takes in the best round.
fn seconds(mut repeats: impl FnMut() -> Result<(), DeviceError>) -> Result<f64, DeviceError> {
    (0..ROUNDS).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        repeats()?;
        Ok(best.min(start.elapsed().as_secs_f64() / REPEATS as f64))
    })
}

/// The seconds that one launch takes. The kernel writes its last buffer.
fn time_kernel(
    device: &Cuda,
    wgsl: &str,
    iterations: u32,
    buffers: &[&Buffer],
    blocks: u32,
) -> Result<f64, DeviceError> {
    let writes = (1..=buffers.len())
        .map(|binding| binding == buffers.len())
        .collect();
    let source = Source {
        name: "measurement".into(),
        wgsl: wgsl.into(),
        args: 4,
        writes,
    };
    let bound = [device.bind(&device.compile(&source)?, &[iterations], buffers)?];
    let (launches, mut stream) = (
        [Launch {
            kernel: 0,
            grid: [blocks, 1, 1],
        }; REPEATS],
        device.stream(0, 0)?,
    );
    seconds(|| device.step(&mut stream, std::iter::empty(), &bound, &launches, &mut []))
}

/// Operations a second of a kernel that only multiplies and adds, on the units that matmuls use:
/// tensor cores, or else f32. The work grows with the square of `size`.
pub fn peak_rate(device: &Cuda, size: u16) -> Result<f64, DeviceError> {
    let (wgsl, flops_per_iteration) = match device.capabilities().coopmat_size {
        Some(_) => (MULTIPLY_MATRICES, 8 * 4 * 2 * 16 * 16 * 16),
        None => (MULTIPLY_FLOATS, 256 * 16 * 2),
    };
    let out = device.allocate(4 * 256, "a measurement")?;
    let time = time_kernel(device, wgsl, size.into(), &[&out], size.into())?;
    Ok(f64::from(flops_per_iteration) * f64::from(size).powi(2) / time)
}

/// Bytes a second: the better of a kernel that only reads, and the driver's own copy with both
/// directions counted.
pub fn bandwidth(device: &Cuda, bytes: u64) -> Result<f64, DeviceError> {
    let blocks = (bytes / BLOCK_BYTES).max(1);
    let bytes = blocks * BLOCK_BYTES;
    let (data, other) = (
        device.allocate(bytes, "a measurement")?,
        device.allocate(bytes, "a measurement")?,
    );
    let reading = time_kernel(device, READ, 0, &[&data, &other], blocks as u32)?;
    let copying = seconds(|| {
        (0..REPEATS).try_for_each(|_| device.copy(&data, 0..bytes, &other, 0))?;
        device.wait()
    })?;
    Ok(bytes as f64 / reading.min(copying / 2.0))
}

functions! {
    BlasCalls {
        create = Create_v2(*mut Handle);
        destroy = Destroy_v2(Handle);
        set_stream = SetStream_v2(Handle, Handle);
        multiply = GemmEx(
            Handle, c_int, c_int, c_int, c_int, c_int, *const f32, u64, c_int, c_int, u64, c_int, c_int,
            *const f32, u64, c_int, c_int, c_int, c_int
        );
    }
}

const OP_N: c_int = 0;
const OP_T: c_int = 1;
const F16: c_int = 2;
const COMPUTE_32F: c_int = 68;
const GEMM_DEFAULT: c_int = -1;

/// cuBLAS's operations a second on square f16 matrices with f32 sums, or `None` if it is not
/// installed.
pub fn f16_rate(device: &Cuda, side: u16) -> Result<Option<f64>, DeviceError> {
    let adapter = device.adapter();
    let files = [
        "libcublas.so.13",
        "libcublas.so.12",
        "libcublas.so.11",
        "cublas64_13.dll",
        "cublas64_12.dll",
    ];
    let mut found =
        Library::find(Vendor::Cuda, &files).filter(|_| adapter.driver.vendor == Vendor::Cuda);
    let Some(blas) = found.find_map(|library| BlasCalls::load(&library, "cublas").ok()) else {
        return Ok(None);
    };

    // Zeros would draw less power, and so flatter the card. These lie between 1/16 and 1/8, with
    // either sign.
    let random_half =
        |i: u32| ((i.wrapping_mul(0x9e37_79b9) >> 16) as u16 & 0x83ff | 0x2c00).to_le_bytes();
    let numbers: Vec<u8> = (0..u32::from(side).pow(2)).flat_map(random_half).collect();
    let bytes = (numbers.len() as u64).next_multiple_of(16);
    let buffer = device.allocate(3 * bytes, "a measurement")?;
    for offset in [0, bytes] {
        device.write(Upload {
            buffer: &buffer,
            offset,
            bytes: &numbers,
        })?;
    }
    let (a, n) = (buffer.address(0, 3 * bytes)?, c_int::from(side));
    let (b, c) = (a + bytes, a + 2 * bytes);

    let check = |status| {
        if status == 0 {
            Ok(())
        } else {
            Err(adapter.unsupported(format!("cuBLAS: error {status}")))
        }
    };
    let mut handle = Handle::NULL;
    // SAFETY: the context is current after the writes; the matrices lie in the buffer, which
    // outlives the work; the handle is destroyed once, after its last use.
    let time = unsafe {
        check((blas.create)(&mut handle))?;
        let multiply = |_| {
            check((blas.multiply)(
                handle,
                OP_T,
                OP_N,
                n,
                n,
                n,
                &1.0,
                a,
                F16,
                n,
                b,
                F16,
                n,
                &0.0,
                c,
                F16,
                n,
                COMPUTE_32F,
                GEMM_DEFAULT,
            ))
        };
        let time = check((blas.set_stream)(handle, device.queue.raw))
            .and_then(|()| seconds(|| device.queue.run(|_| (0..REPEATS).try_for_each(multiply))));
        (blas.destroy)(handle);
        time?
    };
    Ok(Some(2.0 * f64::from(side).powi(3) / time))
}
