//! A model that calls a tool: `cargo run --release --example tools -- MODEL.gguf`.

use std::error::Error;

use guanaco::{GenerateOptions, LoadOptions, Message, Model, Tool};
use serde_json::{Value, json};

/// A model may go on calling tools for ever.
const MAX_ROUNDS: usize = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a model")?;
    let model = Model::load(path, &LoadOptions::default())?;

    let schema = json!({
        "type": "object",
        "properties": {"a": {"type": "number"}, "b": {"type": "number"}},
        "required": ["a", "b"],
    });
    let mut options = GenerateOptions::default();
    options.max_tokens = Some(1024);
    options.tools = vec![Tool::new("multiply", "Multiplies two numbers.", schema)];

    let mut messages = vec![Message::user("What is 1234 times 5678?")];
    for _ in 0..MAX_ROUNDS {
        let reply = model.chat(&messages, &options)?;
        if reply.tool_calls.is_empty() {
            println!("{}", reply.text);
            return Ok(());
        }
        messages.push(Message::from(reply.clone()));
        for call in &reply.tool_calls {
            let result =
                multiply(&call.arguments).unwrap_or("error: give the numbers a and b".into());
            eprintln!("{}({}) = {result}", call.name, call.arguments);
            messages.push(Message::tool_result(call, result));
        }
    }
    Err("the model gave no answer".into())
}

fn multiply(arguments: &str) -> Option<String> {
    let arguments: Value = serde_json::from_str(arguments).ok()?;
    Some((arguments["a"].as_f64()? * arguments["b"].as_f64()?).to_string())
}
