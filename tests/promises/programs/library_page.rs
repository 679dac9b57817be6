// The program in docs/library.md, inside the `main` that a reader would put around it.

fn main() -> Result<(), Box<dyn std::error::Error>> {
use guanaco::{GenerateOptions, LoadOptions, Message, Model};

let mut model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", &LoadOptions::default())?;
for warning in model.warnings() {
    eprintln!("{warning}");
}
let mut options = GenerateOptions::default();
options.max_tokens = Some(200);
let reply = model.chat(&[Message::user("What is the capital of France?")], &options)?;
println!("{}", reply.text);
Ok(())
}
