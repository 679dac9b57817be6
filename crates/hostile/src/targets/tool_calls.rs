//! A model's reply. The first byte chooses its format, and the second the request's options.

use std::sync::LazyLock;

use guanaco_chat::{Chat, ChatRequest, Message, ReasoningFormat, Reply, ReplyParser, Tool};
use serde_json::{Map, Value, json};

use super::{Outcome, Target};
use crate::mutate::{self, Picker};
use crate::toy::{self, FORMATS};

pub static TOOL_CALLS: Target = Target {
    run,
    seeds,
    mutate,
    words: toy::MARKERS,
    sources: &["crates/chat/src/reply"],
};

/// For each format, a parser for each set of options.
static PARSERS: LazyLock<Vec<Vec<ReplyParser>>> = LazyLock::new(|| {
    let properties = json!({"s": {"type": "string"}, "n": {"type": ["array", "number", "string"]}});
    let tools = vec![
        Tool::new("f", "", json!({"properties": properties})),
        Tool::new("g", "", Value::Null),
    ];
    let plain = ChatRequest {
        messages: vec![Message::user("a")],
        ..Default::default()
    };
    let usual = ChatRequest {
        tools,
        ..plain.clone()
    };
    let requests = [
        usual.clone(),
        ChatRequest {
            parallel_tool_calls: false,
            ..usual.clone()
        },
        ChatRequest {
            reasoning_format: ReasoningFormat::Inline,
            ..usual.clone()
        },
        ChatRequest {
            reasoning_format: ReasoningFormat::Both,
            ..usual
        },
        plain,
    ];
    let tokenizer = toy::tokenizer();
    let parsers = |format| {
        let chat = Chat::new(toy::template(format), &tokenizer);
        requests
            .iter()
            .map(|request| chat.prepare(request, &tokenizer).unwrap().parser)
            .collect()
    };
    (0..FORMATS.len()).map(parsers).collect()
});

/// A reply with no tool call counts as rejected.
fn run(input: &[u8]) -> Outcome {
    let [format, options, text @ ..] = input else {
        return Err("too short".into());
    };
    let parsers = &PARSERS[usize::from(*format) % PARSERS.len()];
    let (parser, text) = (
        &parsers[usize::from(*options) % parsers.len()],
        String::from_utf8_lossy(text),
    );

    let whole = parser.clone().parse(&text);
    let middle = text.floor_char_boundary(usize::from(*options).min(text.len()));
    for pieces in [
        text.split_inclusive(|_| true).collect(),
        vec![&text[..middle], &text[middle..]],
    ] {
        let mut parser = parser.clone();
        let mut streamed: Reply = pieces.iter().flat_map(|piece| parser.push(piece)).collect();
        streamed.extend(parser.finish());
        assert_eq!(streamed, whole, "{pieces:?}");
    }
    for call in &whole.tool_calls {
        let arguments = serde_json::from_str::<Map<String, Value>>(&call.arguments);
        assert!(
            ["f", "g"].contains(&&*call.name) && !call.id.is_empty() && arguments.is_ok(),
            "{call:?}"
        );
    }
    if whole.tool_calls.is_empty() {
        Err("no call".into())
    } else {
        Ok(())
    }
}

fn seeds() -> Vec<Vec<u8>> {
    (0..)
        .zip(FORMATS)
        .map(|(format, (_, reply))| [&[format, 0], reply.as_bytes()].concat())
        .collect()
}

fn mutate(input: &mut Vec<u8>, picker: &mut Picker<'_>) {
    match input.get_mut(1) {
        Some(options) if picker.one_in(6) => *options = picker.random.u8(..),
        _ => mutate::bytes::text(input, picker),
    }
}
