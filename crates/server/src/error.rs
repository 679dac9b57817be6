//! Why a request was not served, and how each API says so.

use std::fmt::Display;

use axum::http::StatusCode;
use guanaco_engine::{RequestError, SettingError};
use guanaco_runtime::Error;
use serde_json::{Value, json};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    ContextExceeded {
        prompt_tokens: usize,
        context: usize,
    },
    Unauthenticated,
    Forbidden,
    NotFound,
    WrongMethod,
    Timeout,
    TooLarge,
    /// The request is sound, and the model gave no usable answer to it.
    ModelFailed,
    QueueFull,
    /// A bug in the server.
    Internal,
    NotSupported,
    Unavailable,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{problem}", field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default())]
pub struct ApiError {
    pub kind: Kind,
    /// A path in the request's body, such as `messages[2].role`.
    pub field: Option<String>,
    pub problem: String,
}

impl ApiError {
    pub fn new(kind: Kind, problem: impl Display) -> Self {
        Self {
            kind,
            field: None,
            problem: problem.to_string(),
        }
    }

    pub fn invalid(field: impl Into<String>, problem: impl Display) -> Self {
        Self::new(Kind::Invalid, problem).about(field)
    }

    pub fn about(self, field: impl Into<String>) -> Self {
        Self {
            field: Some(field.into()),
            ..self
        }
    }

    pub fn status(&self) -> StatusCode {
        self.names().0
    }

    /// The status, and the error's type for llama.cpp and for Anthropic.
    fn names(&self) -> (StatusCode, &'static str, &'static str) {
        const INVALID: &str = "invalid_request_error";
        match self.kind {
            Kind::Invalid => (StatusCode::BAD_REQUEST, INVALID, INVALID),
            Kind::ContextExceeded { .. } => (
                StatusCode::BAD_REQUEST,
                "exceed_context_size_error",
                INVALID,
            ),
            Kind::Unauthenticated => (
                StatusCode::UNAUTHORIZED,
                "authentication_error",
                "authentication_error",
            ),
            Kind::Forbidden => (
                StatusCode::FORBIDDEN,
                "permission_error",
                "permission_error",
            ),
            Kind::NotFound => (StatusCode::NOT_FOUND, "not_found_error", "not_found_error"),
            Kind::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, INVALID, INVALID),
            Kind::Timeout => (
                StatusCode::REQUEST_TIMEOUT,
                "timeout_error",
                "timeout_error",
            ),
            Kind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, INVALID, "request_too_large"),
            Kind::ModelFailed => (StatusCode::UNPROCESSABLE_ENTITY, "model_error", "api_error"),
            Kind::QueueFull => (
                StatusCode::TOO_MANY_REQUESTS,
                "rate_limit_error",
                "rate_limit_error",
            ),
            Kind::Internal => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "server_error",
                "api_error",
            ),
            Kind::NotSupported => (StatusCode::NOT_IMPLEMENTED, "not_supported_error", INVALID),
            Kind::Unavailable => (
                StatusCode::SERVICE_UNAVAILABLE,
                "unavailable_error",
                "overloaded_error",
            ),
        }
    }

    /// OpenAI's shape, with llama.cpp's numeric `code`.
    pub fn to_openai(&self) -> Value {
        let (status, name, _) = self.names();
        let error = json!({"code": status.as_u16(), "message": self.to_string(), "type": name, "param": self.field});
        json!({"error": self.with_counts(error)})
    }

    pub fn to_anthropic(&self) -> Value {
        let message = match self.kind {
            // Claude Code looks for these words, and then shortens its history.
            Kind::ContextExceeded {
                prompt_tokens,
                context,
            } => {
                format!("prompt is too long: {prompt_tokens} tokens > {context} maximum")
            }
            _ => self.to_string(),
        };
        json!({"type": "error", "error": self.with_counts(json!({"type": self.names().2, "message": message}))})
    }

    fn with_counts(&self, mut error: Value) -> Value {
        if let Kind::ContextExceeded {
            prompt_tokens,
            context,
        } = self.kind
        {
            error["n_prompt_tokens"] = prompt_tokens.into();
            error["n_ctx"] = context.into();
        }
        error
    }
}

impl From<guanaco_chat::RequestError> for ApiError {
    fn from(error: guanaco_chat::RequestError) -> Self {
        Self::invalid(error.field, error.problem)
    }
}

impl From<SettingError> for ApiError {
    fn from(
        SettingError {
            field,
            expected,
            value,
        }: SettingError,
    ) -> Self {
        Self::invalid(field, format_args!("must be {expected}, not {value:.80}"))
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> Self {
        let kind = match error {
            RequestError::Setting(error) => return error.into(),
            RequestError::PromptTooLong { tokens, context } => Kind::ContextExceeded {
                prompt_tokens: tokens,
                context,
            },
            RequestError::NonFinite { .. } => Kind::ModelFailed,
            RequestError::Device(_) => Kind::Unavailable,
            _ => Kind::Invalid,
        };
        Self::new(kind, error)
    }
}

/// Adds what only a server knows: the remedies among its flags, and whether to retry.
impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let advising = |kind, advice: &str| Self::new(kind, format_args!("{error}; {advice}"));
        match error {
            Error::Chat(error) => error.into(),
            Error::Engine(error) => error.into(),
            Error::BrokenTemplate(_) => advising(
                Kind::NotSupported,
                "start the server with --chat-template or --chat-template-file",
            ),
            Error::Grammar { field, cause } => Self::invalid(field, cause),
            Error::EmptyPrompt { field } => Self::invalid(field, "is empty"),
            Error::PromptTooLong {
                field,
                tokens,
                is_exact,
                context,
            } => {
                let bound = if is_exact { "" } else { "at least " };
                // Clients recognise an overflow by these words of llama.cpp's.
                let problem = format!(
                    "the request ({bound}{tokens} tokens) exceeds the available context size ({context} tokens); \
                     shorten it, or raise -c"
                );
                Self::new(
                    Kind::ContextExceeded {
                        prompt_tokens: tokens,
                        context,
                    },
                    problem,
                )
                .about(field)
            }
            Error::EmbeddingsOnly => Self::new(
                Kind::NotSupported,
                "the model makes embeddings only, and no text",
            ),
            Error::OverBudget { .. } => advising(
                Kind::TooLarge,
                "make it smaller, or raise --max-request-memory",
            ),
            Error::BudgetInUse => advising(Kind::QueueFull, "try again later"),
            Error::Cancelled => Self::new(Kind::Timeout, "the client has disconnected"),
            Error::DeviceLost(_) | Error::FileChanged(_) => {
                advising(Kind::Unavailable, "try again")
            }
            Error::Panicked => advising(Kind::Internal, "the server's log has more"),
            Error::Stopped => Self::new(Kind::Unavailable, "the server is stopping"),
            Error::Thread(_) => Self::new(Kind::Internal, error),
            // As in llama.cpp, whose clients wait on these words.
            Error::Loading => Self::new(Kind::Unavailable, "Loading model"),
            Error::ModelRequired(problem) => Self::invalid("model", problem),
            Error::UnknownModel(problem) => Self::new(Kind::NotFound, problem).about("model"),
            Error::Load { .. } => Self::new(Kind::ModelFailed, error),
            Error::Reload(_) => Self::new(Kind::Unavailable, error),
        }
    }
}
