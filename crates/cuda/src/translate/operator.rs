//! Operators and conversions, with WGSL's meaning wherever C has none.

use naga::{BinaryOperator, Scalar, ScalarKind, TypeInner, UnaryOperator};

use super::expression::each;
use super::function::{Id, Writer};
use super::types::scalar_name;
use super::value::Value;
use super::{Result, unsupported};

impl Writer<'_, '_> {
    pub fn unary(&mut self, id: Id, op: UnaryOperator, operand: Id) -> Result<Value> {
        let is_signed = self.scalar(id)?.kind == ScalarKind::Sint;
        let results = self.numbers(operand)?.into_iter().map(|x| match op {
            UnaryOperator::Negate if is_signed => format!("(i32)(0u - (u32){x})"),
            UnaryOperator::Negate => format!("-{x}"),
            UnaryOperator::LogicalNot => format!("!{x}"),
            UnaryOperator::BitwiseNot => format!("~{x}"),
        });
        self.keep_numbers(id, results.collect())
    }

    pub fn binary(&mut self, id: Id, op: BinaryOperator, left: Id, right: Id) -> Result<Value> {
        use TypeInner::{CooperativeMatrix, Matrix, Vector};
        let kind = self.scalar(left)?.kind;
        let operands = [self.numbers(left)?, self.numbers(right)?];
        let results = match (op, self.ty(left), self.ty(right)) {
            (
                BinaryOperator::Multiply,
                &Matrix { columns: inner, .. },
                Matrix { .. } | Vector { .. },
            )
            | (BinaryOperator::Multiply, &Vector { size: inner, .. }, Matrix { .. }) => {
                matmul(&operands[0], &operands[1], inner as usize)
            }
            (BinaryOperator::Multiply, CooperativeMatrix { .. }, CooperativeMatrix { .. }) => {
                return unsupported(format_args!("`*` between cooperative matrices"));
            }
            _ => each(&operands, |x| Ok(scalar_binary(op, kind, x[0], x[1])))?,
        };
        self.keep_numbers(id, results)
    }

    pub fn convert(&mut self, id: Id, operand: Id) -> Result<Value> {
        let (from, to) = (self.scalar(operand)?, self.scalar(id)?);
        let name = scalar_name(if to == Scalar::F16 { Scalar::F32 } else { to })?;
        let results = self
            .numbers(operand)?
            .into_iter()
            .map(|x| match (from.kind, to.kind) {
                // These saturate, where a cast is undefined.
                (ScalarKind::Float, ScalarKind::Sint) => format!("__float2int_rz({x})"),
                (ScalarKind::Float, ScalarKind::Uint) => format!("__float2uint_rz({x})"),
                _ => format!("({name}){x}"),
            });
        self.keep_numbers(id, results.collect())
    }

    pub fn bitcast(&mut self, id: Id, operand: Id) -> Result<Value> {
        let (from, to) = (self.scalar(operand)?, self.scalar(id)?);
        let bits: Vec<_> = self
            .scalars(operand)?
            .iter()
            .map(|x| to_bits(from, x))
            .collect();
        let bits = match (from.width, to.width) {
            (2, 4) => bits
                .chunks(2)
                .map(|pair| format!("({})", pair.join(" | ") + " << 16"))
                .collect(),
            (4, 2) => bits
                .into_iter()
                .flat_map(|x| [x.clone(), format!("({x} >> 16)")])
                .collect(),
            _ => bits,
        };
        let results = bits
            .iter()
            .map(|x| from_bits(to, x))
            .collect::<Result<_>>()?;
        self.keep_scalars(id, results)
    }
}

pub(super) fn to_bits(scalar: Scalar, x: &str) -> String {
    if scalar == Scalar::F32 {
        format!("__float_as_uint({x})")
    } else {
        format!("(u32){x}")
    }
}

pub(super) fn from_bits(scalar: Scalar, x: &str) -> Result<String> {
    Ok(match scalar {
        Scalar::F32 => format!("__uint_as_float({x})"),
        _ => format!("({}){x}", scalar_name(scalar)?),
    })
}

pub(super) fn scalar_binary(op: BinaryOperator, kind: ScalarKind, a: &str, b: &str) -> String {
    use BinaryOperator::*;
    let sign = match op {
        Add => "+",
        Subtract => "-",
        Multiply => "*",
        Divide => "/",
        Modulo => "%",
        Equal => "==",
        NotEqual => "!=",
        Less => "<",
        LessEqual => "<=",
        Greater => ">",
        GreaterEqual => ">=",
        And | LogicalAnd => "&",
        ExclusiveOr => "^",
        InclusiveOr | LogicalOr => "|",
        ShiftLeft => "<<",
        ShiftRight => ">>",
    };
    match (op, kind) {
        (Add | Subtract | Multiply, ScalarKind::Sint) => format!("(i32)((u32){a} {sign} (u32){b})"),
        (Modulo, ScalarKind::Float) => format!("{a} - {b} * truncf({a} / {b})"),
        (Divide | Modulo, ScalarKind::Sint | ScalarKind::Uint) => {
            format!("{a} {sign} divisor({a}, {b})")
        }
        (ShiftLeft, ScalarKind::Sint) => format!("(i32)((u32){a} << ({b} & 31u))"),
        (ShiftLeft | ShiftRight, _) => format!("{a} {sign} ({b} & 31u)"),
        _ => format!("{a} {sign} {b}"),
    }
}

/// Of two matrices given by columns. A vector is one row on the left, and one column on the right.
fn matmul(left: &[String], right: &[String], inner: usize) -> Vec<String> {
    let rows = left.len() / inner;
    let element = |row: usize, column: &[String]| {
        let terms = column
            .iter()
            .enumerate()
            .map(|(k, factor)| format!("{} * {factor}", left[k * rows + row]));
        terms.collect::<Vec<_>>().join(" + ")
    };
    right
        .chunks(inner)
        .flat_map(|column| (0..rows).map(move |row| element(row, column)))
        .collect()
}
