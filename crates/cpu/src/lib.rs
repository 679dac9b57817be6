//! The CPU backend.
//!
//! A sequence's logits are bit-identical whatever the batch, the chunking or the thread count, for one
//! instruction set. `kernels` says how.

#[cfg(target_endian = "big")]
compile_error!("the kernels read weights as little-endian words");

mod format;
mod kernels;
mod lower;
mod memory;
mod plan;
mod pool;
mod profile;
mod simd;
mod state;
mod step;
mod system;
mod weights;

use guanaco_graph::{Backend, DeviceError, Fallback, Graph, Plan, PlanOptions};

use crate::plan::CpuPlan;

const NAME: &str = "CPU";

/// Names the instruction set to use instead of the best one.
pub const ISA_VARIABLE: &str = "GUANACO_CPU_ISA";

#[derive(Clone, Copy)]
enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2),
    Portable,
}

#[derive(Clone, Copy)]
pub struct Cpu {
    isa: Isa,
    /// The portable kernels are all that this CPU can run.
    falls_back: bool,
}

impl Cpu {
    /// With the best instruction set that the CPU has, or the one that [`ISA_VARIABLE`] names.
    pub fn new() -> Result<Self, DeviceError> {
        let all = Self::every_isa();
        let Some(wanted) = std::env::var_os(ISA_VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(Self { falls_back: all.len() == 1, ..all[0] });
        };
        all.iter().copied().find(|cpu| wanted.eq_ignore_ascii_case(cpu.isa())).ok_or_else(|| {
            let names: Vec<&str> = all.iter().map(Self::isa).collect();
            let what = format!("{ISA_VARIABLE}={}; it has {}", wanted.display(), names.join(", "));
            DeviceError::Unsupported { device: NAME.into(), what }
        })
    }

    /// One for each instruction set that the CPU has, best first.
    pub fn every_isa() -> Vec<Self> {
        let found = [
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(Isa::Avx2),
            Some(Isa::Portable),
        ];
        found.into_iter().flatten().map(|isa| Self { isa, falls_back: false }).collect()
    }

    pub fn isa(&self) -> &'static str {
        match self.isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => "AVX2",
            Isa::Portable => "portable",
        }
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        NAME
    }

    fn description(&self) -> String {
        format!("{} ({})", system::cpu_name(), self.isa())
    }

    fn free_bytes(&self) -> Option<u64> {
        system::available_memory()
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        let fallbacks = Vec::from_iter(self.falls_back.then(|| Fallback {
            what: "the CPU runs portable kernels, which are slower".into(),
            reason: "the tuned ones need x86-64 with AVX2, FMA and F16C".into(),
        }));
        Ok(match self.isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(s) => Box::new(CpuPlan::compile(s, graph, options, fallbacks)?),
            Isa::Portable => Box::new(CpuPlan::compile(simd::Portable, graph, options, fallbacks)?),
        })
    }
}
