//! `guanaco tokenize`: shows the tokens of a text.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use tracing::{info, warn};

use super::model_args::ModelArgs;
use super::text_file;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print a JSON list of ids instead of an id and its text on each line
    #[arg(long)]
    ids: bool,
    /// Do not add the BOS or EOS token that the model asks for
    #[arg(long)]
    no_bos: bool,
    /// Treat special tokens in the text as ordinary text
    #[arg(long)]
    no_parse_special: bool,
    /// Also print the number of tokens, to stderr
    #[arg(long)]
    show_count: bool,
    /// Accepted for llama-tokenize's sake: text is always taken verbatim
    #[arg(long, hide = true)]
    no_escape: bool,
    /// Accepted for llama-tokenize's sake: there is no log
    #[arg(long, hide = true)]
    log_disable: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Input {
    /// The text
    #[arg(short, long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Read the text from a file, with its line ends as they are
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Read the text from standard input (the default)
    #[arg(long)]
    stdin: bool,
}

pub fn run(args: Args) -> Result<()> {
    let path = args.model.locate(None)?.taking_any_gguf(true).resolve()?;
    let tokenizer = Tokenizer::from_metadata(&guanaco_models::open(&path)?.metadata)
        .with_context(|| format!("cannot load the tokenizer of {}", path.display()))?;
    if let Some(warning) = tokenizer.warning() {
        warn!("{warning}");
    }
    let options = EncodeOptions {
        add_special: !args.no_bos,
        parse_special: !args.no_parse_special,
    };
    let ids = tokenizer.encode(&args.input.read()?, options);

    let mut out = BufWriter::new(io::stdout().lock());
    if args.ids {
        writeln!(out, "{ids:?}")?;
    } else {
        for &id in &ids {
            writeln!(out, "{id:6} -> '{}'", on_one_line(tokenizer.piece(id)))?;
        }
    }
    out.flush()?;
    if args.show_count {
        info!("Total number of tokens: {}", ids.len());
    }
    Ok(())
}

impl Input {
    fn read(self) -> Result<String> {
        self.prompt.map_or_else(
            || text_file::read_verbatim(&self.file.unwrap_or_else(|| "-".into())),
            Ok,
        )
    }
}

/// Escapes control characters, and bytes that are only part of a character.
fn on_one_line(piece: &[u8]) -> String {
    let mut line = String::new();
    for chunk in piece.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || c == '\\' {
                line.extend(c.escape_debug())
            } else {
                line.push(c)
            }
        }
        line.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_shown_without_loss() {
        assert_eq!(
            on_one_line(b" caf\xC3\xA9\n\\\xE6\x97"),
            r" café\n\\\xe6\x97"
        );
    }
}
