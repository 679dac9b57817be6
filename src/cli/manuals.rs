//! `guanaco completions` and `guanaco man`: the command line, described for shells and for `man`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::definition;

#[derive(clap::Args)]
pub struct CompletionArgs {
    /// The shell to write a script for
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Where to write a page for each command
    folder: PathBuf,
}

pub fn completions(args: CompletionArgs) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = vec![];
    clap_complete::generate(args.shell, &mut definition(), "guanaco", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(ManArgs { folder }: ManArgs) -> Result<()> {
    let written =
        fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(definition(), &folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
