// The program in the crate's documentation, inside the `main` that rustdoc puts around it.

fn main() -> Result<(), impl std::fmt::Debug> {
use guanaco::{GenerateOptions, LoadOptions, Message, Model};

let mut model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", &LoadOptions::default())?;
let question = [Message::user("What is the capital of France?")];
println!("{}", model.chat(&question, &GenerateOptions::default())?.text);
Ok::<(), guanaco::Error>(())
}
