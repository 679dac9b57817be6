use std::sync::Arc;
use std::sync::atomic::Ordering;

use guanaco_tokenizer::{Exceeded, Limit, Tokenizer};

use super::continuation::{self, PromptEnd};
use super::effort::EffortLevels;
use super::enforcement::{self, Enforcement};
use super::format::{ReplyFormat, ReplyStart, single_token};
use super::grammar::{Grammar, ReplySpec};
use super::history::{self, Capabilities, Layout, ToolPlace, Turn};
use super::ids::CallIds;
use super::parser::{ParserConfig, ReplyParser};
use super::request::{ChatRequest, RequestError};
use super::tool::CompiledTool;
use super::{boundaries, length, variables};
use crate::{ChatTemplate, Error, Role, TemplateInputs, builtin, escape};

/// A template, with what it can render and how its model replies. Make one for each model.
#[derive(Clone, Debug)]
pub struct Chat {
    template: ChatTemplate,
    format: ReplyFormat,
    capabilities: Capabilities,
    efforts: EffortLevels,
}

/// Everything needed to generate and parse one reply.
#[derive(Clone, Debug)]
pub struct PreparedChat {
    /// The prompt, for display.
    pub text: String,
    pub tokens: Vec<u32>,
    /// Ascending lengths of prefixes of `tokens` that a later request is likely to share: up to the
    /// text of each message, and up to the reply.
    pub boundaries: Vec<usize>,
    pub grammar: Option<Grammar>,
    /// Clone it for each choice.
    pub parser: ReplyParser,
    /// Text that ends the reply, where the model may spell out the template's end of turn.
    pub stop: Option<&'static str>,
    /// For the log: a few lines on how the prompt falls short of the request.
    pub notes: Vec<String>,
}

impl Chat {
    pub fn new(template: ChatTemplate, tokenizer: &Tokenizer) -> Self {
        let (capabilities, sample) = Capabilities::probe(&template, tokenizer);
        let built_in = builtin::source(template.source()).ok();
        let source = built_in.as_deref().unwrap_or(template.source());
        let mut format = ReplyFormat::detect(source, &sample, tokenizer);
        // A stop string matches a control token only if the token's text is part of the output.
        let end = template
            .stop_string()
            .and_then(|text| Some((text, single_token(text, tokenizer)?)));
        format
            .controls
            .extend(end.filter(|&(_, id)| tokenizer.is_special(id)));
        let efforts = EffortLevels::probe(source, format.syntax().efforts, |mut variables| {
            variables.extend(variables::dates());
            capabilities.render_question(&template, &variables, tokenizer)
        });
        Self {
            template,
            format,
            capabilities,
            efforts,
        }
    }

    pub fn template(&self) -> &ChatTemplate {
        &self.template
    }

    pub fn format(&self) -> &ReplyFormat {
        &self.format
    }

    pub fn prepare(
        &self,
        request: &ChatRequest,
        tokenizer: &Tokenizer,
    ) -> Result<PreparedChat, RequestError> {
        self.prepare_within(request, tokenizer, &Limit::default())
    }

    /// Gives up on a prompt that is over the `limit`, or cancelled, and sets the error's
    /// [`at_least_tokens`](RequestError::at_least_tokens).
    pub fn prepare_within(
        &self,
        request: &ChatRequest,
        tokenizer: &Tokenizer,
        limit: &Limit,
    ) -> Result<PreparedChat, RequestError> {
        let tools = CompiledTool::compile_all(&request.tools, Enforcement::Full)?;
        let callable = CompiledTool::callable(&tools, request)?;
        let mut messages = history::turns(request, &self.format)?;
        let too_long = |exceeded| RequestError::too_long(request, exceeded);
        length::check(&messages, &self.format, tokenizer, limit).map_err(too_long)?;
        let mut notes = request.notes.clone();

        let ending = PromptEnd::of(&mut messages, request)?;
        let accepts = |variables: &_| {
            self.capabilities
                .render_question(&self.template, variables, tokenizer)
                .is_some()
        };
        let variables = variables::for_request(request, &self.efforts, accepts, &mut notes);
        let opens_reply = match ending {
            PromptEnd::Template => request.add_generation_prompt,
            PromptEnd::Append(_) => true,
            PromptEnd::Cut => false,
        };
        let frame = TemplateInputs {
            add_generation_prompt: opens_reply,
            kwargs: Some(&variables),
            ..TemplateInputs::new(&[])
        };
        let (mut prompt, fallback) =
            self.render(request, &messages, &tools, frame, tokenizer, limit)?;
        notes.extend(fallback);
        let reply_start = match ending {
            PromptEnd::Template => {
                continuation::open_reply(&mut prompt, None, request, &self.format, tokenizer)
            }
            PromptEnd::Append(message) => {
                let reply_start = continuation::open_reply(
                    &mut prompt,
                    Some(&message),
                    request,
                    &self.format,
                    tokenizer,
                );
                messages.push(*message);
                reply_start
            }
            PromptEnd::Cut => continuation::cut_at_mark(&mut prompt, &mut messages)?,
        };
        let (text, literals) = escape::unescape(&prompt);
        drop(prompt);
        let tokens = self.template.with_bos(
            tokenizer
                .encode_with_literals_within(&text, &literals, limit)
                .map_err(too_long)?,
            tokenizer,
        );

        let spec = ReplySpec {
            request,
            tools: &tools,
            callable: &callable,
            reply_start,
        };
        let grammar = enforcement::reply_grammar(&self.format, &spec, tokenizer)?;

        let used_ids = messages
            .iter()
            .flat_map(|message| &message.calls)
            .map(|call| call.id.clone());
        let config = ParserConfig {
            format: self.format.clone(),
            tools: callable.into_iter().cloned().collect(),
            parallel: request.allows_parallel_calls(),
            reasoning_format: request.reasoning_format,
        };
        let ids = CallIds::new(self.format.syntax(), used_ids.collect());
        let mut parser = ReplyParser::new(Arc::new(config), reply_start, ids);
        let style = self
            .format
            .reasoning
            .filter(|_| reply_start == ReplyStart::Answer);
        if style.is_some_and(|style| text.ends_with(style.close)) {
            parser.skip_space();
        }
        Ok(PreparedChat {
            boundaries: boundaries::find(&tokens, &messages, &self.format, tokenizer),
            parser,
            stop: self.template.stop_string().or(self.format.syntax().stop),
            text,
            tokens,
            grammar,
            notes,
        })
    }

    /// A simpler grammar for `request`, to try when llguidance has `refused` the one from
    /// [`prepare`](Self::prepare) for some `reason`. It constrains tools that are not strict by
    /// their arguments' names and types only. `None` if that would change nothing.
    pub fn relax_grammar(
        &self,
        request: &ChatRequest,
        refused: &Grammar,
        reason: &str,
        tokenizer: &Tokenizer,
    ) -> Option<Grammar> {
        enforcement::after_refusal(&self.format, request, refused, reason, tokenizer)
    }

    /// The escaped prompt, in the most faithful layout that the template accepts, and a note if
    /// that layout loses anything. `frame` has all but the messages and tools.
    fn render(
        &self,
        request: &ChatRequest,
        messages: &[Turn],
        tools: &[CompiledTool],
        frame: TemplateInputs<'_>,
        tokenizer: &Tokenizer,
        limit: &Limit,
    ) -> Result<(String, Option<String>), RequestError> {
        // Some templates declare the tools only within a user's turn.
        let lacks_user =
            !tools.is_empty() && messages.iter().all(|message| message.role != Role::User);
        let mut layout = if lacks_user {
            Layout::Alternating
        } else {
            Layout::Native
        };
        let mut first_error = None;
        loop {
            if limit
                .cancelled
                .as_ref()
                .is_some_and(|flag| flag.load(Ordering::Relaxed))
            {
                return Err(RequestError::too_long(request, Exceeded { at_least: 0 }));
            }
            let (format, capabilities) = (&self.format, self.capabilities);
            let (laid_out, mut tools) =
                history::lay_out(messages, tools, format, capabilities, layout, tokenizer);
            let renamed = tools.take_if(|_| capabilities.tool_place == ToolPlace::XmlTools);
            let variables = renamed.map(|tools| {
                let mut variables = frame.kwargs.cloned().unwrap_or_default();
                variables.insert(ToolPlace::XML_TOOLS.into(), tools.into());
                variables
            });
            let conversation = TemplateInputs {
                messages: &laid_out,
                tools: tools.as_deref(),
                kwargs: variables.as_ref().or(frame.kwargs),
                ..frame
            };
            let error = match self.template.render_escaped(&conversation, tokenizer) {
                Ok(prompt) => {
                    let fallback = layout.loss().zip(first_error);
                    let note =
                        fallback.map(|(loss, error)| format!("fallback: {loss}, because {error}"));
                    return Ok((prompt, note));
                }
                Err(error) => error,
            };
            let next = match (&error, layout) {
                (_, Layout::Transcript) => None,
                // Some templates look through all messages for each of them.
                (Error::TooLarge, _) => (messages.len() > 2).then_some(Layout::Transcript),
                (_, Layout::Native) => Some(Layout::Alternating),
                (_, Layout::Alternating) => Some(Layout::ToolsAsText),
                (_, Layout::ToolsAsText) => Some(Layout::Transcript),
            };
            let error = first_error.get_or_insert(error);
            layout = next.ok_or_else(|| RequestError::new(&request.paths.messages, error))?;
        }
    }
}
