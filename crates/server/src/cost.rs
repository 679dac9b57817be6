//! What an HTTP request takes of the memory budget, in bytes. The runtime charges for the rest.

pub use guanaco_runtime::budget::cost::PROMPT_TOKEN;

/// Its buffers, its task, and the start of its reply.
pub const REQUEST: usize = 64 << 10;
/// The byte itself, and its copies in the parsed body, the messages, the prompt and the tokens.
pub const BODY_BYTE: usize = 8;
/// What of that may stay until the reply ends.
pub const KEPT_BODY_BYTE: usize = 2;
pub const JSON_VALUE: usize = 100;
/// It has room for four values from its first on.
pub const JSON_LIST: usize = 3 * JSON_VALUE;
/// Most are messages or schemas, which are built again for the template.
pub const JSON_OBJECT: usize = 1800;
pub const EMBEDDING_NUMBER: usize = 24;
/// The parser's nodes, for each byte of Markdown.
pub const MARKDOWN_BYTE: usize = 256;
