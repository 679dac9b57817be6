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

/// Each grammar's file extension, then its other names in a fence. A grammar takes megabytes from
/// its first use on, so this list bounds the memory. TypeScript's own would take 80 MB.
const LANGUAGES: [&str; 27] = [
    "c h",
    "cpp c++ cuda",
    "cs csharp c#",
    "css",
    "diff patch",
    "Dockerfile",
    "go golang",
    "hs haskell",
    "html",
    "java",
    "js javascript jsx ts typescript tsx",
    "json",
    "kt kotlin",
    "lua",
    "make makefile",
    "php",
    "pl perl",
    "py python",
    "r",
    "rb ruby",
    "rs rust",
    "scala",
    "sh bash zsh shell",
    "sql",
    "swift",
    "toml",
    "yaml yml",
];

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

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

pub struct Highlighter {
    bytes_left: usize,
    deadline: Instant,
}

impl Default for Highlighter {
    fn default() -> Self {
        Self {
            bytes_left: MAX_BYTES,
            deadline: Instant::now() + MAX_TIME,
        }
    }
}

impl Highlighter {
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
        let is_named = |names: &&str| {
            names
                .split(' ')
                .any(|name| name.eq_ignore_ascii_case(language))
        };
        let extension = LANGUAGES.into_iter().find(is_named)?.split(' ').next()?;
        // An empty block costs as much as a line.
        self.spend(1)?;
        let mut parser = ParseState::new(SYNTAXES.find_syntax_by_extension(extension)?);
        let mut stack = ScopeStack::new();
        for line in code.split_inclusive('\n') {
            self.spend(line.len())?;
            let changes = parser.parse_line(line, &SYNTAXES).ok()?;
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
