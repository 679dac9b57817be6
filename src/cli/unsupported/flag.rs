//! Parses an entry of the table, and finds out whether a command line uses it.

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches};

use crate::cli::Usage;
use crate::cli::toggle::{parse_bool, toggle, when};

const PREFIX: &str = "LLAMA_ARG_";

/// An entry is made of these words:
///
/// | Word | Meaning |
/// |---|---|
/// | `--name`, `-n` | a spelling; the first is a long one |
/// | `VALUE` | it takes a value, or with a second `VALUE` two |
/// | `[WHEN]` | it may take on, off or auto |
/// | `=x` | this value asks for what happens anyway; `=<0` is any negative number |
/// | `\|` | the spellings that follow are its opposite, which asks for what happens anyway |
/// | `LLAMA_ARG_NAME` | its variable; of a pair, it stands for the one without `--no-` |
#[derive(Default)]
pub struct Flag {
    names: Vec<&'static str>,
    opposite: Vec<&'static str>,
    values: usize,
    takes_when: bool,
    default_values: Vec<&'static str>,
    variable: Option<&'static str>,
}

impl Flag {
    pub fn parse(entry: &'static str) -> Self {
        let (mut flag, mut is_opposite) = (Self::default(), false);
        for word in entry.split(' ') {
            match word {
                "|" => is_opposite = true,
                "VALUE" => flag.values += 1,
                "[WHEN]" => flag.takes_when = true,
                _ if word.starts_with('=') => flag.default_values.push(&word[1..]),
                _ if word.starts_with(PREFIX) => flag.variable = Some(word),
                _ if is_opposite => flag.opposite.push(word.trim_start_matches('-')),
                _ => flag.names.push(word.trim_start_matches('-')),
            }
        }
        flag
    }

    pub fn args(&self) -> Vec<Arg> {
        let arg = hidden_arg(&self.names);
        if self.is_switch() {
            let opposite = self
                .opposite
                .first()
                .map(|_| hidden_arg(&self.opposite).overrides_with(self.names[0]));
            return [arg]
                .into_iter()
                .chain(opposite)
                .map(|arg| arg.action(ArgAction::SetTrue))
                .collect();
        }
        let arg = arg
            .env(self.variable)
            .allow_negative_numbers(true)
            .action(ArgAction::Set);
        vec![if self.takes_when {
            arg.num_args(0..=1)
                .value_parser(|text: &str| when(text).map(|_| text.to_owned()))
        } else {
            arg.num_args(self.values)
        }]
    }

    /// The flag or the variable, as the user would know it, if it asks for something that does not
    /// happen anyway.
    pub fn requested_as(&self, matches: &ArgMatches) -> Result<Option<String>, Usage> {
        let id = self.names[0];
        let is_typed = matches.value_source(id) == Some(ValueSource::CommandLine);
        let is_asked = if !self.is_switch() {
            matches
                .get_one::<String>(id)
                .is_some_and(|value| !self.is_default(value))
        } else if is_typed
            || self
                .opposite
                .first()
                .is_some_and(|name| matches.get_flag(name))
        {
            is_typed
        } else {
            let is_negation = id.starts_with("no-") && !self.opposite.is_empty();
            toggle(
                false,
                false,
                self.variable.map(|name| &name[PREFIX.len()..]).as_slice(),
            )? == Some(!is_negation)
        };
        let name = match self.variable_name().filter(|_| !is_typed) {
            Some(variable) => format!("--{id} (from {variable})"),
            None => format!("--{id}"),
        };
        Ok(is_asked.then_some(name))
    }

    fn is_switch(&self) -> bool {
        self.values == 0 && !self.takes_when
    }

    fn is_default(&self, value: &str) -> bool {
        let number = value.parse::<f64>().ok();
        let is_like = |usual: &&str| match *usual {
            "<0" => number.is_some_and(|number| number < 0.0),
            "on" | "off" => parse_bool(value) == parse_bool(usual),
            _ => {
                usual.eq_ignore_ascii_case(value)
                    || (number.is_some() && number == usual.parse().ok())
            }
        };
        value.is_empty() || self.default_values.iter().any(is_like)
    }

    /// A switch may be set through `LLAMA_ARG_NO_*` instead.
    fn variable_name(&self) -> Option<String> {
        let negated = self.variable?.replace(PREFIX, "LLAMA_ARG_NO_");
        let is_negated =
            self.is_switch() && std::env::var_os(&negated).is_some_and(|value| !value.is_empty());
        Some(if is_negated {
            negated
        } else {
            self.variable?.into()
        })
    }
}

fn hidden_arg(names: &[&'static str]) -> Arg {
    let arg = Arg::new(names[0]).long(names[0]).hide(true);
    names[1..]
        .iter()
        .fold(arg, |arg, &name| match name.parse::<char>() {
            Ok(letter) => arg.short(letter),
            Err(_) => arg.alias(name),
        })
}
