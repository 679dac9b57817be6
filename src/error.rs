//! The library's one error type.

use std::fmt;

use guanaco_engine::RequestError;
use guanaco_runtime::load::LoadError;

/// What went wrong. It displays as a message for the user, which names the file, tensor or field at
/// fault.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

/// The sort of an [`Error`], for programs to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model could not be found on the hub, downloaded or converted.
    Download,
    /// The model is missing, damaged, or of a kind that guanaco cannot run.
    Model,
    /// The device is unknown, out of memory, or cannot run the model as asked.
    Device,
    /// The model's chat template is broken, or refused the messages.
    Template,
    /// An option, a prompt, a tool or a schema is invalid.
    InvalidInput,
    /// The prompt has more tokens than the context holds.
    PromptTooLong,
}

impl Error {
    pub(crate) fn new(
        kind: ErrorKind,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self {
            kind,
            cause: cause.into(),
        }
    }

    pub(crate) fn load(cause: LoadError) -> Self {
        match cause {
            LoadError::Model(cause) => Self::new(ErrorKind::Model, cause),
            LoadError::Device(cause) => Self::new(ErrorKind::Device, cause),
        }
    }

    pub(crate) fn request(cause: guanaco_runtime::Error) -> Self {
        use guanaco_runtime::Error as E;
        if let Some(problem) = cause.template_problem() {
            return Self::new(ErrorKind::Template, problem);
        }
        let kind = match &cause {
            E::BrokenTemplate(_) => ErrorKind::Template,
            E::PromptTooLong { .. } | E::Engine(RequestError::PromptTooLong { .. }) => {
                ErrorKind::PromptTooLong
            }
            E::EmbeddingsOnly
            | E::Engine(RequestError::NonFinite { .. } | RequestError::Unsupported(_)) => {
                ErrorKind::Model
            }
            E::Engine(RequestError::Device(_))
            | E::DeviceLost(_)
            | E::Panicked
            | E::Stopped
            | E::Thread(_) => ErrorKind::Device,
            E::Chat(_) | E::Engine(_) | E::Grammar { .. } | E::EmptyPrompt { .. } => {
                ErrorKind::InvalidInput
            }
            // Only a server has a memory budget, watches its files and hosts models.
            E::OverBudget { .. }
            | E::BudgetInUse
            | E::Cancelled
            | E::FileChanged(_)
            | E::Loading
            | E::ModelRequired(_)
            | E::UnknownModel(_)
            | E::Load { .. }
            | E::Reload(_) => ErrorKind::Model,
        };
        Self::new(kind, cause)
    }

    /// The sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

/// An error names the option `field`.
pub(crate) fn parse_json(text: &str, field: &str) -> Result<serde_json::Value, Error> {
    serde_json::from_str(text).map_err(|error| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("{field}: is not JSON: {error}"),
        )
    })
}
