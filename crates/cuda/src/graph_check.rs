//! Whether a replayed graph, and launches that overlap, do what plain launches do.

use guanaco_gpu::{Device, Download, Launch, SharedFallbacks, Source, Upload};
use guanaco_graph::DeviceError;

use crate::Cuda;

const APPEND_DIGIT: &str = "
    @group(0) @binding(0) var<uniform> args: array<vec4<u32>, 1>;
    @group(0) @binding(1) var<storage, read_write> number: array<u32>;
    @compute @workgroup_size(1) fn main() { number[0] = 10u * number[0] + args[0].x; }";

const EXPECTED: [u32; 3] = [178, 278, 378];

/// Says how a graph differs, if it does. An error means that the device cannot even run a trivial
/// kernel.
pub(crate) fn check(device: &Cuda) -> Result<Option<String>, DeviceError> {
    let serial = Cuda {
        overlap: None,
        ..device.clone()
    };
    if let Some(why) = differs(run(&Cuda {
        graphs: None,
        ..serial.clone()
    })?) {
        return Err(device
            .adapter()
            .unsupported(format!("the simplest kernel: {why}")));
    }
    Ok(device.graphs.and_then(|_| failure(&serial)))
}

/// Says what goes wrong with launches that overlap, if anything does. Graphs save more, so it counts
/// as wrong if they cannot be captured.
pub(crate) fn check_overlap(device: &Cuda) -> Option<String> {
    device.overlap?;
    let fallbacks = SharedFallbacks::default();
    let trial = Cuda {
        fallbacks: fallbacks.clone(),
        ..device.clone()
    };
    failure(&trial).or_else(|| Some(fallbacks.get().pop()?.reason))
}

fn failure(device: &Cuda) -> Option<String> {
    run(device).map_or_else(|error| Some(error.to_string()), differs)
}

fn differs(numbers: Vec<u32>) -> Option<String> {
    (numbers != EXPECTED).then(|| format!("three steps gave {numbers:?}, not {EXPECTED:?}"))
}

/// The first step launches, the second captures and the third replays.
fn run(device: &Cuda) -> Result<Vec<u32>, DeviceError> {
    let source = Source {
        name: "graph check".into(),
        wgsl: APPEND_DIGIT.into(),
        args: 4,
        writes: vec![true],
    };
    let (kernel, buffer) = (
        device.compile(&source)?,
        &device.allocate(16, "the self-check")?,
    );
    let bound = [
        device.bind(&kernel, &[7], &[buffer])?,
        device.bind(&kernel, &[8], &[buffer])?,
    ];
    let launches = [0, 1].map(|kernel| Launch {
        kernel,
        grid: [1; 3],
    });
    let mut stream = device.stream(4, 4)?;
    let step = |first: u32| {
        let (first, mut result) = (first.to_le_bytes(), [0; 4]);
        let upload = Upload {
            buffer,
            offset: 0,
            bytes: &first,
        };
        let download = Download {
            buffer,
            offset: 0,
            bytes: &mut result,
        };
        device.step(
            &mut stream,
            [upload].into_iter(),
            &bound,
            &launches,
            &mut [download],
        )?;
        Ok(u32::from_le_bytes(result))
    };
    (1..=3).map(step).collect()
}
