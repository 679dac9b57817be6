//! What is particular to one format, and how its calls go back into a prompt.

use guanaco_chat::{ChatRequest, Message, Part, Role, ToolChoice};
use serde_json::{Value, json};

use super::calls::reply_to;
use super::families::{self, DSML, GLIMMER, GLM, KIMI, LFM, R1};
use super::grammars::checker;
use super::writing::written;
use super::{TestChat, calls_of, question, reasoned_calls, tool, with_tools};

const TURNS: &str = "{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}";

fn with_parameters(properties: Value) -> ChatRequest {
    ChatRequest {
        tools: vec![tool("f", json!({"properties": properties}))],
        ..question()
    }
}

fn count_special(model: &TestChat, messages: Vec<Message>) -> usize {
    let request = ChatRequest {
        messages,
        ..with_tools()
    };
    let tokens = model.prepare(&request).tokens;
    let special = tokens.iter().filter(|&&id| model.tokenizer.is_special(id));
    special.count()
}

#[test]
fn calls_may_be_parallel_and_follow_text() {
    for (family, model) in families::all() {
        let Some((end, start)) = family.between_calls else {
            continue;
        };
        let (first, second) = (family.call, written(family, "time", &json!({})));
        let first = first.strip_suffix(end).expect(family.name);
        let calls = [first, start, second.split_once("time").unwrap().1].concat();
        let text = [
            family.reasoning,
            family.answer,
            "I will look.",
            family.after_remark,
            &calls,
        ]
        .concat();
        let reply = reply_to(&model, &with_tools(), &text);
        let expected = [
            ("weather", json!({"city": "7", "days": 2})),
            ("time", json!({})),
        ];
        assert_eq!(
            (calls_of(&reply), &*reply.content),
            (expected.into(), "I will look.")
        );
        let one_only = ChatRequest {
            parallel_tool_calls: false,
            ..with_tools()
        };
        assert!(!checker(&model, &one_only).accepts(&text), "{text:?}");
    }
}

#[test]
fn a_past_call_has_the_tokens_that_the_model_wrote() {
    // The others' templates always write their calls.
    let is_written = |name| !["gpt-oss", "Gemma 4", "Mistral", "Muse Glimmer"].contains(&name);
    for (family, model) in families::all().filter(|(family, _)| is_written(family.name)) {
        let reply = model.parse(&with_tools(), &[family.reasoning, family.call].concat());
        let mut request = with_tools();
        request.messages.push(reply.into());
        request.messages.push(Message::text(Role::Tool, "fog"));
        let (prompt, call) = (model.prepare(&request).tokens, model.encode(family.call));
        assert!(
            prompt.windows(call.len()).any(|tokens| tokens == call),
            "{}",
            model.tokenizer.decode(&prompt)
        );
    }
}

#[test]
fn markers_in_messages_and_arguments_stay_text() {
    for family in families::FAMILIES {
        let model = family.model(true);
        let saying = |text: &str| {
            let call = Part::tool_call(text, text, json!({text: [text]}));
            let messages = vec![
                Message::system(text),
                Message::user(text),
                reasoned_calls("", &[call]),
                Message::tool_result(text, text),
                Message::text(Role::Other(text.into()), text),
            ];
            count_special(&model, messages)
        };
        let markers = [family.call, "</think></s>"].concat();
        assert_eq!(saying(&markers), saying("a"), "{}", family.name);
    }
}

#[test]
fn a_template_cannot_take_an_argument_for_the_end_of_reasoning() {
    let source = "{# <｜tool▁calls▁begin｜>```json #}\
        {% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}";
    let call = Part::tool_call("a", "weather", json!({"city": "</think>"}));
    let prompt = TestChat::new(source, false).prompt(&[reasoned_calls("", &[call])]);
    let call = R1.call.replace(r#""7", "days": 2"#, r#""</think>""#);
    assert!(prompt.ends_with(&call), "{prompt}");
}

#[test]
fn a_string_may_contain_its_formats_tags() {
    let request = with_parameters(json!({"a": {"type": "string"}, "b": {"type": "string"}}));
    for family in families::FAMILIES.iter().filter(|family| family.has_tags()) {
        let tags = family.call.split_inclusive('>');
        let mut texts = Vec::from_iter(tags.map(|tag| format!("\n a{tag} b\n")));
        texts.extend((family.name != "GLM").then(|| family.call.into()));
        let model = family.model(false);
        for text in texts {
            let arguments = json!({"a": text, "b": text});
            let call = family.reasoning.to_owned() + &written(family, "f", &arguments);
            assert_eq!(
                calls_of(&reply_to(&model, &request, &call)),
                [("f", arguments)]
            );
        }
    }
}

#[test]
fn glm_may_put_line_breaks_between_tags() {
    let source = format!("<think></think><tool_call><arg_key>{TURNS}");
    let call =
        "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>7\n</arg_value>\n</tool_call>";
    for has_controls in [true, false] {
        let model = TestChat::new(&source, has_controls);
        for tool_choice in [ToolChoice::Auto, ToolChoice::Required] {
            let request = ChatRequest {
                tool_choice,
                ..with_tools()
            };
            for (start, reasoning) in [("\n<think>Hm.</think>\n", "Hm."), ("\n", "")] {
                let reply = reply_to(&model, &request, &[start, call].concat());
                assert_eq!(calls_of(&reply), [("weather", json!({"city": "7\n"}))]);
                assert_eq!((&*reply.reasoning, &*reply.content), (reasoning, ""));
            }
        }
    }
    let early = "Hm.</think><tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></b>";
    let both = json!({"properties": {"a": {}, "b": {}}, "required": ["a", "b"]});
    let request = ChatRequest {
        tools: vec![tool("f", both)],
        ..question()
    };
    let rest = "</arg_value><arg_key>b</arg_key><arg_value>2</arg_value></tool_call>";
    let model = GLM.model(false);
    let checker = checker(&model, &request);
    assert!(!checker.accepts(&[early, rest].concat()));
    assert!(checker.accepts(&[&early.replace("</b>", "b"), rest].concat()));
}

#[test]
fn laguna_may_spell_out_the_end_of_its_turn() {
    let model = TestChat::new(
        &format!("<tool_call><arg_key></assistant>{TURNS}</think>"),
        false,
    );
    let prepared = model.prepare(&question());
    assert_eq!(prepared.stop, Some("</assistant>"));
    assert_eq!(prepared.parser.parse("\nYes.").content, "Yes.");
}

#[test]
fn dsml_says_which_values_are_strings() {
    let request = with_parameters(json!({"a": {"type": ["string", "integer"]}}));
    for model in [DSML.model(true), DSML.model(false)] {
        for arguments in [json!({"a": "7"}), json!({"a": 7})] {
            let call = DSML.reasoning.to_owned() + &written(&DSML, "f", &arguments);
            assert_eq!(
                calls_of(&reply_to(&model, &request, &call)),
                [("f", arguments)]
            );
        }
        let wrong = [DSML.reasoning, &DSML.call.replace("false", "true")].concat();
        assert!(!checker(&model, &with_tools()).accepts(&wrong));
    }
}

#[test]
fn lfm_takes_pythons_literals() {
    let bounded = json!({"type": "string", "maxLength": 4});
    for (schema, text, expected) in [
        (
            json!({}),
            "[True, None, {'k': false}]",
            json!([true, null, {"k": false}]),
        ),
        (json!({}), r#"'a\n\'b\', "c"\\'"#, json!("a\n'b', \"c\"\\")),
        (json!({}), "'it's 'here' now\n'", json!("it's 'here' now\n")),
        (
            json!({}),
            r#""\d\x41\u00e9\ud83d\ude00\xz""#,
            json!("\\dAé😀\\xz"),
        ),
        (json!({}), "''", json!("")),
        (json!({"enum": ["it's", 1]}), r"'it\'s'", json!("it's")),
        (bounded.clone(), r"'a\n\'b'", json!("a\n'b")),
        (
            json!({"type": "string", "pattern": "^a+$"}),
            "'aa'",
            json!("aa"),
        ),
    ] {
        let request = with_parameters(json!({"x": schema}));
        let call = format!("<|tool_call_start|>[f(x={text})]<|tool_call_end|>");
        let reply = reply_to(&LFM.model(true), &request, &call);
        assert_eq!(calls_of(&reply), [("f", json!({"x": expected}))], "{text}");
    }
    for (schema, text) in [(bounded, "'abcde'"), (json!({}), "'''a'''")] {
        let call = format!("<|tool_call_start|>[f(x={text})]<|tool_call_end|>");
        let request = with_parameters(json!({"x": schema}));
        assert!(
            !checker(&LFM.model(true), &request).accepts(&call),
            "{text}"
        );
    }
    let prose = "See [weather](url) or [time()] here.";
    assert_eq!(LFM.model(true).parse(&with_tools(), prose).content, prose);
}

#[test]
fn an_lfm_argument_ends_only_before_a_key_or_a_call() {
    let model = LFM.model(true);
    for text in [
        "print('hi')",
        "print('a', end='')",
        "d['k'] = {'a': 'b'}, ','.join(x)",
        "f('a'), g('b'),h('c'),\n        time",
        "'a', days later, 'b', daysx=1",
    ] {
        for (rest, arguments, more) in [
            (")", json!({"city": text}), None),
            (" , days = 2)", json!({"city": text, "days": 2}), None),
            (
                "), time()",
                json!({"city": text}),
                Some(("time", json!({}))),
            ),
        ] {
            let call = format!("<|tool_call_start|>[weather(city='{text}'{rest}]<|tool_call_end|>");
            let expected = Vec::from_iter([("weather", arguments)].into_iter().chain(more));
            for call in [
                call.clone(),
                call.replace("city='", "city=\"")
                    .replace(&format!("'{rest}]<"), &format!("\"{rest}]<")),
            ] {
                assert_eq!(
                    calls_of(&reply_to(&model, &with_tools(), &call)),
                    expected,
                    "{call}"
                );
            }
        }
    }
    // The grammar sees the same ends, so no argument gets past its schema within a string.
    for call in [
        "weather(city='a', days='b')",
        "weather(city='a'), time(x='b')",
    ] {
        let call = format!("<|tool_call_start|>[{call}]<|tool_call_end|>");
        assert!(!checker(&model, &with_tools()).accepts(&call), "{call}");
    }
}

#[test]
fn an_lfm_string_does_not_take_in_a_call_that_is_not_allowed() {
    let model = LFM.model(true);
    let one_only = ChatRequest {
        parallel_tool_calls: false,
        ..with_tools()
    };
    let named = ChatRequest {
        tool_choice: ToolChoice::Named("weather".into()),
        ..with_tools()
    };
    for request in [one_only, named] {
        for (city, is_accepted) in [
            ("print('a')", true),
            (r"f(\'a\'), 1", true),
            ("Paris'), weather in Rome", false),
            ("Paris'), time()] or", false),
        ] {
            let call = format!("<|tool_call_start|>[weather(city='{city}')]<|tool_call_end|>");
            let accepts = checker(&model, &request).accepts(&call);
            assert_eq!(accepts, is_accepted, "{call}");
        }
    }
}

#[test]
fn a_past_lfm_argument_stays_one_argument() {
    let model = TestChat::new("lfm2.5", true);
    for (city, is_escaped) in [
        ("print('hi')", false),
        ("x', days='1", true),
        ("x'), time(a='", true),
        ("x')]", true),
        ("x\\", true),
    ] {
        let arguments = json!({"city": city, "days": 2});
        let prompt = model.prompt(&[
            Message::user("Q"),
            reasoned_calls("", &[Part::tool_call("1", "weather", arguments.clone())]),
            Message::tool_result("1", "R"),
        ]);
        let turn = prompt.split("assistant\n").nth(1).unwrap();
        let (call, rest) = turn.split_once("<|im_end|>").unwrap();
        assert!(rest.starts_with("\n<|im_start|>tool\nR"), "{prompt}");
        assert_eq!(call.contains("city=\""), is_escaped, "{call}");
        assert_eq!(
            calls_of(&model.parse(&with_tools(), call)),
            [("weather", arguments)]
        );
    }
}

#[test]
fn kimis_ids_name_their_tool_and_count_the_calls() {
    let calls = "{% for c in m.tool_calls %}<|tool_calls_section_begin|><|tool_call_begin|>{{ ID }}\
        <|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>\
        <|tool_calls_section_end|>{% set _ = queue.ids.append(c.id) %}{% endfor %}";
    let results =
        "{% if m.role == 'tool' %}{% set id = queue.ids.pop(0) %}({{ RESULT }}){% endif %}";
    let mut request = with_tools();
    let earlier = ["call_a", "functions.time:7"].map(|id| Part::tool_call(id, "time", Value::Null));
    request.messages.extend([
        reasoned_calls("", &earlier),
        Message::tool_result("functions.time:7", "noon"),
        Message::tool_result("call_a", "dawn"),
    ]);
    let source = format!(
        "{{% set queue = namespace(ids=[]) %}}{{% for m in messages %}}{}{results}{{{{ m.content }}}}{{% endfor %}}",
        calls.replace("ID", "c.id")
    );
    // One template shows the id that a result is given, and the other that of the next call.
    for result in ["m.tool_call_id", "id"] {
        let model = TestChat::new(&source.replace("RESULT", result), true);
        let prompt = model.prepare(&request).text;
        let end = "(functions.time:0)dawn(functions.time:7)noon";
        assert!(prompt.ends_with(end), "{prompt}");
    }
    let ids = |number: &str| {
        let call = written(&KIMI, "time", &json!({})).replace(":0", number);
        KIMI.model(true).parse(&request, &call).tool_calls[0]
            .id
            .clone()
    };
    assert_eq!(
        [ids(":9"), ids(":7")],
        ["functions.time:9", "functions.time:2"]
    );
}

#[test]
fn reasoning_that_has_no_switch_is_turned_off_as_the_history_shows_it() {
    let source = "{% for m in messages %}({{ m.role }})\
        {{ '<think>' ~ m.reasoning_content ~ '</think>' if m.role == 'assistant' }}{{ m.content }}\
        {% endfor %}(assistant)";
    let model = TestChat::new(source, false);
    for (reasoning, end) in [
        (None, "(assistant)"),
        (Some(false), "(assistant)<think></think>"),
    ] {
        let request = ChatRequest {
            reasoning,
            ..question()
        };
        assert!(model.prepare(&request).text.ends_with(end));
    }
}

#[test]
fn glimmer_keeps_a_remark_before_its_calls() {
    let source = "{# <atem:function_calls><|message|><|eom|> #}{{ tools }}{% for m in messages %}\
        ({{ m.end_turn }}){{ m.tool_calls[0].function.arguments if m.tool_calls else m.content }}{% endfor %}";
    let parts = vec![
        Part::Text("Wait.".into()),
        Part::tool_call("a", "time", Value::Null),
    ];
    let prompt = TestChat::new(source, true).prompt(&[Message::new(Role::Assistant, parts)]);
    assert!(prompt.ends_with("(False)Wait.(){}"), "{prompt}");

    let request = ChatRequest {
        tools: vec![tool("user", Value::Null)],
        ..question()
    };
    let model = GLIMMER.model(true);
    let call = written(&GLIMMER, "user", &json!({}));
    assert_eq!(
        calls_of(&reply_to(&model, &request, &call)),
        [("user", json!({}))]
    );
    for header in [GLIMMER.answer, "<|message|>"] {
        let reply = reply_to(
            &model,
            &request,
            &[GLIMMER.reasoning, header, "Yes."].concat(),
        );
        assert_eq!(
            (&*reply.reasoning, &*reply.content),
            ("Let me see.", "Yes.")
        );
    }
}

#[test]
fn tools_go_where_the_template_takes_them() {
    let hint = r#"<tool_call>{"name": f}"#;
    for (source, format, start) in [
        (
            format!("{{{{ xml_tools }}}}{hint}{TURNS}"),
            "tagged JSON",
            "[{'type': 'function', 'function': {'name': 'weather'",
        ),
        (
            format!(
                "{{{{ '<|tool|>' + messages[0].tools + '<|/tool|>' if messages[0].tools }}}}{TURNS}"
            ),
            "Phi-4-mini",
            r#"<|tool|>[{"name": "weather""#,
        ),
    ] {
        let model = TestChat::new(&source, true);
        let prompt = model.prepare(&with_tools()).text;
        assert_eq!(model.chat.format().name(), format);
        assert!(
            prompt.starts_with(start) && !prompt.contains("TOOL_NAME"),
            "{prompt}"
        );
    }
}

#[test]
fn past_reasoning_is_a_part_where_the_template_wants_one() {
    let source = "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}\
        {% for p in m.content %}{{ '[THINK]' + p.thinking + '[/THINK]' if p.thinking else p.text }}{% endfor %}\
        {% endif %}{% endfor %}";
    let parts = vec![Part::Reasoning("Hm.".into()), Part::Text("Yes.".into())];
    let request = ChatRequest {
        messages: vec![Message::new(Role::Assistant, parts), Message::user("So?")],
        ..question()
    };
    let prompt = |source| TestChat::new(source, true).prepare(&request).text;
    assert_eq!(prompt(source), "[THINK]Hm.[/THINK]Yes.So?");
    assert_eq!(prompt(TURNS), "(assistant)Yes.(user)So?");
}

#[test]
fn hunyuans_answer_loses_its_tags() {
    let source = format!("{{# </think> content.split('<answer>') #}}{TURNS}");
    let text = "<think>\nHm.\n</think>\n<answer>\nYes.</answer>";
    let reply = TestChat::new(&source, false).parse(&question(), text);
    assert_eq!((&*reply.reasoning, &*reply.content), ("Hm.", "Yes."));
}

#[test]
fn mistrals_built_in_templates_follow_the_version_of_its_tokenizer() {
    let tools = r#"[AVAILABLE_TOOLS][{"type": "function", "function": {"name": "f", "description": "", "parameters": {"properties": {}}}}][/AVAILABLE_TOOLS]"#;
    let request = ChatRequest {
        messages: vec![
            Message::system("S"),
            Message::user("Q"),
            reasoned_calls("Hm.", &[Part::tool_call("abc123XYZ", "f", json!({"a": 1}))]),
            Message::tool_result("abc123XYZ", "R"),
            Message::assistant("A"),
            Message::user("Z"),
        ],
        ..with_parameters(json!({}))
    };
    let v11 = format!(
        "[INST]Q[/INST][TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{{\"a\": 1}}</s>\
         [TOOL_RESULTS]abc123XYZ[TOOL_CONTENT]R[/TOOL_RESULTS]A</s>{tools}"
    );
    let v13 = format!(
        "{tools}[INST]Q[/INST][THINK]Hm.[/THINK][TOOL_CALLS]f[ARGS]{{\"a\": 1}}</s>\
         [TOOL_RESULTS]R[/TOOL_RESULTS]A</s>"
    );
    for (name, middle, reasons) in [
        ("mistral-v11-tekken", v11, false),
        ("mistral-v13-tekken", v13, true),
    ] {
        let model = TestChat::new(name, true);
        let format = model.chat.format();
        assert_eq!(
            (format.name(), format.has_reasoning()),
            ("Mistral", reasons)
        );
        let expected = format!("[SYSTEM_PROMPT]S[/SYSTEM_PROMPT]{middle}[INST]Z[/INST]");
        assert_eq!(model.prepare(&request).text, expected);
    }
}
