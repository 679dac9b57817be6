//! The fields of each API. `tests/clients` checks more of them against the vendors' own types.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::harness::Server;
use super::requests::*;

const THOUGHT_AND_CALLS: &str = "<think>Look it up.</think>One moment.\n\
    <tool_call>\n<function=find>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>\n\
    <tool_call>\n<function=find>\n<parameter=city>\nLima\n</parameter>\n</function>\n</tool_call>";

fn city() -> Value {
    object(json!({"city": {"type": "string"}}))
}

/// The `type` of each event, without repeats in a row.
fn outline(events: &[Value]) -> String {
    let mut kinds: Vec<_> = events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect();
    kinds.dedup();
    kinds
        .join(" ")
        .replace("response.", "")
        .replace("content_block_", "")
}

#[test]
fn a_chat_has_reasoning_text_and_calls() {
    let server = Server::agent("-a tiny");
    let more = json!({"tools": [tool("find", city())], "model": "any", "stream_options": {"include_usage": true}, "new": 1});
    let request = with(&forced(THOUGHT_AND_CALLS), more);
    let whole = server.ask(CHAT, &request);
    let message = &whole["choices"][0]["message"];
    assert_eq!(
        *message,
        with(
            message,
            json!({"reasoning_content": "Look it up.", "content": "One moment."})
        )
    );
    assert_eq!(
        parsed(&message["tool_calls"][1]["function"]["arguments"]),
        json!({"city": "Lima"})
    );
    assert_ne!(
        message["tool_calls"][0]["id"],
        message["tool_calls"][1]["id"]
    );
    assert_eq!(
        (&whole["model"], &whole["choices"][0]["finish_reason"]),
        (&json!("tiny"), &json!("tool_calls"))
    );
    assert!(count(&whole["usage"]["completion_tokens_details"]["reasoning_tokens"]) > 0);

    let chunks: Vec<_> = server.stream("/chat/completions", &request).collect();
    let [.., last_choice, usage, done] = &chunks[..] else {
        panic!("{chunks:?}")
    };
    assert_eq!(
        joined(&chunks, "/choices/0/delta/reasoning_content"),
        "Look it up."
    );
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), "One moment.");
    let calls = chunks
        .iter()
        .filter_map(|chunk| chunk.pointer("/choices/0/delta/tool_calls/0"));
    let calls: Vec<_> = calls
        .map(|call| (count(&call["index"]), call["id"].is_string()))
        .collect();
    assert_eq!(calls, [(0, true), (0, false), (1, true), (1, false)]);
    assert_eq!(last_choice["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!((&usage["choices"], done), (&json!([]), &json!("[DONE]")));
    let (prompt, timings) = (count(&whole["usage"]["prompt_tokens"]), &usage["timings"]);
    assert_eq!(
        usage["usage"]["prompt_tokens_details"]["cached_tokens"],
        prompt - 1
    );
    assert_eq!(
        count(&timings["cache_n"]) + count(&timings["prompt_n"]),
        prompt
    );
    for figure in ["n", "ms", "per_token_ms", "per_second"] {
        assert!(
            ["prompt", "predicted"]
                .iter()
                .all(|phase| timings[format!("{phase}_{figure}")].as_f64() > Some(0.0))
        );
    }
}

#[test]
fn a_call_that_does_not_parse_is_content_and_can_be_sent_back() {
    let server = Server::agent("");
    let broken = "<tool_call>\n<function=find>\n<parameter=city>\nOs";
    let request = with(&forced(broken), json!({"tools": [tool("find", city())]}));
    let message = server.ask(CHAT, &request)["choices"][0]["message"].take();
    assert_eq!(message, said("assistant", broken));
    let call = json!({"id": "a", "type": "function", "function": {"name": "find", "arguments": "{\"city\": \"Os"}});
    let history = json!([said("user", "Hi"), message, said("user", "Again"), {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "No."}]);
    server.ask(CHAT, &with(&request, json!({"messages": history})));
}

#[test]
fn choices_differ_and_a_seed_repeats_them() {
    let server = Server::llama("");
    let more = json!({"n": 3, "seed": 5, "temperature": 2, "ignore_eos": true, "logprobs": true, "top_logprobs": 2});
    let request = with(&question("Hello"), more);
    let whole = server.ask(CHAT, &request);
    assert_eq!(whole["usage"]["completion_tokens"], 24);
    let chunks: Vec<_> = server.stream(CHAT, &request).collect();
    let mut texts = HashSet::new();
    for (index, choice) in whole["choices"].as_array().unwrap().iter().enumerate() {
        let own: Vec<_> = chunks
            .iter()
            .filter(|chunk| chunk["choices"][0]["index"] == index)
            .cloned()
            .collect();
        assert_eq!(
            joined(&own, "/choices/0/delta/content"),
            choice["message"]["content"]
        );
        let scores = own
            .iter()
            .filter_map(|chunk| chunk["choices"][0]["logprobs"]["content"].as_array());
        assert_eq!(
            scores.flatten().cloned().collect::<Value>(),
            choice["logprobs"]["content"]
        );
        assert_eq!(
            choice["logprobs"]["content"][7]["top_logprobs"]
                .as_array()
                .unwrap()
                .len(),
            2
        );
        assert_eq!(choice["finish_reason"], "length");
        texts.insert(choice["message"]["content"].to_string());
    }
    assert_eq!(texts.len(), 3);
}

#[test]
fn a_native_completion_says_why_it_stopped() {
    let server = Server::llama("");
    for (more, expected) in [
        (
            json!({}),
            json!({"content": "12é😀34", "stop_type": "eos", "stopping_word": "", "truncated": false}),
        ),
        (
            json!({"stop": ["😀3", "é!"]}),
            json!({"content": "12é", "stop_type": "word", "stopping_word": "😀3"}),
        ),
        (
            json!({"n_predict": 3}),
            json!({"content": "12\u{fffd}", "stop_type": "limit", "tokens_predicted": 3}),
        ),
        (
            json!({"n_predict": 0}),
            json!({"content": "", "stop_type": "limit", "tokens_predicted": 0}),
        ),
    ] {
        let request = with(&forced("12é😀34"), more);
        let whole = server.ask(NATIVE, &request);
        assert_eq!(whole, with(&whole, expected));
        let events: Vec<_> = server.stream(NATIVE, &request).collect();
        assert_eq!(joined(&events, "/content"), whole["content"]);
        assert_eq!(joined(&events, "/stop_type"), whole["stop_type"]);
        assert!(
            events
                .iter()
                .enumerate()
                .all(|(index, event)| event["stop"] == (index + 1 == events.len()))
        );
    }
    let scored = server.ask(
        NATIVE,
        &with(&forced("é"), json!({"n_probs": 2, "return_tokens": true})),
    );
    let first = &scored["completion_probabilities"][0];
    assert_eq!(
        *first,
        with(
            first,
            json!({"id": scored["tokens"][0], "bytes": [0xc3], "token": "\u{fffd}"})
        )
    );
    assert!(
        first["top_logprobs"][0]["logprob"].as_f64() > first["top_logprobs"][1]["logprob"].as_f64()
    );
}

#[test]
fn text_survives_tokenizing_and_a_last_assistant_message_is_continued() {
    let server = Server::llama("");
    let text = "the é<eos>";
    assert_eq!(
        server.ask("/detokenize", &json!({"tokens": server.tokenize(text)}))["content"],
        text
    );
    let pieces = server.ask(
        "/tokenize",
        &json!({"content": "é", "add_special": true, "with_pieces": true}),
    );
    let pieces: Value = pieces["tokens"]
        .as_array()
        .unwrap()
        .iter()
        .map(|token| token["piece"].clone())
        .collect();
    assert_eq!(pieces, json!(["<bos>", [0xc3], [0xa9]]));
    let messages = json!({"messages": [said("user", "Hi"), said("assistant", "Well")]});
    assert_eq!(
        server.ask("/apply-template", &messages)["prompt"],
        "user: Hi<eos>\nassistant:Well"
    );
}

#[test]
fn a_message_is_built_block_by_block() {
    let server = Server::agent("");
    let request = with(
        &forced(THOUGHT_AND_CALLS),
        json!({"tools": [{"name": "find", "input_schema": city()}]}),
    );
    let whole = server.ask("/v1/messages?beta=true", &request);
    assert_eq!(
        whole["content"][0],
        json!({"type": "thinking", "thinking": "Look it up.", "signature": ""})
    );
    assert_eq!(
        (&whole["content"][3]["input"], &whole["stop_reason"]),
        (&json!({"city": "Lima"}), &json!("tool_use"))
    );
    assert_eq!(
        server.ask("/v1/messages/count_tokens", &request)["input_tokens"],
        whole["usage"]["input_tokens"]
    );

    let events: Vec<_> = server.stream(MESSAGES, &request).collect();
    assert_eq!(
        outline(&events),
        format!(
            "message_start {}message_delta message_stop",
            "start delta stop ".repeat(4)
        )
    );
    assert!(joined(&events, "/delta/type").contains("thinking_deltasignature_deltatext_delta"));
    assert_eq!(
        events[0]["message"]["usage"]["cache_read_input_tokens"],
        count(&whole["usage"]["input_tokens"]) - 1
    );

    let stopped = server.ask(
        MESSAGES,
        &with(&forced("one two"), json!({"stop_sequences": ["tw"]})),
    );
    assert_eq!(
        stopped,
        with(
            &stopped,
            json!({"stop_reason": "stop_sequence", "stop_sequence": "tw"})
        )
    );
}

#[test]
fn the_stamp_of_claude_code_does_not_defeat_the_cache() {
    let server = Server::llama("");
    let read = |stamp| {
        let header = json!({"type": "text", "text": format!("x-anthropic-billing-header: cc_version=2; cch={stamp};")});
        let system = json!({"system": [header, {"type": "text", "text": "You write code."}]});
        count(&server.ask(MESSAGES, &with(&question("Hello"), system))["usage"]["input_tokens"])
    };
    assert!(read("a1b2c") > 50);
    assert_eq!(read("99f0e"), 1);
}

#[test]
fn a_response_is_built_item_by_item() {
    let server = Server::agent("");
    let text = "<think>Hm.</think>So.\n<tool_call>\n<function=maps__find>\n<parameter=city>\nOslo\n</parameter>\n</function>\n\
                </tool_call>\n<tool_call>\n<function=patch>\n<parameter=input>\n+ a\n</parameter>\n</function>\n</tool_call>";
    let maps = json!({"type": "namespace", "name": "maps", "tools": [{"type": "function", "name": "find", "parameters": city()}]});
    let request = with(
        &forced(text),
        json!({"tools": [maps, {"type": "custom", "name": "patch"}]}),
    );
    let events: Vec<_> = server.stream(RESPONSES, &request).collect();
    assert!(
        events
            .iter()
            .enumerate()
            .all(|(index, event)| event["sequence_number"] == index)
    );
    let item = |inner: &str| format!("output_item.added {inner} output_item.done");
    let streamed = |name: &str| format!("{name}.delta {name}.done");
    let [reasoning, message] = ["reasoning_text", "output_text"].map(|name| {
        item(&format!(
            "content_part.added {} content_part.done",
            streamed(name)
        ))
    });
    let [function, custom] =
        ["function_call_arguments", "custom_tool_call_input"].map(|name| item(&streamed(name)));
    assert_eq!(
        outline(&events),
        format!("created in_progress {reasoning} {message} {function} {custom} completed")
    );
    let output = &events.last().unwrap()["response"]["output"];
    assert_eq!(
        output[2],
        with(
            &output[2],
            json!({"type": "function_call", "namespace": "maps", "name": "find"})
        )
    );
    assert_eq!(
        output[3],
        with(
            &output[3],
            json!({"type": "custom_tool_call", "name": "patch", "input": "+ a"})
        )
    );

    let cut = server.ask(
        "/responses",
        &with(&request, json!({"max_output_tokens": 9})),
    );
    assert_eq!(
        cut,
        with(
            &cut,
            json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}})
        )
    );
}

#[test]
fn the_server_describes_itself() {
    let server = Server::llama("");
    let model = &server.get("/v1/models").ok()["data"][0];
    assert_eq!(
        (&model["id"], &model["meta"]["n_ctx_train"]),
        (&json!("llama"), &json!(1024))
    );
    assert_eq!(server.get("/health").ok(), json!({"status": "ok"}));
    let props = server.get("/props").ok();
    assert!(
        props["chat_template"]
            .as_str()
            .unwrap()
            .contains("message.role")
            && props["build_info"].is_string()
    );
    assert!(
        props["model_path"].as_str().unwrap().ends_with("llama")
            && props["modalities"]["vision"] == false
    );
    assert_eq!(
        props["placement"],
        with(&props["placement"], json!({"device": "CPU", "threads": 1}))
    );
    assert_eq!(
        server.get("/slots").ok().as_array().unwrap().len(),
        count(&props["total_slots"])
    );
}

#[test]
fn every_stream_can_report_progress_and_timings() {
    let server = Server::llama("-b 16 -ub 16");
    let plain = with(
        &forced("1 2 3"),
        json!({"cache_prompt": false, "system": "1".repeat(50), "instructions": "1".repeat(50)}),
    );
    let extras = json!({"return_progress": true, "timings_per_token": true});
    for (path, more, text) in [
        (CHAT, extras.clone(), "/choices/0/delta/content"),
        (RESPONSES, extras.clone(), "/delta"),
        (MESSAGES, extras.clone(), "/delta/text"),
        (MESSAGES, json!({"extra_params": extras}), "/delta/text"),
    ] {
        let events: Vec<_> = server.stream(path, &with(&plain, more)).collect();
        let progress: Vec<_> = events
            .iter()
            .filter_map(|event| event.get("prompt_progress"))
            .collect();
        let processed: Vec<_> = progress
            .iter()
            .map(|progress| count(&progress["processed"]))
            .collect();
        assert!(
            processed.len() > 1 && processed.is_sorted(),
            "{path}: {processed:?}"
        );
        assert_eq!(processed.last(), Some(&count(&progress[0]["total"])));
        let texts: Vec<_> = events
            .iter()
            .filter(|event| event.pointer(text).is_some_and(Value::is_string))
            .collect();
        assert!(
            texts.len() > 1
                && texts
                    .iter()
                    .all(|event| count(&event["timings"]["predicted_n"]) > 0),
            "{path}"
        );

        let unasked: Vec<_> = server.stream(path, &plain).collect();
        assert!(
            unasked
                .iter()
                .all(|event| event.get("prompt_progress").is_none())
        );
        assert_eq!(
            unasked
                .iter()
                .filter(|event| event.get("timings").is_some())
                .count(),
            1,
            "{path}"
        );
    }
}

#[test]
fn reasoning_can_be_left_out_of_a_chat() {
    let server = Server::agent("");
    for more in [
        json!({"reasoning": {"exclude": true}}),
        json!({"include_reasoning": false}),
        json!({"reasoning_format": "hidden"}),
    ] {
        let request = with(&forced("<think>Hm.</think>So."), more);
        assert_eq!(
            server.ask(CHAT, &request)["choices"][0]["message"],
            said("assistant", "So.")
        );
        assert_eq!(
            joined(
                &Vec::from_iter(server.stream(CHAT, &request)),
                "/choices/0/delta/reasoning_content"
            ),
            ""
        );
    }
}
