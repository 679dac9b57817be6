//! Pieces that several formats are made of.

mod json;
mod named;
mod tags;

pub use self::json::{JsonCalls, call_object, read_call_object};
pub use self::named::NamedBlock;
pub use self::tags::{TagBlock, Tags, ValueStart};

/// What nearly every format's file needs.
pub mod prelude {
    pub use crate::reply::formats::{CallFormat, Syntax};
    pub use crate::reply::grammar::Writer;
    pub use crate::reply::grammar::lark::Piece::{Marker, Pattern, Text};
    pub use crate::reply::grammar::lark::{BuildResult, Lark, SPACE, either, quote};
    pub use crate::reply::grammar::values::{Values, json_arguments};
    pub use crate::reply::history::Call;
    pub use crate::reply::parser::cursor::{Cursor, ParseError, ParseResult};
    pub use crate::reply::parser::markup::{self, Markup, ParsedCall, tool_named};
    pub use crate::reply::parser::value::{self, JSON};
    pub use crate::reply::tool::CompiledTool;
}
