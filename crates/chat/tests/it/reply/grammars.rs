use guanaco_chat::{ChatRequest, ReasoningFormat, Reply, ResponseFormat, ToolChoice};
use serde_json::{Value, json};

use super::families::{self, TAGGED, XML};
use super::history::assert_accepted_back;
use super::matcher::Checker;
use super::writing::strict;
use super::{TestChat, calls_of, question, tool, with_tools};

const PHRASES: &[&str] = &[
    "\"",
    "\"",
    "}",
    "]",
    ",",
    ":",
    "\n",
    "<|\"|>",
    "</parameter>\n<parameter=",
    "</parameter>\n</function>\n</tool_call>",
    "</tool_call>",
    ">\n",
    "<|\"|>,",
    "<|\"|>}",
    "<|\"|>]",
    "</think>",
    "[/THINK]",
    "<channel|>",
    "<|end|>",
    "<tool_call>",
    "<|tool_call>",
    "<|tool_call|>",
    "<TOOLCALL>",
    "[TOOL_CALLS]",
    "{\"name\": \"",
];

/// What ends free text in the model's format. One list for all formats would make each too rare.
pub fn phrases(model: &TestChat) -> Vec<&'static str> {
    let own: &[&str] = match model.chat.format().name() {
        "GLM" => &[
            "<tool_call>",
            "</arg_key>",
            "</arg_value><arg_key>",
            "</arg_value></tool_call>",
        ],
        "MiniMax M2" => &[
            "<minimax:tool_call>",
            "\">",
            "</parameter>\n<parameter name=\"",
            "</parameter>\n</invoke>",
        ],
        "Muse Glimmer" => &[
            "<|eom|>",
            "\">",
            "</atem:parameter>\n<atem:parameter name=\"",
            "</atem:parameter>\n</atem:invoke>",
        ],
        "DeepSeek DSML" => &[
            "<｜DSML｜tool_calls>",
            "</｜DSML｜parameter>\n<｜DSML｜parameter name=\"",
            "</｜DSML｜parameter>\n</｜DSML｜invoke>",
        ],
        "DeepSeek R1" | "DeepSeek V3.1" => &["<｜tool▁calls▁begin｜>"],
        "Kimi K2" => &["<|tool_calls_section_begin|>"],
        "Hunyuan" => &["<tool_calls>"],
        "LFM2" => &[
            "<|tool_call_start|>",
            "=",
            "'",
            "\",",
            "',",
            "\")",
            "')",
            "\"]",
            "']",
            "\"}",
            "'}",
            "')]",
            "\")]",
            // Only a declared key ends a string, and chance would not hit on one.
            "', inner=",
            "\", inner=",
        ],
        _ => return PHRASES.into(),
    };
    [own, &["\"", "}", "]", ",", ":", "\n", "</think>"]].concat()
}

pub fn checker<'a>(model: &'a TestChat, request: &ChatRequest) -> Checker<'a> {
    Checker::new(&model.prepare(request).grammar.unwrap(), &model.tokenizer)
}

/// Parsed replies of a model that picks at random among the permitted tokens.
pub fn walks(model: &TestChat, request: &ChatRequest, count: u64) -> Vec<(Reply, String)> {
    let (checker, parser) = (checker(model, request), model.prepare(request).parser);
    let walk = |seed| {
        let tokens = checker.walk(seed, &phrases(model));
        let bytes = tokens
            .iter()
            .flat_map(|&token| parser.piece(&model.tokenizer, token))
            .copied()
            .collect();
        let text = String::from_utf8(bytes).unwrap();
        (parser.clone().parse(&text), text)
    };
    (0..count).map(walk).collect()
}

/// With the annotations and formats that clients send.
fn booking() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "note": {"type": "string", "minLength": 2, "maxLength": 5, "format": "binary", "x-order": 1},
            "code": {"type": "string", "pattern": "^[A-Z]/\\d$"},
            "class": {"anyOf": [{"enum": ["first", "second"]}, {"type": "null"}], "default": null},
            "seats": {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 9}, "minItems": 1, "maxItems": 2},
            "leg": {"$ref": "#/$defs/Leg", "description": "The first leg"},
        },
        "required": ["code", "leg"],
        "$defs": {"Leg": {"title": "Leg", "type": "object", "required": ["direct"],
            "properties": {"direct": {"type": "boolean"}, "next": {"$ref": "#/$defs/Leg"}}}},
    })
}

fn is_booking(json: &Value) -> bool {
    fn is_leg(leg: &Value) -> bool {
        leg["direct"].is_boolean() && leg.get("next").is_none_or(is_leg)
    }
    let is_seat = |seat: &Value| seat.as_u64().is_some_and(|seat| (1..=9).contains(&seat));
    let fits = |(key, value): (&String, &Value)| match (key.as_str(), value) {
        ("note", Value::String(note)) => (2..=5).contains(&note.chars().count()),
        ("code", Value::String(code)) => {
            matches!(code.as_bytes(), [b'A'..=b'Z', b'/', b'0'..=b'9'])
        }
        ("class", _) => value.is_null() || value == "first" || value == "second",
        ("seats", Value::Array(seats)) => {
            (1..=2).contains(&seats.len()) && seats.iter().all(is_seat)
        }
        ("leg", _) => is_leg(value),
        _ => false,
    };
    json.get("code").and(json.get("leg")).is_some() && json.as_object().unwrap().iter().all(fits)
}

fn booking_request(tool_choice: ToolChoice) -> ChatRequest {
    let tools = vec![
        tool("book", booking()),
        tool("book_now", json!({"type": "object", "properties": {}})),
    ];
    ChatRequest {
        tools,
        tool_choice,
        ..question()
    }
}

fn assert_valid_calls(reply: &Reply, text: &str) {
    for (name, arguments) in calls_of(reply) {
        assert!(
            if name == "book" {
                is_booking(&arguments)
            } else {
                arguments == json!({})
            },
            "{text:?}"
        );
    }
}

#[test]
fn a_model_may_write_its_own_format_but_not_a_wrong_call() {
    for (family, model) in families::all() {
        for tool_choice in [
            ToolChoice::Auto,
            ToolChoice::Required,
            ToolChoice::Named("weather".into()),
        ] {
            let checker = checker(
                &model,
                &ChatRequest {
                    tool_choice,
                    ..with_tools()
                },
            );
            let text = [family.reasoning, family.call].concat();
            assert!(checker.accepts(&text), "{text:?}");
            assert!(!checker.accepts(&text.replace("days", "weeks")), "{text:?}");
        }
        let prose = [
            family.reasoning,
            family.answer,
            "{\"name\": 1} is <b>[not]</b> a call, é\n\n",
        ]
        .concat();
        assert!(checker(&model, &with_tools()).accepts(&prose), "{prose:?}");
        assert!(
            !checker(
                &model,
                &ChatRequest {
                    tool_choice: ToolChoice::Required,
                    ..with_tools()
                }
            )
            .accepts(&prose)
        );
        let none = checker(
            &model,
            &ChatRequest {
                tool_choice: ToolChoice::None,
                ..with_tools()
            },
        );
        assert!(
            none.accepts(&prose) && !none.accepts(&[family.reasoning, family.call].concat()),
            "{}",
            family.name
        );
    }
}

#[test]
fn an_optional_argument_may_follow_one_that_is_listed_after_it() {
    let properties = json!({"days": {"type": "integer"}, "city": {"type": "string"}});
    let tools = vec![tool(
        "weather",
        json!({"properties": properties, "required": ["city"]}),
    )];
    for (family, model) in families::all() {
        let checker = checker(
            &model,
            &ChatRequest {
                tools: tools.clone(),
                ..question()
            },
        );
        let text = [family.reasoning, family.call].concat();
        assert!(
            checker.accepts(&text) && !checker.accepts(&text.replace("days", "city")),
            "{text:?}"
        );
    }
    let model = TAGGED.model(true);
    let checker = checker(
        &model,
        &ChatRequest {
            tools,
            ..question()
        },
    );
    for (arguments, is_valid) in [
        ("{\n    \"city\": \"a\",\n    \"days\": 2\n  }", true),
        (r#"{ "days":2,"city":"a" }"#, true),
        (r#"{"days": 2}"#, false),
        (r#"{"city": "a",}"#, false),
    ] {
        let text = format!(
            "<tool_call>\n{{\"name\": \"weather\", \"arguments\": {arguments}}}\n</tool_call>"
        );
        assert_eq!(checker.accepts(&text), is_valid, "{arguments}");
    }
}

#[test]
fn granite_may_open_a_call_with_the_tag_of_hermes() {
    let text = families::GRANITE
        .call
        .replace("<|tool_call|>", "<tool_call>");
    for model in [true, false].map(|has_controls| families::GRANITE.model(has_controls)) {
        let checker = checker(&model, &with_tools());
        assert!(checker.accepts(&text) && !checker.accepts(&text.replace("days", "weeks")));
        let reply = model.parse(&with_tools(), &text);
        assert_eq!(
            calls_of(&reply),
            [("weather", json!({"city": "7", "days": 2}))]
        );
        assert_eq!(reply.content, "");
    }
}

#[test]
fn hundreds_of_schemas_fit_beside_a_reasoning_budget() {
    let counted = |most| {
        tool(
            &format!("f{most}"),
            json!({"properties": {"a": {"type": "integer", "maximum": most}}}),
        )
    };
    let tools: Vec<_> = (0..300).map(counted).chain(with_tools().tools).collect();
    for family in [XML, TAGGED, families::HARMONY] {
        let request = ChatRequest {
            tools: tools.clone(),
            reasoning_budget: Some(50),
            ..question()
        };
        assert!(
            checker(&family.model(true), &request)
                .accepts(&[family.reasoning, family.call].concat())
        );
    }
}

#[test]
fn forced_calls_are_valid() {
    for (_, model) in families::all() {
        for (reply, text) in walks(&model, &booking_request(ToolChoice::Required), 12) {
            assert!(
                !reply.tool_calls.is_empty() && reply.content.is_empty(),
                "{text:?} gave {reply:?}"
            );
            assert_valid_calls(&reply, &text);
        }
        for (reply, text) in walks(
            &model,
            &booking_request(ToolChoice::Named("book".into())),
            12,
        ) {
            assert!(
                matches!(calls_of(&reply)[..], [("book", _)]),
                "{text:?} gave {reply:?}"
            );
            assert_valid_calls(&reply, &text);
        }
    }
}

#[test]
fn whatever_a_model_writes_is_accepted_back() {
    for (_, model) in families::all() {
        for reasoning_format in [ReasoningFormat::Separate, ReasoningFormat::Inline] {
            let request = ChatRequest {
                reasoning_format,
                ..booking_request(ToolChoice::Auto)
            };
            for (_, text) in walks(&model, &request, 4) {
                // Cut off too, as at a token limit.
                for len in [text.len(), text.floor_char_boundary(text.len() * 3 / 4)] {
                    assert_accepted_back(&model, &request, &text[..len]);
                }
            }
        }
    }
}

#[test]
fn under_auto_an_opened_call_is_valid() {
    for (family, model) in families::all() {
        let replies = walks(
            &model,
            &ChatRequest {
                parallel_tool_calls: false,
                ..booking_request(ToolChoice::Auto)
            },
            40,
        );
        for (reply, text) in &replies {
            assert!(
                reply.tool_calls.len() <= 1 && !reply.content.contains("book"),
                "{text:?} gave {reply:?}"
            );
            assert_valid_calls(reply, text);
        }
        // A bare call starts as any text may, so a random walk seldom finds one.
        let has_call = replies
            .iter()
            .any(|(reply, _)| !reply.tool_calls.is_empty());
        assert!(has_call || family.name == "Llama 3", "{}", family.name);
    }
}

#[test]
fn a_schema_is_enforced_after_reasoning_and_beside_tools() {
    for (_, model) in families::all() {
        for base in [question(), booking_request(ToolChoice::Auto)] {
            let request = ChatRequest {
                response_format: ResponseFormat::JsonSchema(booking()),
                ..base
            };
            let replies = walks(&model, &request, 12);
            for (reply, text) in &replies {
                let answer =
                    serde_json::from_str(&reply.content).is_ok_and(|json| is_booking(&json));
                assert!(
                    answer == reply.tool_calls.is_empty(),
                    "{text:?} gave {reply:?}"
                );
                assert_valid_calls(reply, text);
            }
            assert!(replies.iter().any(|(reply, _)| reply.tool_calls.is_empty()));
        }
    }
}

#[test]
fn reasoning_ends_at_its_budget() {
    for model in [XML.model(true), XML.model(false)] {
        let forced = ChatRequest {
            tool_choice: ToolChoice::Required,
            max_tokens: Some(40),
            ..with_tools()
        };
        let budgeted = ChatRequest {
            reasoning_budget: Some(20),
            ..question()
        };
        for (request, rest) in [(forced, XML.call), (budgeted, "Yes.")] {
            let checker = checker(&model, &request);
            for (len, is_allowed) in [(0, true), (5, true), (12, true), (20, true), (22, false)] {
                let text = format!("{}</think>{rest}", "m".repeat(len));
                assert_eq!(checker.accepts(&text), is_allowed, "{text:?}");
            }
        }
        let off = model.prepare(&ChatRequest {
            reasoning: Some(false),
            ..question()
        });
        assert!(off.text.trim_end().ends_with("</think>") && off.grammar.is_none());
        assert_eq!(off.parser.parse("Yes.").content, "Yes.");
    }
}

#[test]
fn the_budget_message_comes_only_when_the_budget_runs_out() {
    let request = ChatRequest {
        reasoning_budget: Some(20),
        reasoning_budget_message: " Time is up.".into(),
        ..question()
    };
    for model in [XML.model(true), XML.model(false)] {
        let checker = checker(&model, &request);
        let spent = "m".repeat(20);
        assert!(checker.accepts("Short.</think>Yes."));
        assert!(checker.accepts(&format!("{spent} Time is up.</think>Yes.")));
        assert!(!checker.accepts(&format!("{spent}</think>Yes.")));
    }
}

#[test]
fn white_space_is_bounded() {
    let model = TAGGED.model(false);
    let checker = checker(
        &model,
        &ChatRequest {
            response_format: ResponseFormat::JsonObject,
            ..question()
        },
    );
    assert!(checker.accepts("{\n  \"a\": [\n    1\n  ]\n}"));
    for text in [
        format!("{}{{}}", " ".repeat(40)),
        format!("{{{}}}", " ".repeat(40)),
        "{\n\n\n}".into(),
        "[]".into(),
    ] {
        assert!(!checker.accepts(&text), "{text:?}");
    }
}

#[test]
fn many_large_and_odd_tools_can_be_forced() {
    let parameters = |index: usize| {
        let text = json!({"type": "string", "maxLength": 65536});
        json!({"type": "object", "required": ["inner"], "properties": {
            "inner": {"type": "object", "properties": {format!("text{index}"): text}, "additionalProperties": false},
            "text": text,
            "count": {"type": "integer", "exclusiveMinimum": index, "maximum": 9007199254740991u64},
        }})
    };
    let odd = json!({"type": "object", "properties": {
        "path": {"type": "string", "pattern": "^(?!\\.)\\S+$"},
        "tags": {"type": "array", "uniqueItems": true, "maxItems": 1_000_000, "items": [{"type": "STRING"}]},
        "env": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "boolean"}},
        "kind": {"oneOf": [{"const": "a"}, {"type": "str"}], "nullable": true, "required": true},
        "never": false,
    }});
    for strict in [false, true] {
        let mut tools: Vec<_> = (0..100)
            .map(|index| tool(&format!("f{index}"), parameters(index)))
            .collect();
        tools.iter_mut().for_each(|tool| tool.strict = strict);
        tools.push(tool("odd", odd.clone()));
        for (_, model) in families::all() {
            let request = ChatRequest {
                tools: tools.clone(),
                tool_choice: ToolChoice::Required,
                parallel_tool_calls: false,
                ..question()
            };
            for (reply, text) in walks(&model, &request, 3) {
                let calls = calls_of(&reply);
                assert!(
                    matches!(&calls[..], [(name, json)] if *name == "odd" || json["inner"].is_object()),
                    "{text:?}"
                );
            }
        }
    }
}

#[test]
fn a_long_bounded_string_can_be_written() {
    let text = "if a </b> <| é\\n".repeat(50);
    let parameters =
        json!({"properties": {"city": {"type": "string", "maxLength": 8000}, "days": {}}});
    for (family, model) in families::all() {
        let request = ChatRequest {
            tools: vec![tool("weather", parameters.clone())],
            ..question()
        };
        let call = [family.reasoning, &family.call.replace('7', &text)].concat();
        assert!(checker(&model, &request).accepts(&call), "{}", family.name);
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let schema = |schema| ChatRequest {
        response_format: ResponseFormat::JsonSchema(schema),
        ..question()
    };
    let tools = |tools| ChatRequest {
        tools,
        ..question()
    };
    let chain: serde_json::Map<_, _> = (0..999)
        .map(|n| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)})))
        .collect();
    let cases = [
        (
            schema(json!({"properties": {"a": {"pattern": "[a-z"}}})),
            "response_format.properties.a.pattern",
            "[a-z",
        ),
        (
            schema(json!({"type": "array", "uniqueItems": true})),
            "response_format.uniqueItems",
            "enforced",
        ),
        (
            schema(json!({"$ref": "other.json"})),
            "response_format.$ref",
            "other.json",
        ),
        (schema(json!({"$ref": "#"})), "response_format", "no value"),
        (
            schema(json!({"$ref": "#/$defs/0", "$defs": chain})),
            "response_format",
            "nested",
        ),
        (
            schema(json!({"type": "text"})),
            "response_format.type",
            "text",
        ),
        (
            ChatRequest {
                tool_choice: ToolChoice::Named("nope".into()),
                ..with_tools()
            },
            "tool_choice",
            "nope",
        ),
        (
            ChatRequest {
                tool_choice: ToolChoice::Required,
                ..question()
            },
            "tool_choice",
            "empty",
        ),
        (
            tools(vec![strict(json!({"type": "string"}))]),
            "tools[0].function.parameters",
            "object",
        ),
        (
            tools(vec![tool("", Value::Null)]),
            "tools[0].function.name",
            "name",
        ),
    ];
    for (request, field, word) in cases {
        let error = TAGGED.model(false).try_prepare(&request).unwrap_err();
        assert!(
            error.field == field && error.problem.contains(word),
            "{error}"
        );
    }
}
