//! Highlights code with `syntect`, within a budget. Code past the budget stays plain.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::tree::TreeWriter;

const MAX_BYTES: usize = 256 << 10;
/// The grammars' patterns backtrack, so size alone does not bound the time. It is checked between
/// lines, which is why their length is limited.
const MAX_TIME: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: usize = 500;

/// After this much code, a grammar's caches have grown by about its own size.
const GROWTH_BYTES: usize = 32 << 10;

/// Each grammar's file extension, then its other names in a fence; and the MiB that it takes once
/// it is in use, as measured and rounded up. TypeScript's own would take 80.
const LANGUAGES: [(&str, usize); 27] = [
    ("c h", 12),
    ("cpp c++ cuda", 20),
    ("cs csharp c#", 24),
    ("css", 12),
    ("diff patch", 2),
    ("Dockerfile", 4),
    ("go golang", 8),
    ("hs haskell", 2),
    ("html", 40),
    ("java", 8),
    ("js javascript jsx ts typescript tsx", 32),
    ("json", 2),
    ("kt kotlin", 12),
    ("lua", 4),
    ("make makefile", 20),
    ("php", 80),
    ("pl perl", 20),
    ("py python", 16),
    ("r", 8),
    ("rb ruby", 16),
    ("rs rust", 12),
    ("scala", 32),
    ("sh bash zsh shell", 4),
    ("sql", 4),
    ("swift", 4),
    ("toml", 2),
    ("yaml yml", 4),
];

/// Each pattern is compiled at its first use, and its cache grows with the code that it searches.
/// Only dropping them all frees that memory.
pub struct Grammars {
    syntaxes: SyntaxSet,
    is_used: [bool; LANGUAGES.len()],
    estimated_bytes: usize,
    reserve: Box<dyn FnMut(usize) -> bool>,
}

impl Grammars {
    /// `reserve` is asked whether they may take so many bytes in all. Code that they have no room
    /// for stays plain.
    pub fn load(reserve: impl FnMut(usize) -> bool + 'static) -> Self {
        Self {
            syntaxes: two_face::syntax::extra_newlines(),
            is_used: [false; LANGUAGES.len()],
            estimated_bytes: 0,
            reserve: Box::new(reserve),
        }
    }

    /// Counts a line, and starts afresh if there is no room for it. A parser's state refers to the
    /// grammars by index, so it stays valid.
    fn for_line(&mut self, language: usize, line_bytes: usize) -> Option<&SyntaxSet> {
        // A third more is for the grammars that this one embeds.
        let size = (LANGUAGES[language].1 << 20) / 3 * 4;
        let growth = size / GROWTH_BYTES * line_bytes;
        let compiling = if self.is_used[language] { 0 } else { size };
        let total = self.estimated_bytes + compiling + growth;
        if (self.reserve)(total) {
            self.estimated_bytes = total;
        } else if (self.reserve)(size + growth) {
            self.syntaxes = two_face::syntax::extra_newlines();
            self.is_used.fill(false);
            self.estimated_bytes = size + growth;
        } else {
            return None;
        }
        self.is_used[language] = true;
        Some(&self.syntaxes)
    }
}

/// The page's CSS class for each TextMate scope. The first match counts.
static CLASSES: LazyLock<Vec<(Scope, Option<&str>)>> = LazyLock::new(|| {
    let classes = [
        ("comment", Some("comment")),
        ("string", Some("string")),
        ("markup.inserted", Some("string")),
        ("constant.numeric", Some("number")),
        ("constant.language", Some("number")),
        ("keyword.operator", None),
        ("keyword", Some("keyword")),
        ("storage", Some("keyword")),
        ("entity.name.tag", Some("keyword")),
        ("markup.deleted", Some("keyword")),
    ];
    classes
        .into_iter()
        .filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class)))
        .collect()
});

pub struct Highlighter<'g> {
    grammars: Option<&'g mut Grammars>,
    bytes_left: usize,
    deadline: Instant,
}

impl<'g> Highlighter<'g> {
    pub fn new(grammars: Option<&'g mut Grammars>) -> Self {
        Self {
            grammars,
            bytes_left: MAX_BYTES,
            deadline: Instant::now() + MAX_TIME,
        }
    }

    /// Writes all of `code`, as text and `span` elements.
    pub fn write(&mut self, code: &str, language: &str, tree: &mut TreeWriter) {
        let mut runs = vec![];
        self.classify(code, language, &mut runs);
        let mut rest = code;
        for run in runs.chunk_by(|a, b| a.0 == b.0) {
            let text;
            (text, rest) = rest.split_at(run.iter().map(|(_, bytes)| bytes).sum());
            match run[0].0 {
                Some(class) => tree.leaf("span", Some(("class", class)), text),
                None => tree.text(text),
            }
        }
        tree.text(rest);
    }

    /// Adds the class and length of each piece of `code`. Returns `None` if it stops early.
    fn classify(
        &mut self,
        code: &str,
        language: &str,
        runs: &mut Vec<(Option<&'static str>, usize)>,
    ) -> Option<()> {
        let is_named = |(names, _): &(&str, usize)| {
            names
                .split(' ')
                .any(|name| name.eq_ignore_ascii_case(language))
        };
        let language = LANGUAGES.iter().position(is_named)?;
        let extension = LANGUAGES[language].0.split(' ').next()?;
        // An empty block costs as much as a line.
        self.spend(1)?;
        let syntaxes = &self.grammars.as_ref()?.syntaxes;
        let mut parser = ParseState::new(syntaxes.find_syntax_by_extension(extension)?);
        let mut stack = ScopeStack::new();
        for line in code.split_inclusive('\n') {
            self.spend(line.len())?;
            let syntaxes = self.grammars.as_mut()?.for_line(language, line.len())?;
            let changes = parser.parse_line(line, syntaxes).ok()?;
            for (piece, change) in ScopeRegionIterator::new(&changes, line) {
                stack.apply(change).ok()?;
                if !piece.is_empty() {
                    runs.push((class_of(&stack), piece.len()));
                }
            }
        }
        Some(())
    }

    fn spend(&mut self, line_bytes: usize) -> Option<()> {
        if line_bytes > MAX_LINE_BYTES || Instant::now() > self.deadline {
            return None;
        }
        self.bytes_left = self.bytes_left.checked_sub(line_bytes)?;
        Some(())
    }
}

/// The innermost scope that is listed decides.
fn class_of(stack: &ScopeStack) -> Option<&'static str> {
    let listed = |scope: &Scope| {
        CLASSES
            .iter()
            .find(|(prefix, _)| prefix.is_prefix_of(*scope))
    };
    stack.as_slice().iter().rev().find_map(listed)?.1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Renderer;

    #[test]
    fn full_grammars_are_reloaded_even_within_a_block() {
        let text = format!("```json\n[\n{}\"a\"]", "1,\n".repeat(50));
        let mut grammars = Grammars::load(|bytes| bytes <= 100 << 20);
        let expected = Renderer::new(Some(&mut grammars)).render(&text).blocks;
        assert!(expected.contains("string"), "{expected}");

        grammars.estimated_bytes = (100 << 20) - 1000;
        assert_eq!(
            Renderer::new(Some(&mut grammars)).render(&text).blocks,
            expected
        );
        assert!(grammars.estimated_bytes < 3 << 20);
    }
}
