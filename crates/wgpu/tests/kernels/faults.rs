//! Faults planted in the kernels' source must fail a case.

use std::ops::Range;

use guanaco_check::{Outcome, Tier, cases, model_cases};
use guanaco_gpu::{Capabilities, Device, Download, Gpu, Source, Submission, Upload};
use guanaco_graph::{CacheType, DeviceError, DeviceKind, Reference};
use guanaco_wgpu::Wgpu;

use crate::{device, failures};

struct Planted {
    real: Wgpu,
    edit: [&'static str; 2],
}

type Result<T> = std::result::Result<T, DeviceError>;

impl Device for Planted {
    type Buffer = <Wgpu as Device>::Buffer;
    type Pipeline = <Wgpu as Device>::Pipeline;
    type Bound = <Wgpu as Device>::Bound;
    type Stream = <Wgpu as Device>::Stream;

    fn compile(&self, source: &Source) -> Result<Self::Pipeline> {
        self.real.compile(&Source {
            wgsl: source.wgsl.replace(self.edit[0], self.edit[1]),
            ..source.clone()
        })
    }

    fn name(&self) -> &str {
        self.real.name()
    }

    fn description(&self) -> String {
        self.real.description()
    }

    fn kind(&self) -> DeviceKind {
        self.real.kind()
    }

    fn capabilities(&self) -> Capabilities {
        self.real.capabilities()
    }

    fn total_bytes(&self) -> Option<u64> {
        self.real.total_bytes()
    }

    fn free_bytes(&self) -> Option<u64> {
        self.real.free_bytes()
    }

    fn allocate(&self, bytes: u64, what: &'static str) -> Result<Self::Buffer> {
        self.real.allocate(bytes, what)
    }

    fn write(&self, upload: Upload<Self::Buffer>) -> Result<()> {
        self.real.write(upload)
    }

    fn read(&self, downloads: &mut [Download<Self::Buffer>]) -> Result<()> {
        self.real.read(downloads)
    }

    fn copy(
        &self,
        from: &Self::Buffer,
        bytes: Range<u64>,
        to: &Self::Buffer,
        offset: u64,
    ) -> Result<()> {
        self.real.copy(from, bytes, to, offset)
    }

    fn bind(
        &self,
        pipeline: &Self::Pipeline,
        args: &[u32],
        buffers: &[&Self::Buffer],
    ) -> Result<Self::Bound> {
        self.real.bind(pipeline, args, buffers)
    }

    fn stream(&self, upload_bytes: u64, download_bytes: u64) -> Result<Self::Stream> {
        self.real.stream(upload_bytes, download_bytes)
    }

    fn submit(
        &self,
        stream: &mut Self::Stream,
        submissions: &[Submission<Self::Buffer>],
        kernels: &[Self::Bound],
        downloads: &[Download<Self::Buffer>],
    ) -> Result<()> {
        self.real.submit(stream, submissions, kernels, downloads)
    }

    fn wait(
        &self,
        stream: &mut Self::Stream,
        downloads: &mut [Download<Self::Buffer>],
    ) -> Result<()> {
        self.real.wait(stream, downloads)
    }
}

#[test]
#[ignore = "needs a device"]
fn a_wrong_a_missing_and_a_stray_write_are_each_caught() {
    let matmuls: Vec<_> = cases(Tier::Smoke, 1)
        .into_iter()
        .filter(|case| case.op == "MatMul")
        .take(2)
        .collect();
    let check = |edit| {
        failures(
            &Gpu::new(Planted {
                real: device(),
                edit,
            }),
            &matmuls,
        )
        .join("\n")
    };
    assert_eq!(check(["block.scale * sum", "sum * block.scale"]), "");
    for (edit, symptom) in [
        (
            ["block.scale * sum", "block.scale * sum * 1.01"],
            ", expected ",
        ),
        (
            [
                "if output < block.outputs",
                "if output + 1u < block.outputs",
            ],
            "NaN",
        ),
        (
            [
                "if output < block.outputs {",
                "if output < block.outputs { store_f32(block.out - 1u, 0.0);",
            ],
            "wrote outside",
        ),
    ] {
        let report = check(edit);
        assert!(report.contains(symptom), "{edit:?} gave {report:?}");
    }
}

/// A driver can get wrong the code that only some rows or some data reach.
#[test]
#[ignore = "needs a device"]
fn the_self_check_reaches_a_subgroups_last_outputs_and_attentions_rescaling() {
    let model = cases(Tier::Full, 0)
        .into_iter()
        .find(|case| case.parameters.starts_with("ops=model"));
    let Outcome::Ok((graph, mut options)) = model.unwrap().graph(&Reference) else {
        panic!("it has no graph")
    };
    [options.key_type, options.value_type] = [CacheType::F16; 2];
    for (op, edit) in [
        (
            "MatMul",
            [
                "block.scale * sum",
                "block.scale * sum * select(1.0, 1.1, output >= 56u)",
            ],
        ),
        ("Attention", ["] = rescale * sum;", "] = sum;"]),
    ] {
        let all = model_cases(&graph, &options, |node| {
            graph.nodes()[node.0].op.name() == op
        });
        let own = Vec::from_iter(all.into_iter().take(2).map(|own| own.case));
        let gpu = Gpu::new(Planted {
            real: device(),
            edit,
        });
        assert_eq!(failures(&Gpu::new(device()), &own), [""; 0]);
        let report = failures(&gpu, &own).join("\n");
        assert!(report.contains(", expected "), "{edit:?} gave {report:?}");
    }
}
