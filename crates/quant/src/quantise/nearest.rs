//! The exact nearest entry of a codebook, for eight lanes at once.
//!
//! An entry's error is the sum of its two halves' errors, and a half has only 81 or 64 possible
//! patterns. With those tabulated, each entry costs one comparison.

use wide::f32x8;

/// Half an IQ2 entry has four values of three levels. Half an IQ3 entry has two of eight: 64
/// patterns.
const MAX_PATTERNS: usize = 3usize.pow(4);

/// The error of some magnitudes with the values' own signs, and with the cheapest one sign
/// reversed.
///
/// The second is worked out only where `PARITY` says that a format can't store every pattern of
/// signs.
#[derive(Clone, Copy)]
pub struct Cost<const PARITY: bool> {
    pub plain: f32x8,
    pub flipped: f32x8,
}

impl<const PARITY: bool> Cost<PARITY> {
    const INFINITE: Self = Self {
        plain: f32x8::splat(f32::INFINITY),
        flipped: f32x8::splat(f32::INFINITY),
    };

    /// The cost of these values together with some others.
    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        let flipped = (self.flipped + other.plain).fast_min(self.plain + other.flipped);
        Self {
            plain: self.plain + other.plain,
            flipped: if PARITY { flipped } else { f32x8::ZERO },
        }
    }

    /// The cost when there is a choice.
    #[inline(always)]
    fn or(self, other: Self) -> Self {
        let flipped = self.flipped.fast_min(other.flipped);
        Self {
            plain: self.plain.fast_min(other.plain),
            flipped: if PARITY { flipped } else { f32x8::ZERO },
        }
    }
}

/// A codebook whose entries have `WIDTH` magnitudes, each one of `LEVELS`.
pub struct Codebook<const WIDTH: usize, const LEVELS: usize> {
    pub entries: &'static [[u8; WIDTH]],
    /// The root mean square of the entries' magnitudes.
    pub typical_level: f32,
    levels: [f32; LEVELS],
    /// The patterns of each entry's halves.
    patterns: Vec<[u8; 2]>,
    /// For each pattern of the first half, the patterns that can follow it.
    successors: Vec<(u8, Vec<u8>)>,
}

/// The cost of every pattern of each half.
pub struct Tables<const PARITY: bool>([[Cost<PARITY>; MAX_PATTERNS]; 2]);

impl<const PARITY: bool> Tables<PARITY> {
    pub fn new() -> Self {
        Self([[Cost::INFINITE; MAX_PATTERNS]; 2])
    }
}

impl<const WIDTH: usize, const LEVELS: usize> Codebook<WIDTH, LEVELS> {
    pub fn new(entries: &'static [[u8; WIDTH]]) -> Self {
        let magnitudes = entries.as_flattened();
        let mut levels = magnitudes.to_vec();
        levels.sort_unstable();
        levels.dedup();
        let pattern = |half: &[u8]| {
            half.iter().fold(0, |pattern, level| {
                pattern * LEVELS + levels.partition_point(|other| other < level)
            }) as u8
        };
        let patterns: Vec<_> = entries
            .iter()
            .map(|entry| [pattern(&entry[..WIDTH / 2]), pattern(&entry[WIDTH / 2..])])
            .collect();
        let mut sorted = patterns.clone();
        sorted.sort_unstable();
        let successors = sorted.chunk_by(|a, b| a[0] == b[0]);
        let energy: f32 = magnitudes
            .iter()
            .map(|&level| f32::from(level) * f32::from(level))
            .sum();
        Self {
            entries,
            typical_level: (energy / magnitudes.len() as f32).sqrt(),
            levels: std::array::from_fn(|at| levels[at].into()),
            successors: successors
                .map(|run| (run[0][0], run.iter().map(|patterns| patterns[1]).collect()))
                .collect(),
            patterns,
        }
    }

    pub fn top_level(&self) -> f32 {
        self.levels[LEVELS - 1]
    }

    /// Fills `tables` for the `WIDTH` values of each lane.
    pub fn tabulate<const PARITY: bool>(
        &self,
        values: &[f32x8],
        weights: &[f32x8],
        scale: f32x8,
        tables: &mut Tables<PARITY>,
    ) {
        let levels = self.levels.map(|level| scale * f32x8::splat(level));
        let costs = |at: usize| {
            let (size, weight) = (values[at].abs(), weights[at]);
            levels.map(|level| Cost {
                plain: weight * (size - level) * (size - level),
                flipped: weight * (size + level) * (size + level),
            })
        };
        for (half, table) in tables.0.iter_mut().enumerate() {
            let first = half * WIDTH / 2;
            if WIDTH == 4 {
                combine(&costs(first), &costs(first + 1), table);
            } else {
                let mut pairs = [[Cost::INFINITE; 9]; 2];
                combine(&costs(first), &costs(first + 1), &mut pairs[0]);
                combine(&costs(first + 2), &costs(first + 3), &mut pairs[1]);
                combine(&pairs[0], &pairs[1], table);
            }
        }
    }

    pub fn least_cost<const PARITY: bool>(
        &self,
        Tables([first, second]): &Tables<PARITY>,
    ) -> Cost<PARITY> {
        self.successors
            .iter()
            .fold(Cost::INFINITE, |least, (pattern, successors)| {
                let rest = successors.iter().fold(Cost::INFINITE, |least, &pattern| {
                    least.or(second[usize::from(pattern)])
                });
                least.or(first[usize::from(*pattern)].and(rest))
            })
    }

    /// The least cost, and the indices of the entries that have its plain and its flipped part.
    pub fn nearest<const PARITY: bool>(
        &self,
        Tables([first, second]): &Tables<PARITY>,
    ) -> (Cost<PARITY>, [f32x8; 2]) {
        let (mut least, mut index) = (Cost::INFINITE, f32x8::ZERO);
        let [mut plain, mut flipped] = [f32x8::ZERO; 2];
        for &[a, b] in &self.patterns {
            let cost = first[usize::from(a)].and(second[usize::from(b)]);
            // Indices rise, so the latest improvement has the largest.
            plain = plain.fast_max(index & cost.plain.simd_lt(least.plain));
            if PARITY {
                flipped = flipped.fast_max(index & cost.flipped.simd_lt(least.flipped));
            }
            least = least.or(cost);
            index += f32x8::ONE;
        }
        (least, [plain, flipped])
    }
}

#[inline(always)]
fn combine<const PARITY: bool, const N: usize>(
    first: &[Cost<PARITY>; N],
    second: &[Cost<PARITY>; N],
    out: &mut [Cost<PARITY>],
) {
    for (first, out) in first.iter().zip(out.as_chunks_mut::<N>().0) {
        for (&second, out) in second.iter().zip(out) {
            *out = first.and(second);
        }
    }
}
