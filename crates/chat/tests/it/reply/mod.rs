mod built_in;
mod calls;
mod collected;
mod families;
mod formats;
mod gbnf;
mod gemma4;
mod grammars;
mod history;
mod matcher;
mod parsing;
mod published;
mod random_schemas;
mod schemas;
mod settings;
mod writing;

use guanaco_chat::{
    Chat, ChatRequest, ChatTemplate, Message, Part, PreparedChat, Reply, RequestError, Role, Tool,
};
use guanaco_gguf::Metadata;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use serde_json::{Value, json};

const EOS: u32 = 256;
const MARKERS: &str = "<think> </think> [THINK] [/THINK] <tool_call> </tool_call> <|tool_call|> <TOOLCALL> </TOOLCALL> \
    <|tool_call> <tool_call|> <|\"|> <|channel> <channel|> [TOOL_CALLS] [CALL_ID] [ARGS] <|python_tag|> <|start|> \
    <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|> <|im_start|> <|im_end|> <arg_key> </arg_key> \
    <arg_value> </arg_value> <minimax:tool_call> </minimax:tool_call> ｜DSML｜ <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> \
    <｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜> <|tool_calls_section_begin|> <|tool_calls_section_end|> \
    <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|> <|tool_call_start|> <|eom|> <tool_calls> \
    </tool_calls>";

/// A template over a vocabulary of bytes, in which the markers are control tokens or only text.
struct TestChat {
    chat: Chat,
    tokenizer: Tokenizer,
}

impl TestChat {
    fn new(source: &str, has_controls: bool) -> Self {
        let markers = MARKERS.split(' ').filter(|_| has_controls);
        let controls: Vec<String> = ["</s>", "<s>"]
            .into_iter()
            .chain(markers)
            .map(String::from)
            .collect();
        let mut metadata = Metadata::new();
        metadata.set("tokenizer.ggml.model", "rwkv");
        metadata.set(
            "tokenizer.ggml.token_type",
            [vec![1; 256], vec![3; controls.len()]].concat(),
        );
        let bytes = (0..256).map(|byte| format!("\\x{byte:02x}"));
        metadata.set(
            "tokenizer.ggml.tokens",
            bytes.chain(controls).collect::<Vec<_>>(),
        );
        metadata.set("tokenizer.ggml.eos_token_id", EOS);
        metadata.set("tokenizer.ggml.bos_token_id", EOS + 1);
        let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
        Self {
            chat: Chat::new(ChatTemplate::from_source(source).unwrap(), &tokenizer),
            tokenizer,
        }
    }

    /// With markers as their tokens.
    fn encode(&self, text: &str) -> Vec<u32> {
        let options = EncodeOptions {
            add_special: false,
            parse_special: true,
        };
        self.tokenizer.encode(text, options)
    }

    fn try_prepare(&self, request: &ChatRequest) -> Result<PreparedChat, RequestError> {
        self.chat.prepare(request, &self.tokenizer)
    }

    fn prepare(&self, request: &ChatRequest) -> PreparedChat {
        self.try_prepare(request)
            .unwrap_or_else(|error| panic!("{}: {error}", self.chat.format().name()))
    }

    fn prompt(&self, messages: &[Message]) -> String {
        self.prepare(&ChatRequest {
            messages: messages.into(),
            ..with_tools()
        })
        .text
    }

    /// Checks too that the reply is the same when it is split anywhere, and when it comes by
    /// characters.
    fn parse(&self, request: &ChatRequest, text: &str) -> Reply {
        let parser = self.prepare(request).parser;
        let whole = parser.clone().parse(text);
        let halves = text
            .char_indices()
            .map(|(offset, _)| vec![&text[..offset], &text[offset..]]);
        for pieces in halves.chain([text.split_inclusive(|_| true).collect()]) {
            let mut parser = parser.clone();
            let mut reply: Reply = pieces.iter().flat_map(|piece| parser.push(piece)).collect();
            reply.extend(parser.finish());
            assert_eq!(reply, whole, "{pieces:?}");
        }
        whole
    }
}

fn tool(name: &str, parameters: Value) -> Tool {
    Tool::new(name, "", parameters)
}

/// The assistant's message, with no text.
fn reasoned_calls(reasoning: &str, calls: &[Part]) -> Message {
    Message::new(
        Role::Assistant,
        [&[Part::Reasoning(reasoning.into())], calls].concat(),
    )
}

fn question() -> ChatRequest {
    ChatRequest {
        messages: vec![Message::user("Is it raining?")],
        ..ChatRequest::default()
    }
}

fn with_tools() -> ChatRequest {
    let weather = json!({
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["city"],
    });
    ChatRequest {
        tools: vec![tool("weather", weather), tool("time", Value::Null)],
        ..question()
    }
}

fn calls_of(reply: &Reply) -> Vec<(&str, Value)> {
    let calls = reply.tool_calls.iter();
    calls
        .map(|call| {
            (
                call.name.as_str(),
                serde_json::from_str(&call.arguments).unwrap(),
            )
        })
        .collect()
}
