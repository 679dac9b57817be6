//! Where the turns of a conversation come from: a terminal with line editing, or a pipe.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use guanaco_runtime::report::NOTE;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use tracing::info;

const UNREADABLE: &str = "cannot read standard input";

pub struct Input {
    source: Source,
    is_multiline: bool,
}

enum Source {
    Terminal(Box<DefaultEditor>),
    Pipe(Box<dyn Iterator<Item = io::Result<String>>>),
}

enum Line {
    Text(String),
    Abandoned,
    End,
}

impl Input {
    pub fn open(is_multiline: bool) -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self {
                source: Source::Pipe(Box::new(guanaco_files::decode_lines(io::stdin().lock()))),
                is_multiline,
            });
        }
        // Editing goes to the terminal itself, so that a redirected stdout receives only replies.
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .auto_add_history(true)
            .build();
        Ok(Self {
            source: Source::Terminal(Box::new(DefaultEditor::with_config(config)?)),
            is_multiline,
        })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.source, Source::Terminal(_))
    }

    /// The next turn that is not blank. A line that ends with a backslash goes on in the next; with
    /// multiline input, a line goes on unless it ends with a backslash or a slash.
    pub fn next_turn(&mut self) -> Result<Option<String>> {
        let mut turn = String::new();
        loop {
            match self.line(if turn.is_empty() { "> " } else { ". " })? {
                Line::Text(line) if turn.is_empty() && line.trim().is_empty() => {}
                Line::Text(line) if self.is_multiline => match line.strip_suffix(['\\', '/']) {
                    Some(line) => return Ok(Some(turn + line)),
                    None => turn.extend([&line, "\n"]),
                },
                Line::Text(line) => match line.strip_suffix('\\') {
                    Some(line) => turn.extend([line, "\n"]),
                    None => return Ok(Some(turn + &line)),
                },
                Line::Abandoned => {
                    turn.clear();
                    info!(target: NOTE, "Ctrl-D or /exit leaves.");
                }
                Line::End => return Ok(Some(turn).filter(|turn| !turn.is_empty())),
            }
        }
    }

    fn line(&mut self, prompt: &str) -> Result<Line> {
        match &mut self.source {
            Source::Terminal(editor) => match editor.readline(prompt) {
                Ok(line) => Ok(Line::Text(line)),
                Err(ReadlineError::Interrupted) => Ok(Line::Abandoned),
                Err(ReadlineError::Eof) => Ok(Line::End),
                Err(error) => Err(error).context("cannot read from the terminal"),
            },
            Source::Pipe(lines) => Ok(lines
                .next()
                .transpose()
                .context(UNREADABLE)?
                .map_or(Line::End, Line::Text)),
        }
    }
}
