//! The formats of tool calls, one to a file: how a template shows that its model uses the format,
//! its markers, its grammar, its parser, and how past calls are written. `shared` has the pieces
//! that several are made of.

mod deepseek;
mod dsml;
mod gemma;
mod glimmer;
mod glm;
mod granite;
mod harmony;
mod hermes;
mod hunyuan;
mod kimi;
mod lfm;
mod llama;
mod minimax;
mod mistral;
mod nemotron;
mod phi;
mod shared;
mod xml;

use std::fmt;
use std::panic::RefUnwindSafe;

pub use self::hermes::GENERIC;
use super::format::ReasoningStyle;
use super::grammar::lark::{BuildResult, Lark};
use super::grammar::{GrammarResult, Writer};
use super::history::{Call, Turn};
use super::parser::cursor::{Cursor, ParseResult};
use super::parser::markup::Markup;
use super::parser::misplaced;
use super::tool::CompiledTool;

/// A template gets the first that it mentions and that can read the call which it renders.
pub static FORMATS: &[&dyn CallFormat] = &[
    &harmony::Harmony,
    &glimmer::Glimmer,
    &gemma::Gemma,
    &xml::Xml,
    &glm::LAGUNA,
    &glm::GLM,
    &minimax::MINIMAX,
    &dsml::V3_2,
    &dsml::V4,
    &deepseek::R1,
    &deepseek::V3_1,
    &kimi::Kimi,
    &lfm::Lfm,
    &hunyuan::FENCED,
    &hunyuan::LIST,
    &hunyuan::HY3,
    &mistral::Mistral,
    &mistral::NEMO,
    &nemotron::NANO_V2,
    &granite::GRANITE_3,
    &phi::PHI_4_MINI,
    &hermes::TAGGED,
    &llama::Llama,
];

/// Whether a text is in a template's source, or in a conversation as it renders one.
pub type Mentions<'a> = &'a dyn Fn(&str) -> bool;

/// What the code that all formats share must know of each. A marker may be a control token, have
/// one within it, or be plain text; the vocabulary decides.
pub struct Syntax {
    /// For logs and `/props`.
    pub name: &'static str,
    pub is_used_by: fn(Mentions<'_>) -> bool,
    /// What starts a call, or a block of calls, within text. The first is the proper one. Without
    /// any, a call is the whole answer, or a message of the [`channels`](Self::channels).
    pub openers: &'static [&'static str],
    /// What may come before a call that has no opener.
    pub optional_opener: &'static str,
    pub closer: &'static str,
    /// All else that may be a control token.
    pub inner_markers: &'static [&'static str],
    /// What a call starts with when a model leaves out the opener.
    pub bare_starts: &'static [&'static str],
    /// Without its opener a call starts with the tool's name, so it can only be the whole answer.
    pub starts_with_name: bool,
    /// What follows the opener tells a call from a sentence that names the opener.
    pub may_be_mentioned: bool,
    /// Reasoning that is the format's own, rather than found in the template.
    pub reasoning: Option<ReasoningStyle>,
    pub channels: Option<Channels>,
    /// The efforts that the models know, if their template prints any that it is given.
    pub efforts: &'static [&'static str],
    /// The end of a turn, if models sometimes spell it out instead of using its token.
    pub stop: Option<&'static str>,
    /// Turns any id into one that templates take, given the tool's name and the number of earlier
    /// calls. An id that has the shape already stays.
    pub shape_id: Option<fn(&str, &str, usize) -> String>,
    /// Past calls are [written](CallFormat::write) into the text even if the template takes calls.
    pub writes_history: bool,
    /// What comes between text and calls that are written after it.
    pub before_calls: &'static str,
}

/// For a reply that is a series of messages, each with a header that says what it holds.
pub struct Channels {
    /// The marker that ends a header.
    pub message: &'static str,
    /// The header of the answer.
    pub answer: &'static str,
    /// Any of these ends the text of a message.
    pub breaks: &'static [&'static str],
    /// Headers that templates refuse within a text.
    pub refused: &'static [&'static str],
}

impl Syntax {
    pub const DEFAULT: Self = Self {
        name: "",
        is_used_by: |_| false,
        openers: &[],
        optional_opener: "",
        closer: "",
        inner_markers: &[],
        bare_starts: &[],
        starts_with_name: false,
        may_be_mentioned: false,
        reasoning: None,
        channels: None,
        efforts: &[],
        stop: None,
        shape_id: None,
        writes_history: false,
        before_calls: "\n\n",
    };

    pub fn opener(&self) -> Option<&'static str> {
        self.openers.first().copied()
    }

    pub fn markers(&self) -> Vec<&'static str> {
        let outer = [self.optional_opener, self.closer];
        let mut markers = [self.openers, &outer, self.inner_markers].concat();
        markers.retain(|marker| !marker.is_empty());
        markers
    }
}

/// The methods that end in `grammar` return an expression in llguidance's Lark. Whatever they allow,
/// [`read`](Self::read) must read as a call that fits its schema.
pub trait CallFormat: Sync + RefUnwindSafe {
    fn syntax(&self) -> &Syntax;

    /// One call of `tool`.
    fn call_grammar(&self, lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String>;

    /// All that follows the first opener, given the rule for a `call` of any tool.
    fn calls_grammar(&self, _writer: &mut Writer<'_>, call: &str) -> String {
        call.into()
    }

    /// Reads what is between the opener and the closer, or else a message's header. Only `tools`
    /// may be called. `is_tagged` is false where the model has left out the opener.
    fn read(
        &self,
        cursor: &mut Cursor<'_>,
        tools: &[CompiledTool],
        is_tagged: bool,
    ) -> ParseResult<Markup>;

    /// Calls as the model writes them, for a template that does not.
    fn write(&self, calls: &[Call]) -> String;

    /// One call of `tool`, where an answer in JSON may come instead.
    fn call_beside_json_grammar(
        &self,
        lark: &mut Lark<'_>,
        tool: &CompiledTool,
    ) -> BuildResult<String> {
        self.call_grammar(lark, tool)
    }

    /// The whole reply. There is no `call` if no tool may be called.
    fn reply_grammar(&self, writer: &mut Writer<'_>, call: Option<&str>) -> GrammarResult<String> {
        writer.reply(call)
    }

    /// An answer of free text, and any `calls` that follow it.
    fn text_grammar(&self, writer: &mut Writer<'_>, calls: Option<&str>) -> GrammarResult<String> {
        Ok(writer.text_or_calls(calls))
    }

    /// A text that, within reasoning, surely starts the calls that are forced, and all that follows
    /// it.
    fn early_calls_grammar(
        &self,
        _writer: &mut Writer<'_>,
        _call: &str,
    ) -> Option<(&'static str, String)> {
        None
    }

    /// Whether the model meant a call that has neither opener nor closer, given the text `ahead`.
    fn is_meant(&self, ahead: &mut Cursor<'_>, starts_line: bool) -> ParseResult<bool> {
        Ok(starts_line && misplaced::is_end_or_call(ahead, self.syntax())?)
    }

    /// The turns to give a template for one in which the assistant makes calls.
    fn adapt(&self, turn: Turn) -> Vec<Turn> {
        vec![turn]
    }
}

impl fmt::Debug for dyn CallFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.syntax().name)
    }
}
