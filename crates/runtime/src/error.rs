//! Why a request failed, or a worker could not be started.

use std::io;
use std::sync::Arc;

use guanaco_engine::{GrammarError, SettingError};

pub type Result<T, E = Error> = std::result::Result<T, E>;
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A `field` is a path in the request, such as `messages` or `tools[2]`.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Chat(#[from] guanaco_chat::RequestError),
    #[error(transparent)]
    Engine(#[from] guanaco_engine::RequestError),
    #[error(transparent)]
    BrokenTemplate(Arc<guanaco_chat::Error>),
    #[error("{field}: {cause}")]
    Grammar { field: String, cause: GrammarError },
    #[error("the prompt is empty")]
    EmptyPrompt { field: String },
    #[error(
        "the prompt has {}{tokens} tokens, but the context holds {context}",
        if *is_exact { "" } else { "at least " }
    )]
    PromptTooLong {
        field: String,
        tokens: usize,
        is_exact: bool,
        context: usize,
    },
    #[error("this model makes embeddings, and cannot generate text")]
    EmbeddingsOnly,
    #[error(
        "the request needs {needed_mib} MiB of memory or more, and one request may have {allowed_mib} MiB"
    )]
    OverBudget {
        needed_mib: usize,
        allowed_mib: usize,
    },
    #[error("the memory for requests is in use")]
    BudgetInUse,
    #[error("the request was cancelled")]
    Cancelled,

    #[error("{0}")]
    DeviceLost(String),
    #[error("{0} changed while the model was loaded")]
    FileChanged(String),
    #[error("the engine failed because of a bug")]
    Panicked,
    #[error("the model is being unloaded")]
    Stopped,
    /// A helper thread could not be started, or panicked.
    #[error("{0}")]
    Thread(String),

    #[error("the model is still loading")]
    Loading,
    /// The request names no model, and there are several.
    #[error("{0}")]
    ModelRequired(String),
    #[error("{0}")]
    UnknownModel(String),
    #[error("cannot load {name}: {cause}")]
    Load { name: String, cause: String },
    #[error("cannot load the model again: {0}")]
    Reload(String),
}

impl Error {
    /// Why the template cannot render the conversation, for callers with no `messages` field to name.
    pub fn template_problem(&self) -> Option<&str> {
        match self {
            Self::Chat(error) if error.field.starts_with("messages") => Some(&error.problem),
            _ => None,
        }
    }
}

impl From<SettingError> for Error {
    fn from(error: SettingError) -> Self {
        Self::Engine(error.into())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start the thread that runs the model: {0}")]
    Spawn(#[from] io::Error),
    #[error(transparent)]
    Load(BoxError),
    #[error("the thread that runs the model has died")]
    WorkerDied,
}
