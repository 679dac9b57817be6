//! Detects what a template supports, by rendering small conversations and looking for their texts.

use guanaco_tokenizer::Tokenizer;
use serde_json::{Map, Value, json};

use crate::reply::enforcement::Enforcement;
use crate::reply::format::CallSyntax;
use crate::reply::parser::starts_with_call;
use crate::reply::tool::CompiledTool;
use crate::reply::variables;
use crate::{ChatTemplate, TemplateInputs, Tool};

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Content must be a list of parts.
    pub needs_parts: bool,
    /// Every message from the assistant must have reasoning, if only an empty string.
    pub needs_reasoning: bool,
    /// A message from the assistant must have calls or text, if only a space.
    pub needs_text: bool,
    pub supports_system_role: bool,
    /// A system message after the first is rendered in its place.
    pub supports_later_system_messages: bool,
    pub supports_tools: bool,
    pub supports_tool_calls: bool,
    /// A call's arguments must be a string of JSON.
    pub needs_argument_text: bool,
    pub supports_parallel_tool_calls: bool,
    pub supports_tool_results: bool,
}

/// A conversation with a call, as the template renders it.
pub struct RenderedSample {
    pub text: String,
    tools: Vec<CompiledTool>,
}

impl RenderedSample {
    /// Whether the call, if the template shows it, can be read in `syntax`. Many formats share
    /// markers.
    pub fn agrees_with(&self, syntax: CallSyntax) -> bool {
        let (Some(value), Some(opener)) = (self.text.rfind("FIRST"), syntax.opener()) else {
            return true;
        };
        let start = self.text[..value].rfind(opener);
        start.is_some_and(|start| starts_with_call(&self.text[start..], syntax, &self.tools))
    }
}

impl Capabilities {
    pub fn probe(template: &ChatTemplate, tokenizer: &Tokenizer) -> (Self, RenderedSample) {
        let dates = variables::dates();
        let render = |messages: &[Value], tools: Option<&[Value]>| {
            template
                .render(
                    &TemplateInputs {
                        tools,
                        kwargs: Some(&dates),
                        ..TemplateInputs::new(messages)
                    },
                    tokenizer,
                )
                .unwrap_or_default()
        };
        let shows = |as_parts| {
            render(
                &[json!({"role": "user", "content": content("QUESTION", as_parts)})],
                None,
            )
            .contains("QUESTION")
        };
        let needs_parts = !shows(false) && shows(true);
        let say =
            |role: &str, text: &str| json!({"role": role, "content": content(text, needs_parts)});
        let question = say("user", "QUESTION");
        let mut dialogue = [
            question.clone(),
            say("assistant", "ANSWER"),
            question.clone(),
        ];
        let needs_reasoning = render(&dialogue, None).is_empty() && {
            dialogue[1]["reasoning_content"] = "".into();
            !render(&dialogue, None).is_empty()
        };
        let mut takes = |answer| {
            dialogue[1]["content"] = content(answer, needs_parts);
            !render(&dialogue, None).is_empty()
        };
        let needs_text = !takes("") && takes(" ");

        let parameters = json!({"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}});
        let tool = Tool::new("look_up", "PURPOSE", parameters);
        let tools = [tool.to_template_json()];
        let round_trip = |arguments: &[Value]| {
            let mut messages = vec![question.clone(), say("assistant", "")];
            let mut calls = Vec::new();
            for (index, arguments) in arguments.iter().enumerate() {
                let id = format!("call0000{index}");
                calls.push(json!({"id": id, "type": "function", "function": {"name": "look_up", "arguments": arguments}}));
                messages.push(json!({"role": "tool", "tool_call_id": id, "name": "look_up", "content": content("RESULT", needs_parts)}));
            }
            messages[1]["tool_calls"] = calls.into();
            if needs_reasoning {
                messages[1]["reasoning_content"] = "".into();
            }
            render(&messages, Some(&tools))
        };
        let (first, second) = (json!({"key": "FIRST"}), json!({"key": "SECOND"}));
        let needs_argument_text = !round_trip(std::slice::from_ref(&first)).contains("FIRST");
        let arguments = [first, second].map(|json| {
            if needs_argument_text {
                json.to_string().into()
            } else {
                json
            }
        });
        let (declared, called) = (
            render(std::slice::from_ref(&question), Some(&tools)),
            round_trip(&arguments[..1]),
        );

        let with_system = [
            say("system", "RULES"),
            question.clone(),
            say("system", "REMINDER"),
        ];
        let reminded = render(&with_system, None);
        let positions = ["RULES", "QUESTION", "REMINDER"].map(|text| reminded.find(text));
        let capabilities = Self {
            needs_parts,
            needs_reasoning,
            needs_text,
            supports_system_role: render(&with_system[..2], None).contains("RULES"),
            supports_later_system_messages: positions[0].is_some() && positions.is_sorted(),
            supports_tools: declared.contains("PURPOSE"),
            supports_tool_calls: called.contains("FIRST"),
            needs_argument_text,
            supports_parallel_tool_calls: round_trip(&arguments).contains("SECOND"),
            supports_tool_results: called.contains("RESULT"),
        };
        (
            capabilities,
            RenderedSample {
                text: declared + &called,
                tools: CompiledTool::compile_all(&[tool], Enforcement::Full).unwrap_or_default(),
            },
        )
    }

    /// The prompt for a lone question, unless the template refuses these variables.
    pub fn render_question(
        self,
        template: &ChatTemplate,
        variables: &Map<String, Value>,
        tokenizer: &Tokenizer,
    ) -> Option<String> {
        let question = [json!({"role": "user", "content": content("QUESTION", self.needs_parts)})];
        template
            .render(
                &TemplateInputs {
                    kwargs: Some(variables),
                    ..TemplateInputs::new(&question)
                },
                tokenizer,
            )
            .ok()
    }
}

pub fn content(text: &str, as_parts: bool) -> Value {
    if as_parts {
        json!([{"type": "text", "text": text}])
    } else {
        text.into()
    }
}
