//! The flags about a model's reasoning.

use guanaco_chat::{ChatRequest, ReasoningFormat};
use serde_json::{Map, Value};

use super::Usage;
use super::toggle::{toggle, when};

/// An alias keeps clap from taking this for a flag that may be left out.
type When = Option<bool>;

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Reasoning")]
pub struct ReasoningArgs {
    /// Whether the model reasons before it answers: on, off, or auto for the template's choice
    #[arg(
        long,
        alias = "rea",
        env = "LLAMA_ARG_REASONING",
        value_name = "WHEN",
        default_value = "auto"
    )]
    #[arg(value_parser = when)]
    reasoning: When,
    /// Where reasoning goes: deepseek (apart), none (in the content) or deepseek-legacy (both)
    #[arg(
        long,
        env = "LLAMA_ARG_THINK",
        value_name = "FORMAT",
        default_value = "auto"
    )]
    reasoning_format: ReasoningFormat,
    /// Maximum number of reasoning tokens; -1 is no limit
    #[arg(long, env = "LLAMA_ARG_THINK_BUDGET", value_name = "N", default_value_t = -1)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    reasoning_budget: i64,
    /// Text to append when the reasoning budget runs out, such as "Time to answer."
    #[arg(long, env = "LLAMA_ARG_THINK_BUDGET_MESSAGE", value_name = "TEXT")]
    reasoning_budget_message: Option<String>,
    /// Reasoning effort, such as low or high, for templates that take one
    #[arg(long, env = "LLAMA_ARG_REASONING_EFFORT", value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// Keep earlier turns' reasoning in the prompt, if the template can [env:
    /// LLAMA_ARG_REASONING_PRESERVE]
    #[arg(long, overrides_with = "no_reasoning_preserve")]
    reasoning_preserve: bool,
    /// Drop it, if the template can [default: the template's choice]
    #[arg(long)]
    no_reasoning_preserve: bool,
}

impl ReasoningArgs {
    /// A chat without messages. Reasoning is set through the template's variables, so that a
    /// request's own can replace it.
    pub fn request(&self, mut template_kwargs: Map<String, Value>) -> Result<ChatRequest, Usage> {
        match self.reasoning_effort.as_deref() {
            None | Some("default") => None,
            Some("none") => template_kwargs.insert("enable_thinking".into(), false.into()),
            Some(level) => template_kwargs.insert("reasoning_effort".into(), level.into()),
        };
        template_kwargs.extend(
            self.reasoning
                .map(|reasons| ("enable_thinking".into(), reasons.into())),
        );
        let preserves = toggle(
            self.reasoning_preserve,
            self.no_reasoning_preserve,
            &["REASONING_PRESERVE"],
        )?;
        template_kwargs
            .extend(preserves.map(|preserves| ("preserve_reasoning".into(), preserves.into())));
        Ok(ChatRequest {
            template_kwargs,
            reasoning_budget: self.reasoning_budget.try_into().ok(),
            reasoning_budget_message: self.reasoning_budget_message.clone().unwrap_or_default(),
            reasoning_format: self.reasoning_format,
            ..ChatRequest::default()
        })
    }
}
