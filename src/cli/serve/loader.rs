//! Loads a model as the server's flags say.

use std::path::Path;

use anyhow::Result;
use guanaco_chat::{ChatRequest, ChatTemplate};
use guanaco_engine::{Pooling, TextEngine};
use guanaco_gguf::Watch;
use guanaco_placement::Devices;
use guanaco_runtime::load::DevicePool;
use guanaco_runtime::report::collect_warnings;
use guanaco_runtime::{Defaults, LoadedModel};
use guanaco_server::Settings;
use guanaco_tokenizer::Tokenizer;
use tracing::{info, warn};

use super::args::Args;
use crate::cli::fallbacks::Fallbacks;
use crate::cli::{Usage, describe};

/// Carries an error through the server, so that a mistake in the flags still exits as one.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
pub struct LoadFailure(pub anyhow::Error);

pub struct Loader {
    args: Args,
    template: Option<ChatTemplate>,
    chat: ChatRequest,
    devices: DevicePool<anyhow::Error>,
    request_memory: u64,
    /// Those that hold for every model.
    fallbacks: Fallbacks,
}

impl Loader {
    /// Checks all that can be checked before the port opens.
    pub fn new(args: Args, settings: &Settings, fallbacks: Fallbacks) -> Result<Self> {
        let (template, chat) = (args.chat.template.read()?, args.chat.defaults()?);
        let device_args = args.engine.devices_for(args.slots(), &args.speculation);
        let devices = DevicePool::new(move || device_args.open())?;
        Ok(Self {
            args,
            template,
            chat,
            devices,
            request_memory: settings.request_memory as u64,
            fallbacks,
        })
    }

    pub fn has_room_for(&self, path: &Path) -> Result<bool> {
        let fits = || {
            // A watched file that is truncated meanwhile cannot crash the process.
            let (model, contents) = Watch::over(|| self.args.overrides.open(path)).0?;
            Tokenizer::from_metadata(&contents.metadata)?;
            Ok(model.fits(&self.devices.devices()?, &self.args.engine_settings())?)
        };
        // Loading will log the same warnings.
        collect_warnings(fits).0
    }

    pub fn load(&self, path: &Path, name: &str) -> Result<LoadedModel> {
        self.devices
            .load(|devices| self.load_on(devices, path, name))
    }

    fn load_on(&self, devices: &Devices, path: &Path, name: &str) -> Result<LoadedModel> {
        let (args, mut fallbacks) = (&self.args, self.fallbacks.clone());
        let settings = args.engine_settings();
        let (model, contents) = args.overrides.open(path)?;
        let mut loaded = LoadedModel::load(&model, contents, devices, &settings)?;
        loaded.engine.engine_mut().set_slots(args.slots());
        args.speculation.apply(
            &args.model,
            &mut loaded.engine,
            devices,
            &settings,
            &mut fallbacks,
        )?;
        loaded.leave_room_for_requests(self.request_memory);

        loaded.template = self.template.clone().map_or(loaded.template, Ok);
        match (&loaded.template, loaded.template_warning()) {
            (_, Some(warning)) => warn!("{warning}"),
            (Err(error), _) if loaded.engine.engine().generates() => {
                warn!("chats will be refused: {error}")
            }
            _ => {}
        }
        loaded.defaults = Defaults {
            sampling: args.sampling.overrides().apply(&loaded.defaults.sampling),
            max_tokens: args.n_predict.try_into().ok(),
            stop: args.stop.clone(),
            ignore_eos: args.sampling.ignore_eos,
            cache_prompt: args.cache_prompt()?,
            spell_control_tokens: args.special,
            suffix_first: args.spm_infill,
            embd_normalize: args.embd_normalize,
            chat: self.chat.clone(),
        };
        loaded
            .check_defaults()
            .map_err(|error| Usage(error.to_string()))?;
        loaded.pooling = self.pooling(loaded.pooling, &loaded.engine)?;

        let description = &mut loaded.description;
        description.name = args.alias.first().map_or(name, String::as_str).into();
        description.aliases = args.alias.clone();
        description.path = path.display().to_string();
        description.placement.fallbacks = fallbacks.reported;
        info!(
            "running on {}: {}",
            description.placement.device, description.placement.description
        );
        Ok(loaded)
    }

    /// One set of flags serves a whole folder, so there a model ranks if it is a reranker, and only
    /// then.
    fn pooling(&self, own: Option<Pooling>, engine: &TextEngine) -> Result<Option<Pooling>> {
        let chosen = self.args.pooling(own, !engine.engine().generates())?;
        let suits = |&pooling: &Pooling| {
            self.args.models_dir.is_none()
                || (pooling == Pooling::Rank) == engine.engine().is_reranker()
        };
        Ok(chosen.map(|chosen| {
            [Some(chosen), own]
                .into_iter()
                .flatten()
                .find(suits)
                .unwrap_or(Pooling::Mean)
        }))
    }
}
