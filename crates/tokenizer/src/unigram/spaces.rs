//! What a Unigram tokenizer does to white space before it picks tokens.

use crate::token_encoding::SPACE_MARK;

#[derive(Clone, Copy, PartialEq)]
pub enum Spaces {
    Keep,
    /// A run of spaces becomes one.
    Collapse,
    /// The same, and white space at the end is dropped.
    CollapseAndTrim,
    /// One space between words, whatever white space was there, and none at the end.
    Separate,
}

impl Spaces {
    const NAMES: [(Self, &str); 4] = [
        (Self::Keep, "keep"),
        (Self::Collapse, "collapse"),
        (Self::CollapseAndTrim, "collapse_and_trim"),
        (Self::Separate, "separate"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let found = Self::NAMES.iter().find(|(_, known)| *known == name);
        found.map(|&(spaces, _)| spaces)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// Applies the rule to a text as its characters arrive.
pub struct SpaceFilter {
    rule: Spaces,
    needs_prefix: bool,
    is_at_start: bool,
    after_space: bool,
    /// White space that counts only if something else follows.
    held: String,
}

impl SpaceFilter {
    pub fn new(rule: Spaces, needs_prefix: bool) -> Self {
        Self {
            rule,
            needs_prefix,
            is_at_start: true,
            after_space: false,
            held: String::new(),
        }
    }

    pub fn push(&mut self, c: char, text: &mut String) {
        let is_repeat = std::mem::replace(&mut self.after_space, c == ' ') && c == ' ';
        let is_mark = SPACE_MARK.starts_with(c);
        match self.rule {
            Spaces::Collapse | Spaces::CollapseAndTrim if is_repeat => return,
            Spaces::CollapseAndTrim if c.is_whitespace() => return self.held.push(c),
            Spaces::Separate if c.is_whitespace() => {
                if self.held.is_empty() && !self.is_at_start {
                    self.held.push(' ');
                }
                return;
            }
            Spaces::Separate if is_mark => self.held.clear(),
            _ => {}
        }
        self.held.push(if is_mark { ' ' } else { c });
        if std::mem::take(&mut self.is_at_start) && self.needs_prefix && !self.held.starts_with(' ')
        {
            text.push(' ');
        }
        text.push_str(&self.held);
        self.held.clear();
    }
}
