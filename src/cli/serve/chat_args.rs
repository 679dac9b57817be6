//! The flags that are defaults for every chat.

use anyhow::Result;
use guanaco_chat::ChatRequest;

use crate::cli::format_args::FormatArgs;
use crate::cli::reasoning_args::ReasoningArgs;
use crate::cli::template_args::TemplateArgs;
use crate::cli::toggle::toggle;

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Chat")]
pub struct ChatArgs {
    #[command(flatten)]
    pub template: TemplateArgs,
    /// Answer a last message from the assistant, instead of continuing it [env:
    /// LLAMA_ARG_NO_PREFILL_ASSISTANT]
    #[arg(long, overrides_with = "prefill_assistant")]
    no_prefill_assistant: bool,
    #[arg(long, hide = true)]
    prefill_assistant: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    reasoning: ReasoningArgs,
}

impl ChatArgs {
    /// Its `response_format` is for completions too.
    pub fn defaults(&self) -> Result<ChatRequest> {
        let continues = toggle(
            self.prefill_assistant,
            self.no_prefill_assistant,
            &["PREFILL_ASSISTANT"],
        )?;
        Ok(ChatRequest {
            continue_assistant: continues.unwrap_or(true),
            response_format: self.format.read()?,
            ..self.reasoning.request(self.template.variables())?
        })
    }
}
