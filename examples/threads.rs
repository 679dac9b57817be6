//! Several requests at once, batched together: `cargo run --release --example threads --
//! MODEL.gguf`.

use std::error::Error;
use std::thread;

use guanaco::{GenerateOptions, LoadOptions, Message, Model};

const COUNTRIES: [&str; 4] = ["Argentina", "Bolivia", "Chile", "Peru"];

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a model")?;
    let model = Model::load(path, &LoadOptions::default())?;
    let mut options = GenerateOptions::default();
    options.max_tokens = Some(200);

    let ask = |country| {
        model.chat(
            &[Message::user(format!(
                "Describe {country} in one sentence."
            ))],
            &options,
        )
    };
    thread::scope(|scope| {
        for country in COUNTRIES {
            scope.spawn(move || match ask(country) {
                Ok(reply) => println!("{country}: {}", reply.text),
                Err(error) => eprintln!("{country}: error: {error}"),
            });
        }
    });
    Ok(())
}
