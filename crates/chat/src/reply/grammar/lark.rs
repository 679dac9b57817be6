//! Writes grammars in llguidance's Lark.
//!
//! Its lexer is greedy and never goes back. So free text and the marker that ends it are one terminal, and a
//! literal is written whole, never in parts that another literal could run past.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::{Value, json};

use crate::reply::schema::Schema;

/// Any text.
pub const ANY: &str = "/(?s:.*)/";
const NOTHING: &str = r"/[^\s\S]/";
/// Optional white space. It is bounded, as small models would otherwise write nothing else.
pub const SPACE: &str = r"/[ \n]{1,4}/?";
const JSON_SPACE: &str = r"[ ]|\n[ \t]{0,24}";

const MAX_BYTES: usize = 8 << 20;
/// llguidance's rules take one parameter of 64 bits.
pub const MAX_TRACKED_MEMBERS: usize = 64;

/// Why a schema has no grammar.
pub type Built<T> = Result<T, String>;

pub struct Member {
    pub expression: String,
    pub is_required: bool,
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

/// The texts that do not contain `marker`, whose first character must not recur in it. With a negation,
/// llguidance would search every length of a bounded string to learn that the marker ends it.
fn lacking(marker: &str) -> String {
    let chars: Vec<String> = marker.chars().map(|c| format!("\\x{{{:x}}}", u32::from(c))).collect();
    let [first, middle @ .., last] = &chars[..] else { return ANY.into() };
    let strays = |expected: &str| format!("[^{first}{expected}][^{first}]*");
    let after_first = middle
        .iter()
        .rev()
        .fold(format!("({})?", strays(last)), |rest, c| format!("({c}{rest}|{})?", strays(c)));
    format!("/[^{first}]*({first}{after_first})*/")
}

/// llguidance refuses a repetition whose upper bound is zero.
pub fn repeated(expression: &str, least: usize, most: Option<usize>) -> String {
    match most {
        Some(0) => quote(""),
        Some(most) => format!("({expression}){{{least},{most}}}"),
        None => format!("({expression}){{{least},}}"),
    }
}

impl<'a> Lark<'a> {
    pub fn new(controls: &'a [(&'static str, u32)]) -> Self {
        Self { controls, text: String::new(), names: HashMap::new(), count: 0 }
    }

    pub fn finish(self, start: &str) -> String {
        format!("start: {start}\n{}", self.text)
    }

    /// Has the rule `first` compiled before the rest, by naming it in a branch that is never taken. Once
    /// llguidance has met a budget, each further schema takes one of its 256 classes of terminals.
    pub fn finish_after(self, first: &str, start: &str) -> String {
        self.finish(&format!("{NOTHING} {first} | {start}"))
    }

    pub fn check_size(&self) -> Built<()> {
        if self.text.len() > MAX_BYTES { Err("is too large to enforce".into()) } else { Ok(()) }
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

    pub fn terminal(&mut self, body: &str) -> String {
        self.named(true, body)
    }

    fn named(&mut self, is_terminal: bool, body: &str) -> String {
        let key = format!("{is_terminal}{body}");
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let name = if is_terminal { self.reserve().to_uppercase() } else { self.reserve() };
        self.define(&name, body);
        self.names.insert(key, name.clone());
        name
    }

    /// Exactly `text`, with the markers in it as control tokens where the vocabulary has them.
    pub fn literal(&self, mut text: &str) -> String {
        let mut parts = Vec::new();
        let first = |text: &str| {
            self.controls.iter().filter_map(|&(marker, id)| Some((text.find(marker)?, marker, id))).min()
        };
        while let Some((offset, marker, id)) = first(text) {
            parts.extend((offset > 0).then(|| quote(&text[..offset])));
            parts.push(format!("<[{id}]>"));
            text = &text[offset + marker.len()..];
        }
        parts.extend((!text.is_empty() || parts.is_empty()).then(|| quote(text)));
        parts.join(" ")
    }

    /// A terminal for the texts of `base` that spell none of `markers`.
    pub fn without(&mut self, base: &str, markers: &[&str]) -> String {
        if markers.is_empty() {
            return self.terminal(base);
        }
        let limits = markers.iter().map(|marker| lacking(marker));
        let base = (base != ANY).then(|| format!("({base})"));
        self.terminal(&base.into_iter().chain(limits).collect::<Vec<_>>().join(" & "))
    }

    /// The terminal `text`, which must not spell `marker`, and then the marker.
    pub fn through(&mut self, text: &str, marker: &str) -> String {
        match self.controls.iter().find(|(control, _)| *control == marker) {
            Some((_, id)) => format!("{text} <[{id}]>"),
            None => self.terminal(&format!("{text} {}", quote(marker))),
        }
    }

    /// For each of `ends`, a text that spells none of `markers` and then that end, which is forced after
    /// `budget` tokens.
    pub fn through_within(&mut self, markers: &[&str], ends: &[&str], budget: Option<usize>) -> Vec<String> {
        let through = |end: &&str| match budget {
            Some(budget) => self.rule(&format!("%lark {{\n{}}}", self.budgeted(markers, end, budget))),
            None => {
                let text = self.without(ANY, markers);
                self.through(&text, end)
            }
        };
        ends.iter().map(through).collect()
    }

    /// A grammar of its own, so that it can be compiled last: see [`finish_after`](Self::finish_after).
    fn budgeted(&self, markers: &[&str], end: &str, budget: usize) -> String {
        let mut inner = Self::new(self.controls);
        let text = inner.without(ANY, markers);
        let mut limited = |body: &str| {
            let name = inner.reserve();
            inner.define(&format!("{name}[max_tokens={}]", budget.clamp(1, i32::MAX as usize)), body);
            name
        };
        // At the limit the lexer settles on the terminal that the grammar mentions first: the one left open.
        let mut options = vec![format!("{} {}", limited(&text), self.literal(end))];
        if self.controls.iter().all(|&(control, _)| control != end) {
            options.push(limited(&format!("{text} {}", quote(end))));
        }
        inner.finish(&either(options))
    }

    /// JSON that fits `part` of `schema`.
    pub fn json(&mut self, schema: &Schema, part: &Value) -> Built<String> {
        self.check_size()?;
        let mut json = schema.standalone(part);
        let options =
            json!({"whitespace_pattern": JSON_SPACE, "coerce_one_of": true, "lenient": schema.is_lenient});
        json.insert("x-guidance".into(), options);
        Ok(self.rule(&format!("%json {}", Value::from(json))))
    }

    /// Members in any order, each at most once, with any number of `extra` ones among them.
    pub fn any_order(
        &mut self,
        mut members: Vec<Member>,
        extra: Option<String>,
        separator: &str,
    ) -> Built<String> {
        members.sort_by_key(|member| !member.is_required);
        let required = members.iter().filter(|member| member.is_required).count();
        if required > MAX_TRACKED_MEMBERS {
            return Err(format!(
                "has {required} required properties; this model's format allows {MAX_TRACKED_MEMBERS}"
            ));
        }
        let untracked = members.split_off(members.len().min(MAX_TRACKED_MEMBERS));
        let free: Vec<String> = untracked.into_iter().map(|member| member.expression).chain(extra).collect();
        if members.is_empty() {
            let free = free.first().map(|member| format!("({member} ({separator} {member})*)?"));
            return Ok(free.unwrap_or_else(|| quote("")));
        }

        // The parameter has a bit for each member that has been written.
        let more = self.reserve();
        let mut first = Vec::from_iter((required == 0).then(|| quote("")));
        let mut next =
            vec![if required == 0 { quote("") } else { format!("\"\" %if is_ones([0:{required}])") }];
        for (bit, Member { expression, .. }) in members.iter().enumerate() {
            first.push(format!("{expression} {more}::{:#x}", 1u64 << bit));
            next.push(format!("{separator} {expression} {more}::set_bit({bit}) %if bit_clear({bit})"));
        }
        for expression in &free {
            first.push(format!("{expression} {more}::0x0"));
            next.push(format!("{separator} {expression} {more}::_"));
        }
        self.define(&format!("{more}::_"), &next.join(" | "));
        Ok(self.rule(&first.join(" | ")))
    }
}
