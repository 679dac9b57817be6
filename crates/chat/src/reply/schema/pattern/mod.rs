//! A schema's `pattern`, as regular expressions in Rust's syntax that match whole strings.

mod parse;

use std::fmt::Write;
use std::rc::Rc;

use regex_syntax::hir::ClassUnicode;

/// Of the characters and ranges in a pattern, once its anchors are resolved.
const MAX_SIZE: usize = 50_000;
/// Of the product of nested counts, each of which multiplies the lexer's states.
const MAX_REPEATS: u64 = 100_000;
const MAX_DEPTH: usize = 72;
const TOO_LARGE: Problem = Problem::Unsupported("it is too large");

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Problem {
    #[error("is not valid: {0}")]
    Invalid(&'static str),
    #[error("cannot be enforced: {0}")]
    Unsupported(&'static str),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub raw: String,
    /// For the text between the quotes of a JSON string, with each character escaped as serde_json
    /// does.
    pub escaped: String,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, Problem> {
        if source.len() > 4 * MAX_SIZE {
            return Err(TOO_LARGE);
        }
        let anything = Tree::repeat(Tree::class(parse::class(&[], true)), 0, None);
        let searches =
            parse::parse(source)?
                .0
                .into_iter()
                .enumerate()
                .filter_map(|(anchors, tree)| {
                    let margin = |anchor| (anchors & anchor == 0).then(|| anything.clone());
                    let parts = [
                        margin(Variants::AT_START),
                        Some(tree?),
                        margin(Variants::AT_END),
                    ];
                    Some(Tree::sequence(parts.into_iter().flatten().collect()))
                });
        let tree =
            Tree::choice(searches.collect()).unwrap_or_else(|| Tree::class(ClassUnicode::empty()));
        let [raw, escaped] = [false, true].map(|in_json| {
            let mut regex = String::new();
            tree.write(&mut regex, in_json);
            regex
        });
        Ok(Self { raw, escaped })
    }

    /// If so, some string matches it.
    pub fn has_no_empty_class(&self) -> bool {
        !self.raw.contains(r"[^\s\S]")
    }
}

/// Takes the look-aheads off the start of a pattern such as `^(?=a)(?!b)c`. A string matches it if
/// it matches each of the patterns that come with `true`, and none of the others.
pub fn split_look_aheads(source: &str) -> Option<Vec<(String, bool)>> {
    let (mut rest, mut parts) = (source.strip_prefix('^')?, Vec::new());
    while let Some(inside) = rest.strip_prefix("(?=").or(rest.strip_prefix("(?!")) {
        let end = find_outside_groups(inside, b')')?;
        parts.push((format!("^(?:{})", &inside[..end]), rest.starts_with("(?=")));
        rest = &inside[end + 1..];
    }
    let always_hold =
        !rest.starts_with(['*', '+', '?', '{']) && find_outside_groups(rest, b'|').is_none();
    parts.push((format!("^{rest}"), true));
    always_hold.then_some(parts)
}

/// The first `sign` that is not escaped, and is in no group or class.
fn find_outside_groups(source: &str, sign: u8) -> Option<usize> {
    let (mut depth, mut is_in_class, mut is_escaped) = (0isize, false, false);
    source.bytes().position(|byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            _ if is_in_class => is_in_class = byte != b']',
            _ if byte == sign && depth == 0 => return true,
            b'[' => is_in_class = true,
            b'(' => depth += 1,
            b')' => depth -= 1,
            _ => {}
        }
        false
    })
}

enum Kind {
    Class(ClassUnicode),
    Sequence(Vec<Rc<Tree>>),
    Choice(Vec<Rc<Tree>>),
    Repeat(Rc<Tree>, u32, Option<u32>),
}

/// An expression without anchors.
struct Tree {
    kind: Kind,
    matches_empty: bool,
    size: usize,
    depth: usize,
    repeats: u64,
}

impl Tree {
    fn class(class: ClassUnicode) -> Rc<Self> {
        let size = class.ranges().len().max(1);
        Rc::new(Self {
            kind: Kind::Class(class),
            matches_empty: false,
            size,
            depth: 0,
            repeats: 1,
        })
    }

    fn joined(
        parts: Vec<Rc<Self>>,
        matches_empty: bool,
        kind: fn(Vec<Rc<Self>>) -> Kind,
    ) -> Rc<Self> {
        if let [only] = &parts[..] {
            return only.clone();
        }
        let size = parts
            .iter()
            .fold(1usize, |size, part| size.saturating_add(part.size));
        let depth = parts.iter().map(|part| part.depth + 1).max().unwrap_or(0);
        let repeats = parts.iter().map(|part| part.repeats).max().unwrap_or(1);
        Rc::new(Self {
            kind: kind(parts),
            matches_empty,
            size,
            depth,
            repeats,
        })
    }

    fn sequence(parts: Vec<Rc<Self>>) -> Rc<Self> {
        let matches_empty = parts.iter().all(|part| part.matches_empty);
        Self::joined(parts, matches_empty, Kind::Sequence)
    }

    fn choice(parts: Vec<Rc<Self>>) -> Option<Rc<Self>> {
        let matches_empty = parts.iter().any(|part| part.matches_empty);
        (!parts.is_empty()).then(|| Self::joined(parts, matches_empty, Kind::Choice))
    }

    fn repeat(item: Rc<Self>, min: u32, max: Option<u32>) -> Rc<Self> {
        // The upper bound of a lone class costs nothing until a reply nears it.
        let most_counted = max.map(|max| {
            if item.depth == 0 {
                max.min(MAX_REPEATS as u32)
            } else {
                max
            }
        });
        Rc::new(Self {
            matches_empty: min == 0 || item.matches_empty,
            size: item.size.saturating_add(1),
            depth: item.depth + 1,
            repeats: item
                .repeats
                .saturating_mul(most_counted.unwrap_or(0).max(min).max(1).into()),
            kind: Kind::Repeat(item, min, max.filter(|&max| max <= i32::MAX as u32)),
        })
    }

    fn write(&self, regex: &mut String, in_json: bool) {
        let mut group = |parts: &[Rc<Self>], separator| {
            regex.push_str("(?:");
            for (index, part) in parts.iter().enumerate() {
                regex.push_str(if index == 0 { "" } else { separator });
                part.write(regex, in_json);
            }
            regex.push(')');
        };
        match &self.kind {
            Kind::Sequence(parts) => group(parts, ""),
            Kind::Choice(parts) => group(parts, "|"),
            Kind::Repeat(item, min, max) => {
                group(std::slice::from_ref(item), "");
                let _ = write!(
                    regex,
                    "{{{min},{}}}",
                    max.map(|max| max.to_string()).unwrap_or_default()
                );
            }
            Kind::Class(class) if in_json => write_escaped(class, regex),
            Kind::Class(class) => write_class(class, regex),
        }
    }
}

fn write_class(class: &ClassUnicode, regex: &mut String) {
    let spell = |c: char| match c.is_ascii_alphanumeric() {
        true => c.to_string(),
        false => format!("\\x{{{:x}}}", u32::from(c)),
    };
    regex.push_str(if class.ranges().is_empty() {
        r"[^\s\S"
    } else {
        "["
    });
    for range in class.ranges() {
        regex.push_str(&spell(range.start()));
        if range.end() > range.start() {
            regex.extend(["-", &spell(range.end())]);
        }
    }
    regex.push(']');
}

fn write_escaped(class: &ClassUnicode, regex: &mut String) {
    let mut special = parse::class(&[('\0', '\x1f'), ('"', '"'), ('\\', '\\')], false);
    special.intersect(class);
    let mut plain = class.clone();
    plain.difference(&special);
    // Each escape is one of these prefixes and one more character.
    let mut endings = [r"\\", r"\\u000", r"\\u001"].map(|prefix| (prefix, String::new()));
    for c in special.iter().flat_map(|range| range.start()..=range.end()) {
        let quoted = serde_json::Value::from(c.to_string()).to_string();
        let position = if quoted.starts_with("\"\\u") {
            1 + c as usize / 16
        } else {
            0
        };
        endings[position].1 += &regex_syntax::escape(&quoted[quoted.len() - 2..quoted.len() - 1]);
    }
    regex.push_str("(?:");
    write_class(&plain, regex);
    for (prefix, last) in endings.iter().filter(|(_, last)| !last.is_empty()) {
        let _ = write!(regex, "|{prefix}[{last}]");
    }
    regex.push(')');
}

/// The matches of an expression, sorted by the anchors that they pass through. The index has a bit
/// for each.
#[derive(Clone, Default)]
struct Variants([Option<Rc<Tree>>; 4]);

impl Variants {
    const AT_START: usize = 1;
    const AT_END: usize = 2;

    fn plain(tree: Rc<Tree>) -> Self {
        Self([Some(tree), None, None, None])
    }

    fn anchor(anchors: usize) -> Self {
        Self(std::array::from_fn(|index| {
            (index == anchors).then(|| Tree::sequence(Vec::new()))
        }))
    }

    fn as_plain(&self) -> Option<&Rc<Tree>> {
        self.0[0]
            .as_ref()
            .filter(|_| self.0[1..].iter().all(Option::is_none))
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &Rc<Tree>)> {
        self.0
            .iter()
            .enumerate()
            .filter_map(|(anchors, tree)| Some((anchors, tree.as_ref()?)))
    }

    fn checked(self) -> Result<Self, Problem> {
        if self.iter().any(|(_, tree)| tree.repeats > MAX_REPEATS) {
            return Err(Problem::Unsupported("its counts multiply to over 100,000"));
        }
        let is_large = self
            .iter()
            .any(|(_, tree)| tree.size > MAX_SIZE || tree.depth > MAX_DEPTH);
        if is_large { Err(TOO_LARGE) } else { Ok(self) }
    }

    fn choice(options: Vec<Self>) -> Result<Self, Problem> {
        let with = |anchors: usize| {
            options
                .iter()
                .filter_map(|option| option.0[anchors].clone())
                .collect()
        };
        Self(std::array::from_fn(|anchors| Tree::choice(with(anchors)))).checked()
    }

    fn sequence(items: Vec<Self>) -> Result<Self, Problem> {
        let runs = items.chunk_by(|left, right| left.as_plain().and(right.as_plain()).is_some());
        let mut runs = runs.map(|run| match run {
            [only] => only.clone(),
            _ => Self::plain(Tree::sequence(
                run.iter().filter_map(Self::as_plain).cloned().collect(),
            )),
        });
        let first = runs.next().unwrap_or_else(|| Self::anchor(0));
        runs.try_fold(first, |left, right| left.then(&right))?
            .checked()
    }

    /// What comes before a `^`, or after a `$`, must be empty.
    fn then(&self, next: &Self) -> Result<Self, Problem> {
        let mut options: [Vec<_>; 4] = Default::default();
        for (before, left) in self.iter() {
            for (after, right) in next.iter() {
                let sides = [
                    (left, after & Self::AT_START != 0),
                    (right, before & Self::AT_END != 0),
                ];
                if sides
                    .iter()
                    .all(|&(tree, is_empty)| !is_empty || tree.matches_empty)
                {
                    let kept = sides
                        .iter()
                        .filter(|(_, is_empty)| !is_empty)
                        .map(|&(tree, _)| tree.clone());
                    options[before | after].push(Tree::sequence(kept.collect()));
                }
            }
        }
        Self(options.map(Tree::choice)).checked()
    }

    fn repeat(self, min: u32, max: Option<u32>) -> Result<Self, Problem> {
        if let Some(tree) = self.as_plain() {
            return Self::plain(Tree::repeat(tree.clone(), min, max)).checked();
        }
        if min > 2 && self.iter().any(|(_, tree)| tree.matches_empty) {
            return Err(Problem::Unsupported(
                "it counts a group that may be only an anchor",
            ));
        }
        // Only the first and the last round can pass through an anchor.
        let allows = |count| min <= count && max.is_none_or(|max| count <= max);
        let mut options = Vec::from_iter(allows(0).then(|| Self::anchor(0)));
        options.extend(allows(1).then(|| self.clone()));
        if max.is_none_or(|max| max >= 2) {
            let round = self.0[0]
                .clone()
                .unwrap_or_else(|| Tree::class(ClassUnicode::empty()));
            let middle = Tree::repeat(round, min.saturating_sub(2), max.map(|max| max - 2));
            options.push(self.then(&Self::plain(middle))?.then(&self)?);
        }
        Self::choice(options)
    }
}
