//! Writes a value in each of the places where a schema can hold it.

use guanaco_chat::{ChatRequest, Reply, RequestError, ResponseFormat, Tool, ToolChoice};
use serde_json::{Value, json};

use super::families::{FAMILIES, Family, TAGGED};
use super::grammars::phrases;
use super::matcher::Checker;
use super::{TestChat, question, tool};

/// What a pattern or `required` may ask for, and random characters would not hit on.
const NEEDLES: &[&str] = &[
    "1", "1\"", "a\nb", "a\\nb", "a:", "b:", "c:", "a>\n", "b>\n", "c>\n", "\"a\"", "\"b\"",
    "\"c\"",
];

pub fn strict(parameters: Value) -> Tool {
    Tool {
        strict: true,
        ..tool("f", parameters)
    }
}

fn gemma(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(",");
    match value {
        Value::String(text) => format!("<|\"|>{text}<|\"|>"),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(gemma).collect())),
        Value::Object(members) => {
            format!(
                "{{{}}}",
                joined(
                    members
                        .iter()
                        .map(|(key, value)| format!("{key}:{}", gemma(value)))
                        .collect()
                )
            )
        }
        scalar => scalar.to_string(),
    }
}

/// A call as the models of `family` write it.
pub fn written(family: &Family, name: &str, arguments: &Value) -> String {
    // `pattern` is one argument, with `K` for its key, `V` for its value and `T` for whether that is
    // a string. It takes the place of all from `first` through `last` in the family's call.
    let tagged = |first: &str, pattern: &str, last: &str| {
        let argument = |(key, value): (&String, &Value)| {
            let text = value.as_str().map_or(value.to_string(), String::from);
            let pattern = pattern.replace('T', &value.is_string().to_string());
            let (start, end) = pattern.split_once('V').unwrap();
            start.replace('K', key) + &text + end
        };
        let arguments: String = arguments
            .as_object()
            .unwrap()
            .iter()
            .map(argument)
            .collect();
        let start = family.call.split_once(first).unwrap().0;
        start.replace("weather", name) + &arguments + family.call.rsplit_once(last).unwrap().1
    };
    let named = |prefix: &str, more: &str| {
        let (start, end) = (
            format!("<{prefix}parameter"),
            format!("</{prefix}parameter>\n"),
        );
        tagged(&start, &format!("{start} name=\"K\"{more}>V{end}"), &end)
    };
    match family.name {
        "XML" => tagged(
            "<parameter",
            "<parameter=K>\nV\n</parameter>\n",
            "</parameter>\n",
        ),
        "GLM" => tagged(
            "<arg_key>",
            "<arg_key>K</arg_key><arg_value>V</arg_value>",
            "</arg_value>",
        ),
        "MiniMax M2" => named("", ""),
        "Muse Glimmer" => named("atem:", ""),
        "DeepSeek DSML" => named("｜DSML｜", " string=\"T\""),
        "LFM2" => {
            let arguments = arguments.as_object().unwrap().iter();
            let arguments = Vec::from_iter(arguments.map(|(key, value)| format!("{key}={value}")));
            format!(
                "<|tool_call_start|>[{name}({})]<|tool_call_end|>",
                arguments.join(", ")
            )
        }
        "Gemma 4" => format!("<|tool_call>call:{name}{}<tool_call|>", gemma(arguments)),
        _ => {
            let (start, end) = family.call.split_once(r#"{"city""#).unwrap();
            let start = start
                .replace("\"weather\"", &Value::from(name).to_string())
                .replace("weather", name);
            format!("{start}{arguments}{}", end.split_once('}').unwrap().1)
        }
    }
}

/// The one argument `x` of a forced call, or the same in an answer.
pub struct Target {
    pub name: String,
    family: Option<&'static Family>,
    model: TestChat,
}

impl Target {
    /// Every family with its markers as control tokens and as text, and an answer.
    pub fn all() -> Vec<Self> {
        let target = |family: Option<&'static Family>, has_controls| Self {
            name: format!(
                "{} (controls: {has_controls})",
                family.map_or("answer", |family| family.name)
            ),
            family,
            model: family.unwrap_or(&TAGGED).model(has_controls),
        };
        let calls = FAMILIES
            .iter()
            .flat_map(|family| [true, false].map(|controls| target(Some(family), controls)));
        calls.chain([target(None, false)]).collect()
    }

    /// One for each way to write a value.
    pub fn notations() -> Vec<Self> {
        let names = [
            "XML (controls: false)",
            "Gemma 4 (controls: true)",
            "tagged JSON (controls: false)",
            "LFM2 (controls: true)",
            "answer",
        ];
        Self::all()
            .into_iter()
            .filter(|target| names.iter().any(|name| target.name.starts_with(name)))
            .collect()
    }

    pub fn has_tags(&self) -> bool {
        self.family.is_some_and(Family::has_tags)
    }

    pub fn is_answer(&self) -> bool {
        self.family.is_none()
    }

    pub fn constrain(
        &self,
        parameters: &Value,
        is_strict: bool,
    ) -> Result<Constrained<'_>, RequestError> {
        let mut request = ChatRequest {
            reasoning: Some(false),
            ..question()
        };
        if self.is_answer() {
            request.response_format = ResponseFormat::JsonSchema(parameters.clone());
        } else {
            request.tools = vec![if is_strict {
                strict(parameters.clone())
            } else {
                tool("f", parameters.clone())
            }];
            request.tool_choice = ToolChoice::Named("f".into());
        }
        let prepared = self.model.try_prepare(&request)?;
        let checker = Checker::new(&prepared.grammar.unwrap(), &self.model.tokenizer);
        Ok(Constrained {
            target: self,
            checker,
            parser: prepared.parser,
        })
    }
}

/// The parameters of a tool whose one argument is `x`. Its `$defs` move to the top.
pub fn with_one_argument(schema: &Value) -> Value {
    let mut parameters = json!({"type": "object", "properties": {"x": schema}, "required": ["x"], "additionalProperties": false});
    if let Some(definitions) = parameters["properties"]["x"]
        .as_object_mut()
        .and_then(|x| x.shift_remove("$defs"))
    {
        parameters["$defs"] = definitions;
    }
    parameters
}

pub struct Constrained<'a> {
    target: &'a Target,
    checker: Checker<'a>,
    parser: guanaco_chat::ReplyParser,
}

impl Constrained<'_> {
    fn read(&self, text: &str) -> Value {
        let Reply {
            content,
            tool_calls,
            ..
        } = self.parser.clone().parse(text);
        let json = match &tool_calls[..] {
            [] if self.target.is_answer() => &content,
            [call] if content.is_empty() => &call.arguments,
            _ => panic!("{}: no one call in {text:?}", self.target.name),
        };
        serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {text:?}"))
    }

    /// What a client gets if the model writes `arguments`, unless the grammar forbids them.
    pub fn write(&self, arguments: &Value) -> Option<Value> {
        self.write_text(arguments, "", "")
    }

    /// With `from` replaced in the text, for spellings that no `Value` has.
    pub fn write_text(&self, arguments: &Value, from: &str, to: &str) -> Option<Value> {
        let text = self.target.family.map_or(arguments.to_string(), |family| {
            written(family, "f", arguments)
        });
        let text = text.replace(from, to);
        self.checker.accepts(&text).then(|| self.read(&text))
    }

    /// What a client gets from a model that picks at random, unless it never hits on a way to
    /// finish.
    pub fn walk(&self, seed: u64) -> Option<Value> {
        let tokens = self
            .checker
            .try_walk(seed, &[&phrases(&self.target.model), NEEDLES].concat())
            .ok()?;
        let bytes = tokens
            .iter()
            .flat_map(|&token| self.parser.piece(&self.target.model.tokenizer, token));
        Some(self.read(&String::from_utf8(bytes.copied().collect()).unwrap()))
    }
}
