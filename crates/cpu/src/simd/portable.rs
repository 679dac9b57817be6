//! Plain loops, for any CPU. The compiler vectorises them with the target's baseline instructions.
//!
//! It has the tiles and the codes of AVX-512, so it tests their logic on machines without that.

use std::array::from_fn;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::must_cast;
use half::f16;

use super::dot::add_scaled;
use super::{Dot, DotOperands, Floats, Ints, LANES, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

impl Portable {
    pub fn detect() -> Option<Self> {
        Some(Self)
    }
}

#[derive(Clone, Copy)]
pub struct I([u32; LANES]);

#[derive(Clone, Copy)]
pub struct F([f32; LANES]);

macro_rules! operators {
    ($($vector:ident: $operator:ident<$right:ty> $method:ident |$a:ident, $b:ident, $lane:pat_param| $value:expr,)*) => {$(
        impl $operator<$right> for $vector {
            type Output = Self;

            #[inline]
            fn $method(mut self, $b: $right) -> Self {
                for ($lane, cell) in self.0.iter_mut().enumerate() {
                    let $a = *cell;
                    *cell = $value;
                }
                self
            }
        }
    )*};
}

operators! {
    I: Add<I> add |a, b, lane| a.wrapping_add(b.0[lane]),
    I: Mul<I> mul |a, b, lane| a.wrapping_mul(b.0[lane]),
    I: BitOr<I> bitor |a, b, lane| a | b.0[lane],
    I: BitXor<I> bitxor |a, b, lane| a ^ b.0[lane],
    I: BitAnd<u32> bitand |a, mask, _lane| a & mask,
    I: Shl<usize> shl |a, bits, _lane| a << bits,
    I: Shr<usize> shr |a, bits, _lane| a >> bits,
    F: Add<F> add |a, b, lane| a + b.0[lane],
    F: Sub<F> sub |a, b, lane| a - b.0[lane],
    F: Mul<F> mul |a, b, lane| a * b.0[lane],
    F: Div<F> div |a, b, lane| a / b.0[lane],
}

impl I {
    fn halves(self) -> [i16; 2 * LANES] {
        must_cast(self.0)
    }
}

#[inline(never)]
fn dot_one_token(codes: &[I], activations: &[[i8; 4]]) -> I {
    let mut sums = [0i32; LANES];
    for (codes, inputs) in codes.iter().zip(activations) {
        let inputs: [[i16; 2]; 2] = [
            [inputs[0].into(), inputs[2].into()],
            [inputs[1].into(), inputs[3].into()],
        ];
        for (bytes, inputs) in [*codes & 0x00ff_00ff, (*codes >> 8) & 0x00ff_00ff]
            .into_iter()
            .zip(inputs)
        {
            let products = bytes.dot_halves(I([must_cast(inputs); LANES]));
            sums = from_fn(|lane| sums[lane].wrapping_add(products.0[lane] as i32));
        }
    }
    I(must_cast(sums))
}

impl Simd for Portable {
    type I = I;
    type F = F;

    const DOT: Dot = Dot::UnsignedQuads;
    const WIDE: bool = true;
    const UNROLLS: bool = false;

    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    fn int(self, value: u32) -> I {
        I([value; LANES])
    }

    fn load_ints(self, bytes: &[u8; 4 * LANES]) -> I {
        I(must_cast(*bytes))
    }

    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> I {
        I(must_cast::<_, [u16; LANES]>(*bytes).map(u32::from))
    }

    fn load_u8(self, bytes: &[u8; LANES]) -> I {
        I(bytes.map(u32::from))
    }

    fn load_i8(self, bytes: &[u8; LANES]) -> I {
        I(bytes.map(|byte| byte as i8 as u32))
    }

    fn float(self, value: f32) -> F {
        F([value; LANES])
    }

    fn load(self, values: &[f32; LANES]) -> F {
        F(*values)
    }

    #[inline(never)]
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> F {
        F(must_cast::<_, [u16; LANES]>(*bytes).map(|half| {
            // Moved into an f32's fields, the number is too small by the difference of the exponent
            // biases.
            let (sign, rest) = (
                u32::from(half & 0x8000) << 16,
                u32::from(half & 0x7fff) << 13,
            );
            let finite = (f32::from_bits(rest) * f32::from_bits((127 + 112) << 23)).to_bits();
            f32::from_bits(
                sign | if rest >= 0x7c00 << 13 {
                    rest | 0x7f80_0000
                } else {
                    finite
                },
            )
        }))
    }

    #[inline(never)]
    fn dot<const G: usize, const T: usize>(
        self,
        operands: DotOperands<impl Fn(usize, usize) -> I, T>,
        scales: Option<[I; G]>,
        totals: &mut [[I; T]; G],
    ) {
        let sums = from_fn(|group| {
            let (quads, mut codes) = (&operands.quads, [self.int(0); 8]);
            quads
                .clone()
                .for_each(|quad| codes[quad] = (operands.codes)(group, quad));
            operands
                .activations
                .map(|inputs| dot_one_token(&codes[quads.clone()], &inputs[quads.clone()]))
        });
        add_scaled(sums, scales, totals);
    }
}

impl Ints for I {
    type F = F;

    fn to_bytes(self) -> [u8; 4 * LANES] {
        must_cast(self.0)
    }

    fn to_i8(self) -> [i8; LANES] {
        self.0.map(|lane| lane as i8)
    }

    fn as_floats(self) -> F {
        F(must_cast(self.0))
    }

    fn to_floats(self) -> F {
        F(self.0.map(|lane| lane as i32 as f32))
    }

    fn max_unsigned(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].max(other.0[lane])))
    }

    fn largest_unsigned(self) -> u32 {
        self.0.into_iter().fold(0, u32::max)
    }

    fn sum(self) -> i32 {
        self.0.into_iter().fold(0, u32::wrapping_add) as i32
    }

    #[inline(never)]
    fn add_halves(self, addend: i16) -> Self {
        Self(must_cast(
            self.halves().map(|half| half.wrapping_add(addend)),
        ))
    }

    #[inline(never)]
    fn mul_halves(self, factor: i16) -> Self {
        Self(must_cast(
            self.halves().map(|half| half.wrapping_mul(factor)),
        ))
    }

    #[inline(never)]
    fn dot_halves(self, other: Self) -> Self {
        let (a, b) = (self.halves(), other.halves());
        let product = |half: usize| i32::from(a[half]) * i32::from(b[half]);
        Self(from_fn(|lane| {
            product(2 * lane).wrapping_add(product(2 * lane + 1)) as u32
        }))
    }

    #[inline(never)]
    fn equal_bytes(self, pattern: u32) -> Self {
        let differences = (self ^ Portable.int(pattern)).to_bytes();
        Self(must_cast(
            differences.map(|byte| if byte == 0 { 0xffu8 } else { 0 }),
        ))
    }

    #[inline(never)]
    fn shuffle(self, pattern: [u8; 4]) -> Self {
        let picks = pattern
            .into_iter()
            .enumerate()
            .filter(|&(_, from)| from != super::ZERO);
        picks.fold(Portable.int(0), |out, (to, from)| {
            out | (((self >> (8 * from as usize)) & 0xff) << (8 * to))
        })
    }

    #[inline(never)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        Self(must_cast(
            self.to_bytes().map(|byte| table[usize::from(byte % 16)]),
        ))
    }

    #[inline(never)]
    fn gather<const N: usize>(self, table: &[u32; N]) -> Self {
        Self(self.0.map(|index| table[index as usize % N]))
    }
}

impl Floats for F {
    type I = I;

    fn to_array(self) -> [f32; LANES] {
        self.0
    }

    fn to_f16(self) -> [u16; LANES] {
        self.0.map(|lane| f16::from_f32(lane).to_bits())
    }

    fn as_ints(self) -> I {
        I(must_cast(self.0))
    }

    fn round(self) -> I {
        // Adding 1.5 * 2^23 leaves the rounded value in the low bits, without a call to the maths
        // library.
        const SHIFTER: f32 = 12_582_912.0;
        (self + Portable.float(SHIFTER)).as_ints() + Portable.int(SHIFTER.to_bits().wrapping_neg())
    }

    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    fn at_least(self, bound: Self) -> Self {
        Self(from_fn(|lane| {
            if bound.0[lane] > self.0[lane] {
                bound.0[lane]
            } else {
                self.0[lane]
            }
        }))
    }

    fn at_most(self, bound: Self) -> Self {
        Self(from_fn(|lane| {
            if bound.0[lane] < self.0[lane] {
                bound.0[lane]
            } else {
                self.0[lane]
            }
        }))
    }

    fn sum(self) -> f32 {
        self.0.into_iter().sum()
    }

    fn largest(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }
}
