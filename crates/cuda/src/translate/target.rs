//! What the generated code may rely on.

use guanaco_gpu::native::Profile;
use guanaco_gpu::sizes::MMA_SIZE;
use guanaco_gpu::{Capabilities, CoopmatSize};

use crate::mublas::LibraryGemm;
use crate::native::{AMPERE, TURING, TensorCores};
use crate::{Architecture, Vendor};

/// The first with `griddepcontrol`.
pub(crate) const HOPPER: u32 = 90;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub warp: u32,
    /// Whether the compiler takes inline PTX. If not, it is a Clang.
    pub ptx: bool,
    /// As [`Architecture::level`].
    pub level: u32,
    pub multiprocessors: u32,
    pub shared_bytes: u32,
}

impl Target {
    /// The published figures of a well-known card, for when there is no device to ask.
    pub fn published(architecture: Architecture) -> Self {
        let Architecture { vendor, level } = architecture;
        let (warp, multiprocessors, shared_kib) = match (vendor, level) {
            (Vendor::Cuda, ..75) => (32, 28, 48),
            (Vendor::Cuda, 75) => (32, 40, 64),
            (Vendor::Cuda, 80) => (32, 108, 163),
            (Vendor::Cuda, 90) => (32, 132, 227),
            (Vendor::Cuda, _) => (32, 128, 99),
            (Vendor::Musa, 31..) => (32, 64, 192),
            (Vendor::Musa, _) => (128, 64, 48),
        };
        Self {
            warp,
            ptx: vendor == Vendor::Cuda,
            level,
            multiprocessors,
            shared_bytes: shared_kib << 10,
        }
    }

    /// Ten times NVIDIA's compute capability, or 0 for another vendor.
    pub(crate) fn cuda_level(self) -> u32 {
        if self.ptx { self.level } else { 0 }
    }

    /// No attribute tells of tensor cores, but the compute capability implies them.
    pub(crate) fn has_coopmat(self) -> bool {
        self.cuda_level() >= AMPERE
    }

    /// Whether its kernels begin with `griddepcontrol`, so that their launches may overlap.
    pub(crate) fn overlaps_launches(self) -> bool {
        self.cuda_level() >= HOPPER
    }

    pub fn capabilities(self) -> Capabilities {
        let profile = Profile {
            kernels: if self.ptx { &TensorCores } else { &LibraryGemm },
            level: self.level,
            compute_units: self.multiprocessors,
            matmuls: true,
            attention: self.ptx,
        };
        Capabilities {
            subgroups: Some([self.warp; 2]),
            coopmat_size: self
                .has_coopmat()
                .then_some(CoopmatSize::square(MMA_SIZE as u32)),
            int8_dot: true,
            byte_permute: self.ptx,
            native: (!self.ptx || self.level >= TURING).then_some(profile),
            packs_weights: true,
            merges_dispatches: true,
            shared_bytes: self.shared_bytes,
            binding_bytes: 2 << 30,
        }
    }
}
