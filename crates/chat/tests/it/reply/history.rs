use guanaco_chat::{
    ChatRequest, FieldPaths, Message, Part, ResponseFormat, Role, Tool, ToolChoice, ToolPaths,
};
use serde_json::{Value, json};

use super::families::{GRANITE, XML};
use super::writing::strict;
use super::{TestChat, question, reasoned_calls, with_tools};

const ALTERNATING: &str = "{% for m in messages %}\
    {% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('take turns') }}{% endif %}\
    ({{ m.role }}){{ m.content + '.' }}{% endfor %}";
const SYSTEM_FIRST: &str = "{% for m in messages %}\
    {% if m.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}\
    ({{ m.role }}){{ m.content }}{% endfor %}";
const ONE_CALL: &str = "{{ tools }}{% for m in messages %}({{ m.role }}){{ m.content }}\
    {% if m.tool_calls %}{% set c = m.tool_calls[0] %}\
    [TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ '' + c.function.arguments }}{% endif %}\
    {% if m.role == 'tool' %} from {{ m.name }} {{ m.tool_call_id }}{% endif %}{% endfor %}";
const LONE_QUESTION: &str =
    "{{ messages[0].content if messages | length == 1 else raise_exception('one') }}";
const NEEDS_REASONING: &str = "{% for m in messages %}({{ m.role }}){{ m.content }}\
    {{ raise_exception('think') if m.role == 'assistant' and m.reasoning_content is undefined }}{% endfor %}";

/// Conversations that many templates cannot render as they are. Each word in capitals must reach
/// the prompt.
pub fn awkward_conversations() -> Vec<Vec<Message>> {
    let calls = |calls: &[Part]| reasoned_calls("Hm.", calls);
    let result = Message::tool_result;
    let weather = |id: &str, arguments: Value| Part::tool_call(id, "weather", arguments);
    let parts = vec![Part::Text("ALPHA".into()), Part::Text("BRAVO".into())];
    let ask = || Message::user("ALPHA");
    vec![
        vec![
            Message::system("ALPHA"),
            Message::user("BRAVO"),
            Message::system("CHARLIE"),
        ],
        vec![
            Message::system("ALPHA"),
            Message::system("BRAVO"),
            Message::user("CHARLIE"),
            Message::user("DELTA"),
        ],
        vec![
            ask(),
            Message::assistant("BRAVO"),
            Message::system("CHARLIE"),
            Message::user("DELTA"),
        ],
        vec![Message::system("ALPHA")],
        vec![
            Message::assistant("ALPHA"),
            Message::assistant("BRAVO"),
            Message::user("CHARLIE"),
        ],
        vec![
            Message::new(Role::User, parts),
            Message::new(Role::Assistant, vec![]),
            Message::user("CHARLIE"),
        ],
        vec![ask(), result("lost", "BRAVO")],
        vec![
            ask(),
            calls(&[weather("a", json!("{\"city\": \"BRAVO"))]),
            result("a", r#"{"sky":"CHARLIE"}"#),
        ],
        vec![
            ask(),
            calls(&[weather("a", json!({"city": "BRAVO"}))]),
            Message::user("CHARLIE"),
        ],
        vec![
            ask(),
            calls(&[
                weather("call_1", json!("{\"city\": \"BRAVO\"}")),
                Part::tool_call("call_2", "time", json!("")),
                weather("", json!({"city": "CHARLIE"})),
            ]),
            result("call_2", "DELTA"),
            result("call_1", "ECHO"),
            Message::text(Role::Tool, "FOXTROT"),
            Message::system("GOLF"),
            Message::user("HOTEL"),
        ],
    ]
}

pub fn assert_nothing_is_lost(model: &TestChat) {
    for messages in awkward_conversations() {
        let (prompt, source) = (model.prompt(&messages), format!("{messages:?}"));
        let words = source
            .split(|c: char| !c.is_ascii_uppercase())
            .filter(|word| word.len() > 3);
        for word in words.chain(["weather", "days"]) {
            assert!(
                prompt.contains(word),
                "{word} of {source} is not in {prompt}"
            );
        }
    }
}

pub fn assert_accepted_back(model: &TestChat, request: &ChatRequest, text: &str) {
    let reply = model.prepare(request).parser.parse(text);
    let mut next = request.clone();
    next.messages.push(reply.clone().into());
    next.messages.extend(
        reply
            .tool_calls
            .iter()
            .map(|_| Message::text(Role::Tool, "done")),
    );
    next.messages.push(Message::user("SEQUEL"));
    assert!(model.prepare(&next).text.contains("SEQUEL"), "{text:?}");
}

#[test]
fn a_format_that_only_looks_familiar_is_replaced() {
    let source = "Give a \"name\". {{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}\
        <tool_call>{{ c.function.name }}<key>{{ c.function.arguments }}</tool_call>{% endfor %}{% endfor %}";
    let model = TestChat::new(source, true);
    assert_eq!(model.chat.format().name(), "generic JSON");
    assert!(
        model
            .prepare(&with_tools())
            .text
            .contains("<tool_call>\n{\"name\": \"TOOL_NAME\"")
    );
    assert_nothing_is_lost(&model);
}

#[test]
fn every_template_takes_every_conversation() {
    let parts_only =
        "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}";
    for source in [
        "chatml",
        "mistral-v3",
        "rwkv-world",
        ALTERNATING,
        SYSTEM_FIRST,
        ONE_CALL,
        LONE_QUESTION,
        parts_only,
    ] {
        assert_nothing_is_lost(&TestChat::new(source, true));
    }
}

#[test]
fn only_a_template_that_takes_no_history_gets_a_transcript() {
    let messages = vec![
        Message::user("A"),
        Message::assistant("B"),
        Message::user("C"),
    ];
    let request = ChatRequest {
        messages,
        ..ChatRequest::default()
    };
    assert_eq!(
        TestChat::new(NEEDS_REASONING, false).prepare(&request).text,
        "(user)A(assistant)B(user)C"
    );
    let silent = ChatRequest {
        messages: vec![
            Message::user("A"),
            Message::assistant(""),
            Message::user("C"),
        ],
        ..question()
    };
    let needs_text = "{% for m in messages %}({{ m.role }}){{ m.content or raise_exception('speak') }}{% endfor %}";
    assert_eq!(
        TestChat::new(needs_text, false).prepare(&silent).text,
        "(user)A(assistant) (user)C"
    );
    let prepared = TestChat::new(LONE_QUESTION, false).prepare(&request);
    assert_eq!(prepared.text, "user:\nA\n\nassistant:\nB\n\nuser:\nC");
    assert!(prepared.notes[0].starts_with("fallback: the history is written out in one message"));
}

#[test]
fn a_later_system_message_keeps_the_prefix() {
    let messages = [
        Message::system("Rules"),
        Message::user("Hi"),
        Message::system("More"),
    ];
    let request = ChatRequest {
        messages: messages.into(),
        ..ChatRequest::default()
    };
    assert_eq!(
        TestChat::new(SYSTEM_FIRST, false).prepare(&request).text,
        "(system)Rules(user)Hi(user)More"
    );
    assert_eq!(
        TestChat::new(ALTERNATING, false).prepare(&request).text,
        "(user)Rules\n\nHi\n\nMore."
    );
}

#[test]
fn results_follow_their_own_calls() {
    let calls = [
        Part::tool_call("first0000", "weather", json!({"city": "Lima"})),
        Part::tool_call("second000", "time", json!({})),
    ];
    let messages = [
        Message::user("Hi"),
        reasoned_calls("", &calls),
        Message::tool_result("second000", "noon"),
        Message::tool_result("first0000", "fog"),
    ];
    let prompt = TestChat::new(ONE_CALL, false).prompt(&messages);
    let turns = [
        r#"(assistant)[TOOL_CALLS]weather[CALL_ID]first0000[ARGS]{"city":"Lima"}(tool)fog from weather first0000"#,
        "(assistant)[TOOL_CALLS]time[CALL_ID]second000[ARGS]{}(tool)noon from time second000",
    ];
    assert!(prompt.ends_with(&turns.concat()), "{prompt}");

    let prompt = TestChat::new("chatml", false).prompt(&messages);
    assert!(
        prompt.find("fog").unwrap() < prompt.find("noon").unwrap(),
        "{prompt}"
    );
}

#[test]
fn a_past_call_is_written_with_its_control_token() {
    let model = GRANITE.model(true);
    let count = |messages: Vec<Message>| {
        let tokens = model
            .prepare(&ChatRequest {
                messages,
                ..with_tools()
            })
            .tokens;
        tokens
            .iter()
            .filter(|&&id| model.tokenizer.piece(id) == b"<|tool_call|>")
            .count()
    };
    let called = reasoned_calls("", &[Part::tool_call("a", "time", json!({}))]);
    assert_eq!(
        count(vec![
            Message::user("<|tool_call|>"),
            called,
            Message::text(Role::Tool, "<|tool_call|>")
        ]),
        count(question().messages) + 1
    );
}

#[test]
fn a_last_assistant_message_is_continued() {
    let model = XML.model(true);
    let request = |last: Message| ChatRequest {
        messages: vec![Message::user("Hi"), last],
        ..ChatRequest::default()
    };
    let answer = model.prepare(&request(Message::assistant("It is<|im_end|>")));
    assert!(
        answer.text.ends_with("</think>\n\nIt is<|im_end|>"),
        "{}",
        answer.text
    );
    assert_eq!(answer.tokens.last(), Some(&u32::from(b'>')));
    assert_eq!(answer.parser.parse(" late").content, " late");

    let thought = model.prepare(&request(reasoned_calls("Well", &[])));
    assert!(thought.text.ends_with("Well") && thought.parser.is_reasoning());
    let json = ChatRequest {
        response_format: ResponseFormat::JsonObject,
        ..request(Message::assistant("{"))
    };
    assert_eq!(
        model.try_prepare(&json).unwrap_err().field,
        "response_format"
    );
    let after_turn = ChatRequest {
        messages: request(Message::assistant("It is {sunny}.")).messages,
        ..json
    };
    let prepared = model.prepare(&after_turn);
    assert!(
        prepared
            .text
            .trim_end()
            .ends_with("It is {sunny}.(assistant)<think>"),
        "{}",
        prepared.text
    );
}

#[test]
fn boundaries_are_before_each_text_and_the_reply() {
    let model = XML.model(true);
    let messages = vec![
        Message::system("Be brief, Bob"),
        Message::user("Bob"),
        Message::assistant("Yes?"),
        Message::user("Bob"),
    ];
    let prepared = model.prepare(&ChatRequest {
        messages,
        ..ChatRequest::default()
    });
    let parts = prepared
        .boundaries
        .windows(2)
        .map(|ends| model.tokenizer.decode(&prepared.tokens[ends[0]..ends[1]]));
    assert_eq!(
        parts.collect::<Vec<_>>(),
        [
            "Be brief, Bob(user)",
            "Bob(assistant)",
            "Yes?(user)",
            "Bob(assistant)"
        ]
    );
}

#[test]
fn bad_messages_are_refused_by_name() {
    let call = Part::tool_call("a", "time", Value::Null);
    let result = |content| Part::ToolResult {
        call_id: "a".into(),
        name: None,
        content,
    };
    let second = |role, part| vec![Message::user("Hi"), Message::new(role, vec![part])];
    for (messages, field) in [
        (vec![], "messages"),
        (second(Role::User, call.clone()), "messages[1]"),
        (
            second(Role::System, Part::Reasoning("Hm".into())),
            "messages[1]",
        ),
        (second(Role::Assistant, result(vec![])), "messages[1]"),
        (second(Role::Tool, result(vec![call])), "messages[1]"),
    ] {
        let request = ChatRequest {
            messages,
            ..ChatRequest::default()
        };
        assert_eq!(
            TestChat::new("chatml", false)
                .try_prepare(&request)
                .unwrap_err()
                .field,
            field
        );
    }
    let refusal = TestChat::new("{{ raise_exception('never') }}", false)
        .try_prepare(&question())
        .unwrap_err();
    assert!(refusal.problem.contains("never"));
}

#[test]
fn errors_name_the_fields_that_the_client_sent() {
    let paths = FieldPaths {
        messages: "input".into(),
        tool_choice: "function_call".into(),
        response_format: "text.format.schema".into(),
    };
    let tool_paths = ToolPaths {
        name: "tools[7].name".into(),
        parameters: "tools[7].input_schema".into(),
    };
    let with_tool = |tool| ChatRequest {
        tools: vec![Tool {
            paths: Some(tool_paths.clone()),
            ..tool
        }],
        ..question()
    };
    let bad_schema = json!({"type": "text"});
    for (request, field) in [
        (ChatRequest::default(), "input"),
        (
            ChatRequest {
                tool_choice: ToolChoice::Required,
                ..question()
            },
            "function_call",
        ),
        (
            ChatRequest {
                response_format: ResponseFormat::JsonSchema(bad_schema.clone()),
                ..question()
            },
            "text.format.schema.type",
        ),
        (with_tool(strict(bad_schema)), "tools[7].input_schema.type"),
        (with_tool(Tool::default()), "tools[7].name"),
    ] {
        let request = ChatRequest {
            paths: paths.clone(),
            ..request
        };
        assert_eq!(
            TestChat::new("chatml", false)
                .try_prepare(&request)
                .unwrap_err()
                .field,
            field
        );
    }
}

#[test]
fn calls_without_ids_keep_their_own_results() {
    let calls = ["weather", "time"].map(|name| Part::tool_call("", name, Value::Null));
    let result = |name: &str, text: &str| Part::ToolResult {
        call_id: String::new(),
        name: Some(name.into()),
        content: vec![Part::Text(text.into())],
    };
    let results = vec![
        result("time", "noon"),
        result("weather", "fog"),
        Part::Text("Well?".into()),
    ];
    let messages = [
        Message::user("Hi"),
        reasoned_calls("", &calls),
        Message::new(Role::User, results),
    ];
    let prompt = TestChat::new(ONE_CALL, false).prompt(&messages);
    let texts = [
        "]weather[",
        "fog from weather",
        "]time[",
        "noon from time",
        "(user)Well?",
    ];
    let offsets = texts.map(|text| prompt.find(text));
    assert!(offsets[0].is_some() && offsets.is_sorted(), "{prompt}");
}
