//! `guanaco serve`: the HTTP server.

mod args;
mod chat_args;
mod folder;
mod http_args;
mod loader;
mod scan;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use guanaco_runtime::load::source::HubModel;
use guanaco_runtime::{Models, RegistryOptions, StartError};
use tracing::info;

pub use args::Args;
use folder::ModelFolder;
use loader::{LoadFailure, Loader};

use super::fallbacks::Fallbacks;
use super::model_args::Location;

pub fn run(mut args: Args, fallbacks: Fallbacks) -> Result<()> {
    if args.list_devices {
        return super::devices::run(Default::default());
    }
    args.stop = args
        .stop
        .iter()
        .map(|text| args.escapes.as_meant(text))
        .collect();
    args.overrides.are_shared = args.models_dir.is_some();
    let settings = args.http.settings(args.models_dir.is_some())?;
    let models = match args.models_dir.clone() {
        Some(path) => {
            let (max_loaded, slots) = (args.max_loaded(), args.slots());
            let folder = ModelFolder::new(path, Loader::new(args, &settings, fallbacks)?)?;
            info!("{folder}");
            Models::Many(RegistryOptions {
                source: Arc::new(folder),
                max_loaded,
                slots,
            })
        }
        None => {
            let location = args
                .model
                .locate(None)?
                .taking_any_gguf(args.overrides.replaces_keys());
            one_model(location, Loader::new(args, &settings, fallbacks)?)
        }
    };
    guanaco_server::serve(settings, models).map_err(|error| match error {
        guanaco_server::Error::Model(StartError::Load(cause)) => {
            match cause.downcast::<LoadFailure>() {
                Ok(failure) => failure.0,
                Err(cause) => anyhow::Error::from_boxed(cause),
            }
        }
        error => error.into(),
    })
}

fn one_model(mut location: Location, loader: Loader) -> Models {
    let name = match &location {
        Location::Local(path) => path
            .file_name()
            .unwrap_or(path.as_os_str())
            .to_string_lossy()
            .into(),
        Location::Hub(HubModel {
            repo,
            quant: Some(quant),
            ..
        }) => format!("{repo}:{quant}"),
        Location::Hub(model) => model.repo.to_string(),
    };
    let mut load = move || {
        // The hub is asked only the first time.
        let path: PathBuf = location.clone().resolve()?;
        location = Location::Local(path.clone());
        loader.load(&path, &name)
    };
    Models::One(Box::new(move || {
        load().map_err(|error| LoadFailure(error).into())
    }))
}
