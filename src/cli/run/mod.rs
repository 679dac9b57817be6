//! `guanaco run`: chat in the terminal, or answer one prompt.

mod args;
mod input;
mod printer;
mod session;

use std::io::{self, Write};

use anyhow::Result;
use guanaco_engine::RequestError;
use guanaco_runtime::Error;
use guanaco_runtime::report::NOTE;
use tracing::{error, info};

pub use args::Args;
use input::Input;
use session::Session;

use super::Usage;

pub fn run(args: Args) -> Result<()> {
    if args.list_devices {
        return super::devices::run(Default::default());
    }
    let mut prompt = args.prompt()?;
    let goes_on =
        !args.single_turn && (prompt.is_none() || args.interactive || args.interactive_first);
    let mut session = Session::start(&args, goes_on)?;
    if let Some(prompt) = prompt.as_ref().filter(|_| args.display_prompt) {
        write!(
            io::stdout(),
            "{prompt}{}",
            if args.no_conversation { "" } else { "\n" }
        )?;
        io::stdout().flush()?;
    }
    let mut lead_in = prompt.take_if(|_| args.interactive_first);
    if let Some(prompt) = &prompt {
        session.answer(prompt)?;
        if !goes_on {
            return Ok(());
        }
    }

    let mut input = Input::open(args.multiline_input)?;
    if input.is_terminal() {
        info!(target: NOTE, "Ctrl-C ends a reply, /clear forgets the conversation, Ctrl-D or /exit leaves.");
    }
    let mut has_input = prompt.is_some() || input.is_terminal();
    while let Some(turn) = input.next_turn()? {
        has_input = true;
        match turn.trim() {
            "/exit" | "/quit" => break,
            "/clear" => session.clear(),
            _ => match session.answer(&(lead_in.take().unwrap_or_default() + &turn)) {
                Err(error) if input.is_terminal() => explain_or_fail(error)?,
                result if !goes_on => return result,
                result => result?,
            },
        }
    }
    if has_input {
        Ok(())
    } else {
        Err(Usage("no prompt was given; use -p TEXT or standard input".into()).into())
    }
}

/// Lets the user try another turn, unless the fault lies elsewhere than in this one.
fn explain_or_fail(error: anyhow::Error) -> Result<()> {
    match error.downcast_ref() {
        Some(Error::PromptTooLong { .. }) => {
            error!("{error}; say less, or start afresh with /clear")
        }
        Some(Error::Chat(_) | Error::Engine(RequestError::NonFinite { .. })) => error!("{error}"),
        _ => return Err(error),
    }
    Ok(())
}
