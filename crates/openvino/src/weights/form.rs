//! The form in which the runtime gets each type of weight.

use guanaco_quant::WeightType;

use crate::Requant;
use crate::runtime::Element;

/// How a group's values become codes. A value is `(code - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fit {
    /// The values are whole multiples of a scale, up to this many. There is no zero point.
    Multiples(u8),
    /// The values are up to this many equal steps above the least. The zero point is an f32.
    Steps(u8),
    /// As `Steps`, but counted from the middle step, whose value is an f32 offset in place of a
    /// zero point. A value is `code * scale + offset`.
    Offset(u8),
    /// The values are a scale times those of E2M1.
    Fp4,
    /// Rounded, with no zero point.
    Symmetric,
    /// Rounded, with a zero point that is a code.
    Asymmetric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Float(Element),
    Groups {
        code: Element,
        group: usize,
        fit: Fit,
    },
}

impl Form {
    /// The smallest that loses nothing.
    fn exact(ty: WeightType, is_experts: bool) -> Self {
        use Element::{F4e2m1, I4, I8, U4, U8};
        use Fit::{Fp4, Multiples, Steps};
        use WeightType::*;
        let (code, group, fit) = match ty {
            // The CPU plugin has no FP8 matmul, and would expand such a constant to f32.
            F32 | F8_SCALED => return Self::Float(Element::F32),
            F16 | F8_E4M3 => return Self::Float(Element::F16),
            BF16 => return Self::Float(Element::Bf16),
            Q1_0 | TQ1_0 => (I4, 128, Multiples(1)),
            TQ2_0 => (I4, 128, Multiples(2)),
            Q2_0 => (I4, 64, Multiples(2)),
            Q2_K => (U4, 16, Steps(3)),
            Q3_K => (I4, 16, Multiples(4)),
            Q4_0 => (I4, 32, Multiples(8)),
            Q4_1 | Q4_K => (U4, 32, Steps(15)),
            Q5_0 => (I8, 32, Multiples(16)),
            Q5_1 | Q5_K => (U8, 32, Steps(31)),
            Q6_K => (I8, 16, Multiples(32)),
            Q8_0 | IQ4_NL | IQ4_XS => (I8, 32, Multiples(128)),
            IQ1_S => (U4, 32, Steps(2)),
            IQ1_M => (I8, 16, Multiples(9)),
            IQ2_XXS => (I8, 32, Multiples(43)),
            IQ2_XS | IQ2_S => (I8, 16, Multiples(43)),
            IQ3_XXS => (I8, 32, Multiples(62)),
            IQ3_S => (I8, 32, Multiples(15)),
            // The runtime's expert matmul would expand 4-bit floats to f32.
            MXFP4 if is_experts => (I8, 32, Multiples(12)),
            NVFP4 if is_experts => (I8, 16, Multiples(12)),
            MXFP4 => (F4e2m1, 32, Fp4),
            NVFP4 => (F4e2m1, 16, Fp4),
        };
        Self::Groups { code, group, fit }
    }

    pub fn choose(
        ty: WeightType,
        inputs: usize,
        is_experts: bool,
        requant: Option<Requant>,
    ) -> Self {
        match (Self::exact(ty, is_experts), requant) {
            (Self::Groups { code, .. }, Some(requant)) if requant.takes_all || code.bits() > 4 => {
                Self::requantised(requant, &[inputs])
            }
            (form, _) => form,
        }
    }

    /// The same values, for a kernel that takes no zero point between two codes.
    pub fn with_offsets(self) -> Self {
        match self {
            Self::Groups {
                code,
                group,
                fit: Fit::Steps(top),
            } => Self::Groups {
                code: if code.bits() == 4 {
                    Element::I4
                } else {
                    Element::I8
                },
                group,
                fit: Fit::Offset(top),
            },
            form => form,
        }
    }

    /// Whether experts of this type would fit in 4 bits, and take more in this form.
    pub fn widens(self, ty: WeightType) -> bool {
        let has_4_bits = |form| matches!(form, Self::Groups { code, .. } if code.bits() == 4);
        has_4_bits(Self::exact(ty, true)) && !has_4_bits(self)
    }

    /// One form for matrices that a GPU's fused kernel takes together. Each comes with its row
    /// length.
    pub fn uniform(matrices: &[(WeightType, usize)], requant: Option<Requant>) -> Option<Self> {
        if matrices.iter().any(|(ty, _)| !ty.has_integer_codes()) {
            return None;
        }
        let lengths: Vec<_> = matrices.iter().map(|&(_, inputs)| inputs).collect();
        let mut exact = matrices.iter().map(|&(ty, _)| Self::exact(ty, true));
        Some(match (requant, exact.next()?) {
            (Some(requant), _) => Self::requantised(requant, &lengths),
            (
                _,
                form @ Self::Groups {
                    group: 32..,
                    fit: Fit::Multiples(_),
                    ..
                },
            ) if exact.all(|other| other == form) => form,
            _ => Self::Groups {
                code: Element::U8,
                group: 32,
                fit: Fit::Asymmetric,
            },
        })
    }

    /// Every quantised type's rows are a multiple of 32 long.
    fn requantised(requant: Requant, lengths: &[usize]) -> Self {
        let divides = |group: &usize| lengths.iter().all(|length| length.is_multiple_of(*group));
        let group = [requant.group, 64].into_iter().find(divides).unwrap_or(32);
        let (code, fit) = if requant.is_symmetric {
            (Element::I4, Fit::Symmetric)
        } else {
            (Element::U4, Fit::Asymmetric)
        };
        Self::Groups { code, group, fit }
    }

    /// The type of each group's zero point or offset.
    pub fn zero_point(self) -> Option<Element> {
        match self {
            Self::Groups {
                fit: Fit::Steps(_) | Fit::Offset(_),
                ..
            } => Some(Element::F32),
            Self::Groups {
                fit: Fit::Asymmetric,
                code,
                ..
            } => Some(code),
            _ => None,
        }
    }

    /// The bytes of the codes, the scales and the zero points.
    pub fn sizes(self, values: usize) -> [usize; 3] {
        match self {
            Self::Float(element) => [element.bytes_for(values), 0, 0],
            Self::Groups { code, group, .. } => {
                let zeros = self
                    .zero_point()
                    .map_or(0, |zero| zero.bytes_for(values / group));
                [
                    code.bytes_for(values),
                    Element::F32.bytes_for(values / group),
                    zeros,
                ]
            }
        }
    }
}
