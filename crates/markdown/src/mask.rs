//! Hides what CommonMark would mangle: LaTeX formulas, and pipes in code spans, which would split a
//! table's cell.
//!
//! Their bytes are overwritten with a letter. The masked text has the same offsets as the source,
//! so the renderer parses the one and copies from the other.

use std::ops::Range;

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Event, Parser, Tag};

const FILLER: u8 = b'x';
/// `$$` must be tried before `$`.
const DELIMITERS: [(&str, &str); 4] = [("\\(", "\\)"), ("\\[", "\\]"), ("$$", "$$"), ("$", "$")];

pub struct Masked {
    pub text: String,
    /// In order, with their delimiters.
    pub formulas: Vec<Range<usize>>,
}

pub fn mask(source: &str) -> Masked {
    let mut bytes = source.as_bytes().to_vec();
    // Whether each byte is in code or a link, where no formula starts or ends.
    let mut is_verbatim = vec![false; source.len()];
    for url in LinkFinder::new().kinds(&[LinkKind::Url]).links(source) {
        is_verbatim[url.start()..url.end()].fill(true);
    }
    let parser = Parser::new(source);
    for (_, definition) in parser.reference_definitions().iter() {
        is_verbatim[definition.span.clone()].fill(true);
    }
    for (event, range) in parser.into_offset_iter() {
        if matches!(event, Event::Code(_)) && !source[range.clone()].contains('\n') {
            // A table's own escape, `\|`, is left to the parser.
            for at in range.clone() {
                if bytes[at] == b'|' && bytes[at - 1] != b'\\' {
                    bytes[at] = FILLER;
                }
            }
        }
        if matches!(
            event,
            Event::Code(_) | Event::Start(Tag::CodeBlock(_) | Tag::Link { .. } | Tag::Image { .. })
        ) {
            is_verbatim[range].fill(true);
        }
    }

    let mut formulas = vec![];
    let (mut start, mut end) = (0, 0);
    for line in source.split_inclusive('\n') {
        end += line.len();
        if line.trim().is_empty() || end == source.len() {
            find_formulas(&source[..end], start, &is_verbatim, &mut formulas);
            start = end;
        }
    }
    for formula in &formulas {
        bytes[formula.clone()].fill(FILLER);
    }
    Masked {
        text: String::from_utf8(bytes).expect("only whole characters were overwritten"),
        formulas,
    }
}

/// Searches `text` from `at`, which is one paragraph: no formula holds a blank line.
fn find_formulas(
    text: &str,
    mut at: usize,
    is_verbatim: &[bool],
    formulas: &mut Vec<Range<usize>>,
) {
    // Remembering a failed search keeps the time linear.
    let mut is_unclosed = [false; DELIMITERS.len()];
    while at < text.len() {
        let rest = &text.as_bytes()[at..];
        let kind = DELIMITERS
            .iter()
            .position(|(opening, _)| rest.starts_with(opening.as_bytes()));
        let Some(kind) = kind.filter(|&kind| !is_verbatim[at] && !is_unclosed[kind]) else {
            // A backslash escapes what follows it, as in `\$`.
            at += if rest[0] == b'\\' { 2 } else { 1 };
            continue;
        };
        let (opening, closing) = DELIMITERS[kind];
        let (start, inside) = (at, at + opening.len());
        at = inside;
        let Some((body, after)) = text[inside..].split_once(closing) else {
            is_unclosed[kind] = true;
            continue;
        };
        let end = text.len() - after.len();
        if is_verbatim[end - 1] {
            is_unclosed[kind] = opening != closing;
        } else if !is_money(opening, body, after) {
            formulas.push(start..end);
            at = end;
        }
    }
}

/// Whether two dollar signs are prices. The rule for `$` is Pandoc's.
fn is_money(opening: &str, body: &str, after: &str) -> bool {
    match opening {
        "$" => {
            body.is_empty()
                || body.trim() != body
                || body.contains('\n')
                || body.ends_with('\\')
                || after.starts_with(|next: char| next.is_ascii_digit())
                // Shell variables in neighbouring cells of a table.
                || body.ends_with('|') && after.starts_with(char::is_alphabetic)
        }
        // A price rating in a table.
        "$$" => body.trim_start_matches(['$', ' ']).starts_with("| "),
        _ => false,
    }
}
