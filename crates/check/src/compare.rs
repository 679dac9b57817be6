//! Compares a device's results with the reference's.

use guanaco_graph::Shape;

use crate::execute::{Observation, Source};

/// Sums of a few thousand terms in f32, in any order.
pub const F32_ERROR: f32 = 2e-5;

/// Two factors that are each cut to f16's 11 bits.
pub const F16_ERROR: f32 = 2e-3;

/// Activations on 255 levels. It is 6e-3 on average, and varies between short rows.
pub const INT8_ERROR: f32 = 1.5e-2;

/// How far one number may stand out from the error allowed to its row, so that a long row cannot
/// hide it.
const OUTLIER: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    /// The RMS error of each row, relative to the row's RMS or, where its terms cancel, to that of
    /// all rows.
    Rows(f32),
    /// The RMS error of each row, relative to that row's RMS however small it is.
    StrictRows(f32),
    /// The error of each number, relative to its magnitude or to `floor`, whichever is larger.
    Each { error: f32, floor: f32 },
}

impl Tolerance {
    pub const EXACT: Self = Self::Each {
        error: 0.0,
        floor: 0.0,
    };

    pub fn at_least(self, least: f32) -> Self {
        match self {
            Self::Rows(error) => Self::Rows(error.max(least)),
            Self::StrictRows(error) => Self::StrictRows(error.max(least)),
            Self::Each { error, floor } => Self::Each {
                error: error.max(least),
                floor: floor.max(1.0),
            },
        }
    }
}

/// Both lists come from one workload.
pub fn compare(
    actual: &[Observation],
    expected: &[Observation],
    tolerance: Tolerance,
) -> Result<(), String> {
    let typical = [Source::Step, Source::Cache, Source::State].map(|source| {
        let alike = expected
            .iter()
            .filter(|observation| observation.source == source);
        rms(alike
            .flat_map(|observation| &observation.values)
            .filter(|value| value.is_finite())
            .map(|&value| value.into()))
    });
    for (actual, expected) in actual.iter().zip(expected) {
        let name = &expected.name;
        if actual.values.len() != expected.values.len() {
            return Err(format!(
                "{name} gave {} numbers, not {}",
                actual.values.len(),
                expected.values.len()
            ));
        }
        let width = expected.shape.width().max(1);
        let rows = actual
            .values
            .chunks(width)
            .zip(expected.values.chunks(width))
            .enumerate();
        for (row, pair) in rows.filter(|(row, _)| !expected.non_finite_rows.contains(row)) {
            compare_row(
                pair,
                expected.shape,
                tolerance,
                typical[expected.source as usize],
            )
            .map_err(|problem| format!("{name}, row {row}: {problem}"))?;
        }
        if actual.non_finite != expected.non_finite {
            let (actual, expected) = (&actual.non_finite, &expected.non_finite);
            return Err(format!(
                "{name} marks its spans as not finite in {actual:?}, expected {expected:?}"
            ));
        }
    }
    Ok(())
}

fn compare_row(
    (actual, expected): (&[f32], &[f32]),
    shape: Shape,
    tolerance: Tolerance,
    typical: f64,
) -> Result<(), String> {
    let own = rms(expected.iter().map(|&value| value.into()));
    let (allowed, floor) = match tolerance {
        Tolerance::Rows(error) => (f64::from(error) * OUTLIER, typical.max(own)),
        Tolerance::StrictRows(error) => (f64::from(error) * OUTLIER, own),
        Tolerance::Each { error, floor } => (error.into(), floor.into()),
    };
    let differences = || {
        actual
            .iter()
            .zip(expected)
            .map(|(&a, &e)| f64::from(a) - f64::from(e))
    };
    let is_routing = matches!(shape, Shape::Routing { .. });
    let mut wrong =
        differences()
            .zip(expected)
            .enumerate()
            .filter(|&(column, (difference, &expected))| {
                let allowed = if is_routing && column % 2 == 0 {
                    0.0
                } else {
                    allowed
                };
                difference.is_nan()
                    || difference.abs() > allowed * f64::from(expected.abs()).max(floor)
            });
    if let Some((column, _)) = wrong.next() {
        let what = match (is_routing, column % 2) {
            (false, _) => format!("column {column}"),
            (true, 0) => format!("choice {}", column / 2),
            (true, _) => format!("the weight of choice {}", column / 2),
        };
        let count = format!("{} of {} wrong", wrong.count() + 1, actual.len());
        return Err(format!(
            "{what} is {:?}, expected {:?} ({count})",
            actual[column], expected[column]
        ));
    }
    match (tolerance, rms(differences())) {
        (Tolerance::Rows(allowed) | Tolerance::StrictRows(allowed), error)
            if error > f64::from(allowed) * floor =>
        {
            Err(format!(
                "the relative error is {:.1e}, above {allowed:.1e}",
                error / floor
            ))
        }
        _ => Ok(()),
    }
}

fn rms(values: impl Iterator<Item = f64>) -> f64 {
    let (count, squares) = values.fold((0.0, 0.0), |(count, sum), value| {
        (count + 1.0, sum + value * value)
    });
    (squares / f64::max(count, 1.0)).sqrt()
}
