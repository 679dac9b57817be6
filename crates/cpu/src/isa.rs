//! The instruction sets, and the choice among them.

use guanaco_graph::DeviceError;

use crate::simd::{self, Simd};

/// Names the best instruction set that may be used.
pub const ISA_VARIABLE: &str = "GUANACO_CPU_ISA";

/// Code that is generic over the instruction set, to be called with one chosen at run time.
pub trait WithSimd {
    type Output;
    fn with<S: Simd>(self, s: S) -> Self::Output;
}

macro_rules! instruction_sets {
    ($($(#[$only:meta])? $variant:ident($token:ty) $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Isa {
            $($(#[$only])? $variant($token),)*
        }

        impl Isa {
            /// All of this architecture's, best first, each if the CPU has it.
            fn all() -> Vec<(&'static str, Option<Self>)> {
                vec![$($(#[$only])? ($name, <$token>::detect().map(Self::$variant)),)*]
            }

            pub fn name(self) -> &'static str {
                match self {
                    $($(#[$only])? Self::$variant(_) => $name,)*
                }
            }

            pub fn apply<W: WithSimd>(self, work: W) -> W::Output {
                match self {
                    $($(#[$only])? Self::$variant(s) => work.with(s),)*
                }
            }
        }
    };
}

instruction_sets! {
    #[cfg(target_arch = "x86_64")] Avx512(simd::Avx512) "AVX-512",
    #[cfg(target_arch = "x86_64")] AvxVnni(simd::Avx2<true>) "AVX-VNNI",
    #[cfg(target_arch = "x86_64")] Avx2(simd::Avx2<false>) "AVX2",
    #[cfg(target_arch = "aarch64")] I8mm(simd::Neon<true>) "NEON-i8mm",
    #[cfg(target_arch = "aarch64")] Dotprod(simd::Neon<false>) "NEON-dotprod",
    Portable(simd::Portable) "portable",
}

impl Isa {
    /// Those that the CPU has, best first.
    pub fn present() -> Vec<Self> {
        Self::all().into_iter().filter_map(|(_, isa)| isa).collect()
    }

    /// The best that the CPU has, from the one named `cap` down. Case and punctuation don't count.
    pub fn best_up_to(cap: &str) -> Result<Self, DeviceError> {
        let letters = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let all = Self::all();
        let allowed = all
            .iter()
            .skip_while(|(name, _)| letters(name) != letters(cap));
        allowed.filter_map(|&(_, isa)| isa).next().ok_or_else(|| {
            let names: Vec<&str> = all.iter().map(|&(name, _)| name).collect();
            let what = format!("{ISA_VARIABLE}={cap}; the choices are {}", names.join(", "));
            DeviceError::Unsupported {
                device: crate::NAME.into(),
                what,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_gives_the_best_at_or_below_it() {
        let capped = |cap: &str| {
            Isa::best_up_to(cap)
                .map(Isa::name)
                .map_err(|error| error.to_string())
        };
        assert_eq!(capped(Isa::all()[0].0), Ok(Isa::present()[0].name()));
        for isa in Isa::present() {
            assert_eq!(
                capped(&isa.name().to_lowercase().replace('-', "_")),
                Ok(isa.name())
            );
        }
        assert!(
            capped("MMX")
                .unwrap_err()
                .contains("GUANACO_CPU_ISA=MMX; the choices are")
        );
    }
}
