//! Sets of strings.

use std::sync::Arc;

use serde_json::Value;

use super::pattern::Pattern;
use super::regular::RegularLanguage;
use super::{Count, Literals};

/// One character within a JSON string, escaped in the one way that [`Pattern::escaped`] uses.
const ESCAPED: &str = r#"(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00(?:0[0-7bef]|1[0-9a-f]))"#;
/// The same, escaped in any way that JSON allows.
const ANY_ESCAPE: &str = concat!(
    r#"(?:[^"\\\x00-\x1f]|\\["\\\/bfnrt]|\\u(?:[0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}"#,
    r"|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))"
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Strings {
    pub length: Count,
    pub patterns: Vec<Arc<Pattern>>,
    pub except: Vec<Strings>,
    pub except_literals: Vec<Literals>,
}

impl Strings {
    pub fn matching(pattern: Arc<Pattern>) -> Self {
        Self {
            patterns: vec![pattern],
            ..Self::default()
        }
    }

    pub fn is_any(&self) -> bool {
        self.length == Count::default() && self.has_only_length_bounds()
    }

    pub fn has_only_length_bounds(&self) -> bool {
        self.patterns.is_empty() && self.except.is_empty() && self.except_literals.is_empty()
    }

    pub fn intersect(&mut self, other: &Self) {
        self.length.intersect(other.length);
        self.patterns.extend_from_slice(&other.patterns);
        self.except.extend_from_slice(&other.except);
        self.except_literals
            .extend_from_slice(&other.except_literals);
    }

    /// In units of work.
    pub fn size(&self) -> usize {
        let patterns = self
            .patterns
            .iter()
            .map(|pattern| 1 + pattern.escaped.len() / 32);
        let literals = self.except_literals.iter().map(Literals::size);
        patterns
            .chain(literals)
            .chain(self.except.iter().map(|other| 4 + other.size()))
            .sum()
    }

    /// The strings as they are, or escaped as between JSON's quotes.
    pub fn regular(&self, in_json: bool) -> RegularLanguage {
        let character = if self.has_only_length_bounds() {
            ANY_ESCAPE
        } else {
            ESCAPED
        };
        self.encoded(if in_json { character } else { "(?s:.)" }, in_json)
    }

    fn encoded(&self, character: &str, in_json: bool) -> RegularLanguage {
        let mut parts = Vec::new();
        if self.length != Count::default() || self.patterns.is_empty() {
            let max = self
                .length
                .max
                .map(|max| max.to_string())
                .unwrap_or_default();
            parts.push(RegularLanguage::regex(format!(
                "{character}{{{},{max}}}",
                self.length.min
            )));
        }
        let regex = |pattern: &Arc<Pattern>| {
            RegularLanguage::regex(if in_json {
                &pattern.escaped
            } else {
                &pattern.raw
            })
        };
        parts.extend(self.patterns.iter().map(regex));
        parts.extend(
            self.except
                .iter()
                .map(|other| other.encoded(character, in_json).complement()),
        );
        let literal = |text: String| match in_json {
            true => Value::from(text)
                .to_string()
                .strip_prefix('"')?
                .strip_suffix('"')
                .map(String::from),
            false => Some(text),
        };
        let literals = self
            .except_literals
            .iter()
            .flat_map(Literals::strings)
            .filter_map(literal);
        let literals: Vec<_> = literals.map(RegularLanguage::Literal).collect();
        parts.extend((!literals.is_empty()).then(|| RegularLanguage::Or(literals).complement()));
        RegularLanguage::And(parts)
    }
}

/// The pattern for a `format` that is enforced.
pub fn format_pattern(format: &str) -> Option<String> {
    const DAYS: &str =
        r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31";
    const BY_FOUR: &str = "(0[48]|[2468][048]|[13579][26])";
    const TIME: &str =
        r"([01]\d|2[0-3])(:[0-5]\d){2}(\.\d{1,9})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)";
    const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
    const LABEL: &str = r"[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?";
    const GROUP: &str = r"[\da-fA-F]{1,4}";
    let date = format!(r"(\d{{4}}-({DAYS})|(\d\d{BY_FOUR}|{BY_FOUR}00)-02-29)");
    let ipv4 = format!(r"{OCTET}(\.{OCTET}){{3}}");
    let host = format!(r"{LABEL}(\.{LABEL})*");
    let ipv6 = || {
        let groups = |max: usize| match max {
            0 => String::new(),
            _ => format!("({GROUP}(:{GROUP}){{0,{}}})?", max - 1),
        };
        let short = (0..=7).map(|before| format!("|{}::{}", groups(before), groups(7 - before)));
        format!(
            "(({GROUP}:){{7}}{GROUP}|::([fF]{{4}}:)?{ipv4}{})",
            short.collect::<String>()
        )
    };
    let body = match format {
        "date" => date,
        "time" => TIME.into(),
        "date-time" => format!("{date}[Tt]{TIME}"),
        "duration" => {
            let unit = |units: &str| {
                units
                    .chars()
                    .rev()
                    .fold((String::new(), Vec::new()), |(rest, mut starts), unit| {
                        let from_here = format!(r"\d{{1,9}}{unit}{rest}");
                        starts.push(from_here.clone());
                        (format!("({from_here})?"), starts)
                    })
            };
            let (days, time) = (unit("YMD").1.join("|"), unit("HMS").1.join("|"));
            format!(r"P(({days})(T({time}))?|T({time})|\d{{1,9}}W)")
        }
        "uuid" => r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}".into(),
        "email" => format!(r"{0}(\.{0})*@{host}", r"[\w!#$%&'*+/=?^`{|}~-]+"),
        "hostname" => host,
        "ipv4" => ipv4,
        "ipv6" => ipv6(),
        "uri" => {
            let with = |more: &str| format!(r"([\w.~!$&'()*+,;={more}-]|%[\da-fA-F]{{2}})");
            let (name, user, path, tail) = (with(""), with(":"), with(":@/"), with(":@/?"));
            let authority = format!(
                r"//({user}*@)?(\[{}\]|{name}*)(:\d{{0,5}})?(/{path}*)?",
                ipv6()
            );
            format!(
                r"[a-zA-Z][a-zA-Z\d+.-]*:({authority}|/?({}{path}*)?)(\?{tail}*)?(#{tail}*)?",
                with(":@")
            )
        }
        _ => return None,
    };
    Some(format!("^({body})$"))
}
