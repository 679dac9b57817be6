//! What an adapter offers to kernels, and the features to open it with.

use guanaco_gpu::{Capabilities, CoopmatSize};
use wgpu::{Backend, CooperativeMatrixProperties, CooperativeScalarType as Scalar, Features};

use crate::native;

const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(Features::SHADER_F16)
    .union(Features::SUBGROUP);

/// M, N and K, the largest product first. Among those that are not square, 16 x 8 is NVIDIA's, and
/// 8 x 16 x 16 and 8 x 8 x 16 are Intel's.
const SHAPES: [[u32; 3]; 6] = [
    [16, 16, 16],
    [16, 8, 16],
    [8, 16, 16],
    [8, 8, 16],
    [16, 8, 8],
    [8, 8, 8],
];

pub fn capabilities(adapter: &wgpu::Adapter) -> Capabilities {
    let (info, limits, features) = (adapter.get_info(), adapter.limits(), adapter.features());
    let binding_bytes = limits
        .max_storage_buffer_binding_size
        .min(limits.max_buffer_size)
        .min(2 << 30);
    let subgroups = [info.subgroup_min_size, info.subgroup_max_size];
    let reported = Capabilities {
        subgroups: features.contains(Features::SUBGROUP).then_some(subgroups),
        coopmat_size: coopmat_size(&adapter.cooperative_matrix_properties(), info.backend)
            .filter(|_| features.contains(MATRIX_FEATURES)),
        int8_dot: false,
        byte_permute: false,
        native: None,
        packs_weights: true,
        merges_dispatches: true,
        shared_bytes: limits.max_compute_workgroup_storage_size,
        binding_bytes: binding_bytes / 16 * 16,
    };
    native::refine(adapter, reported)
}

pub fn features(adapter: &wgpu::Adapter, capabilities: Capabilities) -> Features {
    let plain =
        adapter.features() & (Features::SUBGROUP | Features::SHADER_F16 | Features::PIPELINE_CACHE);
    // On Vulkan, kernels with matrices come as SPIR-V of our own.
    let matrices = MATRIX_FEATURES | (adapter.features() & Features::PASSTHROUGH_SHADERS);
    if capabilities.coopmat_size.is_some() {
        plain | matrices
    } else {
        plain
    }
}

/// Only SPIR-V can be given shapes that are not square, or load matrices from arrays of vectors.
fn coopmat_size(offers: &[CooperativeMatrixProperties], backend: Backend) -> Option<CoopmatSize> {
    let is_spirv = backend == Backend::Vulkan;
    let is_offered = |shape| {
        offers.iter().any(|offer| {
            [offer.m_size, offer.n_size, offer.k_size] == shape
                && (offer.ab_type, offer.cr_type) == (Scalar::F16, Scalar::F32)
                && !offer.saturating_accumulation
        })
    };
    let is_usable = |&shape: &[u32; 3]| (is_spirv || shape == [shape[0]; 3]) && is_offered(shape);
    let [m, n, k] = SHAPES.into_iter().find(is_usable)?;
    let element_f16s = if is_spirv { 4 } else { 1 };
    Some(CoopmatSize {
        m,
        n,
        k,
        element_f16s,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_shape_that_adds_in_f32_wins_and_only_vulkan_takes_oblong_ones() {
        let offer = |[m_size, n_size, k_size]: [u32; 3], cr_type| CooperativeMatrixProperties {
            m_size,
            n_size,
            k_size,
            ab_type: Scalar::F16,
            cr_type,
            saturating_accumulation: false,
        };
        let offers = [
            offer([16; 3], Scalar::F16),
            offer([8; 3], Scalar::F32),
            offer([8, 16, 16], Scalar::F32),
            offer([16; 3], Scalar::F32),
        ];
        let chosen = |backend| {
            [1, 2, 3, 4].map(|count| {
                coopmat_size(&offers[..count], backend)
                    .map(|size| [size.m, size.n, size.k, size.element_f16s])
            })
        };
        assert_eq!(
            chosen(Backend::Vulkan),
            [
                None,
                Some([8, 8, 8, 4]),
                Some([8, 16, 16, 4]),
                Some([16, 16, 16, 4])
            ]
        );
        assert_eq!(
            chosen(Backend::Metal),
            [
                None,
                Some([8, 8, 8, 1]),
                Some([8, 8, 8, 1]),
                Some([16, 16, 16, 1])
            ]
        );
    }
}
