/// Why a template could not be loaded or rendered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Metadata(#[from] guanaco_gguf::MetadataError),
    #[error("unknown chat template `{name}`; give a Jinja template or one of {known}")]
    UnknownName { name: String, known: String },
    #[error("the chat template is not valid Jinja: {0}")]
    Syntax(String),
    /// The template called `raise_exception`: it does not accept these messages.
    #[error("the chat template refused the conversation: {0}")]
    Refused(String),
    #[error("the chat template failed: {0}")]
    Render(String),
    #[error("the chat template went over its limit on work or on the size of the prompt")]
    TooLarge,
}
