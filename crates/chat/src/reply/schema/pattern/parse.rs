//! The syntax of ECMAScript's regular expressions: by code points, as with the `u` flag, and with
//! the literal braces and needless escapes that are allowed without it. No crate for that syntax
//! exposes its tree.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::{Problem, Tree, Variants};

const MAX_GROUP_DEPTH: usize = 32;

const DIGITS: &[(char, char)] = &[('0', '9')];
const WORD: &[(char, char)] = &[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')];
const LINE_ENDS: &[(char, char)] = &[('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')];
const SPACES: &[(char, char)] = &[
    ('\t', '\r'),
    (' ', ' '),
    ('\u{a0}', '\u{a0}'),
    ('\u{1680}', '\u{1680}'),
    ('\u{2000}', '\u{200a}'),
    ('\u{2028}', '\u{2029}'),
    ('\u{202f}', '\u{202f}'),
    ('\u{205f}', '\u{205f}'),
    ('\u{3000}', '\u{3000}'),
    ('\u{feff}', '\u{feff}'),
];

type ParseResult<T> = Result<T, Problem>;

pub fn class(ranges: &[(char, char)], is_negated: bool) -> ClassUnicode {
    let mut class = ClassUnicode::new(
        ranges
            .iter()
            .map(|&(first, last)| ClassUnicodeRange::new(first, last)),
    );
    if is_negated {
        class.negate();
    }
    class
}

/// Lone surrogates are left out, since no UTF-8 text has one.
fn span(first: u32, last: u32) -> ClassUnicode {
    let sides = [(first, last.min(0xd7ff)), (first.max(0xe000), last)];
    ClassUnicode::new(
        sides
            .into_iter()
            .filter(|(first, last)| first <= last)
            .filter_map(|(first, last)| {
                Some(ClassUnicodeRange::new(
                    char::from_u32(first)?,
                    char::from_u32(last)?,
                ))
            }),
    )
}

pub fn parse(source: &str) -> ParseResult<Variants> {
    let mut parser = Parser {
        rest: source,
        ignores_case: false,
        dot_is_any: false,
        ranges: 0,
    };
    let variants = parser.choice(0)?;
    if parser.rest.is_empty() {
        Ok(variants)
    } else {
        Err(Problem::Invalid("a `)` closes no group"))
    }
}

enum Atom {
    Point(u32),
    Set(ClassUnicode),
}

impl Atom {
    fn into_class(self) -> ClassUnicode {
        match self {
            Self::Point(point) => span(point, point),
            Self::Set(class) => class,
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    ignores_case: bool,
    dot_is_any: bool,
    /// The work so far on Unicode properties and case folding, which a few characters can ask much
    /// of.
    ranges: usize,
}

impl Parser<'_> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest
            .strip_prefix(text)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn next(&mut self, at_end: &'static str) -> ParseResult<char> {
        let c = self.rest.chars().next().ok_or(Problem::Invalid(at_end))?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    fn choice(&mut self, depth: usize) -> ParseResult<Variants> {
        if depth > MAX_GROUP_DEPTH {
            return Err(Problem::Unsupported("its groups are nested too deeply"));
        }
        let (mut options, mut items) = (Vec::new(), Vec::new());
        loop {
            let is_over = self.rest.is_empty() || self.rest.starts_with(')');
            if is_over || self.eat("|") {
                options.push(Variants::sequence(std::mem::take(&mut items))?);
            } else {
                let mut item = self.item(depth)?;
                if let Some((min, max)) = self.quantifier()? {
                    self.eat("?");
                    item = item.repeat(min, max)?;
                }
                items.push(item);
            }
            if is_over {
                return Variants::choice(options);
            }
        }
    }

    fn quantifier(&mut self) -> ParseResult<Option<(u32, Option<u32>)>> {
        for (sign, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(counts));
            }
        }
        let Some(inside) = self.rest.strip_prefix('{') else {
            return Ok(None);
        };
        let (counts, after) =
            inside.split_at(inside.find(|c| !matches!(c, '0'..='9' | ',')).unwrap_or(0));
        let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
        let Some(after) = after
            .strip_prefix('}')
            .filter(|_| !min.is_empty() && !max.contains(','))
        else {
            return Ok(None);
        };
        self.rest = after;
        // No reply is long enough to meet a count that overflows.
        let (min, max) = (min.parse().unwrap_or(u32::MAX), max.parse().ok());
        if max.is_some_and(|max| max < min) {
            return Err(Problem::Invalid(
                "the counts of a repetition are out of order",
            ));
        }
        Ok(Some((min, max)))
    }

    fn item(&mut self, depth: usize) -> ParseResult<Variants> {
        if self.quantifier()?.is_some() {
            return Err(Problem::Invalid("there is nothing to repeat"));
        }
        // Schemas from Python and Rust also write the anchors as `\A` and `\z`.
        let class = match self.next("it is cut off")? {
            '^' => return Ok(Variants::anchor(Variants::AT_START)),
            '$' => return Ok(Variants::anchor(Variants::AT_END)),
            '\\' if self.eat("A") => return Ok(Variants::anchor(Variants::AT_START)),
            '\\' if self.eat("z") || self.eat("Z") => {
                return Ok(Variants::anchor(Variants::AT_END));
            }
            '\\' if self.rest.starts_with(['b', 'B']) => {
                return Err(Problem::Unsupported("it has a word boundary"));
            }
            '\\' if self.rest.starts_with(|c| matches!(c, '1'..='9'))
                || self.rest.starts_with("k<") =>
            {
                return Err(Problem::Unsupported("it has a back-reference"));
            }
            '(' => return self.group(depth),
            '[' => self.class()?,
            '.' => class(if self.dot_is_any { &[] } else { LINE_ENDS }, true),
            '\\' => self
                .escape()
                .and_then(|atom| self.folded(atom.into_class()))?,
            c => self.folded(class(&[(c, c)], false))?,
        };
        Ok(Variants::plain(Tree::class(class)))
    }

    fn folded(&mut self, mut class: ClassUnicode) -> ParseResult<ClassUnicode> {
        // A class that reaches the last code point is a negated escape, which has both cases
        // already.
        if self.ignores_case
            && class
                .ranges()
                .last()
                .is_some_and(|last| last.end() != char::MAX)
        {
            self.count(class.iter().map(|range| range.len() / 64).sum())?;
            class.case_fold_simple();
        }
        Ok(class)
    }

    fn count(&mut self, ranges: usize) -> ParseResult<()> {
        self.ranges += ranges;
        if self.ranges > super::MAX_SIZE {
            Err(super::TOO_LARGE)
        } else {
            Ok(())
        }
    }

    fn group(&mut self, depth: usize) -> ParseResult<Variants> {
        const UNCLOSED: &str = "a group is not closed";
        let flags = (self.ignores_case, self.dot_is_any);
        if ["?=", "?!", "?<=", "?<!"]
            .iter()
            .any(|start| self.rest.starts_with(start))
        {
            return Err(Problem::Unsupported("it has look-around"));
        } else if self.eat("?<") || self.eat("?P<") {
            while self.next(UNCLOSED)? != '>' {}
        } else if self.eat("?") {
            let mut is_on = true;
            loop {
                match self.next(UNCLOSED)? {
                    ':' => break,
                    ')' => return Variants::sequence(Vec::new()),
                    '-' => is_on = false,
                    'i' => self.ignores_case = is_on,
                    's' => self.dot_is_any = is_on,
                    _ => return Err(Problem::Unsupported("it has a flag other than `i` and `s`")),
                }
            }
        }
        let inside = self.choice(depth + 1)?;
        (self.ignores_case, self.dot_is_any) = flags;
        self.next(UNCLOSED).map(|_| inside)
    }

    fn class(&mut self) -> ParseResult<ClassUnicode> {
        let is_negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.class_atom()?;
            let parts = if !self.rest.starts_with("-]") && self.eat("-") {
                match (first, self.class_atom()?) {
                    (Atom::Point(first), Atom::Point(last)) if first > last => {
                        return Err(Problem::Invalid("a range is out of order"));
                    }
                    (Atom::Point(first), Atom::Point(last)) => vec![Atom::Set(span(first, last))],
                    (first, last) => vec![first, Atom::Point('-'.into()), last],
                }
            } else {
                vec![first]
            };
            parts
                .into_iter()
                .for_each(|part| ranges.extend(part.into_class().iter().copied()));
        }
        let mut class = self.folded(ClassUnicode::new(ranges))?;
        if is_negated {
            class.negate();
        }
        Ok(class)
    }

    fn class_atom(&mut self) -> ParseResult<Atom> {
        match self.next("a class is not closed")? {
            '\\' => self.escape(),
            c => Ok(Atom::Point(c.into())),
        }
    }

    fn escape(&mut self) -> ParseResult<Atom> {
        let c = self.next("it ends in a backslash")?;
        let set = |ranges| Ok(Atom::Set(class(ranges, c.is_ascii_uppercase())));
        Ok(Atom::Point(match c {
            'd' | 'D' => return set(DIGITS),
            'w' | 'W' => return set(WORD),
            's' | 'S' => return set(SPACES),
            'p' | 'P' if self.rest.starts_with('{') => return self.property(c),
            'b' => 0x08,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            'c' if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                u32::from(self.next("")?) % 32
            }
            'c' => return Err(Problem::Invalid("`\\c` is not followed by a letter")),
            '0'..='7' => {
                let mut point = u32::from(c) - u32::from('0');
                for _ in 0..if c < '4' { 2 } else { 1 } {
                    point = self.digits(1, 8).map_or(point, |digit| point * 8 + digit);
                }
                point
            }
            'x' => self.digits(2, 16).unwrap_or(c.into()),
            'u' => self.unicode().unwrap_or(c.into()),
            c => c.into(),
        }))
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(count)?;
        let number = u32::from_str_radix(digits, radix)
            .ok()
            .filter(|_| !digits.starts_with('+'))?;
        self.rest = rest;
        Some(number)
    }

    fn unicode(&mut self) -> Option<u32> {
        if let Some(inside) = self.rest.strip_prefix('{') {
            let (hex, after) = inside.split_at(inside.find(|c: char| !c.is_ascii_hexdigit())?);
            let point = u32::from_str_radix(hex, 16)
                .ok()
                .filter(|&point| point <= char::MAX.into())?;
            self.rest = after.strip_prefix('}')?;
            return Some(point);
        }
        let (high, after) = (self.digits(4, 16)?, self.rest);
        if (0xd800..0xdc00).contains(&high)
            && self.eat("\\u")
            && let Some(low @ 0xdc00..0xe000) = self.digits(4, 16)
        {
            return Some(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
        }
        self.rest = after;
        Some(high)
    }

    fn property(&mut self, sign: char) -> ParseResult<Atom> {
        const UNKNOWN: Problem = Problem::Invalid("it names an unknown Unicode property");
        let (name, rest) = self.rest.split_once('}').ok_or(UNKNOWN)?;
        self.rest = rest;
        let class = match regex_syntax::parse(&format!("\\{sign}{name}}}"))
            .map_err(|_| UNKNOWN)?
            .into_kind()
        {
            HirKind::Class(Class::Unicode(class)) => class,
            HirKind::Literal(one) => ClassUnicode::new(
                String::from_utf8_lossy(&one.0)
                    .chars()
                    .map(|c| ClassUnicodeRange::new(c, c)),
            ),
            _ => ClassUnicode::empty(),
        };
        self.count(class.ranges().len()).map(|()| Atom::Set(class))
    }
}
