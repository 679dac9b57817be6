//! The llama.cpp flags that guanaco does not act on.
//!
//! One that cannot change a reply gets a note, so that launch lines keep working. One that can is
//! refused, unless its value asks for what happens anyway. A flag's `LLAMA_ARG_*` variable is
//! treated as the flag is.

mod flag;
mod table;

use clap::{ArgMatches, Command};
use guanaco_runtime::report::NOTE;
use tracing::warn;

use self::flag::Flag;
use self::table::{GROUPS, Handling};
use super::Usage;

fn flags_of(command: &str) -> impl Iterator<Item = (Flag, Handling)> {
    let groups = GROUPS
        .iter()
        .filter(move |group| group.commands.contains(&command));
    groups.flat_map(|group| {
        group
            .flags
            .iter()
            .map(|entry| (Flag::parse(entry), group.handling))
    })
}

/// Adds these flags, hidden, to the subcommands that accept them.
pub fn attach(program: Command) -> Command {
    program.mut_subcommands(|command| {
        let args = Vec::from_iter(flags_of(command.get_name()).flat_map(|(flag, _)| flag.args()));
        command.args(args)
    })
}

/// Refuses a subcommand's unsupported flags, or else logs those that have no effect.
pub fn check(command: &str, matches: &ArgMatches) -> Result<(), Usage> {
    let mut ignored = vec![];
    for (flag, handling) in flags_of(command) {
        match (flag.requested_as(matches)?, handling) {
            (Some(name), Handling::Note(why)) => ignored.push((name, why)),
            (Some(name), Handling::Refuse(why)) => {
                return Err(Usage(format!("{name} is not supported: {why}")));
            }
            (None, _) | (_, Handling::Silent) => {}
        }
    }
    for (name, why) in ignored {
        warn!(target: NOTE, "note: {name} has no effect: {why}");
    }
    Ok(())
}
