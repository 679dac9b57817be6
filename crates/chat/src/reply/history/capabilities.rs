//! Detects what a template supports, by rendering small conversations and looking for their texts.

use guanaco_tokenizer::Tokenizer;
use serde_json::{Map, Value, json};

use crate::reply::effort::SWITCHES;
use crate::reply::enforcement::Enforcement;
use crate::reply::format::ReasoningStyle;
use crate::reply::formats::CallFormat;
use crate::reply::parser::starts_with_call;
use crate::reply::tool::CompiledTool;
use crate::reply::variables;
use crate::{ChatTemplate, TemplateInputs, Tool};

const TOOL: &str = "look_up";
/// Of the first call in a sample.
const ID: &str = "call00000";

/// Where a template takes the tools from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolPlace {
    /// The variable `tools`.
    Tools,
    /// The variable [`XML_TOOLS`](Self::XML_TOOLS), as SmolLM3's.
    XmlTools,
    /// The system message's field `tools`, a string of JSON, as Phi-4-mini's.
    SystemMessage,
    /// Nowhere, so the system message describes them.
    Text,
}

impl ToolPlace {
    pub const XML_TOOLS: &str = "xml_tools";
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Content must be a list of parts.
    pub needs_parts: bool,
    /// Every message from the assistant must have reasoning, if only an empty string.
    pub needs_reasoning: bool,
    /// Reasoning is shown only as a part of the content.
    pub needs_reasoning_as_part: bool,
    /// A message from the assistant must have calls or text, if only a space.
    pub needs_text: bool,
    pub supports_system_role: bool,
    /// A system message after the first is rendered in its place.
    pub supports_later_system_messages: bool,
    pub tool_place: ToolPlace,
    pub supports_tool_calls: bool,
    /// A call's arguments must be a string of JSON.
    pub needs_argument_text: bool,
    pub supports_parallel_tool_calls: bool,
    pub supports_tool_results: bool,
}

/// Small conversations, as the template renders them.
pub struct RenderedSample {
    /// With a tool and a call.
    pub text: String,
    /// With reasoning on, an answer that has some and one that has none.
    answers: String,
    /// With reasoning off, the prompt for a question.
    question: String,
    tools: Vec<CompiledTool>,
}

impl RenderedSample {
    /// Whether the call, if the template is to show it, can be read in `format`. Many formats share
    /// markers.
    pub fn agrees_with(&self, format: &dyn CallFormat) -> bool {
        let syntax = format.syntax();
        let value = self.text.rfind("FIRST").filter(|_| !syntax.writes_history);
        let Some((value, opener)) = value.zip(syntax.opener()) else {
            return true;
        };
        let start = self.text[..value].rfind(opener);
        // Kimi's id is what names the tool.
        let id = syntax
            .shape_id
            .map_or(ID.into(), |shape| shape(ID, TOOL, 0));
        start.is_some_and(|start| {
            starts_with_call(&self.text[start..].replace(ID, &id), format, &self.tools)
        })
    }

    /// `style` with the white space that the template writes, if it shows reasoning.
    pub fn refine(&self, mut style: ReasoningStyle) -> ReasoningStyle {
        let ReasoningStyle { open, close, .. } = style;
        for padding in ["", "\n"] {
            for gap in ["", "\n", "\n\n"] {
                let text = [open, padding, "THOUGHT", padding, close, gap, "ANSWER"].concat();
                if self.answers.contains(&text) {
                    (style.padding, style.before_answer) = (padding, gap);
                }
            }
        }
        style.is_always_written = self.answers.contains(&[open, close, "ANSWER"].concat())
            && !self.question.contains(close);
        style
    }
}

impl Capabilities {
    pub fn probe(template: &ChatTemplate, tokenizer: &Tokenizer) -> (Self, RenderedSample) {
        let render_with = |inputs: TemplateInputs<'_>, more: &[(&str, Value)]| {
            let mut variables = variables::dates();
            variables.extend(
                more.iter()
                    .map(|(name, value)| (name.to_string(), value.clone())),
            );
            let inputs = TemplateInputs {
                kwargs: Some(&variables),
                ..inputs
            };
            template.render(&inputs, tokenizer).unwrap_or_default()
        };
        let render = |messages: &[Value], tools: Option<&[Value]>| {
            let inputs = TemplateInputs {
                tools,
                ..TemplateInputs::new(messages)
            };
            render_with(inputs, &[])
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
        let tool = Tool::new(TOOL, "PURPOSE", parameters);
        let tools = [tool.to_template_json()];
        let round_trip = |arguments: &[Value]| {
            let mut messages = vec![question.clone(), say("assistant", "")];
            let mut calls = Vec::new();
            for (index, arguments) in arguments.iter().enumerate() {
                let id = format!("call0000{index}");
                calls.push(json!({"id": id, "type": "function", "function": {"name": TOOL, "arguments": arguments}}));
                messages.push(json!({"role": "tool", "tool_call_id": id, "name": TOOL, "content": content("RESULT", needs_parts)}));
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
        let called = round_trip(&arguments[..1]);

        let asked = std::slice::from_ref(&question);
        let mut system = say("system", "RULES");
        system["tools"] = tools[0].to_string().into();
        let as_variable = [(ToolPlace::XML_TOOLS, tools.to_vec().into())];
        let places = [
            (ToolPlace::Tools, render(asked, Some(&tools))),
            (
                ToolPlace::XmlTools,
                render_with(TemplateInputs::new(asked), &as_variable),
            ),
            (
                ToolPlace::SystemMessage,
                render(&[system, question.clone()], None),
            ),
        ];
        let place = places.iter().find(|(_, text)| text.contains("PURPOSE"));
        let (tool_place, declared) = match place {
            Some((place, text)) => (*place, text),
            None => (ToolPlace::Text, &places[0].1),
        };

        let switched = |is_on: bool| SWITCHES.map(|name| (name, Value::from(is_on)));
        let answered = |field: &str, value: Value| {
            let mut messages = [question.clone(), say("assistant", "ANSWER")];
            messages[1][field] = value;
            let inputs = TemplateInputs {
                add_generation_prompt: false,
                ..TemplateInputs::new(&messages)
            };
            render_with(inputs, &switched(true))
        };
        let reasoned = answered("reasoning_content", "THOUGHT".into());
        let as_part = answered("content", reasoned_parts("THOUGHT", "ANSWER"));
        // A template that does not know parts prints them as a list of objects.
        let needs_reasoning_as_part = !reasoned.contains("THOUGHT")
            && as_part
                .split_once("THOUGHT")
                .is_some_and(|(_, rest)| !rest.starts_with(['"', '\'']));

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
            needs_reasoning_as_part,
            needs_text,
            supports_system_role: render(&with_system[..2], None).contains("RULES"),
            supports_later_system_messages: positions[0].is_some() && positions.is_sorted(),
            tool_place,
            supports_tool_calls: called.contains("FIRST"),
            needs_argument_text,
            supports_parallel_tool_calls: round_trip(&arguments).contains("SECOND"),
            supports_tool_results: called.contains("RESULT"),
        };
        (
            capabilities,
            RenderedSample {
                text: declared.clone() + &called,
                answers: reasoned + &answered("reasoning_content", "".into()),
                question: render_with(TemplateInputs::new(asked), &switched(false)),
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

/// Content as Mistral's reasoning models take it.
pub fn reasoned_parts(reasoning: &str, text: &str) -> Value {
    json!([{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}])
}
