use guanaco_chat::{ChatRequest, ReplyEvent, ToolChoice};
use serde_json::json;

use super::families::{self, GRANITE, HARMONY, LLAMA, MISTRAL, TAGGED, XML};
use super::{calls_of, question, tool, with_tools};

#[test]
fn every_family_is_recognised_and_read() {
    for (family, model) in families::all() {
        assert_eq!(model.chat.format().name(), family.name);
        let reply = model.parse(&with_tools(), &[family.reasoning, family.call].concat());
        assert_eq!(
            calls_of(&reply),
            [("weather", json!({"city": "7", "days": 2}))],
            "{}",
            family.name
        );
        assert_eq!(
            reply.reasoning,
            if family.reasoning.is_empty() {
                ""
            } else {
                "Let me see."
            }
        );
        assert_eq!(reply.content, "");
    }
}

#[test]
fn a_call_that_is_cut_off_or_not_permitted_is_content() {
    for (family, model) in families::all().filter(|(_, model)| model.tokenizer.len() < 260) {
        let read = |request: &ChatRequest, text: &str| {
            model.parse(request, &[family.reasoning, text].concat())
        };
        let (after_name, last_digit) = (
            family.call.find("ther").unwrap(),
            family.call.rfind(['2', '7']).unwrap(),
        );
        let cuts = (after_name..=last_digit)
            .step_by(3)
            .map(|len| family.call[..family.call.floor_char_boundary(len)].to_owned());
        for text in cuts.chain([family.call.replace("weather", "unknown")]) {
            let reply = read(&with_tools(), &text);
            assert!(reply.tool_calls.is_empty(), "{text}");
            // A message's header is read as a whole, with the start of the message.
            assert_eq!(reply.content.trim_start_matches("<|start|>assistant"), text);
        }
        let reply = read(
            &ChatRequest {
                tool_choice: ToolChoice::None,
                ..with_tools()
            },
            family.call,
        );
        assert!(
            reply.tool_calls.is_empty() && reply.content.ends_with(family.call),
            "{reply:?}"
        );
    }
}

#[test]
fn text_may_surround_parallel_calls() {
    let (model, call) = (TAGGED.model(false), TAGGED.call);
    let text = format!("I'll <look>.\n\n<tool_call> no {call}\n{call}\nDone é");
    let reply = model.parse(&with_tools(), &text);
    assert_eq!(reply.content, "I'll <look>.\n\n<tool_call> no\nDone é");
    assert_eq!(reply.tool_calls.len(), 2);
    assert_ne!(reply.tool_calls[0].id, reply.tool_calls[1].id);

    let reply = model.parse(
        &ChatRequest {
            parallel_tool_calls: false,
            ..with_tools()
        },
        &[call, call].concat(),
    );
    assert_eq!((reply.tool_calls.len(), reply.content.as_str()), (1, call));
}

#[test]
fn xml_values_take_their_types_from_the_schema() {
    let cases = [
        (json!({"type": "string"}), "{\"a\": 1}", json!("{\"a\": 1}")),
        (
            json!({"type": "string"}),
            "  indented\n",
            json!("  indented\n"),
        ),
        (json!({"type": "boolean"}), "True", json!(true)),
        (json!({"type": ["string", "null"]}), "null", json!(null)),
        (json!({"type": ["string", "null"]}), "12", json!("12")),
        (
            json!({"$ref": "#/$defs/list"}),
            "[1, \"<b>\"]",
            json!([1, "<b>"]),
        ),
        (json!({"type": "integer"}), "many", json!("many")),
        (json!({}), "1.5", json!(1.5)),
        (json!({}), "-1e999", json!(-1e308)),
    ];
    for (schema, text, expected) in cases {
        let parameters = json!({"properties": {"k": schema}, "$defs": {"list": {"type": "array"}}});
        let request = ChatRequest {
            tools: vec![tool("f", parameters)],
            ..question()
        };
        let text = format!(
            "</think><tool_call><function=f><parameter=k>\n{text}\n</parameter></function></tool_call>"
        );
        assert_eq!(
            calls_of(&XML.model(false).parse(&request, &text)),
            [("f", json!({"k": expected}))]
        );
    }
}

#[test]
fn reasoning_goes_where_the_format_says() {
    let text = "<think>\nHm.\n</think>\n\nYes.";
    for (name, reasoning, content) in [
        ("auto", "Hm.", "Yes."),
        ("deepseek", "Hm.", "Yes."),
        ("none", "", text),
        ("deepseek-legacy", "Hm.", text),
    ] {
        let request = ChatRequest {
            reasoning_format: name.parse().unwrap(),
            ..question()
        };
        let reply = TAGGED.model(true).parse(&request, text);
        assert_eq!(
            (reply.reasoning.as_str(), reply.content.as_str()),
            (reasoning, content),
            "{name}"
        );
    }
    assert_eq!(
        "x".parse::<guanaco_chat::ReasoningFormat>()
            .unwrap_err()
            .field,
        "reasoning_format"
    );
}

#[test]
fn markers_stay_out_of_content() {
    let granite = GRANITE.model(true).parse(
        &question(),
        "<think>Hm.</think> <response>Yes.<|tool_call|></response>",
    );
    assert_eq!(
        (granite.reasoning.as_str(), granite.content.as_str()),
        ("Hm.", "Yes.")
    );
    let text = format!(
        "{}<|channel|>final<|message|>Yes.<|return|>",
        HARMONY.reasoning
    );
    assert_eq!(
        HARMONY.model(false).parse(&question(), &text).content,
        "Yes."
    );
    assert_eq!(
        TAGGED
            .model(false)
            .parse(&question(), " Write <think> \n")
            .content,
        " Write <think> \n"
    );

    let model = GRANITE.model(true);
    let parser = model.prepare(&with_tools()).parser;
    let controls = (256..model.tokenizer.len() as u32).filter(|&id| model.tokenizer.is_control(id));
    let shown = controls.flat_map(|id| parser.piece(&model.tokenizer, id).to_vec());
    assert_eq!(
        String::from_utf8(shown.collect()).unwrap(),
        "<think></think><tool_call><|tool_call|>"
    );
}

#[test]
fn json_that_is_no_call_is_an_answer() {
    for text in [
        r#"{"name": "Ada"}"#,
        r#"{"name": "time", "zone": 1}"#,
        "{braces} too",
    ] {
        assert_eq!(LLAMA.model(true).parse(&with_tools(), text).content, text);
    }
}

#[test]
fn mistral_ids_have_nine_characters_and_differ() {
    let text = [MISTRAL.call, MISTRAL.call, "[TOOL_CALLS]time[ARGS]{}"].concat();
    let reply = MISTRAL.model(true).parse(&with_tools(), &text);
    let ids: Vec<&str> = reply
        .tool_calls
        .iter()
        .map(|call| call.id.as_str())
        .collect();
    assert_eq!(ids.iter().map(|id| id.len()).collect::<Vec<_>>(), [9, 9, 9]);
    assert!(ids[0] == "abc123XYZ" && ids[1] != ids[0] && ids[2] != ids[1]);
}

#[test]
fn text_is_not_held_back() {
    let mut parser = TAGGED.model(false).prepare(&with_tools()).parser;
    assert_eq!(
        parser.push("<think>Hm"),
        [ReplyEvent::Reasoning("Hm".into())]
    );
    assert_eq!(
        parser.push("</think>Yes <tool"),
        [ReplyEvent::Content("Yes".into())]
    );
    assert_eq!(
        parser.push("box>"),
        [ReplyEvent::Content(" <toolbox>".into())]
    );
}

#[test]
fn long_and_deep_markup_comes_back_whole() {
    let start = "<tool_call>{\"name\": \"time\", \"arguments\": ";
    for text in [
        start.to_owned() + &"[".repeat(200_000),
        start.repeat(10_000),
        format!("{start}\"{}", "a".repeat(400_000)),
    ] {
        let mut parser = TAGGED.model(false).prepare(&with_tools()).parser;
        let mut reply: guanaco_chat::Reply = text
            .split_inclusive(|_| true)
            .flat_map(|c| parser.push(c))
            .collect();
        reply.extend(parser.finish());
        assert!(reply.content == text);
    }
}
