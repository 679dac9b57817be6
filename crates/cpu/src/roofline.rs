//! Measures what the hardware can do at best, for benchmarks to compare kernels with.

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use guanaco_graph::DeviceError;

use crate::Cpu;
use crate::isa::WithSimd;
use crate::layout::STRIPES;
use crate::memory::Region;
use crate::pool::Pool;
use crate::simd::{Dot, DotOperands, Ints, LANES, Line, Simd, prefetch};

/// Far more than any cache.
const READ_BYTES: usize = 512 << 20;
const TRIES: usize = 5;

pub struct Roofline {
    /// Of reading memory in the kernels' order.
    pub bytes_per_second: f64,
    /// Of the inner tile on the smallest codes, with no scales and all its data in L1.
    pub multiplies_per_second: f64,
}

impl Cpu {
    /// Takes about a second.
    pub fn roofline(&self, threads: Option<usize>) -> Result<Roofline, DeviceError> {
        struct Measure(Pool, Region);

        impl WithSimd for Measure {
            type Output = Roofline;

            fn with<S: Simd>(mut self, s: S) -> Roofline {
                const UNITS: usize = 4096;
                let pool = &mut self.0;
                let lines: &[Line] = self.1.items();
                let share = lines.len() / STRIPES / UNITS;
                let bytes_per_second = best_rate(pool, UNITS, &|unit| {
                    read(s, lines, unit * share..(unit + 1) * share)
                });
                let multiplies_per_second = best_rate(pool, UNITS, &|_| {
                    if const { S::TILE_GROUPS == 2 } {
                        multiply::<S, 2>(s, lines)
                    } else {
                        multiply::<S, 1>(s, lines)
                    }
                });
                Roofline {
                    bytes_per_second,
                    multiplies_per_second,
                }
            }
        }
        let mut memory = Region::new(READ_BYTES, "a benchmark")?.with_huge_pages();
        memory.items_mut().fill(1u8);
        Ok(self.isa.apply(Measure(Pool::start(threads)?, memory)))
    }
}

/// `work` returns how much it did.
fn best_rate(pool: &mut Pool, units: usize, work: &(dyn Fn(usize) -> usize + Sync)) -> f64 {
    let amount = (work(0) * units) as f64;
    let rate = |_| {
        let start = Instant::now();
        pool.parallel_for(units, usize::MAX, &|_, claimed| {
            claimed.for_each(|unit| _ = work(unit))
        });
        amount / start.elapsed().as_secs_f64()
    };
    (0..TRIES).map(rate).fold(0.0, f64::max)
}

fn read<S: Simd>(s: S, lines: &[Line], part: Range<usize>) -> usize {
    s.run(
        #[inline(always)]
        || {
            let mut total = s.int(0);
            for start in (0..part.len()).step_by(8) {
                for stripe in lines.chunks_exact(lines.len() / STRIPES) {
                    for line in &stripe[part.start + start..][..8] {
                        prefetch(line.0.as_ptr().wrapping_add(1536));
                        total = total + s.load_ints(&line.0);
                    }
                }
            }
            black_box(total.sum());
        },
    );
    STRIPES * part.len() * size_of::<Line>()
}

fn multiply<S: Simd, const G: usize>(s: S, lines: &[Line]) -> usize {
    const T: usize = 4;
    const CHUNKS: usize = 16;
    const ROUNDS: usize = 32;
    let inputs = black_box([[[[1; 4]; 8]; T]; CHUNKS]);
    s.run(
        #[inline(always)]
        || {
            let scales = matches!(S::DOT, Dot::Pairs).then_some([s.int(black_box(0x0001_0001)); G]);
            let mut totals = [[s.int(0); T]; G];
            for _ in 0..ROUNDS {
                for (codes, inputs) in black_box(lines)
                    .as_chunks::<G>()
                    .0
                    .as_chunks::<8>()
                    .0
                    .iter()
                    .zip(&inputs)
                {
                    let operands = DotOperands {
                        quads: 0..8,
                        codes: crate::simd::inlined(
                            #[inline(always)]
                            |group: usize, quad: usize| s.load_ints(&codes[quad][group].0),
                        ),
                        max_code: 15,
                        arranged: true,
                        activations: inputs.each_ref(),
                    };
                    s.dot(operands, scales, &mut totals);
                }
            }
            black_box(totals);
        },
    );
    ROUNDS * CHUNKS * G * T * 32 * LANES
}
