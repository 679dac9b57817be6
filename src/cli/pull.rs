//! `guanaco pull`: downloads a model into the cache.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::Usage;
use super::model_args::{Location, ModelArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The same as -hf
    #[arg(value_name = "REPO[:QUANT]")]
    repository: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<()> {
    let location = args.model.locate(args.repository.as_deref())?;
    if let Location::Local(path) = &location {
        let problem = format!(
            "{} is a path, not a repository; give OWNER/NAME[:QUANT]",
            path.display()
        );
        return Err(Usage(problem).into());
    }
    Ok(writeln!(io::stdout(), "{}", location.resolve()?.display())?)
}
