//! `guanaco cache`: lists and removes downloaded models.

use std::io::{self, Write};

use anyhow::{Result, anyhow, bail};
use guanaco_hub::{CachedModel, CachedRepo, Settings, inventory, total_bytes};
use guanaco_placement::Size;
use guanaco_runtime::load::source::HubModel;
use serde_json::{Value, json};
use tracing::info;

use super::{Usage, suggest};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each repository, with its models and their sizes; this is the default
    #[command(alias = "ls")]
    List {
        /// Write JSON, with paths, and sizes in bytes
        #[arg(long)]
        json: bool,
    },
    /// Delete whole repositories, or their GGUF files of one type or name
    #[command(alias = "rm")]
    Remove {
        /// As for -hf
        #[arg(required = true, value_name = "REPO[:QUANT]")]
        names: Vec<String>,
    },
}

pub fn run(args: Args) -> Result<()> {
    let settings = Settings::from_env();
    match args.action.unwrap_or(Action::List { json: false }) {
        Action::List { json: true } => Ok(writeln!(
            io::stdout(),
            "{:#}",
            Value::from_iter(inventory(&settings)?.iter().map(record))
        )?),
        Action::List { json: false } => list(&settings),
        Action::Remove { names } => remove(&names, &settings),
    }
}

fn list(settings: &Settings) -> Result<()> {
    let (repos, mut out) = (inventory(settings)?, io::stdout().lock());
    for repo in &repos {
        writeln!(out, "{:>10}  {}", Size(repo.bytes), repo.repo)?;
        for model in &repo.models {
            let file = model.file.as_deref().unwrap_or("safetensors checkpoint");
            let remark = if model.is_conversion {
                ", converted here"
            } else {
                ""
            };
            writeln!(out, "{:14}{file} ({}{remark})", "", Size(model.bytes))?;
        }
    }
    let folder = settings.cache.clone().unwrap_or_default();
    if repos.is_empty() {
        info!(
            "there are no models in {}; `guanaco pull` downloads one",
            folder.display()
        );
    } else {
        info!("{} in {}", Size(total_bytes(&repos)), folder.display());
    }
    Ok(())
}

fn record(repo: &CachedRepo) -> Value {
    let model = |model: &CachedModel| {
        let path = model.path.to_string_lossy();
        json!({"file": model.file, "converted": model.is_conversion, "bytes": model.bytes, "path": path})
    };
    let models = Value::from_iter(repo.models.iter().map(model));
    json!({"repository": repo.repo.to_string(), "bytes": repo.bytes, "models": models})
}

/// Nothing is removed unless every name is right.
fn remove(names: &[String], settings: &Settings) -> Result<()> {
    let wanted = names
        .iter()
        .map(|name| name.parse().map_err(|error| Usage(format!("{error}"))));
    let (wanted, repos) = (
        wanted.collect::<Result<Vec<HubModel>, _>>()?,
        inventory(settings)?,
    );
    wanted.iter().try_for_each(|model| check(model, &repos))?;
    for (name, model) in names.iter().zip(&wanted) {
        let Some(repo) = inventory(settings)?
            .into_iter()
            .find(|repo| repo.repo == model.repo)
        else {
            continue;
        };
        let freed = model
            .quant
            .as_ref()
            .map_or_else(|| repo.remove(), |word| repo.remove_named(word))?;
        info!("removed {name}, which frees {}", Size(freed));
    }
    Ok(())
}

fn check(model: &HubModel, repos: &[CachedRepo]) -> Result<()> {
    let repo = repos
        .iter()
        .find(|repo| repo.repo == model.repo)
        .ok_or_else(|| {
            let advice =
                suggest_repo(model, repos).unwrap_or("`guanaco cache` lists what is".into());
            anyhow!("{} is not in the cache; {advice}", model.repo)
        })?;
    match &model.quant {
        Some(word) if !repo.models.iter().any(|model| model.is_named(word)) => {
            let files: Vec<_> = repo
                .models
                .iter()
                .filter_map(|model| model.file.as_deref())
                .collect();
            let files = if files.is_empty() {
                "no GGUF file".into()
            } else {
                files.join(", ")
            };
            bail!(
                "the cache has no {word} file of {}; it has {files}",
                model.repo
            )
        }
        _ => Ok(()),
    }
}

/// Suggests a cached repository with a similar name.
pub fn suggest_repo(model: &HubModel, repos: &[CachedRepo]) -> Option<String> {
    let same_name = repos.iter().find(|repo| {
        repo.repo
            .name()
            .eq_ignore_ascii_case(&model.repo.to_string())
    });
    let known: Vec<_> = repos.iter().map(|repo| repo.repo.to_string()).collect();
    let with_owner = same_name
        .filter(|repo| repo.repo != model.repo)
        .map(|repo| format!("did you mean {}?", repo.repo));
    with_owner.or_else(|| suggest::question(&model.repo.to_string(), &known))
}
