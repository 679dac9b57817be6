mod limits;
mod oracle;
mod prompts;
mod reply;

use guanaco_gguf::Metadata;
use guanaco_tokenizer::Tokenizer;

const BOS: u32 = 256;
const EOS: u32 = 257;
const START: u32 = 258;
const END: u32 = 259;
const END_OF_THOUGHT: u32 = 260;

/// One token for each byte, then the control tokens above.
fn byte_tokenizer() -> Tokenizer {
    Tokenizer::from_metadata(&byte_vocabulary()).unwrap()
}

fn byte_vocabulary() -> Metadata {
    let control = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "</think>"].map(String::from);
    let tokens: Vec<String> = (0..256)
        .map(|byte| format!("\\x{byte:02x}"))
        .chain(control)
        .collect();
    let mut metadata = Metadata::new();
    metadata.set("tokenizer.ggml.model", "rwkv");
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set(
        "tokenizer.ggml.token_type",
        [vec![1; 256], vec![3; 5]].concat(),
    );
    metadata.set("tokenizer.ggml.bos_token_id", BOS);
    metadata.set("tokenizer.ggml.eos_token_id", EOS);
    metadata.set("tokenizer.ggml.add_bos_token", true);
    metadata
}
