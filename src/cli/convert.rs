//! `guanaco convert`: writes a checkpoint as a GGUF file.

use std::path::PathBuf;

use anyhow::Result;
use guanaco_chat::ChatTemplate;
use guanaco_convert::{OutType, Plan};
use guanaco_runtime::load::convert;

use super::model_args::{Location, ModelArgs, existing};
use super::output::check_not_input;
use super::progress::Reporter;
use super::quantize::log_written;

#[derive(clap::Args)]
pub struct Args {
    /// A checkpoint folder, or a repository on the Hugging Face hub
    #[arg(value_name = "DIR_OR_REPO")]
    source: Option<PathBuf>,
    /// The GGUF file to write
    #[arg(short, long, visible_alias = "outfile", value_name = "OUT.gguf")]
    output: PathBuf,
    /// Any type that `quantize` takes, such as bf16 or q8_0 [default: auto, the checkpoint's own]
    #[arg(long, value_name = "TYPE")]
    outtype: Option<OutType>,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (source, out_type) = match args.model.locate(args.source.as_deref())? {
        Location::Local(path) => (existing(path)?, args.outtype),
        Location::Hub(model) => {
            let (path, wanted) = model.download(&mut Reporter::default())?;
            (path, args.outtype.or(wanted))
        }
    };
    check_not_input(&args.output, [&*source])?;
    let mut plan = Plan::convert(guanaco_models::open(&source)?, out_type.unwrap_or_default())?;
    ChatTemplate::spell_out(&mut plan.metadata);
    convert::write(&plan, &args.output, &mut Reporter::default())?;
    log_written(&plan, &args.output);
    Ok(())
}
