//! Writes grammars in llguidance's Lark.
//!
//! Its lexer is greedy and never goes back. So free text and the marker that ends it are one
//! terminal, and a literal is written whole, never in parts that another literal could run past.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::Value;

use crate::reply::schema::RegularLanguage;

/// Any text.
pub const ANY: &str = "/(?s:.*)/";
const NOTHING: &str = r"/[^\s\S]/";
/// Optional white space. It is bounded, as small models would otherwise write nothing else.
pub const SPACE: &str = r"/[ \n]{1,4}/?";
/// Any bytes. Under a negation the lexer knows at once that nothing is left, which it does not for
/// [`ANY`].
pub const BYTES: &str = r"(~/[^\s\S]/)";
/// Stands for a [parametric](Lark::parametric) rule within its own body. [`quote`] never gives this
/// character.
pub const SELF_RULE: &str = "\u{1}";

const MAX_BYTES: usize = 8 << 20;
/// llguidance has room for about this many rules of a schema, and takes seconds to find that there
/// are more.
const MAX_RULES: usize = 24_000;

/// The error says why a schema has no grammar.
pub type BuildResult<T> = Result<T, String>;

/// A limit on reasoning.
#[derive(Clone, Copy)]
pub struct ReasoningBudget<'a> {
    pub tokens: usize,
    /// Forced at the end of the reasoning when the tokens run out.
    pub message: &'a str,
}

/// A part of a [sequence](Lark::sequence).
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// A format's own text, which has control tokens in it where the vocabulary has them.
    Marker(&'a str),
    /// Text that is never a control token.
    Text(&'a str),
    /// An expression for use in a terminal, or nothing.
    Pattern(&'a str),
}

pub struct Lark<'a> {
    controls: &'a [(&'static str, u32)],
    text: String,
    /// Equal definitions share a name.
    names: HashMap<String, String>,
    count: usize,
}

pub fn quote(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub fn either(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}

/// For use in a terminal.
pub fn lexeme(regular: &RegularLanguage) -> String {
    let joined = |parts: &[RegularLanguage], separator| match parts {
        [] => NOTHING.into(),
        [only] => lexeme(only),
        _ => format!(
            "({})",
            parts.iter().map(lexeme).collect::<Vec<_>>().join(separator)
        ),
    };
    match regular {
        RegularLanguage::Regex(regex) => format!("/{regex}/"),
        RegularLanguage::Literal(text) => quote(text),
        RegularLanguage::Sequence(parts) => joined(parts, " "),
        RegularLanguage::Or(parts) => joined(parts, " | "),
        RegularLanguage::And(parts) => joined(parts, " & "),
        RegularLanguage::Not(inner) => format!("~({})", lexeme(inner)),
    }
}

/// The texts with a match of `expression` in them, to be negated.
pub fn containing(expression: &str) -> String {
    format!("({BYTES} {expression} {BYTES})")
}

/// The texts that do not contain `marker`.
fn lacking(marker: &str) -> String {
    if marker.starts_with(|first| marker.matches(first).count() > 1) {
        return format!("({ANY} & ~{})", containing(&quote(marker)));
    }
    let chars: Vec<String> = marker
        .chars()
        .map(|c| format!("\\x{{{:x}}}", u32::from(c)))
        .collect();
    let [first, middle @ .., last] = &chars[..] else {
        return ANY.into();
    };
    let mismatch = |expected: &str| format!("[^{first}{expected}][^{first}]*");
    let after_first = middle
        .iter()
        .rev()
        .fold(format!("({})?", mismatch(last)), |rest, c| {
            format!("({c}{rest}|{})?", mismatch(c))
        });
    format!("/[^{first}]*({first}{after_first})*/")
}

/// llguidance refuses a repetition whose upper bound is zero.
pub fn repeated(expression: &str, min: usize, max: Option<usize>) -> String {
    match max {
        Some(0) => quote(""),
        Some(max) => format!("({expression}){{{min},{max}}}"),
        None => format!("({expression}){{{min},}}"),
    }
}

impl<'a> Lark<'a> {
    pub fn new(controls: &'a [(&'static str, u32)]) -> Self {
        Self {
            controls,
            text: String::new(),
            names: HashMap::new(),
            count: 0,
        }
    }

    pub fn finish(self, start: &str) -> String {
        format!("start: {start}\n{}", self.text)
    }

    /// Has the rule `first` compiled before the rest, by naming it in a branch that is never taken.
    /// Once llguidance has met a budget, each further schema takes one of its 256 classes of
    /// terminals.
    pub fn finish_after(self, first: &str, start: &str) -> String {
        self.finish(&format!("{NOTHING} {first} | {start}"))
    }

    pub fn check_size(&self) -> BuildResult<()> {
        if self.text.len() > MAX_BYTES {
            Err("is too large to enforce".into())
        } else {
            Ok(())
        }
    }

    pub fn check_symbols(&self) -> BuildResult<()> {
        if self.count > MAX_RULES {
            return Err(format!(
                "brings the request to over {MAX_RULES} different properties and values"
            ));
        }
        self.check_size()
    }

    /// A name for a rule that is to be [defined](Self::define) later.
    pub fn reserve(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let _ = writeln!(self.text, "{name}: {body}");
    }

    pub fn rule(&mut self, body: &str) -> String {
        self.named(false, body)
    }

    /// A rule whose parameter starts at zero.
    pub fn parametric(&mut self, body: &str) -> String {
        let name = self.names.get(body).cloned().unwrap_or_else(|| {
            let name = self.reserve();
            self.define(
                &format!("{name}::_"),
                &body.replace(SELF_RULE, &format!("{name}_next")),
            );
            // llguidance panics if a rule passes itself a constant. The condition keeps this step
            // from being inlined.
            self.define(
                &format!("{name}_next::_"),
                &format!("{name}::_ %if ge(_, 0)"),
            );
            self.names.insert(body.into(), name.clone());
            name
        });
        self.rule(&format!("{name}::0"))
    }

    pub fn terminal(&mut self, body: &str) -> String {
        self.named(true, body)
    }

    fn named(&mut self, is_terminal: bool, body: &str) -> String {
        let key = format!("{is_terminal}{body}");
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let name = if is_terminal {
            self.reserve().to_uppercase()
        } else {
            self.reserve()
        };
        self.define(&name, body);
        self.names.insert(key, name.clone());
        name
    }

    /// Exactly `text`, with the markers in it as control tokens where the vocabulary has them.
    pub fn literal(&self, mut text: &str) -> String {
        let mut parts = Vec::new();
        while let Some((offset, marker, id)) = self.first_control(text) {
            parts.extend((offset > 0).then(|| quote(&text[..offset])));
            parts.push(format!("<[{id}]>"));
            text = &text[offset + marker.len()..];
        }
        parts.extend((!text.is_empty() || parts.is_empty()).then(|| quote(text)));
        parts.join(" ")
    }

    /// Its offset in `text`, its own text, and its id.
    fn first_control(&self, text: &str) -> Option<(usize, &'static str, u32)> {
        let controls = self.controls.iter();
        controls
            .filter_map(|&(marker, id)| Some((text.find(marker)?, marker, id)))
            .min()
    }

    /// The pieces in order. All that is between two control tokens becomes one terminal.
    pub fn sequence(&mut self, pieces: &[Piece<'_>]) -> String {
        let (mut parts, mut run) = (Vec::new(), Vec::new());
        for &piece in pieces {
            let Piece::Marker(mut text) = piece else {
                run.push(piece);
                continue;
            };
            while let Some((offset, marker, id)) = self.first_control(text) {
                run.push(Piece::Text(&text[..offset]));
                parts.extend(self.one_terminal(std::mem::take(&mut run)));
                parts.push(format!("<[{id}]>"));
                text = &text[offset + marker.len()..];
            }
            run.push(Piece::Text(text));
        }
        parts.extend(self.one_terminal(run));
        parts.join(" ")
    }

    fn one_terminal(&mut self, mut run: Vec<Piece<'_>>) -> Option<String> {
        use Piece::{Marker, Pattern, Text};
        run.retain(|(Marker(text) | Text(text) | Pattern(text))| !text.is_empty());
        let texts = run.iter().map(|piece| match *piece {
            Marker(text) | Text(text) => Some(text),
            Pattern(_) => None,
        });
        if let Some(text) = texts.collect::<Option<String>>() {
            return (!text.is_empty()).then(|| quote(&text));
        }
        let expressions = run.iter().map(|piece| match *piece {
            Marker(text) | Text(text) => quote(text),
            Pattern(expression) => expression.into(),
        });
        let body = Vec::from_iter(expressions).join(" ");
        let is_name = body.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Some(if is_name { body } else { self.terminal(&body) })
    }

    /// A terminal for the texts of `base` that contain none of `markers`.
    pub fn without(&mut self, base: &str, markers: &[&str]) -> String {
        if markers.is_empty() {
            return self.terminal(base);
        }
        let limits = markers.iter().map(|marker| lacking(marker));
        let base = (base != ANY).then(|| format!("({base})"));
        self.terminal(
            &base
                .into_iter()
                .chain(limits)
                .collect::<Vec<_>>()
                .join(" & "),
        )
    }

    /// The terminal `text`, which must not contain `marker`, and then the marker.
    pub fn through(&mut self, text: &str, marker: &str) -> String {
        self.sequence(&[Piece::Pattern(text), Piece::Marker(marker)])
    }

    /// A text that contains none of `markers`, and then `end`, which is forced when the budget runs
    /// out.
    pub fn through_within(
        &mut self,
        markers: &[&str],
        end: &str,
        budget: Option<ReasoningBudget<'_>>,
    ) -> String {
        match budget {
            Some(budget) => self.rule(&format!(
                "%lark {{\n{}}}",
                self.budgeted(markers, end, budget)
            )),
            None => {
                let text = self.without(ANY, markers);
                self.through(&text, end)
            }
        }
    }

    /// A grammar of its own, so that it can be compiled last: see
    /// [`finish_after`](Self::finish_after).
    fn budgeted(&self, markers: &[&str], end: &str, budget: ReasoningBudget<'_>) -> String {
        let mut inner = Self::new(self.controls);
        let text = inner.without(ANY, markers);
        let mut limited = |body: &str| {
            let name = inner.reserve();
            inner.define(
                &format!(
                    "{name}[max_tokens={}]",
                    budget.tokens.clamp(1, i32::MAX as usize)
                ),
                body,
            );
            name
        };
        // At the limit the lexer settles on the terminal that the grammar mentions first, even
        // unfinished. So the message follows one that no model would finish.
        let mut options = Vec::new();
        if !budget.message.is_empty() {
            let endless = limited(&format!(r"{text} /\x00{{64}}/"));
            options.push(format!(
                "{endless} {} {}",
                quote(budget.message),
                self.literal(end)
            ));
        }
        options.push(format!("{} {}", limited(&text), self.literal(end)));
        if self.controls.iter().all(|&(control, _)| control != end) {
            options.push(limited(&format!("{text} {}", quote(end))));
        }
        inner.finish(&either(options))
    }
}
