//! The CPU backend.
//!
//! A sequence's logits are bit-identical whatever the batch, the chunking or the thread count, for
//! one instruction set. `kernels` says how.

#[cfg(target_endian = "big")]
compile_error!("the kernels read weights as little-endian words");

mod chain;
mod format;
mod isa;
mod kernels;
mod layout;
mod lower;
mod memory;
mod plan;
mod pool;
mod profile;
mod program;
mod roofline;
mod simd;
mod state;
mod step;
mod system;
mod weights;

use guanaco_graph::{
    Backend, DeviceError, Fallback, Footprint, Graph, Plan, PlanOptions, Rounding, Value,
};
use guanaco_quant::WeightType;

pub use crate::isa::ISA_VARIABLE;
use crate::isa::{Isa, WithSimd};
use crate::plan::CpuPlan;
use crate::program::Program;
pub use crate::roofline::Roofline;
use crate::simd::Simd;
pub use crate::system::{memory_left, total_memory};

const NAME: &str = "CPU";

#[derive(Clone, Copy)]
pub struct Cpu {
    isa: Isa,
    /// The portable kernels are all that this CPU can run.
    falls_back: bool,
}

impl Cpu {
    /// With the best instruction set that the CPU has and [`ISA_VARIABLE`] allows.
    pub fn new() -> Result<Self, DeviceError> {
        let present = Isa::present();
        Ok(
            match std::env::var_os(ISA_VARIABLE).filter(|name| !name.is_empty()) {
                None => Self {
                    isa: present[0],
                    falls_back: present.len() == 1,
                },
                Some(cap) => {
                    let cap = cap.to_string_lossy();
                    let isa = Isa::best_up_to(&cap)?;
                    Self {
                        isa,
                        falls_back: matches!(isa, Isa::Portable(_))
                            && !cap.eq_ignore_ascii_case(isa.name()),
                    }
                }
            },
        )
    }

    /// One for each instruction set that the CPU has, best first.
    pub fn every_isa() -> Vec<Self> {
        Isa::present()
            .into_iter()
            .map(|isa| Self {
                isa,
                falls_back: false,
            })
            .collect()
    }

    pub fn isa(&self) -> &'static str {
        self.isa.name()
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        NAME
    }

    fn description(&self) -> String {
        format!("{} ({})", system::cpu_name(), self.isa())
    }

    fn total_bytes(&self) -> Option<u64> {
        system::total_memory()
    }

    fn free_bytes(&self) -> Option<u64> {
        system::available_memory()
    }

    fn rounding(&self, weights: WeightType) -> Rounding {
        if weights.has_integer_codes() {
            Rounding::Int8
        } else {
            Rounding::None
        }
    }

    /// Every op has a kernel, and the kernels take any shape.
    fn refusal(&self, _: &Graph, _: Value, _: &PlanOptions) -> Option<String> {
        None
    }

    fn footprint(&self, graph: &Graph, options: &PlanOptions) -> Option<Footprint> {
        struct Measure<'a>(&'a Graph, &'a PlanOptions);

        impl WithSimd for Measure<'_> {
            type Output = Footprint;

            fn with<S: Simd>(self, s: S) -> Footprint {
                Program::new(s, self.0, self.1).footprint(self.1.max_tokens)
            }
        }
        Some(self.isa.apply(Measure(graph, options)))
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        struct Compile<'a>(&'a Graph, &'a PlanOptions, Vec<Fallback>);

        impl WithSimd for Compile<'_> {
            type Output = Result<Box<dyn Plan>, DeviceError>;

            fn with<S: Simd>(self, s: S) -> Self::Output {
                Ok(Box::new(CpuPlan::compile(s, self.0, self.1, self.2)?))
            }
        }
        let fallbacks = Vec::from_iter(self.falls_back.then(|| Fallback {
            what: "the CPU runs portable kernels, which are slower".into(),
            reason:
                "the tuned ones need x86-64 with AVX2, FMA and F16C, or Arm64 with dotprod".into(),
        }));
        self.isa.apply(Compile(graph, options, fallbacks))
    }
}
