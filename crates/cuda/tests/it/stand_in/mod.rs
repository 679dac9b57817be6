mod contract;
mod faults;
mod intrinsics;
mod language;
mod loading;
mod native;
mod overlap;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use guanaco_cuda::{Adapter, Cuda, adapters};
use guanaco_gpu::{Device, Download, Launch, Source, Upload};
use guanaco_graph::DeviceError;

type Buffer = <Cuda as Device>::Buffer;

const THREADS: usize = 256;

fn adapter() -> Adapter {
    let name = std::env::var("GUANACO_TEST_DEVICE").expect("run under tools/with-device");
    adapters()
        .into_iter()
        .find(|adapter| adapter.name() == name)
        .expect("no such adapter")
}

/// A fault breaks the context for the whole process, so tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It has `args`, a buffer `data`, `thread`, `group` and `lanes`.
fn kernel(head: &str, body: &str) -> Source {
    let wgsl = format!(
        "{head}
        @group(0) @binding(0) var<uniform> args: array<vec4<u32>, 1>;
        @group(0) @binding(1) var<storage, read_write> data: array<u32>;
        @compute @workgroup_size({THREADS}) fn main(
            @builtin(local_invocation_index) thread: u32,
            @builtin(workgroup_id) group: vec3<u32>,
            @builtin(subgroup_size) lanes: u32,
        ) {{ {body} }}"
    );
    Source {
        name: "under test".into(),
        wgsl,
        args: 4,
        writes: vec![true],
    }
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

/// What one workgroup makes of `data`, with the arguments 0, 1, 2 and 3, on a device of its own.
fn run(source: &Source, mut data: Vec<u32>) -> Result<Vec<u32>, DeviceError> {
    let _turn = turn();
    let device = adapter().device()?;
    let buffer = device.allocate(4 * data.len() as u64, "data")?;
    device.write(upload(&buffer, 0, &data))?;
    let bound = [device.bind(&device.compile(source)?, &[0, 1, 2, 3], &[&buffer])?];
    let (launches, downloads) = (
        [Launch {
            kernel: 0,
            grid: [1; 3],
        }],
        &mut [download(&buffer, 0, &mut data)],
    );
    device.step(
        &mut device.stream(0, 0)?,
        std::iter::empty(),
        &bound,
        &launches,
        downloads,
    )?;
    Ok(data)
}

fn is_child() -> bool {
    std::env::var_os("CHILD").is_some()
}

/// Runs the calling test again in a process with these variables, and returns all that it printed.
fn child(variables: &[(&str, &str)]) -> String {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--include-ignored", "--nocapture", "--exact", &test])
        .env("CHILD", "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("1 passed"), "{text}");
    text
}
