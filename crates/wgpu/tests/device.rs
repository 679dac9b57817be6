//! The device layer's contract, on the adapter that `GUANACO_TEST_DEVICE` names.

use std::iter;
use std::process::Command;

use guanaco_gpu::{Device, Download, Launch, Source, Upload};
use guanaco_graph::{DeviceError, DeviceKind};
use guanaco_wgpu::{Wgpu, adapters};

type Buffer = <Wgpu as Device>::Buffer;

fn device() -> Wgpu {
    let name = std::env::var("GUANACO_TEST_DEVICE").expect("run under tools/with-device vulkan");
    adapters()
        .iter()
        .find(|adapter| adapter.name() == name)
        .expect("no such adapter")
        .device()
        .unwrap()
}

/// Its four arguments are `args`, and its one buffer `data`.
fn kernel(head: &str, body: &str) -> Source {
    let wgsl = format!(
        "{head}
        @group(0) @binding(0) var<uniform> args: vec4u;
        @group(0) @binding(1) var<storage, read_write> data: array<u32>;
        @compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {{ {body} }}"
    );
    Source {
        name: "under_test".into(),
        wgsl,
        args: 4,
        writes: vec![true],
    }
}

fn affine() -> Source {
    kernel("", "data[id.x] = data[id.x] * args.x + args.y;")
}

fn upload<'a>(buffer: &'a Buffer, offset: u64, words: &'a [u32]) -> Upload<'a, Buffer> {
    Upload {
        buffer,
        offset,
        bytes: bytemuck::cast_slice(words),
    }
}

fn download<'a>(buffer: &'a Buffer, offset: u64, words: &'a mut [u32]) -> Download<'a, Buffer> {
    Download {
        buffer,
        offset,
        bytes: bytemuck::cast_slice_mut(words),
    }
}

fn contents(device: &Wgpu, buffer: &Buffer) -> Vec<u32> {
    let mut words = vec![u32::MAX; buffer.size() as usize / 4];
    device.read(&mut [download(buffer, 0, &mut words)]).unwrap();
    words
}

/// What one workgroup leaves in 256 zeroed words.
fn run(device: &Wgpu, source: &Source, args: [u32; 4]) -> Vec<u32> {
    let data = device.allocate(1024, "data").unwrap();
    let bound = device
        .bind(&device.compile(source).unwrap(), &args, &[&data])
        .unwrap();
    let launch = Launch {
        kernel: 0,
        grid: [1; 3],
    };
    device
        .step(
            &mut device.stream(0, 0).unwrap(),
            iter::empty(),
            &[bound],
            &[launch],
            &mut [],
        )
        .unwrap();
    contents(device, &data)
}

/// Runs one test of this file in a process of its own.
fn child(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--include-ignored", "--exact", test]);
    command
}

fn assert_passes_quietly(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"),
        "{output:?}"
    );
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_driver_there_are_no_adapters_and_no_messages() {
    let nowhere = "/no/such/driver.json";
    if std::env::var("VK_DRIVER_FILES").is_ok_and(|files| files == nowhere) {
        return assert!(adapters().is_empty());
    }
    let mut child = child("without_a_driver_there_are_no_adapters_and_no_messages");
    assert_passes_quietly(
        child
            .env("VK_DRIVER_FILES", nowhere)
            .env("VK_ICD_FILENAMES", nowhere),
    );
}

#[test]
#[ignore = "needs a device"]
fn a_device_describes_itself() {
    let device = device();
    let (total, free, capabilities) = (
        device.total_bytes(),
        device.free_bytes(),
        device.capabilities(),
    );
    println!(
        "{}: {:?}, {free:?} of {total:?}, {capabilities:?}",
        device.description(),
        device.kind()
    );
    assert!(total.unwrap() >= capabilities.binding_bytes && free <= total);
    assert!(
        (128 << 20..=2 << 30).contains(&capabilities.binding_bytes)
            && capabilities.shared_bytes >= 16 << 10
    );
    if device.description().contains("llvmpipe") {
        assert_eq!(
            (device.kind(), capabilities.int8_dot),
            (DeviceKind::Software, false)
        );
        assert!(free.unwrap() > 0 && capabilities.subgroups.is_some());
    }
}

#[test]
#[ignore = "needs a device"]
fn memory_starts_as_zeros_even_when_reused() {
    let device = device();
    for _ in 0..3 {
        let buffer = device.allocate(4096, "data").unwrap();
        assert_eq!(contents(&device, &buffer), [0; 1024]);
        device.write(upload(&buffer, 0, &[7; 1024])).unwrap();
    }
}

#[test]
#[ignore = "needs a device"]
fn transfers_and_copies_larger_than_staging_arrive_whole() {
    let device = device();
    let words: Vec<u32> = (1..2_500_002).collect();
    let bytes = 4 * words.len() as u64;
    let [buffer, other] = [0; 2].map(|_| device.allocate(24_000_000, "data").unwrap());
    device.write(upload(&buffer, 12, &words)).unwrap();
    device.write(upload(&buffer, 24_000_000, &[])).unwrap();
    device
        .copy(&buffer, 12..12 + bytes, &buffer, 12_000_004)
        .unwrap();
    device.copy(&buffer, 4..24_000_000, &other, 0).unwrap();
    device.copy(&buffer, 8..8, &other, 0).unwrap();

    let mut expected = vec![0; 6_000_000];
    expected[2..][..words.len()].copy_from_slice(&words);
    expected[3_000_000..][..words.len()].copy_from_slice(&words);
    let (mut first, mut all, mut last) = ([9; 3], vec![9; 6_000_000], [9; 2]);
    let mut downloads = [
        download(&buffer, 8, &mut first),
        download(&buffer, 0, &mut []),
        download(&other, 0, &mut all),
        download(&buffer, 8 + bytes, &mut last),
    ];
    device.read(&mut downloads).unwrap();
    assert_eq!((first, last), ([0, 1, 2], [2_500_001, 0]));
    assert!(all == expected);
}

#[test]
#[ignore = "needs a device"]
fn steps_upload_launch_and_download_in_order_on_several_threads() {
    let device = device();
    let steps = |thread: u32| {
        let pipeline = device.compile(&affine()).unwrap();
        let data = device.allocate(2048, "data").unwrap();
        let kernels = [[3, 0, 0, 0], [1, thread, 0, 0]]
            .map(|args| device.bind(&pipeline, &args, &[&data]).unwrap());
        let launches = [0, 1, 0].map(|kernel| Launch {
            kernel,
            grid: [2, 1, 1],
        });
        let mut stream = device.stream(12, 12).unwrap();
        for step in 0..200 {
            let (head, tail, mut first, mut last) = ([step], [5, step + 1], [0], [0; 2]);
            let uploads = [
                upload(&data, 0, &head),
                upload(&data, 4, &[]),
                upload(&data, 2040, &tail),
            ];
            let mut downloads = [
                download(&data, 2040, &mut last),
                download(&data, 0, &mut first),
            ];
            device
                .step(
                    &mut stream,
                    uploads.into_iter(),
                    &kernels,
                    &launches,
                    &mut downloads,
                )
                .unwrap();
            assert_eq!(
                [first[0], last[0], last[1]],
                [step, 5, step + 1].map(|x| (x * 3 + thread) * 3)
            );
        }
    };
    std::thread::scope(|scope| {
        for thread in 1..4 {
            scope.spawn(move || steps(thread));
        }
    });
}

#[test]
#[ignore = "needs a device"]
fn kernels_have_what_the_capabilities_promise() {
    let device = device();
    let plain = kernel(
        "var<workgroup> sum: atomic<u32>;",
        "if id.x == 0 { atomicStore(&sum, 0u); }
        workgroupBarrier();
        atomicAdd(&sum, id.x);
        workgroupBarrier();
        if id.x == 0 {
            data[0] = atomicLoad(&sum);
            data[1] = pack2x16float(unpack2x16float(args.x) * 2);
            data[2] = u32(dot4I8Packed(args.y, args.z));
        }",
    );
    let words = run(&device, &plain, [0xbc00_3c00, 0xff02_0304, 0x0501_0101, 0]);
    assert_eq!(words[..3], [255 * 128, 0xc000_4000, 4]);

    if device.capabilities().subgroups.is_some() {
        let words = run(
            &device,
            &kernel("", "data[id.x] = subgroupShuffleXor(id.x, 1u);"),
            [0; 4],
        );
        assert!(words.into_iter().eq((0..256).map(|lane| lane ^ 1)));
    }
    if let Some(side) = device.capabilities().coopmat_side() {
        let head = "enable f16; enable wgpu_cooperative_matrix;
            var<workgroup> threes: array<f16, 256>;
            var<workgroup> sums: array<f32, 256>;
            var<workgroup> results: array<f32, 256>;";
        let body = format!(
            "threes[id.x] = 3h;
            sums[id.x] = 1;
            workgroupBarrier();
            let a = coopLoad<coop_mat{side}x{side}<f16, A>>(&threes[0], {side}u);
            let b = coopLoad<coop_mat{side}x{side}<f16, B>>(&threes[0], {side}u);
            let c = coopLoad<coop_mat{side}x{side}<f32, C>>(&sums[0], {side}u);
            coopStore(coopMultiplyAdd(a, b, c), &results[0], {side}u);
            workgroupBarrier();
            data[id.x] = u32(results[id.x % {side}]);"
        );
        assert_eq!(
            run(&device, &kernel(head, &body), [0; 4]),
            [9 * side as u32 + 1; 256]
        );
    }
}

#[test]
#[ignore = "needs a device"]
fn mistakes_are_errors_that_the_device_survives() {
    let device = device();
    let Err(DeviceError::Unsupported { what, .. }) =
        device.compile(&kernel("", "data[0] = nonsense;"))
    else {
        panic!("a faulty kernel is not refused");
    };
    assert!(
        what.contains("under_test") && what.contains("nonsense"),
        "{what}"
    );
    let too_much = device.capabilities().binding_bytes + 16;
    assert!(matches!(
        device.allocate(too_much, "data"),
        Err(DeviceError::OutOfMemory { what: "data", .. })
    ));
    assert!(matches!(
        device.stream(u64::MAX, 0),
        Err(DeviceError::OutOfMemory { .. })
    ));

    let data = device.allocate(1024, "data").unwrap();
    let pipeline = device.compile(&affine()).unwrap();
    let kernels = [device.bind(&pipeline, &[1, 1, 0, 0], &[&data]).unwrap()];
    let mut stream = device.stream(16, 16).unwrap();
    let mut step = |words: &[u32], kernel, groups, out: &mut [u32]| {
        let launch = Launch {
            kernel,
            grid: [groups, 1, 1],
        };
        let uploads = iter::once(upload(&data, 0, words));
        device.step(
            &mut stream,
            uploads,
            &kernels,
            &[launch],
            &mut [download(&data, 0, out)],
        )
    };
    for result in [
        step(&[0; 64], 0, 1, &mut []),
        step(&[], 1, 1, &mut []),
        step(&[], 0, u32::MAX, &mut []),
        step(&[], 0, 1, &mut [0; 64]),
        device.bind(&pipeline, &[0; 4], &[]).map(drop),
        device.write(upload(&data, 1024, &[1])),
        device.read(&mut [download(&data, 1024, &mut [0])]),
        device.copy(&data, 0..16, &data, 1016),
    ] {
        assert!(
            matches!(result, Err(DeviceError::Unsupported { .. })),
            "{result:?}"
        );
    }
    let mut out = [0; 2];
    step(&[41], 0, 1, &mut out).unwrap();
    assert_eq!(out, [42, 1]);
}

#[test]
#[ignore = "needs a device"]
fn a_lost_device_fails_every_call_and_can_be_opened_again() {
    let device = device();
    let data = device.allocate(1024, "data").unwrap();
    let pipeline = device.compile(&affine()).unwrap();
    let kernels = [device.bind(&pipeline, &[0; 4], &[&data]).unwrap()];
    let mut stream = device.stream(16, 16).unwrap();
    // The loss comes in the middle of the first step.
    let uploads = iter::once(upload(&data, 0, &[1])).inspect(|_| device.destroy());
    let launches = [Launch {
        kernel: 0,
        grid: [1; 3],
    }];
    for result in [
        device.step(&mut stream, uploads, &kernels, &launches, &mut []),
        device.step(&mut stream, iter::empty(), &kernels, &launches, &mut []),
        device.allocate(16, "data").map(drop),
        device.write(upload(&data, 0, &[1])),
        device.read(&mut [download(&data, 0, &mut [0])]),
        device.copy(&data, 0..16, &data, 16),
        device.compile(&affine()).map(drop),
        device.bind(&pipeline, &[0; 4], &[&data]).map(drop),
        device.stream(16, 16).map(drop),
    ] {
        assert!(
            matches!(result, Err(DeviceError::DeviceLost { .. })),
            "{result:?}"
        );
    }
    device.compiled();
    assert_eq!(device.free_bytes(), None);

    drop((stream, kernels, pipeline, data, device));
    assert_eq!(run(&self::device(), &affine(), [1, 7, 0, 0]), [7; 256]);
}

#[test]
#[ignore = "needs a device"]
fn a_kernel_runs_and_is_saved() {
    let device = device();
    assert_eq!(run(&device, &affine(), [1, 7, 0, 0]), [7; 256]);
    device.compiled();
    // As when a server is killed.
    std::mem::forget(device);
}

#[test]
#[ignore = "needs a device"]
fn a_missing_damaged_or_unwritable_cache_is_harmless() {
    let root = tempfile::tempdir().unwrap();
    let run_with = |cache: &_| {
        assert_passes_quietly(child("a_kernel_runs_and_is_saved").env("GUANACO_CACHE", cache))
    };
    run_with(root.path());
    if !device().name().starts_with("Vulkan") {
        return assert_eq!(root.path().read_dir().unwrap().count(), 0);
    }
    let files: Vec<_> = root
        .path()
        .join("vulkan")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    let [file] = &files[..] else {
        panic!("{files:?}")
    };
    run_with(root.path());

    let mut damaged = std::fs::read(file).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    std::fs::write(file, &damaged).unwrap();
    run_with(root.path());
    assert_ne!(std::fs::read(file).unwrap(), damaged);
    // No folder can be made under a file.
    run_with(file);
}
