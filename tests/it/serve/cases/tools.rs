//! Tool calls and schemas.

use std::path::Path;

use serde_json::{Value, json};

use crate::serve::harness::{Server, agent_template};
use crate::serve::requests::{CHAT, count, joined, object, parsed, question, tool, with};

/// Returns the arguments of the one call.
#[track_caller]
fn call(server: &Server, tools: &[Value], name: &str, more: Value) -> Value {
    let choice = json!({"type": "function", "function": {"name": name}});
    let request = json!({"tools": tools, "tool_choice": choice, "max_tokens": 400, "reasoning_effort": "none"});
    let reply = server.ask(
        CHAT,
        &with(
            &with(&question("What is the weather in Paris?"), request),
            more,
        ),
    );
    let choice = &reply["choices"][0];
    assert_eq!(
        (&choice["finish_reason"], &choice["message"]["content"]),
        (&json!("tool_calls"), &Value::Null),
        "{reply}"
    );
    let [call] = &choice["message"]["tool_calls"].as_array().unwrap()[..] else {
        panic!("{reply}")
    };
    assert_eq!(call["function"]["name"], name);
    parsed(&call["function"]["arguments"])
}

/// The model's own template, and one that writes calls in XML.
fn servers(model: &Path) -> impl Iterator<Item = Server> {
    let start = move |is_own| match is_own {
        true => Server::start(model, "-c 32768"),
        false => Server::with_template(model, &agent_template(), "-c 32768"),
    };
    [true, false].into_iter().map(start)
}

pub fn a_named_tool_is_called_whatever_is_asked(model: &Path) {
    let tools = [
        tool("get_weather", object(json!({"city": {"type": "string"}}))),
        tool(
            "get_time",
            object(json!({"zone": {"enum": ["UTC", "CET"]}})),
        ),
    ];
    for server in servers(model) {
        let arguments = call(&server, &tools, "get_time", json!({}));
        assert!(
            [json!({"zone": "UTC"}), json!({"zone": "CET"})].contains(&arguments),
            "{arguments}"
        );
        let undeclared = json!({"tools": tools, "tool_choice": {"type": "function", "function": {"name": "get_date"}}});
        let error = server
            .post(CHAT, &with(&question("Hello"), undeclared))
            .refusal(400, "get_date");
        assert!(
            error["param"].as_str().unwrap().starts_with("tool_choice"),
            "{error}"
        );
    }
}

pub fn empty_huge_and_many_tools_can_be_called(model: &Path) {
    let text = json!({"type": "string", "maxLength": 65536});
    let note = |index| {
        tool(
            &format!("note{index}"),
            object(json!({"page": object(json!({"text": text}))})),
        )
    };
    let mut tools = vec![
        tool("ping", json!({"type": "object", "properties": {}})),
        note(0),
    ];
    // A random model would never end the string.
    let brief = json!({"logit_bias": [["\"", 30]]});
    let is_note = |arguments: &Value| {
        *arguments == json!({"page": {"text": arguments["page"]["text"].as_str().unwrap()}})
    };
    let server = Server::start(model, "-c 32768");
    assert_eq!(call(&server, &tools, "ping", json!({})), json!({}));
    assert!(is_note(&call(&server, &tools, "note0", brief.clone())));

    tools.extend((1..100).map(note));
    assert!(is_note(&call(&server, &tools, "note57", brief.clone())));
    let any = with(
        &brief,
        json!({"tools": tools, "tool_choice": "required", "parallel_tool_calls": false, "max_tokens": 400}),
    );
    let reply = server.ask(CHAT, &with(&question("What is the weather in Paris?"), any));
    let function = &reply["choices"][0]["message"]["tool_calls"][0]["function"];
    let arguments = parsed(&function["arguments"]);
    assert!(
        if function["name"] == "ping" {
            arguments == json!({})
        } else {
            is_note(&arguments)
        },
        "{reply}"
    );
}

pub fn a_schema_is_enforced_in_either_place(model: &Path) {
    let server = Server::start(model, "");
    let schema = |pattern| object(json!({"code": {"type": "string", "pattern": pattern}}));
    let forms = |schema: Value| {
        [
            json!({"type": "json_schema", "schema": schema}),
            json!({"type": "json_object", "schema": schema}),
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}),
            json!({"type": "json_schema", "json_schema": schema}),
        ]
        .map(|format| {
            with(
                &question("Tell me a story."),
                json!({"response_format": format, "max_tokens": 200}),
            )
        })
    };
    for request in forms(schema("^[x-z]{3}$")) {
        let answer = parsed(&server.ask(CHAT, &request)["choices"][0]["message"]["content"]);
        let code = answer["code"].as_str().unwrap();
        assert!(
            answer == json!({"code": code})
                && code.len() == 3
                && code.chars().all(|c| "xyz".contains(c))
        );
    }
    for request in forms(schema("^[x-z")) {
        let error = server.post(CHAT, &request).refusal(400, "^[x-z");
        let path = format!("/{}", error["param"].as_str().unwrap().replace('.', "/"));
        assert_eq!(request.pointer(&path), Some(&json!("^[x-z")), "{error}");
    }
}

#[test]
fn an_xml_call_is_read_whatever_its_order_and_pieces() {
    let server = Server::agent("");
    let written = "<tool_call>\n<function=search>\n<parameter=limit>\n5\n</parameter>\n\
                   <parameter=query>\nb < c & d\n</parameter>\n</function>\n</tool_call>";
    let byte_by_byte = written
        .chars()
        .map(|c| format!(" <[{}]>", server.tokenize(&c.to_string())[0]));
    let properties = json!({"query": {"type": "string"}, "limit": {"type": "integer"}});
    let tools = [tool(
        "search",
        json!({"type": "object", "properties": properties, "required": ["query"]}),
    )];
    let grammar = format!("root ::={}", byte_by_byte.collect::<String>());
    let request = with(
        &question("Find it."),
        json!({"tools": tools, "grammar": grammar, "max_tokens": 400}),
    );

    let whole = server.ask(CHAT, &request);
    assert!(count(&whole["usage"]["completion_tokens"]) >= written.len());
    let message = &whole["choices"][0]["message"];
    assert_eq!(
        (
            &message["content"],
            message["tool_calls"].as_array().unwrap().len()
        ),
        (&Value::Null, 1)
    );
    let function = &message["tool_calls"][0]["function"];
    assert_eq!(
        parsed(&function["arguments"]),
        json!({"limit": 5, "query": "b < c & d"})
    );

    let chunks: Vec<_> = server.stream(CHAT, &request).collect();
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), "");
    for field in ["name", "arguments"] {
        assert_eq!(
            joined(
                &chunks,
                &format!("/choices/0/delta/tool_calls/0/function/{field}")
            ),
            function[field]
        );
    }
}
