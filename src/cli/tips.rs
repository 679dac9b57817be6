//! Better suggestions for an unknown argument.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command};

use super::{flags, suggest};

pub fn improve(mut error: clap::Error, definition: &Command, words: &[OsString]) -> clap::Error {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(given))) =
        (error.kind(), error.get(ContextKind::InvalidArg).cloned())
    else {
        return error;
    };
    let command = words
        .get(1)
        .and_then(|word| definition.find_subcommand(word))
        .unwrap_or(definition);
    let known: Vec<_> = command.get_arguments().flat_map(long_names).collect();
    let tip = |text: String| ContextValue::StyledStrs(vec![text.into()]);
    let flag_before = words
        .iter()
        .take_while(|&word| *word != *given)
        .filter_map(|word| word.to_str());
    let flag_before = flag_before.filter(|word| word.starts_with('-')).last();

    if let Some(name) = given.strip_prefix("--") {
        // clap's own guess goes by how a flag begins, which takes `-nlg` for `--ngld`. Its usage
        // line shows it too.
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        if let Some(name) = suggest::closest(name, &known) {
            let dashes = if flags::has_one_dash(name) { "-" } else { "--" };
            error.insert(
                ContextKind::SuggestedArg,
                ContextValue::String(format!("{dashes}{name}")),
            );
        }
    } else if !given.starts_with('-')
        && flag_before.is_some_and(|flag| flag.split('=').next() == Some("--api-key"))
    {
        error.insert(ContextKind::InvalidArg, ContextValue::String("...".into()));
        error.insert(
            ContextKind::Suggested,
            tip("put commas between the keys of --api-key".into()),
        );
    } else if known.iter().any(|name| name == "model") && Path::new(&given).exists() {
        error.insert(
            ContextKind::Suggested,
            tip(format!("if it is the model, use '-m {given}'")),
        );
    }
    error
}

fn long_names(arg: &Arg) -> Vec<String> {
    arg.get_long()
        .into_iter()
        .chain(arg.get_all_aliases().unwrap_or_default())
        .map(Into::into)
        .collect()
}
