//! `guanaco quantize`: rewrites a model in other weight types.

mod args;
mod report;

use anyhow::Result;
use guanaco_chat::ChatTemplate;
use guanaco_convert::Plan;
use guanaco_gguf::part_paths;
use guanaco_runtime::load::convert;
use tracing::info;

pub use self::args::{Args, key_and_value};
use self::args::{Change, Target};
pub use self::report::log_written;
use super::output::check_not_input;
use super::progress::Reporter;

pub fn run(args: Args) -> Result<()> {
    let Target {
        output,
        change,
        threads,
    } = args.target()?;
    let contents = guanaco_models::open(super::model_args::existing(args.input.clone())?)?;
    super::override_args::check_written(&contents, &args.override_kv)?;
    let importance = args.importance(&contents)?;
    let mut plan = match change {
        Change::Mix(mix) => Plan::quantise(contents, &args.recipe(mix, importance.as_ref())?)?,
        Change::Retype => Plan::retype(contents, &args.retype, importance.as_ref())?,
        Change::Nothing => Plan::copy(contents),
    };
    ChatTemplate::spell_out(&mut plan.metadata);
    plan.metadata.extend(args.override_kv.iter().cloned());
    (plan.split, plan.threads) = (args.split(), threads);
    if args.dry_run {
        plan.notices.iter().for_each(|notice| info!("{notice}"));
        return Ok(report::show_plan(&plan)?);
    }

    let inputs = [
        Some(&args.input),
        args.imatrix.as_ref(),
        args.tensor_type_file.as_ref(),
    ];
    for part in part_paths(&output, plan.parts().len()) {
        check_not_input(&part, inputs.into_iter().flatten().map(AsRef::as_ref))?;
    }
    let deviations = convert::write(&plan, &output, &mut Reporter::default())?;
    log_written(&plan, &output);
    Ok(report::show_deviations(&deviations)?)
}
