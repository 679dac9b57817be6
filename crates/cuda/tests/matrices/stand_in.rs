//! The kernels with 16 x 16 matrices, which lavapipe lacks, as smaller cards and other vendors'
//! would run them.

use std::ops::Range;

use guanaco_check::{Case, Outcome, Tier, cases};
use guanaco_cuda::Cuda;
use guanaco_gpu::{Capabilities, Device, Download, Gpu, Source, Submission, Upload};
use guanaco_graph::{
    Attention, Backend, Batch, Builder, DeviceError, DeviceKind, KvCache, PAGE_TOKENS, PageTable,
    PlanOptions, Reference, Span,
};
use guanaco_quant::{Tensor, WeightType};

/// A device with a budget of its own, whose kernels have one text replaced.
struct Altered {
    real: Cuda,
    edit: [&'static str; 2],
    submission_flops: u64,
}

type Result<T> = std::result::Result<T, DeviceError>;

impl Device for Altered {
    type Buffer = <Cuda as Device>::Buffer;
    type Pipeline = <Cuda as Device>::Pipeline;
    type Bound = <Cuda as Device>::Bound;
    type Stream = <Cuda as Device>::Stream;

    fn compile(&self, source: &Source) -> Result<Self::Pipeline> {
        self.real.compile(&Source {
            wgsl: source.wgsl.replace(self.edit[0], self.edit[1]),
            ..source.clone()
        })
    }

    fn submission_flops(&self) -> Option<u64> {
        Some(self.submission_flops)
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

const UNEDITED: [&str; 2] = ["THREADS"; 2];

/// `None` if the device has no tensor cores.
fn card(edit: [&'static str; 2], submission_flops: u64, shared_kib: u32) -> Option<Gpu<Altered>> {
    let name =
        std::env::var("GUANACO_TEST_DEVICE").expect("run this under `tools/with-device cuda`");
    let real = guanaco_cuda::adapters()
        .into_iter()
        .find(|adapter| adapter.name() == name)
        .unwrap()
        .device()
        .unwrap();
    let gpu = Gpu::new(Altered {
        real,
        edit,
        submission_flops,
    });
    let capabilities = Capabilities {
        shared_bytes: shared_kib << 10,
        ..gpu.capabilities()
    };
    capabilities
        .coopmat_size
        .map(|_| gpu.with_capabilities(capabilities))
}

#[test]
#[ignore = "needs the stand-in"]
fn attention_is_right_in_the_shared_memory_of_an_rtx_card() {
    let Some(gpu) = card(UNEDITED, u64::MAX, 99) else {
        return;
    };
    let all = cases(Tier::Full, 1);
    for wanted in [
        "keys=F16 values=F16 heads=2/1 head=256/256",
        "keys=Q8_0 values=Q8_0 heads=2/1 head=512/512",
        "keys=Q4_0 values=Q4_0 heads=4/2 head=72/40",
        "head=7/3",
        "head=320/320",
    ] {
        let is_wanted = |case: &&Case| {
            case.parameters.contains(wanted) && case.parameters.ends_with("tokens=65")
        };
        let case = all.iter().find(is_wanted).expect(wanted);
        assert_eq!(case.test(&gpu), Outcome::Ok(()), "{case}");
    }
}

/// Lavapipe has only matrices of 8 x 8, and one size of subgroup.
#[test]
#[ignore = "needs the stand-in"]
fn portable_attention_is_right_with_matrices_of_16_and_spare_subgroups() {
    let Some(gpu) = card(UNEDITED, u64::MAX, 32) else {
        return;
    };
    let amd = Capabilities {
        subgroups: Some([32, 64]),
        native: None,
        ..gpu.capabilities()
    };
    let (gpu, all) = (gpu.with_capabilities(amd), cases(Tier::Full, 1));
    for wanted in ["head=80/80 steep", "head=256/256 steep"] {
        let is_wanted = |case: &&Case| case.parameters.contains(wanted);
        let case = all.iter().find(is_wanted).expect(wanted);
        assert_eq!(case.test(&gpu), Outcome::Ok(()), "{case}");
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn attention_in_slices_gives_the_same_bits() {
    // Padded, and shared by two warps.
    const SIZE: usize = 264;
    const DEPTH: usize = 4200;
    const TOKENS: usize = 40;
    let numbers: Vec<f32> = (0..SIZE * TOKENS)
        .map(|index| (index * index % 257) as f32 / 128.0 - 1.0)
        .collect();
    let table = bytemuck::cast_slice(&numbers).to_vec();
    let mut g = Builder::default();
    let x =
        g.embed(Tensor::from_bytes("table", WeightType::F32, vec![SIZE, TOKENS], table).unwrap());
    let cache = g.cache(KvCache {
        heads: 1,
        key_size: SIZE,
        value_size: SIZE,
        window: None,
    });
    let store = Some([x, x]);
    let y = g.attention(Attention {
        query: x,
        store,
        cache,
        scale: 0.05,
        softcap: None,
        sinks: None,
        bidirectional: false,
        latent_query: None,
        picks: None,
    });
    let graph = g.finish(y).unwrap();

    let step = |backend: &dyn Backend| {
        let options = PlanOptions {
            guarded: true,
            ..Default::default()
        };
        let mut plan = backend.compile(&graph, &options).unwrap();
        for position in 0..DEPTH {
            let values = &numbers[position * 7 % 2000..][..2 * SIZE];
            plan.write_position(
                0,
                (position / PAGE_TOKENS) as u32,
                position % PAGE_TOKENS,
                values,
            )
            .unwrap();
        }
        let pages = (0..(DEPTH + TOKENS).div_ceil(PAGE_TOKENS) as u32).collect();
        let span = Span {
            rows: 0..TOKENS,
            position: DEPTH,
            tables: vec![PageTable { skipped: 0, pages }],
            state_index: 0,
            history: vec![],
        };
        let batch = Batch::new(
            (0..TOKENS as u32).collect(),
            vec![span],
            (0..TOKENS).collect(),
        );
        let logits = plan.step(&batch).unwrap().values[0].to_vec();
        (
            logits,
            plan.traffic().map_or(0, |traffic| traffic.submissions),
        )
    };
    let (expected, _) = step(&Reference);
    for is_native in [true, false] {
        let run = |flops| {
            let gpu = card(UNEDITED, flops, 99)?;
            let mut on = gpu.capabilities();
            on.native = on.native.filter(|_| is_native);
            Some(step(&gpu.with_capabilities(on)))
        };
        let [Some((whole, one)), Some((cut, many))] = [u64::MAX, 1].map(run) else {
            return;
        };
        assert!(one == 1 && many > 40, "{one} and {many} submissions");
        assert!(
            whole
                .iter()
                .zip(&expected)
                .all(|(actual, expected)| (actual - expected).abs() < 1e-3)
        );
        assert!(cut == whole, "native: {is_native}");
    }
}

/// Warps have 32 threads, so the choice of the loop is forced, and two warps then do the same work.
#[test]
#[ignore = "needs the stand-in"]
fn the_tile_has_a_right_loop_for_subgroups_of_64() {
    let is_tile = |case: &Case| {
        case.op == "MatMul"
            && case.parameters.contains("tokens=33")
            && !case.parameters.contains("F32")
    };
    let case = cases(Tier::Smoke, 1).into_iter().find(is_tile).unwrap();
    for (forced, is_right) in [
        ("{ multiply64(", true),
        ("{ if subgroup_size > 0u { return; } multiply64(", false),
    ] {
        let Some(gpu) = card(["{ multiply32(", forced], u64::MAX, 48) else {
            return;
        };
        let amd = Capabilities {
            subgroups: Some([32, 64]),
            native: None,
            ..gpu.capabilities()
        };
        let outcome = case.test(&gpu.with_capabilities(amd));
        assert_eq!(outcome == Outcome::Ok(()), is_right, "{outcome:?}");
    }
}
