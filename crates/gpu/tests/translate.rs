//! Every kernel variant translates for the platforms that CI cannot run, within their limits.

use guanaco_gpu::{Capabilities, CoopmatSize, Source, variants};
use naga::back::{hlsl, msl};
use naga::valid::{self, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, ResourceBinding};
use rayon::prelude::*;

const METAL_BUFFERS: usize = 31;
const THREADGROUP_BYTES: u32 = 32 << 10;
/// Every WebGPU device has this many.
const STORAGE_BUFFERS: usize = 8;

const APPLE: Capabilities = Capabilities {
    subgroups: Some([32, 32]),
    coopmat_size: Some(CoopmatSize::square(8)),
    int8_dot: false,
    byte_permute: false,
    native: None,
    packs_weights: false,
    merges_dispatches: true,
    shared_bytes: THREADGROUP_BYTES,
    binding_bytes: 2 << 30,
};

fn validate(source: &Source, capabilities: valid::Capabilities) -> (Module, ModuleInfo) {
    let Source { name, wgsl, .. } = source;
    let module = naga::front::wgsl::parse_str(wgsl)
        .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(wgsl)));
    let info = Validator::new(ValidationFlags::all(), capabilities)
        .validate(&module)
        .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(wgsl)));

    assert!(
        !wgsl.contains("storageBarrier"),
        "{name} relies on a barrier that orders only coherent buffers on Vulkan"
    );

    let mut layouter = naga::proc::Layouter::default();
    layouter.update(module.to_ctx()).unwrap();
    let shared = module
        .global_variables
        .iter()
        .filter(|(_, global)| global.space == AddressSpace::WorkGroup);
    let bytes: u32 = shared
        .map(|(_, global)| layouter[global.ty].size.next_multiple_of(16))
        .sum();
    assert!(
        bytes <= THREADGROUP_BYTES,
        "{name} takes {bytes} bytes of threadgroup memory"
    );
    assert!(
        source.writes.len() <= STORAGE_BUFFERS,
        "{name} has {} storage buffers",
        source.writes.len()
    );
    assert!(
        module.entry_points[0]
            .workgroup_size
            .iter()
            .product::<u32>()
            <= 256,
        "{name}"
    );
    (module, info)
}

fn to_metal(source: &Source) -> String {
    let (module, info) = validate(source, msl::supported_capabilities());
    let target = |(binding, mutable): (u8, bool)| {
        let target = msl::BindTarget {
            buffer: Some(binding),
            mutable,
            ..Default::default()
        };
        (
            ResourceBinding {
                group: 0,
                binding: binding.into(),
            },
            target,
        )
    };
    let resources: msl::BindingMap = (0..)
        .zip([false].iter().chain(&source.writes).copied())
        .map(target)
        .collect();
    assert!(resources.len() < METAL_BUFFERS);
    let sizes_buffer = Some(resources.len() as u8);
    let options = msl::Options {
        lang_version: (2, 3),
        per_entry_point_map: [(
            "main".into(),
            msl::EntryPointResources {
                resources,
                sizes_buffer,
                immediates_buffer: None,
            },
        )]
        .into(),
        fake_missing_bindings: false,
        ..Default::default()
    };
    let (text, translation) = msl::write_string(&module, &info, &options, &Default::default())
        .unwrap_or_else(|error| panic!("{}: {error}", source.name));
    assert!(
        translation.entry_point_names[0].is_ok(),
        "{}: {:?}",
        source.name,
        translation.entry_point_names
    );
    text
}

#[test]
fn to_msl_for_apple_silicon() {
    let texts: Vec<String> = variants(APPLE).unwrap().par_iter().map(to_metal).collect();
    for instruction in ["simd_shuffle_xor", "simdgroup_multiply_accumulate"] {
        assert!(
            texts.iter().any(|text| text.contains(instruction)),
            "no kernel uses {instruction}"
        );
    }
}

#[test]
fn to_msl_and_hlsl_without_matrices() {
    let capabilities = Capabilities {
        subgroups: Some([4, 128]),
        coopmat_size: None,
        int8_dot: true,
        packs_weights: true,
        merges_dispatches: true,
        ..APPLE
    };
    variants(capabilities)
        .unwrap()
        .par_iter()
        .for_each(|source| {
            to_metal(source);
            let (module, info) = validate(source, hlsl::supported_capabilities());
            let options = hlsl::Options {
                shader_model: hlsl::ShaderModel::V6_0,
                ..Default::default()
            };
            let written = hlsl::Writer::new(&mut String::new(), &options, &Default::default())
                .write(&module, &info, None);
            let names = written
                .unwrap_or_else(|error| panic!("{}: {error}", source.name))
                .entry_point_names;
            assert!(names[0].is_ok(), "{}: {names:?}", source.name);
        });
}

#[test]
fn other_shapes_of_matrices_fit_too() {
    for ([m, n, k], subgroups) in [
        ([16; 3], [32, 64]),
        ([8, 16, 16], [16, 32]),
        ([8, 8, 16], [8, 32]),
    ] {
        let sources = variants(Capabilities {
            subgroups: Some(subgroups),
            coopmat_size: Some(CoopmatSize {
                m,
                n,
                k,
                element_f16s: 4,
            }),
            ..APPLE
        })
        .unwrap();
        for batch in ["x64", "x128", "experts"] {
            let name = format!("matmul_tile_coopmat Q4_K {batch}");
            let tile = sources.iter().find(|source| source.name == name);
            validate(
                tile.unwrap_or_else(|| panic!("no {name} for {m}x{n}x{k}")),
                valid::Capabilities::all(),
            );
        }
    }
}
