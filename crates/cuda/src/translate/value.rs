//! What an expression has become in C.

use naga::{Literal, Scalar, TypeInner};

use super::{Result, unsupported};

/// Aggregates stay in pieces until C needs them whole, so composing and swizzling generate nothing.
#[derive(Clone, Debug)]
pub(super) enum Value {
    /// A literal, a temporary or a part of one. For a pointer, what it points to.
    Text(String),
    /// Of a vector, matrix or array.
    Items(Vec<Value>),
    Members(Vec<Value>),
}

impl Value {
    pub fn literal(literal: Literal) -> Result<Self> {
        Ok(Self::Text(match literal {
            Literal::U32(x) => format!("{x}u"),
            Literal::I32(i32::MIN) => "(-2147483647 - 1)".into(),
            Literal::I32(x) => format!("({x})"),
            Literal::F32(x) if x.is_finite() => format!("({x:e}f)"),
            Literal::F16(x) => format!("((f16){})", x.to_bits()),
            Literal::Bool(x) => x.to_string(),
            other => return unsupported(other),
        }))
    }

    pub fn vector(scalars: impl IntoIterator<Item = String>) -> Self {
        Self::Items(scalars.into_iter().map(Self::Text).collect())
    }

    /// `parts` come with their types, because a vector may be made of shorter ones.
    pub fn compose(ty: &TypeInner, parts: Vec<(Self, &TypeInner)>) -> Result<Self> {
        Ok(match ty {
            TypeInner::Vector { .. } => {
                let scalars: Result<Vec<_>> =
                    parts.iter().map(|(part, ty)| part.scalars(ty)).collect();
                Self::vector(scalars?.concat())
            }
            TypeInner::Struct { .. } => {
                Self::Members(parts.into_iter().map(|(part, _)| part).collect())
            }
            _ => Self::Items(parts.into_iter().map(|(part, _)| part).collect()),
        })
    }

    pub fn item(&self, index: usize) -> Self {
        match self {
            Self::Text(text) => Self::Text(format!("{text}.v[{index}]")),
            Self::Items(parts) | Self::Members(parts) => parts[index].clone(),
        }
    }

    pub fn member(&self, index: usize) -> Self {
        match self {
            Self::Text(text) => Self::Text(format!("{text}.m{index}")),
            parts => parts.item(index),
        }
    }

    /// Good wherever C already knows the type.
    pub fn initialiser(&self) -> String {
        let list = |parts: &[Self]| {
            parts
                .iter()
                .map(Self::initialiser)
                .collect::<Vec<_>>()
                .join(", ")
        };
        match self {
            Self::Text(text) => text.clone(),
            Self::Items(parts) => format!("{{{{{}}}}}", list(parts)),
            Self::Members(parts) => format!("{{{}}}", list(parts)),
        }
    }

    /// A matrix gives its columns one after another, and a cooperative accumulator gives this
    /// thread's share.
    pub fn scalars(&self, ty: &TypeInner) -> Result<Vec<String>> {
        let items = |value: &Self, len: usize| {
            (0..len)
                .map(|i| value.item(i).initialiser())
                .collect::<Vec<_>>()
        };
        Ok(match *ty {
            TypeInner::Scalar(_) => vec![self.initialiser()],
            TypeInner::Vector { size, .. } => items(self, size as usize),
            TypeInner::Matrix { columns, rows, .. } => (0..columns as usize)
                .flat_map(|column| items(&self.item(column), rows as usize))
                .collect(),
            TypeInner::CooperativeMatrix {
                scalar: Scalar::F32,
                ..
            } => items(self, 8),
            ref other => return unsupported(format_args!("arithmetic on {other:?}")),
        })
    }

    /// The reverse of [`Self::scalars`].
    pub fn from_scalars(ty: &TypeInner, scalars: Vec<String>) -> Self {
        match *ty {
            TypeInner::Scalar(_) => Self::Text(scalars.concat()),
            TypeInner::Matrix { rows, .. } => Self::Items(
                scalars
                    .chunks(rows as usize)
                    .map(|column| Self::vector(column.to_vec()))
                    .collect(),
            ),
            _ => Self::vector(scalars),
        }
    }
}
