//! Whatever is sent gets an answer in its API's shape, and never a 500.

use serde_json::{Value, json};

use super::harness::Server;
use super::requests::{CHAT, MESSAGES, NATIVE, RESPONSES, ids, object, question, said, tool, with};

#[test]
fn an_error_names_its_field() {
    let server = Server::llama("");
    let picture = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    let bad_schema = object(json!({"a": {"type": "colour"}}));
    for (path, more, field) in [
        (CHAT, json!({"messages": null}), "messages"),
        (CHAT, json!({"messages": []}), "messages"),
        (
            CHAT,
            json!({"messages": [{"content": "a"}]}),
            "messages[0].role",
        ),
        (CHAT, json!({"messages": picture}), "messages[0].content[0]"),
        (CHAT, json!({"temperature": "hot"}), "temperature"),
        (CHAT, json!({"temperature": 1e300}), "temperature"),
        (CHAT, json!({"top_p": 1.5, "stream": true}), "top_p"),
        (CHAT, json!({"max_tokens": -5}), "max_tokens"),
        (CHAT, json!({"n": 33}), "n"),
        (CHAT, json!({"stop": vec!["a"; 65]}), "stop"),
        (CHAT, json!({"stop": ["a", "b".repeat(1025)]}), "stop[1]"),
        (CHAT, json!({"top_logprobs": 3}), "top_logprobs"),
        (CHAT, json!({"logit_bias": {"999": 1}}), "logit_bias.999"),
        (CHAT, json!({"tool_choice": "required"}), "tool_choice"),
        (
            CHAT,
            json!({"response_format": {"type": "yaml"}}),
            "response_format.type",
        ),
        (CHAT, json!({"grammar": "root ::= missing"}), "grammar"),
        (
            CHAT,
            json!({"grammar": "root ::= \"a\"", "json_schema": {}}),
            "grammar",
        ),
        (NATIVE, json!({"prompt": [5, 277]}), "prompt[1]"),
        (NATIVE, json!({"id_slot": 99}), "id_slot"),
        (NATIVE, json!({"samplers": ["magic"]}), "samplers"),
        (
            NATIVE,
            json!({"json_schema": bad_schema}),
            "json_schema.properties.a.type",
        ),
        (NATIVE, json!({"lora": [{"id": 0}]}), "lora"),
        (
            RESPONSES,
            json!({"previous_response_id": "resp_1"}),
            "previous_response_id",
        ),
        (
            RESPONSES,
            json!({"text": {"format": {"type": "json_schema", "schema": bad_schema}}}),
            "text.format.schema.",
        ),
        (RESPONSES, json!({"prompt": {"id": "pmpt_1"}}), "prompt.id"),
        (
            RESPONSES,
            json!({"text": {"format": {"type": "json_object"}}, "json_schema": {}}),
            "json_schema",
        ),
        (MESSAGES, json!({"grammar": "root ::= missing"}), "grammar"),
        (
            MESSAGES,
            json!({"tools": [{"name": "a"}]}),
            "tools[0].input_schema",
        ),
        (
            MESSAGES,
            json!({"messages": [{"role": "user", "content": [{"type": "image"}]}]}),
            "messages[0].content[0].type",
        ),
    ] {
        let answer = server.post(path, &with(&question("Hello"), more));
        let error = answer.refusal(400, field);
        assert!(
            error["type"] == "invalid_request_error"
                && error["message"].as_str().unwrap().starts_with(field),
            "{error}"
        );
        match path {
            MESSAGES => assert_eq!(answer.json()["type"], "error"),
            _ => {
                assert!(error["code"] == 400 && error["param"].as_str().unwrap().starts_with(field))
            }
        }
    }
}

#[test]
fn a_prompt_over_the_context_is_refused_with_both_counts() {
    let server = Server::llama("-c 64");
    let text = "1".repeat(100);
    for path in [CHAT, RESPONSES, NATIVE, "/v1/completions", MESSAGES] {
        let answer = server.post(path, &with(&question(&text), json!({"stream": true})));
        let error = answer.refusal(
            400,
            if path == MESSAGES {
                "prompt is too long"
            } else {
                "exceeds"
            },
        );
        assert!(
            error["n_ctx"] == 64 && error["n_prompt_tokens"].as_u64().unwrap() >= 100,
            "{error}"
        );
        assert_eq!(
            error["type"] == "exceed_context_size_error",
            path != MESSAGES
        );
    }
    let reply = server.ask(NATIVE, &json!({"prompt": ids(60, 1), "ignore_eos": true}));
    assert_eq!(
        reply,
        with(
            &reply,
            json!({"truncated": true, "stop_type": "limit", "tokens_predicted": 4})
        )
    );
}

#[test]
fn bodies_and_routes_that_make_no_sense_are_refused() {
    let server = Server::llama("");
    let post = |body: &[u8]| server.send("POST", CHAT, &[], body);
    post(b"{\"messages\": [").refusal(400, "not valid JSON");
    post(b"{\"a\": \"\xff\"}").refusal(400, "not valid UTF-8");
    post(b"[]").refusal(400, "must be a JSON object");
    post(b"").refusal(400, "messages");
    post("[".repeat(1 << 20).as_bytes()).refusal(400, "nested");
    post(&vec![b' '; (32 << 20) + 1]).refusal(413, "32 MiB");
    post(br#"{"messages": [{"role": "user", "content": "cut \ud83d"}], "max_tokens": 1}"#).ok();
    server.get(CHAT).refusal(405, "GET");
    server.get("/nowhere").refusal(404, "/nowhere");
    server.get("/lora-adapters").refusal(501, "LoRA");
    server
        .post("/models/load", &json!({}))
        .refusal(501, "one model");
    server
        .post("/infill", &json!({"input_prefix": "a"}))
        .refusal(501, "filling in the middle");
}

/// Every request has all the fields that its API reads.
fn full_requests() -> Vec<(&'static str, Value)> {
    let schema = object(
        json!({"a": {"type": "string", "maxLength": 3}, "b": {"type": "array", "items": {"enum": [1]}}}),
    );
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{\"a\": \"b\"}"}});
    let chat = json!({
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "a"}], "name": "b"},
            {"role": "assistant", "content": null, "reasoning_content": "c", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "d"},
        ],
        "tools": [tool("f", schema.clone())], "tool_choice": {"type": "function", "function": {"name": "f"}},
        "parallel_tool_calls": true, "n": 2, "logprobs": true, "top_logprobs": 2, "logit_bias": {"7": 1},
        "chat_template_kwargs": {"enable_thinking": true}, "reasoning_effort": "low", "thinking_budget_tokens": 1,
        "stream": true, "stream_options": {"include_usage": true},
    });
    let format = json!({"type": "json_schema", "name": "a", "schema": schema});
    let native = json!({
        "prompt": ["a", 5], "temperature": 1, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "typical_p": 0.9, "min_keep": 1,
        "top_n_sigma": 1, "dynatemp_range": 0.5, "dynatemp_exponent": 1, "repeat_last_n": 5, "repeat_penalty": 1.1,
        "presence_penalty": 1, "frequency_penalty": 1, "dry_multiplier": 1, "dry_base": 2, "dry_allowed_length": 1,
        "dry_penalty_last_n": 9, "dry_sequence_breakers": ["a"], "xtc_probability": 0.5, "xtc_threshold": 0.1,
        "mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1, "samplers": ["top_k", "dry"], "seed": 1, "stop": ["zz"],
        "logit_bias": [[5, 1]], "n_probs": 2, "id_slot": 0, "grammar": "root ::= [a-z]+", "response_fields": ["content"],
    });
    let messages = json!({
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            said("user", "a"),
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "b"}, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": "b"}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "d", "is_error": true}]},
        ],
        "tools": [{"name": "f", "input_schema": {}}], "tool_choice": {"type": "tool", "name": "f"}, "stream": true,
        "thinking": {"type": "enabled", "budget_tokens": 1}, "stop_sequences": ["zz"],
    });
    let responses = json!({
        "instructions": "a", "stream": true, "reasoning": {"effort": "low"}, "text": {"format": format},
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "d"},
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]},
            {"type": "custom", "name": "g", "format": {"syntax": "regex", "definition": "a+"}},
        ],
    });
    vec![
        (CHAT, chat),
        (NATIVE, native),
        (MESSAGES, messages),
        (RESPONSES, responses),
        (
            "/v1/completions",
            json!({"prompt": ["é", [5]], "echo": true, "logprobs": 1, "best_of": 1, "stream": true}),
        ),
        (
            "/v1/embeddings",
            json!({"input": ["a", [5]], "encoding_format": "base64", "embd_normalize": 2}),
        ),
        (
            "/tokenize",
            json!({"content": ["é", 5], "with_pieces": true, "add_special": true}),
        ),
        ("/detokenize", json!({"tokens": [5]})),
    ]
}

fn pointers(value: &Value, pointer: &str) -> Vec<String> {
    let keys: Vec<String> = match value {
        Value::Object(fields) => fields.keys().cloned().collect(),
        Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
        _ => vec![],
    };
    let below = |key| {
        let (child, pointer) = (
            value.pointer(&format!("/{key}")).unwrap(),
            format!("{pointer}/{key}"),
        );
        [pointers(child, &pointer), vec![pointer]].concat()
    };
    keys.iter().flat_map(below).collect()
}

#[test]
fn no_value_in_any_field_causes_a_server_error() {
    let server = Server::agent("--embeddings -n 3");
    let odd = json!([null, true, 0, -1, 1e30, -1e300, 1e-40, u64::MAX, "", "<eos>\u{0}\u{fdd0}{{", [], [[null]], {}, {"type": 1}]);
    for (path, request) in full_requests() {
        assert_eq!(server.post(path, &request).status, 200, "{path}");
        for pointer in pointers(&request, "") {
            for value in odd.as_array().unwrap() {
                let mut changed = request.clone();
                *changed.pointer_mut(&pointer).unwrap() = value.clone();
                let answer = server.post(path, &changed);
                let is_sound =
                    matches!(answer.status, 200 | 400) && !answer.text.contains("server_error");
                assert!(
                    is_sound,
                    "{path} with {value} at {pointer}: {} {}",
                    answer.status, answer.text
                );
            }
        }
    }
    assert!(!server.log().contains("panicked"));
}

#[test]
fn only_a_strict_tool_is_refused_for_its_bounds() {
    let mut server = Server::agent("");
    let number = json!({"type": "number", "maximum": f64::MAX, "multipleOf": 0.12345677});
    let mut declared = tool("f", object(json!({"a": number})));
    let call = |declared: &Value| {
        server.post(CHAT, &with(&question("Hello"), json!({"tools": [declared], "tool_choice": "required", "reasoning_effort": "none", "max_tokens": 40})))
    };
    let content = call(&declared).ok()["choices"][0]["message"]["content"].take();
    assert!(
        content.as_str().unwrap().contains("<function=f>"),
        "{content}"
    );
    declared["function"]["strict"] = true.into();
    let error = call(&declared).refusal(400, "tools: the grammar cannot be enforced");
    assert!(
        !error["message"].as_str().unwrap().contains("start:"),
        "{error}"
    );
    server.wait_for_log(
        "warning: fallback: tools that are not strict are constrained only by their arguments' names",
    );
}
