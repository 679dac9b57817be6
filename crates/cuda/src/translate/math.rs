//! WGSL's built-in functions.

use naga::{BinaryOperator, MathFunction, ScalarKind, TypeInner};

use super::expression::each;
use super::function::{Id, Writer};
use super::operator::scalar_binary;
use super::value::Value;
use super::{Result, unsupported};

impl Writer<'_, '_> {
    pub fn math(&mut self, id: Id, function: MathFunction, arguments: &[Id]) -> Result<Value> {
        use MathFunction::*;
        let kind = self.scalar(arguments[0])?.kind;
        let operands = arguments
            .iter()
            .map(|&argument| self.numbers(argument))
            .collect::<Result<Vec<_>>>()?;
        let (all, first) = (&operands[0], &operands[0][0]);
        let bytes = |ty: &str| {
            (0..4)
                .map(|i| format!("({ty})({first} >> {})", 8 * i))
                .collect()
        };
        let results = match (function, self.ty(arguments[0])) {
            (Dot, _) => {
                let apply = |op, a: &str, b: &str| format!("({})", scalar_binary(op, kind, a, b));
                let terms = each(&operands, |x| {
                    Ok(apply(BinaryOperator::Multiply, x[0], x[1]))
                })?;
                terms
                    .into_iter()
                    .reduce(|sum, term| apply(BinaryOperator::Add, &sum, &term))
                    .into_iter()
                    .collect()
            }
            (Transpose, &TypeInner::Matrix { rows, .. }) => (0..rows as usize)
                .flat_map(|row| all[row..].iter().step_by(rows as usize).cloned())
                .collect(),
            (Pack2x16float, _) => {
                vec![format!(
                    "(u32)float_to_half({first}) | (u32)float_to_half({}) << 16",
                    all[1]
                )]
            }
            (Unpack2x16float, _) => {
                vec![
                    format!("half_to_float((f16){first})"),
                    format!("half_to_float((f16)({first} >> 16))"),
                ]
            }
            (Pack4xI8 | Pack4xU8, _) => {
                let fields = all
                    .iter()
                    .enumerate()
                    .map(|(i, x)| format!("((u32){x} & 255u) << {}", 8 * i));
                vec![fields.collect::<Vec<_>>().join(" | ")]
            }
            (Unpack4xI8, _) => bytes("signed char"),
            (Unpack4xU8, _) => bytes("unsigned char"),
            _ => each(&operands, |x| scalar_function(function, kind, x))?,
        };
        self.keep_numbers(id, results)
    }
}

fn scalar_function(function: MathFunction, kind: ScalarKind, arguments: &[&str]) -> Result<String> {
    use MathFunction::*;
    use ScalarKind::{Float, Sint, Uint};
    let [x, y, z] = [0, 1, 2].map(|i| arguments.get(i).copied().unwrap_or_default());
    let (minimum, maximum) = if kind == Float {
        ("fminf", "fmaxf")
    } else {
        ("minimum", "maximum")
    };
    let call = |name: &str| format!("{name}({})", arguments.join(", "));
    Ok(match (function, kind) {
        (Abs, Float) => call("fabsf"),
        (Abs, Sint) => format!("{x} < 0 ? (i32)(0u - (u32){x}) : {x}"),
        (Abs, _) => x.into(),
        (Min, _) => call(minimum),
        (Max, _) => call(maximum),
        (Clamp, _) => format!("{minimum}({maximum}({x}, {y}), {z})"),
        (Saturate, _) => format!("fminf(fmaxf({x}, 0.0f), 1.0f)"),
        (Sign, _) => format!("({x} > 0) - ({x} < 0)"),
        (Step, _) => format!("{x} <= {y} ? 1.0f : 0.0f"),
        (Mix, _) => format!("{x} * (1.0f - {z}) + {y} * {z}"),
        (Fma, _) => call("fmaf"),
        (Ceil, _) => call("ceilf"),
        (Floor, _) => call("floorf"),
        (Round, _) => call("rintf"),
        (Trunc, _) => call("truncf"),
        (Fract, _) => format!("{x} - floorf({x})"),
        (Sqrt, _) => call("sqrtf"),
        (InverseSqrt, _) => call("rsqrtf"),
        (Cos, _) => call("cosf"),
        (Sin, _) => call("sinf"),
        (Tanh, _) => call("tanhf"),
        (Exp, _) => call("expf"),
        (Exp2, _) => call("exp2f"),
        (Log, _) => call("logf"),
        (Log2, _) => call("log2f"),
        (Pow, _) => call("powf"),
        (Ldexp, _) => call("ldexpf"),
        (QuantizeToF16, _) => format!("half_to_float(float_to_half({x}))"),
        (CountOneBits, _) => format!("__popc((u32){x})"),
        (ReverseBits, _) => format!("__brev((u32){x})"),
        (CountLeadingZeros, _) => format!("__clz((i32){x})"),
        (CountTrailingZeros, _) => format!("__popc(~(u32){x} & ((u32){x} - 1u))"),
        (FirstLeadingBit, Uint) => format!("31 - __clz((i32){x})"),
        (FirstTrailingBit, _) => format!("__ffs((i32){x}) - 1"),
        (ExtractBits, _) => call("extract_bits"),
        (InsertBits, _) => call("insert_bits"),
        (Dot4I8Packed, _) => format!("dot_bytes((i32){x}, (i32){y})"),
        (Dot4U8Packed, _) => format!("dot_bytes({x}, {y})"),
        _ => return unsupported(format_args!("the function {function:?}")),
    })
}
