//! Regular languages with intersection and complement, as llguidance's lexer has them.

use derivre::{Regex, RegexAst, RegexBuilder};

/// In derivre's units. Past it, the answer is left to llguidance.
const FUEL: u64 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RegularLanguage {
    /// In Rust's syntax, with `/` and line breaks escaped.
    Regex(String),
    Literal(String),
    Sequence(Vec<Self>),
    Or(Vec<Self>),
    And(Vec<Self>),
    /// Of any bytes, so it belongs within an `And`.
    Not(Box<Self>),
}

impl RegularLanguage {
    pub fn regex(regex: impl Into<String>) -> Self {
        Self::Regex(regex.into())
    }

    pub fn complement(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// About the bytes of its source.
    pub fn size(&self) -> usize {
        match self {
            Self::Regex(text) | Self::Literal(text) => text.len() + 4,
            Self::Sequence(parts) | Self::Or(parts) | Self::And(parts) => {
                parts.iter().map(Self::size).sum()
            }
            Self::Not(inner) => inner.size(),
        }
    }

    fn ast(&self) -> RegexAst {
        let all = |parts: &[Self]| parts.iter().map(Self::ast).collect();
        match self {
            Self::Regex(regex) => RegexAst::Regex(regex.clone()),
            Self::Literal(text) => RegexAst::Literal(text.clone()),
            Self::Sequence(parts) => RegexAst::Concat(all(parts)),
            Self::Or(parts) => RegexAst::Or(all(parts)),
            Self::And(parts) => RegexAst::And(all(parts)),
            Self::Not(inner) => RegexAst::Not(Box::new(inner.ast())),
        }
    }

    /// Whether it surely matches nothing, and the fuel that it took to tell.
    pub fn is_empty(&self) -> (bool, usize) {
        let mut builder = RegexBuilder::new();
        match builder
            .mk(&self.ast())
            .and_then(|root| builder.into_regex_limited(root, FUEL))
        {
            Ok(mut regex) => (regex.always_empty(), regex.cost() as usize),
            Err(_) => (false, FUEL as usize),
        }
    }

    pub fn matcher(&self) -> Matcher {
        let mut builder = RegexBuilder::new();
        // With the empty text as an option, derivre need not first search for a match.
        let marked = RegexAst::Concat(vec![RegexAst::Byte(0), self.ast()]);
        let root = builder.mk(&RegexAst::Or(vec![RegexAst::EmptyString, marked]));
        Matcher(
            root.and_then(|root| builder.into_regex_limited(root, FUEL))
                .ok(),
        )
    }
}

pub struct Matcher(Option<Regex>);

impl Matcher {
    /// `None` once the work on all texts so far is over `fuel`.
    pub fn matches(&mut self, text: &str, fuel: usize) -> Option<bool> {
        let regex = self.0.as_mut()?;
        let mut state = regex.initial_state();
        for byte in [0].into_iter().chain(text.bytes()) {
            state = regex.transition(state, byte);
            if regex.cost() > fuel as u64 {
                return None;
            }
        }
        Some(regex.is_accepting(state))
    }

    pub fn fuel_spent(&self) -> usize {
        self.0.as_ref().map_or(0, |regex| regex.cost() as usize)
    }
}
