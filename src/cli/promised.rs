//! Checks what `--help` shows against `tests/promises/flags.txt`, which may grow and never shrink.
//!
//! Hidden flags, refused ones among them, are not promised, so they are free to become real.

use std::collections::BTreeSet;
use std::{env, fs};

use clap::{Arg, Command};

use super::flags::has_one_dash;

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promises/flags.txt");

fn documented_spellings(arg: &Arg) -> Vec<String> {
    let longs = arg
        .get_long_and_visible_aliases()
        .unwrap_or_default()
        .into_iter();
    let shorts = arg
        .get_short_and_visible_aliases()
        .unwrap_or_default()
        .into_iter();
    let one_dash = arg
        .get_aliases()
        .unwrap_or_default()
        .into_iter()
        .filter(|alias| has_one_dash(alias));
    let names = longs
        .map(|long| format!("--{long}"))
        .chain(shorts.map(|short| format!("-{short}")));
    let names = names.chain(one_dash.map(|alias| format!("-{alias}")));
    let names = names.chain(arg.get_index().map(|index| format!("argument {index}")));
    names
        .chain(arg.get_env().map(|name| format!("${}", name.display())))
        .collect()
}

/// Adds a line for each usage that works, so that a flag that comes to accept more only adds lines.
fn describe(path: &str, command: &Command, lines: &mut BTreeSet<String>) {
    lines.insert(path.into());
    for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
        let (names, counts) = (
            documented_spellings(arg),
            arg.get_num_args().unwrap_or_default(),
        );
        if counts.min_values() == 0 {
            lines.extend(names.iter().map(|name| format!("{path} {name}")));
        }
        if counts.takes_values() {
            lines.extend(names.iter().map(|name| format!("{path} {name} VALUE")));
            let choices = arg
                .get_possible_values()
                .into_iter()
                .filter(|choice| !choice.is_hide_set());
            lines
                .extend(choices.map(|choice| format!("{path} {} {}", names[0], choice.get_name())));
        }
    }
    for inner in command
        .get_subcommands()
        .filter(|inner| inner.get_name() != "help")
    {
        let flag = inner.get_long_flag().map(|flag| format!("--{flag}"));
        let others = inner.get_visible_aliases().map(String::from).chain(flag);
        lines.extend(others.map(|other| format!("{path} {other} is {}", inner.get_name())));
        describe(&format!("{path} {}", inner.get_name()), inner, lines);
    }
}

#[test]
fn every_documented_flag_stays() {
    let (mut program, mut present) = (super::definition(), BTreeSet::new());
    program.build();
    describe("guanaco", &program, &mut present);
    let promised: BTreeSet<_> = fs::read_to_string(LIST)
        .unwrap()
        .lines()
        .map(String::from)
        .collect();
    let broken: Vec<_> = promised.difference(&present).collect();
    assert!(
        broken.is_empty(),
        "these are promised, so they must stay: {broken:#?}"
    );
    if env::var_os("GUANACO_PROMISE").is_some() {
        return fs::write(
            LIST,
            String::from_iter(present.iter().flat_map(|line| [line, "\n"])),
        )
        .unwrap();
    }
    let new: Vec<_> = present.difference(&promised).collect();
    assert!(
        new.is_empty(),
        "to promise these, run again with GUANACO_PROMISE=1: {new:#?}"
    );
}
