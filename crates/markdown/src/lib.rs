//! Renders a reply's Markdown for the chat page: CommonMark with tables, strikethrough, task lists
//! and highlighted code.
//!
//! The result is never HTML. It is a tree in JSON, where a node is a string of text or `[tag,
//! attributes, ...children]`, and the page builds it with DOM calls. Tags and attribute names are
//! constants of this crate, so a reply cannot choose them.

#![forbid(unsafe_code)]

mod blocks;
mod highlight;
mod mask;
mod tree;

pub use self::highlight::Grammars;
use self::highlight::Highlighter;

/// Renders the texts of one request, which share a budget for highlighting.
pub struct Renderer<'g> {
    highlighter: Highlighter<'g>,
}

#[derive(Debug)]
pub struct Rendered {
    /// A JSON array with a node for each top-level block.
    pub blocks: String,
    /// How many of the blocks stay as they are if the text grows. The exception is a link whose
    /// reference is defined in another block.
    pub finished_blocks: usize,
    /// Where the source of the other blocks starts. A stream need only render from there on.
    pub finished_bytes: usize,
}

impl<'g> Renderer<'g> {
    /// Without grammars, code stays plain.
    pub fn new(grammars: Option<&'g mut Grammars>) -> Self {
        Self {
            highlighter: Highlighter::new(grammars),
        }
    }

    pub fn render(&mut self, text: &str) -> Rendered {
        blocks::render(text, &mut self.highlighter)
    }
}
