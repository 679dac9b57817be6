//! What an adapter offers to kernels, and the features to open it with.

use guanaco_gpu::{Capabilities, CoopmatSize};
use wgpu::{CooperativeMatrixProperties, CooperativeScalarType as Scalar, Features};

use crate::native;

const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(Features::SHADER_F16)
    .union(Features::SUBGROUP);

pub fn capabilities(adapter: &wgpu::Adapter) -> Capabilities {
    let (info, limits, features) = (adapter.get_info(), adapter.limits(), adapter.features());
    let binding_bytes = limits
        .max_storage_buffer_binding_size
        .min(limits.max_buffer_size)
        .min(2 << 30);
    let subgroups = [info.subgroup_min_size, info.subgroup_max_size];
    let reported = Capabilities {
        subgroups: features.contains(Features::SUBGROUP).then_some(subgroups),
        coopmat_size: coopmat_size(&adapter.cooperative_matrix_properties())
            .filter(|_| features.contains(MATRIX_FEATURES)),
        int8_dot: false,
        byte_permute: false,
        native: None,
        packs_weights: true,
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

fn coopmat_size(offers: &[CooperativeMatrixProperties]) -> Option<CoopmatSize> {
    [16, 8].map(CoopmatSize::square).into_iter().find(|size| {
        offers.iter().any(|offer| {
            [offer.m_size, offer.n_size, offer.k_size] == [size.m, size.n, size.k]
                && (offer.ab_type, offer.cr_type) == (Scalar::F16, Scalar::F32)
                && !offer.saturating_accumulation
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_square_matrices_that_add_in_f32_count_and_the_larger_wins() {
        let offer = |[m_size, n_size, k_size]: [u32; 3], cr_type| CooperativeMatrixProperties {
            m_size,
            n_size,
            k_size,
            ab_type: Scalar::F16,
            cr_type,
            saturating_accumulation: false,
        };
        let offers = [
            offer([8, 16, 16], Scalar::F32),
            offer([16; 3], Scalar::F16),
            offer([8; 3], Scalar::F32),
            offer([16; 3], Scalar::F32),
        ];
        assert_eq!(
            [2, 3, 4].map(|count| coopmat_size(&offers[..count])),
            [None, Some(8), Some(16)].map(|side| side.map(CoopmatSize::square))
        );
    }
}
