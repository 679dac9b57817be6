//! Reasoning effort levels. Clients may ask for any level; a template knows a few, and raises an
//! error on the others or ignores them.

use serde_json::{Map, Value};

/// The names under which templates take an effort. Requests use the first.
pub const VARIABLES: [&str; 3] = ["reasoning_effort", "thinking_effort", "reasoning_strength"];
pub const SWITCHES: [&str; 2] = ["enable_thinking", "thinking"];
pub const NONE: &str = "none";

const SCALE: [&str; 7] = ["minimal", "low", "medium", "high", "xhigh", "max", "ultra"];
const LOW: usize = 1;
const MEDIUM: usize = 2;
const UNKNOWN_EFFORT: &str = "unheard-of";

#[derive(Clone, Debug, Default)]
pub struct EffortLevels {
    /// Ascending indices into `SCALE`. Empty if the template takes any effort, or has no use for
    /// one.
    levels: Vec<usize>,
    /// The template prints whatever it is given.
    echoes: bool,
    /// The effort that turns reasoning off.
    pub off: Option<&'static str>,
    /// An effort counts only with reasoning on, and the template has it off by default.
    pub needs_switch: bool,
    /// The template has reasoning off until it is given an effort, and no switch for it.
    needs_effort: bool,
}

impl EffortLevels {
    /// `render` gives the prompt for a question with those variables, unless the template raises.
    /// `trained` are the efforts that the model is known to have.
    pub fn probe(
        source: &str,
        trained: &[&str],
        render: impl Fn(Map<String, Value>) -> Option<String>,
    ) -> Self {
        if !VARIABLES.iter().any(|name| source.contains(name)) {
            return Self::default();
        }
        let with = |effort: &str, switches: &[&str]| {
            let efforts = VARIABLES.map(|name| (name.into(), effort.into()));
            render(
                efforts
                    .into_iter()
                    .chain(switches.iter().map(|&name| (name.into(), true.into())))
                    .collect(),
            )
        };
        let fallback = with(UNKNOWN_EFFORT, &SWITCHES);
        let echoes = fallback
            .as_ref()
            .is_some_and(|text| text.contains(UNKNOWN_EFFORT));
        let is_quoted = |name: &str| {
            ["'", "\""]
                .iter()
                .any(|quote| source.contains(&[quote, name, quote].concat()))
        };
        let is_distinct = |name: &str| {
            let text = with(name, &SWITCHES);
            text.is_some()
                && if echoes {
                    is_quoted(name)
                } else {
                    text != fallback
                }
        };

        let mut levels: Vec<usize> = (0..SCALE.len())
            .filter(|&level| is_distinct(SCALE[level]))
            .collect();
        if echoes {
            // Only the model's training says which words mean anything.
            levels.retain(|_| !trained.is_empty());
            levels.extend((0..SCALE.len()).filter(|&level| trained.contains(&SCALE[level])));
        } else if let (Some(&lowest), Some(&highest), Some(_)) =
            (levels.first(), levels.last(), &fallback)
        {
            // What the template does with an effort that it does not know is a level too.
            let is_fallback = |&level: &usize| {
                is_quoted(SCALE[level]) && with(SCALE[level], &SWITCHES) == fallback
            };
            let named: Vec<usize> = (0..SCALE.len()).filter(is_fallback).collect();
            let is_unnamed = named.is_empty() && (lowest > MEDIUM || highest < MEDIUM);
            levels.extend(named.into_iter().chain(is_unnamed.then_some(MEDIUM)));
        }
        levels.sort_unstable();
        levels.dedup();

        let needs_switch = levels
            .first()
            .zip(levels.last())
            .is_some_and(|(&lowest, &highest)| {
                let differ =
                    |switches| with(SCALE[lowest], switches) != with(SCALE[highest], switches);
                differ(&SWITCHES) && !differ(&[])
            });
        let off = [NONE, "no_think"]
            .into_iter()
            .find(|name| is_distinct(name));
        let switched_on = SWITCHES.map(|name| (name.into(), true.into()));
        let needs_effort = off
            .is_some_and(|off| with(off, &SWITCHES) == render(switched_on.into_iter().collect()));
        Self {
            levels,
            echoes,
            off,
            needs_switch,
            needs_effort,
        }
    }

    /// The effort that turns reasoning on, if nothing else does.
    pub fn on(&self) -> Option<&'static str> {
        self.nearest(SCALE[MEDIUM]).filter(|_| self.needs_effort)
    }

    /// The template's effort nearest to `wanted`, and the higher of two that are equally near.
    /// `None` if there is nothing to choose from, or if `wanted` is not on the scale.
    pub fn nearest(&self, wanted: &str) -> Option<&'static str> {
        if wanted == NONE && self.echoes {
            return Some(SCALE[LOW]);
        }
        let index = SCALE
            .iter()
            .position(|level| level.eq_ignore_ascii_case(wanted));
        let index = index.or((wanted == NONE).then_some(0))?;
        self.levels
            .iter()
            .rev()
            .min_by_key(|level| level.abs_diff(index))
            .map(|&level| SCALE[level])
    }
}
