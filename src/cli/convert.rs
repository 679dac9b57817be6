//! `guanaco convert`: writes a checkpoint as a GGUF file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use guanaco::internal::convert::{OutType, convert};
use indicatif::HumanBytes;

use super::model_args::{Location, ModelArgs};
use super::progress::Reporter;
use super::{Usage, note};

#[derive(clap::Args)]
pub struct Args {
    /// A checkpoint folder, or a repository on the Hugging Face hub
    #[arg(value_name = "DIR_OR_REPO")]
    source: Option<PathBuf>,
    /// The GGUF file to write
    #[arg(short, long, visible_alias = "outfile", value_name = "OUT.gguf")]
    output: PathBuf,
    /// The type of the matrices: f32, f16, bf16, q8_0, q4_0, or auto for the checkpoint's own [default: auto]
    #[arg(long, value_name = "TYPE")]
    outtype: Option<OutType>,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (source, out_type) = match args.model.locate(args.source.as_deref())? {
        Location::Local(path) => (path, args.outtype),
        Location::Hub(model) => {
            let (path, wanted) = model.download(&mut Reporter::default())?;
            (path, args.outtype.or(wanted))
        }
    };
    if is_same_file(&source, &args.output) {
        return Err(Usage(format!("{} is the input; choose another output", args.output.display())).into());
    }
    let contents = guanaco_models::open(&source)?;
    convert(&contents, out_type.unwrap_or_default(), &args.output, &mut Reporter::default())?;
    let size = HumanBytes(fs::metadata(&args.output)?.len());
    note(format_args!("wrote {} ({} tensors, {size})", args.output.display(), contents.tensors.len()));
    Ok(())
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    matches!((first.canonicalize(), second.canonicalize()), (Ok(first), Ok(second)) if first == second)
}
