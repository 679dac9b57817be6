//! Where a call starts and ends, and which tools can be declared.

use guanaco_chat::{ChatRequest, Reply, ToolChoice};
use serde_json::{Value, json};

use super::families::{self, Family, XML};
use super::grammars::checker;
use super::writing::{Target, with_one_argument, written};
use super::{TestChat, calls_of, question, tool, with_tools};

/// The grammar must allow `text`.
#[track_caller]
pub fn reply_to(model: &TestChat, request: &ChatRequest, text: &str) -> Reply {
    assert!(
        checker(model, request).accepts(text),
        "{}: {text:?}",
        model.chat.format().name()
    );
    model.parse(request, text)
}

/// With markers that are text, as they are in most vocabularies.
fn families_with_text_markers() -> impl Iterator<Item = (&'static Family, TestChat)> {
    families::FAMILIES
        .iter()
        .map(|family| (family, family.model(false)))
}

fn weather() -> [(&'static str, Value); 1] {
    [("weather", json!({"city": "7", "days": 2}))]
}

fn without_opener(family: &Family) -> Option<&'static str> {
    let openers = [
        "<tool_call>\n",
        "<|tool_call>",
        "<|tool_call|>",
        "<TOOLCALL>",
        "[TOOL_CALLS]",
    ];
    openers
        .iter()
        .find_map(|opener| family.call.strip_prefix(opener))
}

#[test]
fn a_string_may_contain_the_closing_marker_of_its_argument() {
    let texts = [
        "<cfg><parameter>7</parameter></cfg>",
        "</parameter>",
        "a\n</parameter>\nb\n",
        "<function>\n<parameter>\n1\n</parameter>\n</function>\n</api>",
        "a</parameter></function> and </tool_call></TOOLCALL><tool_call|></think>",
        "use <|\"|> to quote<|\"|>",
        "\"}}\n</tool_call>[TOOL_CALLS]<|call|><|end|>",
        XML.call,
    ];
    let text = json!({"type": "string", "maxLength": 200});
    let tools = vec![tool(
        "f",
        json!({"properties": {"a": {"type": "string"}, "b": text}}),
    )];
    let request = ChatRequest {
        tools,
        ..question()
    };
    for (family, model) in
        families_with_text_markers().filter(|(family, _)| family.name != "generic JSON")
    {
        for text in texts {
            let arguments = json!({"a": text, "b": if text == XML.call { "" } else { text }});
            let reply = reply_to(
                &model,
                &request,
                &(family.reasoning.to_owned() + &written(family, "f", &arguments)),
            );
            assert_eq!(
                (calls_of(&reply), &*reply.content),
                (vec![("f", arguments)], ""),
                "{}",
                family.name
            );
        }
    }
    for target in Target::notations().into_iter().filter(Target::has_tags) {
        let nested = json!({"x": ["</parameter></function></tool_call>"]});
        assert_eq!(
            target
                .constrain(&with_one_argument(&json!({"type": "array"})), true)
                .unwrap()
                .write(&nested),
            Some(nested)
        );
    }
}

#[test]
fn an_xml_call_that_closes_too_early_is_steered_to_the_missing_argument() {
    let both = json!({"properties": {"a": {"type": "string"}, "b": {"type": "string"}}, "required": ["a", "b"]});
    let model = XML.model(false);
    let checker = checker(
        &model,
        &ChatRequest {
            tools: vec![tool("f", both)],
            ..question()
        },
    );
    let call = |a| XML.reasoning.to_owned() + &written(&XML, "f", &json!({"a": a, "b": "2"}));
    assert!(checker.accepts(&call("1")) && !checker.accepts(&call("1\n</parameter>\n</function>")));
}

#[test]
fn reasoning_may_mention_and_write_out_calls() {
    let budgeted = ChatRequest {
        reasoning_budget: Some(500),
        ..with_tools()
    };
    for (family, model) in families_with_text_markers()
        .filter(|(family, _)| !family.reasoning.is_empty() && !family.has_channels())
    {
        let start = &family.call[..family.call.find("weather").unwrap()];
        let unclosed = &family.call[..family.call.find('7').unwrap()];
        for draft in [
            &family.call[..family.call.find(['>', ']']).unwrap() + 1],
            start,
            unclosed,
            family.call,
        ] {
            for thought in [
                format!("I need not write {draft} for this."),
                format!("Perhaps:\n{draft}"),
            ] {
                for request in [&with_tools(), &budgeted] {
                    let reply = reply_to(
                        &model,
                        request,
                        &(family.reasoning.replace("Let me see.", &thought) + "Four."),
                    );
                    assert_eq!(
                        (&*reply.reasoning, &*reply.content),
                        (thought.trim(), "Four.")
                    );
                    assert!(reply.tool_calls.is_empty());
                }
            }
        }
    }
    let reply = reply_to(
        &XML.model(true),
        &with_tools(),
        "No <tool_call> is needed.</think>Four.",
    );
    assert_eq!(
        (&*reply.reasoning, &*reply.content),
        ("No <tool_call> is needed.", "Four.")
    );
}

#[test]
fn an_answer_may_name_the_opening_tag() {
    for (family, model) in
        families_with_text_markers().filter(|(family, _)| family.call.starts_with("<tool_call>"))
    {
        for text in [
            "Use `<tool_call>` for that.",
            "I need no <tool_call> here, nor a <tool_call>.",
        ] {
            let reply = reply_to(&model, &with_tools(), &[family.reasoning, text].concat());
            assert_eq!((reply.tool_calls.len(), &*reply.content), (0, text));
            let called = [family.reasoning, text, " ", family.call].concat();
            assert_eq!(
                calls_of(&reply_to(&model, &with_tools(), &called)),
                weather()
            );
            assert!(!checker(&model, &with_tools()).accepts(&called.replace("days", "weeks")));
        }
    }
}

#[test]
fn a_call_may_end_reasoning_that_was_never_closed() {
    for (family, model) in families::all() {
        let Some((start, _)) = family.reasoning.split_once("Let me see.") else {
            continue;
        };
        if family.call.ends_with('>') && !family.has_channels() {
            let text = format!("{start}Let me see.\n{}", family.call);
            let reply = reply_to(&model, &with_tools(), &text);
            assert_eq!(
                (calls_of(&reply), &*reply.reasoning, &*reply.content),
                (weather().into(), "Let me see.", "")
            );
            for (right, wrong) in [("days", "weeks"), ("weather", "other")] {
                let reply = model.parse(&with_tools(), &text.replace(right, wrong));
                assert_eq!(
                    (reply.tool_calls.len(), reply.content),
                    (0, family.call.replace(right, wrong))
                );
            }
            assert_eq!(
                model
                    .parse(&with_tools(), &format!("{text} is a draft"))
                    .content,
                ""
            );
        }
    }
    let forced = ChatRequest {
        tool_choice: ToolChoice::Required,
        ..with_tools()
    };
    let reply = reply_to(
        &XML.model(false),
        &forced,
        &format!("A <tool_call> is due.\n{0}\n{0}", XML.call),
    );
    assert_eq!(
        (reply.tool_calls.len(), &*reply.reasoning),
        (2, "A <tool_call> is due.")
    );
}

#[test]
fn a_call_without_its_opener_is_a_call() {
    for (family, model) in families_with_text_markers() {
        let Some(bare) = without_opener(family) else {
            continue;
        };
        let lead = if family.name == "Mistral" {
            ""
        } else {
            "Let me look.\n\n"
        };
        let unclosed = ["\n</tool_call>", "<tool_call|>", "</TOOLCALL>"]
            .iter()
            .find_map(|end| bare.strip_suffix(end));
        for call in [bare].into_iter().chain(unclosed) {
            let text = [family.reasoning, lead, call].concat();
            let reply = reply_to(&model, &with_tools(), &text);
            assert_eq!(
                (calls_of(&reply), &*reply.content),
                (weather().into(), lead.trim()),
                "{text:?}"
            );
            let wrong = text.replace("days", "weeks");
            assert!(
                model.parse(&with_tools(), &wrong).tool_calls.is_empty(),
                "{wrong:?}"
            );
            assert!(family.name != "XML" || !checker(&model, &with_tools()).accepts(&wrong));
        }
        let example = format!("Like this:\n```\n{}\n```", unclosed.unwrap_or(bare));
        for text in [
            &example,
            &bare.replace("weather", "other"),
            "Write <function=weather> or call:weather.",
        ] {
            let reply = reply_to(&model, &with_tools(), &[family.reasoning, text].concat());
            assert_eq!((reply.tool_calls.len(), &*reply.content), (0, text));
        }
    }
    let bare = without_opener(&XML).unwrap();
    for model in [XML.model(true), XML.model(false)] {
        let reply = reply_to(
            &model,
            &with_tools(),
            &format!("{}{bare}\n{bare}\n{}", XML.reasoning, XML.call),
        );
        assert_eq!((reply.tool_calls.len(), &*reply.content), (3, ""));
    }
}

#[test]
fn a_tool_that_is_not_strict_is_never_refused() {
    let (none, some) = (json!({}), json!({"a": 1}));
    let with =
        |schema: Value| json!({"type": "object", "properties": {"a": schema}, "required": ["a"]});
    let deep = (0..100).fold(json!({}), |inner, _| json!({"anyOf": [inner]}));
    let cases = [
        (Value::Null, &none),
        (json!({}), &none),
        (json!([]), &none),
        (json!(""), &none),
        (json!(true), &none),
        (json!(false), &some),
        (json!({"type": "string"}), &some),
        (
            json!({"type": "object", "properties": null, "required": null}),
            &none,
        ),
        (
            json!({"type": "dict", "properties": {"a": {"type": "int", "required": true}}}),
            &some,
        ),
        (
            json!({"type": "OBJECT", "properties": {"a": {"type": "INTEGER", "enum": ["1"], "nullable": true}}}),
            &some,
        ),
        (with(json!({"type": "integer"})).to_string().into(), &some),
        (with(json!("integer")), &some),
        (with(json!({"$ref": "#/definitions/Missing"})), &some),
        (with(json!({"$ref": "#/properties/a"})), &some),
        (
            with(json!({"type": "integer", "minimum": 5, "maximum": 0})),
            &some,
        ),
        (
            with(json!({"type": "integer", "enum": [], "multipleOf": 0, "minimum": "0"})),
            &some,
        ),
        (
            with(json!({"oneOf": [{"type": "integer"}, {"type": "number"}]})),
            &some,
        ),
        (with(deep), &some),
        (
            json!({"properties": {"b": {}}, "if": {}, "then": {"properties": {"a": {}}}}),
            &some,
        ),
        (
            json!({"patternProperties": {"^(?=a)": {}}, "additionalProperties": false}),
            &some,
        ),
    ];
    for target in Target::notations()
        .iter()
        .filter(|target| !target.is_answer())
    {
        for (parameters, arguments) in &cases {
            let read = target
                .constrain(parameters, false)
                .unwrap()
                .write(arguments);
            assert_eq!(
                read.as_ref(),
                Some(*arguments),
                "{}: {parameters}",
                target.name
            );
        }
    }
}

#[test]
fn odd_and_repeated_names_can_be_called() {
    let names = [
        "get",
        "get_it",
        "see it",
        "mcp__a.b:c/d",
        "list<T>",
        "at[0]{x}",
        "say \"é\"\\",
    ];
    let mut tools = vec![tool("get", Value::Null)];
    tools.extend(
        names.map(|name| tool(name, json!({"properties": {"a b>c": {"type": "integer"}}}))),
    );
    let request = ChatRequest {
        tools,
        ..question()
    };
    for (family, model) in families::all() {
        for name in names {
            let arguments = json!({"a b>c": 1});
            let reply = reply_to(
                &model,
                &request,
                &(family.reasoning.to_owned() + &written(family, name, &arguments)),
            );
            assert_eq!(calls_of(&reply), [(name, arguments)], "{}", family.name);
        }
    }
}
