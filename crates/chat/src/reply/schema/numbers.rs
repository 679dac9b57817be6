//! Sets of numbers, and the grammars that generate them.

use std::cmp::Ordering;

use serde_json::{Number, Value, json};

use super::regular::RegularLanguage;

/// Before the point and after it, unless a bound needs more. With no limit, a small model may never
/// stop.
const MAX_DIGITS: usize = 20;
/// Any number with a smaller exponent is a finite, normal `f64`.
const MAX_EXPONENT: i32 = 308;
/// Clients check a multiple as an `f64`, which holds this exactly.
const MAX_EXACT: f64 = 1e15;
/// llguidance keeps a remainder in 32 bits.
const MAX_STEP_UNITS: u64 = 100_000_000;
const MAX_STEP_SCALE: u32 = 8;
/// A step's multiples are told by their last digits if those take no more forms than this.
const MAX_ENDINGS: u64 = 100;

/// Without leading zeros in `whole`, other than a lone one, or trailing zeros in `fraction`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    is_negative: bool,
    whole: String,
    fraction: String,
}

impl Decimal {
    pub fn new(number: &Number) -> Self {
        match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => Self::parse(&float.to_string()),
            None => Self::parse(&number.to_string()),
        }
    }

    fn parse(text: &str) -> Self {
        let unsigned = text.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let fraction = fraction.trim_end_matches('0');
        let is_negative = text.starts_with('-') && (whole != "0" || !fraction.is_empty());
        Self {
            is_negative,
            whole: whole.into(),
            fraction: fraction.into(),
        }
    }

    pub fn is_integer(&self) -> bool {
        self.fraction.is_empty()
    }

    fn is_zero(&self) -> bool {
        self.whole == "0" && self.is_integer()
    }

    fn to_f64(&self) -> f64 {
        let size: f64 = format!("{}.{}0", self.whole, self.fraction)
            .parse()
            .unwrap_or(0.0);
        if self.is_negative { -size } else { size }
    }

    /// The mantissa and exponent of a number over zero.
    fn scientific(&self) -> (Self, i32) {
        let digits = [&*self.whole, &self.fraction].concat();
        let significant = digits.trim_start_matches('0');
        let exponent = significant.len() as i32 - self.fraction.len() as i32 - 1;
        (
            Self::parse(&format!("{}.{}", &significant[..1], &significant[1..])),
            exponent,
        )
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, others] =
            [self, other].map(|number| (number.whole.len(), &number.whole, &number.fraction));
        let by_size = if self.is_negative {
            others.cmp(&own)
        } else {
            own.cmp(&others)
        };
        other.is_negative.cmp(&self.is_negative).then(by_size)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub value: Decimal,
    pub is_exclusive: bool,
}

impl Bound {
    fn at(number: i32, is_exclusive: bool) -> Self {
        Self {
            value: Decimal::parse(&number.to_string()),
            is_exclusive,
        }
    }

    /// The bound of the numbers on its other side.
    pub fn flipped(&self) -> Self {
        Self {
            is_exclusive: !self.is_exclusive,
            ..self.clone()
        }
    }

    fn negated(&self) -> Self {
        let is_negative = !self.value.is_negative && !self.value.is_zero();
        Self {
            value: Decimal {
                is_negative,
                ..self.value.clone()
            },
            ..*self
        }
    }

    /// Clients read numbers as `f64`, in which one just inside an exclusive bound would round onto
    /// it.
    fn for_floats(&self, inward: fn(f64) -> f64) -> Self {
        let next = inward(self.value.to_f64());
        match self.is_exclusive && !self.value.is_zero() && next.is_finite() {
            true => Self {
                value: Decimal::parse(&next.to_string()),
                is_exclusive: false,
            },
            false => self.clone(),
        }
    }

    /// Of unsigned numbers without an exponent, those that fit this as a lower bound.
    fn above(&self) -> RegularLanguage {
        const REST: &str = r"(\.[0-9]*)?";
        let Decimal {
            whole, fraction, ..
        } = &self.value;
        let exactly = |digits: &str| -> String {
            let run = |run: &[u8]| match run.len() {
                1 => char::from(run[0]).to_string(),
                len => format!("{}{{{len}}}", char::from(run[0])),
            };
            digits
                .as_bytes()
                .chunk_by(|left, right| left == right)
                .map(run)
                .collect()
        };
        let greater_at = |digits: &str, index: usize| {
            let digit = digits.as_bytes()[index];
            (digit < b'9')
                .then(|| format!("{}[{}-9]", exactly(&digits[..index]), char::from(digit + 1)))
        };
        let mut options = vec![format!("[0-9]{{{},}}{REST}", whole.len() + 1)];
        options.extend((0..whole.len()).filter_map(|index| {
            Some(format!(
                "{}[0-9]{{{}}}{REST}",
                greater_at(whole, index)?,
                whole.len() - index - 1
            ))
        }));
        let mut fractions: Vec<_> = (0..fraction.len())
            .filter_map(|at| greater_at(fraction, at))
            .collect();
        fractions.push(exactly(fraction) + if self.is_exclusive { "0*[1-9]" } else { "" });
        let optional = if fraction.is_empty() && !self.is_exclusive {
            "?"
        } else {
            ""
        };
        options.push(format!(
            r"{}(\.({})[0-9]*){optional}",
            exactly(whole),
            fractions.join("|")
        ));
        RegularLanguage::regex(options.join("|"))
    }
}

/// `units / 10^scale`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    units: u64,
    scale: u32,
}

impl Step {
    const ONE: Self = Self { units: 1, scale: 0 };

    /// `None` if it has too many digits.
    pub fn new(step: &Decimal) -> Option<Self> {
        let units = [&*step.whole, &step.fraction]
            .concat()
            .parse()
            .ok()
            .filter(|_| !step.is_negative)?;
        Self {
            units,
            scale: step.fraction.len() as u32,
        }
        .checked()
    }

    fn checked(mut self) -> Option<Self> {
        while self.scale > 0 && self.units.is_multiple_of(10) {
            self = Self {
                units: self.units / 10,
                scale: self.scale - 1,
            };
        }
        ((1..=MAX_STEP_UNITS).contains(&self.units) && self.scale <= MAX_STEP_SCALE).then_some(self)
    }

    /// The least common multiple.
    fn common(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let [left, right] = [self, other].map(|step| step.units * 10u64.pow(scale - step.scale));
        let (mut divisor, mut rest) = (left, right);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self {
            units: (left / divisor).checked_mul(right)?,
            scale,
        }
        .checked()
    }

    fn divides(self, number: &Decimal) -> bool {
        let digits = format!(
            "{}{:0<2$}",
            number.whole, number.fraction, self.scale as usize
        );
        let remainder = digits.bytes().fold(0, |rest, digit| {
            (rest * 10 + u64::from(digit - b'0')) % self.units
        });
        number.fraction.len() <= self.scale as usize && remainder == 0
    }

    /// The multiples, if their last digits tell them.
    fn regular(self) -> Option<RegularLanguage> {
        let width = if self.scale > 0 {
            self.scale
        } else {
            (0..10).find(|&n| 10u64.pow(n).is_multiple_of(self.units))?
        };
        let (period, width) = (10u64.pow(width), width as usize);
        if self.units == 1 {
            return Some(RegularLanguage::regex(format!(
                r"-?[0-9]+(\.[0-9]{{0,{width}}}0*)?"
            )));
        } else if !period.is_multiple_of(self.units) || period / self.units > MAX_ENDINGS {
            return None;
        }
        let endings = |spell: &dyn Fn(u64) -> String| {
            (0..period)
                .step_by(self.units as usize)
                .map(spell)
                .collect::<Vec<_>>()
                .join("|")
        };
        Some(RegularLanguage::regex(if self.scale > 0 {
            format!(
                r"-?[0-9]+(\.({})0*)?",
                endings(&|end| format!("{end:0width$}").trim_end_matches('0').into())
            )
        } else {
            format!(
                "-?({}|[0-9]*({}))",
                endings(&|end| end.to_string()),
                endings(&|end| format!("{end:0width$}"))
            )
        }))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Numbers {
    pub lower: Option<Bound>,
    pub upper: Option<Bound>,
    pub step: Option<Step>,
    /// Only integers, or none.
    pub is_integer: Option<bool>,
}

/// How a grammar constrains a number.
pub enum NumberGrammar {
    RegularLanguage(RegularLanguage),
    /// For llguidance's `%json`, since only there does it count remainders.
    Schema(Value),
}

impl Numbers {
    /// `None` if the steps have no common multiple that can be enforced.
    pub fn intersect(&mut self, other: &Self) -> Option<()> {
        let lower = self.lower.iter().chain(&other.lower);
        self.lower = lower
            .max_by_key(|bound| (&bound.value, bound.is_exclusive))
            .cloned();
        let upper = self.upper.iter().chain(&other.upper);
        self.upper = upper
            .min_by_key(|bound| (&bound.value, !bound.is_exclusive))
            .cloned();
        self.step = match (self.step, other.step) {
            (Some(own), Some(others)) => Some(own.common(others)?),
            (own, others) => own.or(others),
        };
        Some(())
    }

    /// What every number in the set is a multiple of.
    fn stride(&self) -> Option<Step> {
        match self.is_integer {
            Some(true) => self.step.unwrap_or(Step::ONE).common(Step::ONE),
            _ => self.step,
        }
    }

    pub fn are_multiples_of(&self, step: Step) -> bool {
        self.stride()
            .is_some_and(|own| own.common(step) == Some(own))
    }

    pub fn are_integers(&self) -> bool {
        self.are_multiples_of(Step::ONE)
    }

    pub fn contains(&self, number: &Decimal) -> bool {
        let fits = |bound: &Option<Bound>, side| {
            bound
                .as_ref()
                .is_none_or(|bound| match number.cmp(&bound.value) {
                    Ordering::Equal => !bound.is_exclusive,
                    order => order == side,
                })
        };
        fits(&self.lower, Ordering::Greater)
            && fits(&self.upper, Ordering::Less)
            && self.step.is_none_or(|step| step.divides(number))
            && self
                .is_integer
                .is_none_or(|is_integer| is_integer == number.is_integer())
    }

    /// In units of work.
    pub fn size(&self) -> usize {
        let digits =
            |bound: &Bound| 16 + 2 * (bound.value.whole.len() + bound.value.fraction.len());
        self.lower.iter().chain(&self.upper).map(digits).sum()
    }

    /// A quick check that spares building the regular expression.
    pub fn is_obviously_satisfiable(&self) -> bool {
        let [lower, upper] =
            [&self.lower, &self.upper].map(|bound| Some(bound.as_ref()?.value.to_f64()));
        self.step.is_none()
            && self.is_integer != Some(false)
            && lower
                .zip(upper)
                .is_none_or(|(lower, upper)| upper.next_down() - lower.next_up() > 1.5)
    }

    pub fn grammar(&self) -> NumberGrammar {
        let mut parts = vec![self.in_range()];
        if self.is_integer == Some(false) {
            // With more digits, it could round to an integer.
            parts
                .extend([r"-?[0-9]+\.0*[1-9][0-9]*", "-?[0-9.]{1,16}"].map(RegularLanguage::regex));
        }
        match self
            .stride()
            .filter(|_| self.step.is_some())
            .map(|step| (step, step.regular()))
        {
            Some((step, None)) => return self.multiples(step),
            Some((_, Some(multiples))) => parts.push(multiples),
            None => {}
        }
        NumberGrammar::RegularLanguage(RegularLanguage::And(parts))
    }

    fn multiples(&self, step: Step) -> NumberGrammar {
        let (units, scale) = (step.units as f64, 10f64.powi(step.scale as i32));
        let nth = |count: f64| count * units / scale;
        let max = (MAX_EXACT / units).floor();
        // Rounding may miss the outermost multiple by one.
        let outermost = |bound: &Option<Bound>, side: f64| {
            let near = bound.as_ref().map_or(side * max, |bound| {
                (bound.value.to_f64() * scale / units).round()
            });
            let counts = [1.0, 0.0, -1.0].map(|offset| (near + side * offset).clamp(-max, max));
            counts
                .map(nth)
                .into_iter()
                .find(|number| self.contains(&Decimal::parse(&number.to_string())))
        };
        let Some((min, max)) = outermost(&self.lower, -1.0).zip(outermost(&self.upper, 1.0)) else {
            return NumberGrammar::RegularLanguage(RegularLanguage::Or(Vec::new()));
        };
        let kind = if step.scale == 0 { "integer" } else { "number" };
        NumberGrammar::Schema(
            json!({"type": kind, "minimum": min, "maximum": max, "multipleOf": nth(1.0)}),
        )
    }

    fn in_range(&self) -> RegularLanguage {
        let (mut lower, mut upper) = (self.lower.clone(), self.upper.clone());
        if self.stride().is_none() {
            lower = lower.map(|bound| bound.for_floats(f64::next_up));
            upper = upper.map(|bound| bound.for_floats(f64::next_down));
        }
        let negated = |bound: &Option<Bound>| bound.as_ref().map(Bound::negated);
        let negative = self.sizes(negated(&upper), negated(&lower), Bound::at(0, true));
        let negative =
            negative.map(|size| RegularLanguage::Sequence(vec![RegularLanguage::regex("-"), size]));
        RegularLanguage::Or(
            self.sizes(lower, upper, Bound::at(0, false))
                .into_iter()
                .chain(negative)
                .collect(),
        )
    }

    /// The unsigned numbers between two bounds, from `zero` up.
    fn sizes(
        &self,
        lower: Option<Bound>,
        upper: Option<Bound>,
        zero: Bound,
    ) -> Option<RegularLanguage> {
        let lower = lower
            .filter(|bound| (&bound.value, bound.is_exclusive) > (&zero.value, zero.is_exclusive));
        let lower = lower.unwrap_or(zero);
        if upper
            .as_ref()
            .is_some_and(|upper| upper.value < lower.value)
        {
            return None;
        }
        let bounds = || upper.iter().chain([&lower]).map(|bound| &bound.value);
        let usual = if self.step.is_some() {
            MAX_EXACT.log10().round() as usize
        } else {
            MAX_DIGITS
        };
        let whole = bounds()
            .map(|value| value.whole.len() + 1)
            .fold(usual, usize::max);
        let fraction = bounds()
            .map(|value| value.fraction.len() + 3)
            .fold(MAX_DIGITS, usize::max);
        let mut digits = format!(
            "(0|[1-9][0-9]{{0,{}}})",
            whole.min(MAX_EXPONENT as usize + 1) - 1
        );
        if !self.are_integers() {
            digits += &format!(r"(\.[0-9]{{1,{fraction}}})?");
        }
        let plain = between(&digits, Some(&lower), upper.as_ref());
        if self.step.is_some()
            || self.is_integer.is_some()
            || upper.as_ref().is_some_and(|up| up.value.is_zero())
        {
            return Some(plain);
        }
        let mut options = scientific(&lower, upper.as_ref());
        options.push(match lower.value.is_zero() && upper.is_none() {
            true => RegularLanguage::Sequence(vec![
                plain,
                RegularLanguage::regex("([eE][+-]?[0-9]{1,2})?"),
            ]),
            false => plain,
        });
        Some(RegularLanguage::Or(options))
    }
}

fn between(digits: &str, lower: Option<&Bound>, upper: Option<&Bound>) -> RegularLanguage {
    let lower = lower
        .filter(|bound| bound.is_exclusive || !bound.value.is_zero())
        .map(Bound::above);
    let upper = upper.map(|bound| bound.flipped().above().complement());
    RegularLanguage::And(
        [RegularLanguage::regex(digits)]
            .into_iter()
            .chain(lower)
            .chain(upper)
            .collect(),
    )
}

/// With one digit before the point. Only in the decade of a bound does the bound limit the
/// mantissa.
fn scientific(lower: &Bound, upper: Option<&Bound>) -> Vec<RegularLanguage> {
    let split =
        |bound: Option<&Bound>, otherwise| match bound.filter(|bound| !bound.value.is_zero()) {
            Some(bound) => {
                let (value, exponent) = bound.value.scientific();
                (Some(Bound { value, ..*bound }), exponent)
            }
            None => (None, otherwise),
        };
    let ((lower, first), (upper, last)) = (
        split(Some(lower), 1 - MAX_EXPONENT),
        split(upper, MAX_EXPONENT - 1),
    );
    let decades = match first == last {
        true => vec![(lower, upper, first, last)],
        false if first > last => Vec::new(),
        false => {
            let inner = (
                None,
                None,
                first + i32::from(lower.is_some()),
                last - i32::from(upper.is_some()),
            );
            let ends = [(lower, None, first, first), (None, upper, last, last)];
            ends.into_iter()
                .filter(|end| end.0.is_some() || end.1.is_some())
                .chain([inner])
                .collect()
        }
    };
    let mut options = Vec::new();
    for (lower, upper, first, last) in decades {
        let mantissa = between(
            &format!(r"[1-9](\.[0-9]{{1,{MAX_DIGITS}}})?"),
            lower.as_ref(),
            upper.as_ref(),
        );
        for (sign, min, max) in [
            (r"[eE]\+?0?", first.max(0), last),
            ("[eE]-0?", (-last).max(1), -first),
        ] {
            let exponent = match min.cmp(&max) {
                Ordering::Greater => continue,
                Ordering::Equal => RegularLanguage::Literal(min.to_string()),
                Ordering::Less => between(
                    "0|[1-9][0-9]{0,2}",
                    Some(&Bound::at(min, false)),
                    Some(&Bound::at(max, false)),
                ),
            };
            options.push(RegularLanguage::Sequence(vec![
                mantissa.clone(),
                RegularLanguage::regex(sign),
                exponent,
            ]));
        }
    }
    options
}
