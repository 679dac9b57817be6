//! Whatever a client may have in its history, tools and thinking settings is accepted.
//! `tests/clients` goes through every type of the vendors' packages, and the chat crate's tests
//! compare the prompts.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::harness::Server;
use super::requests::*;

const APPLY: &str = "/apply-template";
const COUNT_ITEMS: &str = "/v1/responses/input_tokens";
const COUNT_BLOCKS: &str = "/v1/messages/count_tokens";

fn with_source(source: &str, flags: &str) -> Server {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, source).unwrap();
    Server::with_template(&crate::support::fixture("llama"), file.path(), flags)
}

fn prompt(server: &Server, more: Value) -> String {
    server.ask(APPLY, &with(&question("Hi"), more))["prompt"]
        .as_str()
        .unwrap()
        .into()
}

/// A reply that calls `name`, in the format of the agent's template.
fn calling(name: &str, arguments: &[(&str, &str)], more: Value) -> Value {
    let arguments: String = arguments
        .iter()
        .map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n"))
        .collect();
    with(
        &forced(&format!(
            "<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>"
        )),
        more,
    )
}

#[test]
fn what_the_model_cannot_read_leaves_a_note_and_is_logged() {
    let mut server = Server::agent("-c 4096");
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}});
    let pdf = json!({"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "QUJD"}});
    let claude_code = json!({"messages": [
        said("user", "Read both."),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [image]}, pdf]},
    ]});
    let viewed = json!({"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,QUJD"}]});
    let codex = json!({"input": [
        said("user", "Tides?"),
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "tides"}},
        said("assistant", "High at noon."),
        {"type": "function_call", "call_id": "c", "name": "view_image", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "attached"},
        viewed,
    ]});
    for (path, counter, history) in [
        (MESSAGES, COUNT_BLOCKS, claude_code),
        (RESPONSES, COUNT_ITEMS, codex),
    ] {
        let request = with(&question("Hi"), history);
        let usage = server.ask(path, &request)["usage"].take();
        let read = count(&usage["input_tokens"])
            + usage["cache_read_input_tokens"].as_u64().unwrap_or(0) as usize;
        assert_eq!(server.ask(counter, &request)["input_tokens"], read);
    }
    server.wait_for_log("warning: the model was not shown: a PDF, an image");
    server
        .post(RESPONSES, &json!({"input": [viewed]}))
        .refusal(400, "input[0].content[0].type: an image cannot be");
}

#[test]
fn an_effort_that_the_template_lacks_becomes_the_nearest() {
    let source = "{% if reasoning_effort | default('xhigh') not in ['low', 'medium', 'xhigh'] %}\
        {{ raise_exception('no such effort') }}{% endif %}{{ reasoning_effort }} {{ enable_thinking }}\
        {% for m in messages %}|{{ m.content }}{% endfor %}";
    let server = with_source(source, "--reasoning-effort minimal");
    for (more, expected) in [
        (json!({}), "low "),
        (json!({"reasoning_effort": "high"}), "xhigh "),
        (json!({"reasoning_effort": "none"}), "low False"),
        (
            json!({"output_config": {"effort": "max"}, "thinking": {"type": "adaptive"}}),
            "xhigh ",
        ),
        (
            json!({"reasoning": {"effort": "medium", "enabled": true}}),
            "medium True",
        ),
        (json!({"reasoning": {"max_tokens": 0}}), "low False"),
        (json!({"thinking": {"type": "disabled"}}), "low False"),
        (json!({"thinking": {"type": "between_tools"}}), "low "),
        (json!({"reasoning": "on"}), "low True"),
        (json!({"think": "HIGH"}), "xhigh "),
        (json!({"enable_thinking": false}), "low False"),
        (
            json!({"extra_body": {"google": {"thinking_config": {"thinking_level": "high"}}}}),
            "xhigh ",
        ),
    ] {
        assert_eq!(
            prompt(&server, more.clone()),
            format!("{expected}|Hi"),
            "{more}"
        );
        let tokens = server.tokenize(&format!("{expected}|Hi")).len();
        for path in [COUNT_ITEMS, COUNT_BLOCKS] {
            assert_eq!(
                server.ask(path, &with(&question("Hi"), more.clone()))["input_tokens"],
                tokens,
                "{more}"
            );
        }
    }
    let update = json!({"type": "configuration_update", "reasoning": {"effort": "high"}});
    let turn = json!({"role": "system", "output_config": {"effort": "high"}});
    let request = json!({"input": [said("user", "Hi"), update], "messages": [said("user", "Hi"), turn], "reasoning_effort": "low"});
    for path in [COUNT_ITEMS, COUNT_BLOCKS] {
        assert_eq!(
            server.ask(path, &request)["input_tokens"],
            server.tokenize("xhigh |Hi").len()
        );
    }
}

#[test]
fn a_final_message_is_continued_on_request() {
    let server = with_source(
        "{% for m in messages %}<{{ m.content }}>{% endfor %}",
        "--no-prefill-assistant",
    );
    let asked = json!({"messages": [said("user", "Hi"), said("assistant", "I pick")], "continue_final_message": true});
    assert_eq!(prompt(&server, asked.clone()), "<Hi><I pick");
    assert_eq!(
        prompt(
            &server,
            with(&asked, json!({"add_generation_prompt": false}))
        ),
        "<Hi><I pick"
    );
    server
        .post(APPLY, &with(&asked, json!({"add_generation_prompt": true})))
        .refusal(400, "continue_final_message");

    let echoed = with(&with(&forced(" red"), asked), json!({"echo": true}));
    assert_eq!(
        server.ask(CHAT, &echoed)["choices"][0]["message"]["content"],
        "I pick red"
    );
    assert_eq!(
        joined(
            &Vec::from_iter(server.stream(CHAT, &echoed)),
            "/choices/0/delta/content"
        ),
        "I pick red"
    );
}

#[test]
fn a_call_comes_back_in_the_shape_of_its_tool() {
    let server = Server::agent("-c 32768");
    let custom = calling(
        "patch",
        &[("input", "+ a")],
        json!({"tools": [{"type": "custom", "custom": {"name": "patch"}}]}),
    );
    let expected = json!({"name": "patch", "input": "+ a"});
    assert_eq!(
        server.ask(CHAT, &custom)["choices"][0]["message"]["tool_calls"][0]["custom"],
        expected
    );
    assert_eq!(
        joined(
            &Vec::from_iter(server.stream(CHAT, &custom)),
            "/choices/0/delta/tool_calls/0/custom/input"
        ),
        "+ a"
    );

    let legacy = calling(
        "f",
        &[],
        json!({"functions": [{"name": "f"}], "function_call": "auto"}),
    );
    let choice = &server.ask(CHAT, &legacy)["choices"][0];
    assert_eq!(
        choice["message"]["function_call"],
        json!({"name": "f", "arguments": "{}"})
    );
    assert_eq!(choice["finish_reason"], "function_call");
    assert_eq!(
        joined(
            &Vec::from_iter(server.stream(CHAT, &legacy)),
            "/choices/0/delta/function_call/arguments"
        ),
        "{}"
    );

    let tools =
        json!({"tools": [{"type": "shell"}, {"type": "local_shell"}, {"type": "apply_patch"}]});
    for (name, arguments, expected) in [
        (
            "shell",
            &[("commands", r#"["ls"]"#)][..],
            json!({"type": "shell_call", "action": {"commands": ["ls"]}}),
        ),
        (
            "local_shell",
            &[("command", r#"["ls"]"#)],
            json!({"action": {"type": "exec", "env": {}, "command": ["ls"]}}),
        ),
        (
            "apply_patch",
            &[("type", "delete_file"), ("path", "a")],
            json!({"operation": {"type": "delete_file", "path": "a"}}),
        ),
    ] {
        let item = &server.ask(RESPONSES, &calling(name, arguments, tools.clone()))["output"][0];
        assert_eq!(*item, with(item, expected));
    }

    let tools = json!({"tools": [{"type": "bash_20250124", "name": "bash"}, {"type": "computer_toolset_20260801"}]});
    for (name, argument, expected) in [
        (
            "bash",
            ("command", "ls"),
            json!({"name": "bash", "input": {"command": "ls"}}),
        ),
        (
            "computer__type",
            ("text", "a"),
            json!({"name": "type", "toolset_name": "computer", "input": {"text": "a"}}),
        ),
    ] {
        let block = &server.ask(MESSAGES, &calling(name, &[argument], tools.clone()))["content"][0];
        assert_eq!(*block, with(block, expected));
    }
}

#[test]
fn the_tools_on_offer_follow_the_history_and_leave_out_hosted_ones() {
    let mut server = Server::agent("-c 4096");
    let function =
        |name: &str| json!({"type": "function", "name": name, "parameters": {"type": "object"}});
    let typed = |name: &str| json!({"name": name, "input_schema": {"type": "object"}});
    let tokens = |path, more| server.ask(path, &with(&question("Hi"), more))["input_tokens"].take();
    let only_long = tokens(COUNT_ITEMS, json!({"tools": [function("a_long_name")]}));
    assert_ne!(
        only_long,
        tokens(COUNT_ITEMS, json!({"tools": [function("f")]}))
    );

    let after =
        |item: Value| json!({"tools": [function("f")], "input": [said("user", "Hi"), item]});
    let update = |tools: Value| after(json!({"type": "configuration_update", "tools": tools}));
    let definitions = json!([{"definition": function("a_long_name")}]);
    let allowed = json!({"type": "allowed_tools", "mode": "auto", "tools": [function("a_long_name"), {"type": "web_search"}]});
    for more in [
        json!({"tools": [{"type": "file_search"}, function("a_long_name"), {"type": "mcp"}, function("a_long_name")]}),
        json!({"tools": [function("f"), function("a_long_name")], "tool_choice": allowed}),
        json!({"input": [said("user", "Hi"), {"type": "additional_tools", "role": "developer", "tools": [function("a_long_name")]}]}),
        update(json!({"replace": definitions})),
        update(json!({"add": definitions, "remove": [{"type": "function", "name": "f"}]})),
    ] {
        assert_eq!(tokens(COUNT_ITEMS, more.clone()), only_long, "{more}");
    }
    let changes = json!({"role": "system", "content": [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "f"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": typed("a_long_name")}},
    ]});
    assert_eq!(
        tokens(
            COUNT_BLOCKS,
            json!({"tools": [typed("f")], "messages": [said("user", "Hi"), changes]})
        ),
        only_long
    );

    let hosted = with(
        &question("Hi"),
        json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    );
    server.ask(MESSAGES, &hosted);
    for choice in [
        json!({"type": "tool", "name": "web_search"}),
        json!({"type": "any"}),
    ] {
        server
            .post(MESSAGES, &with(&hosted, json!({"tool_choice": choice})))
            .refusal(400, "runs no tools itself");
    }
    server.wait_for_log("warning: the server runs no tools itself, so the model was not offered");
}
