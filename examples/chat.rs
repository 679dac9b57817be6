//! A chat in the terminal: `cargo run --release --example chat -- MODEL`, with a path or a hub
//! repository.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use guanaco::{GenerateOptions, LoadOptions, Message, Model, Piece};

fn main() -> ExitCode {
    let Err(error) = chat() else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn chat() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args()
        .nth(1)
        .unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0".into());
    let model = if Path::new(&name).exists() {
        Model::load(&name, &LoadOptions::default())?
    } else {
        Model::from_hub(&name, &LoadOptions::default())?
    };
    for warning in model.warnings() {
        eprintln!("warning: {warning}");
    }

    let mut options = GenerateOptions::default();
    options.max_tokens = Some(512);
    let mut messages = vec![];
    eprint!("> ");
    for line in io::stdin().lines() {
        messages.push(Message::user(line?));
        let reply = model.chat_streaming(&messages, &options, |piece| {
            if let Piece::Text(text) = piece {
                print!("{text}");
            }
            if io::stdout().flush().is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        messages.push(Message::from(reply));
        println!();
        eprint!("> ");
    }
    Ok(())
}
