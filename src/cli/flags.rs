//! Lets clap read command lines that were written for llama.cpp.
//!
//! To give a flag a one-dash form such as `-ngl`, declare it with `alias = "ngl"`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, Command};

/// Aliases up to this long, and without a hyphen, are shown with one dash.
const LONGEST_ONE_DASH_FORM: usize = 5;

/// How a link's name ends, and its command.
const LINKS: [(&str, &str); 8] = [
    ("-server", "serve"),
    ("-bench", "bench"),
    ("-quantize", "quantize"),
    ("-perplexity", "perplexity"),
    ("-imatrix", "imatrix"),
    ("-tokenize", "tokenize"),
    ("llama-cli", "run"),
    ("llama-completion", "run"),
];

/// Rewrites `-ngl` as `--ngl` and `--top_k` as `--top-k`. A flag's value is never changed, and may
/// begin with a dash.
pub fn normalise(definition: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut definition = definition.clone();
    definition.build();
    let mut command = &definition;
    let mut words = words.into_iter().peekable();
    let mut out = Vec::from_iter(words.next());
    if let Some(linked) = out
        .first()
        .and_then(linked_command)
        .and_then(|name| command.find_subcommand(name))
        && words
            .peek()
            .is_none_or(|word| word != linked.get_name() && word != "--cache-list")
    {
        out.push(linked.get_name().into());
        command = linked;
    }
    while let Some(word) = words.next() {
        if word == "--" {
            out.push(word);
            break;
        }
        let Some(text) = word.to_str().filter(|text| text.starts_with('-')) else {
            command = command.find_subcommand(&word).unwrap_or(command);
            out.push(word);
            continue;
        };
        let (name, inline_value) = text.split_at(text.find('=').unwrap_or(text.len()));
        let name = clap_spelling(name);
        let mut flag = OsString::from(format!("{name}{inline_value}"));
        if inline_value.is_empty()
            && needs_value(command, &name)
            && let Some(value) = words.next_if(|value| value.as_encoded_bytes().starts_with(b"-"))
        {
            flag.push("=");
            flag.push(value);
        }
        out.push(flag);
    }
    out.extend(words);
    out
}

/// Through a link named after one of llama.cpp's programs, guanaco is the command that does that
/// job.
fn linked_command(program: &OsString) -> Option<&'static str> {
    let name = Path::new(program).file_stem()?.to_str()?;
    LINKS
        .into_iter()
        .find(|(end, _)| name.ends_with(end))
        .map(|(_, command)| command)
}

fn clap_spelling(flag: &str) -> String {
    let name = flag.trim_start_matches('-');
    // Unknown words get two dashes as well, so that clap refuses `-mmp` instead of reading it as
    // `-m mp`.
    let is_word = name.len() > 1
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    if flag.starts_with("--") || is_word {
        format!("--{}", name.replace('_', "-"))
    } else {
        flag.into()
    }
}

fn needs_value(command: &Command, flag: &str) -> bool {
    let has_name = |arg: &&Arg| match flag.strip_prefix("--") {
        Some(long) => {
            arg.get_long() == Some(long)
                || arg.get_all_aliases().is_some_and(|all| all.contains(&long))
        }
        None => arg
            .get_short()
            .is_some_and(|short| flag[1..].chars().eq([short])),
    };
    command
        .get_arguments()
        .find(has_name)
        .and_then(Arg::get_num_args)
        .is_some_and(|count| count.min_values() > 0)
}

/// Compose files and unit files set a variable to nothing to leave it out. An empty key must not
/// open a server.
pub fn without_empty_variables(definition: Command) -> Command {
    let is_left_out = |name: &OsStr| {
        !name.to_string_lossy().contains("API_KEY")
            && env::var_os(name).is_some_and(|value| value.is_empty())
    };
    definition.mut_subcommands(|command| {
        command.mut_args(|arg| {
            if arg.get_env().is_some_and(is_left_out) {
                arg.env(None)
            } else {
                arg
            }
        })
    })
}

/// A variable gives way to a flag on the command line that it would conflict with.
pub fn without_overridden_variables(definition: Command, words: &[OsString]) -> Command {
    let bare = definition
        .clone()
        .mut_subcommands(|command| command.mut_args(|arg| arg.env(None)));
    let Ok(matches) = bare.try_get_matches_from(words) else {
        return definition;
    };
    let Some((name, given)) = matches.subcommand() else {
        return definition;
    };
    let is_given =
        |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    definition.mut_subcommand(name, |command| {
        let mut overridden = vec![];
        for arg in command.get_arguments() {
            for conflicting in command.get_arg_conflicts_with(arg) {
                overridden.extend(is_given(arg).then(|| conflicting.get_id().clone()));
                overridden.extend(is_given(conflicting).then(|| arg.get_id().clone()));
            }
        }
        command.mut_args(|arg| {
            if overridden.contains(arg.get_id()) {
                arg.env(None)
            } else {
                arg
            }
        })
    })
}

pub fn has_one_dash(name: &str) -> bool {
    name.len() <= LONGEST_ONE_DASH_FORM && !name.contains('-')
}

/// Adds each flag's one-dash forms to its help.
pub fn show_one_dash_forms(command: Command) -> Command {
    command
        .mut_subcommands(show_one_dash_forms)
        .mut_args(|arg| {
            let aliases = arg.get_aliases().unwrap_or_default().into_iter();
            let forms: Vec<_> = aliases.filter(|alias| has_one_dash(alias)).collect();
            if forms.is_empty() {
                return arg;
            }
            let forms = forms.join(", -");
            let [short, long] = [arg.get_help(), arg.get_long_help()]
                .map(|help| help.map(|help| format!("(-{forms}) {help}")));
            let arg = arg.help(short.unwrap_or_else(|| format!("(-{forms})")));
            match long {
                Some(long) => arg.long_help(long),
                None => arg,
            }
        })
}

#[cfg(test)]
mod tests {
    use clap::ArgAction;

    use super::*;

    fn definition() -> Command {
        Command::new("guanaco").subcommand(
            Command::new("run").args([
                Arg::new("prompt").short('p').long("prompt"),
                Arg::new("layers")
                    .long("gpu-layers")
                    .alias("ngl")
                    .help("Layers"),
                Arg::new("flash")
                    .long("flash-attn")
                    .alias("fa")
                    .num_args(0..=1),
                Arg::new("strict").long("strict").action(ArgAction::SetTrue),
            ]),
        )
    }

    #[test]
    fn flags_are_rewritten_and_values_are_not() {
        for (given, expected) in [
            ("-ngl 9 --gpu_layers=a_b", "--ngl 9 --gpu-layers=a_b"),
            (
                "-p -ngl --prompt --top_k -ngl -1",
                "-p=-ngl --prompt=--top_k --ngl=-1",
            ),
            ("-p -- -ngl a_b", "-p=-- --ngl a_b"),
            (
                "-fa -ngl 1 --strict -fa on",
                "--fa --ngl 1 --strict --fa on",
            ),
            ("-pg 1 -p4 - -- -ngl", "--pg 1 -p4 - -- -ngl"),
        ] {
            let words = ["guanaco", "run"]
                .into_iter()
                .chain(given.split(' '))
                .map(OsString::from);
            assert_eq!(
                normalise(&definition(), words)[2..].join(" ".as_ref()),
                expected
            );
        }
    }

    #[test]
    fn clap_receives_a_value_verbatim() {
        for value in ["-ngl", "--", "-", "", "=x", "-a=b_c", "run"] {
            let words = normalise(
                &definition(),
                ["guanaco", "run", "-p", value].map(OsString::from),
            );
            let matches = definition().try_get_matches_from(words).unwrap();
            assert_eq!(
                matches
                    .subcommand()
                    .unwrap()
                    .1
                    .get_one::<String>("prompt")
                    .unwrap(),
                value
            );
        }
    }

    #[test]
    fn help_shows_one_dash_forms() {
        let mut command = show_one_dash_forms(definition());
        assert!(
            command
                .find_subcommand_mut("run")
                .unwrap()
                .render_help()
                .to_string()
                .contains("(-ngl) Layers")
        );
    }
}
