//! Loads a model as the server's flags say.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use guanaco::ErrorKind;
use guanaco::internal::report::collect_warnings;
use guanaco::internal::{EngineSettings, TextModel};
use guanaco_chat::{ChatRequest, ChatTemplate};
use guanaco_engine::{Pooling, TextEngine};
use guanaco_gguf::Watch;
use guanaco_placement::Devices;
use guanaco_server::{Defaults, Description, DeviceLoss, Health, Loaded, Placement, Settings};
use guanaco_tokenizer::Tokenizer;
use tracing::{info, warn};

use super::Args;
use crate::cli::{Usage, describe};

/// What the prompt cache leaves free beyond the memory for requests, and in any case.
const SPARE_BYTES: u64 = 256 << 20;
const LEAST_SPARE_BYTES: u64 = 96 << 20;
/// A driver takes a while to reset a GPU, and the model should not settle on the CPU meanwhile.
const RESET_TIME: Duration = Duration::from_secs(60);

/// Carries an error through the server, so that a mistake in the flags still exits as one.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
pub struct LoadFailure(pub anyhow::Error);

#[derive(Default)]
struct OpenDevices {
    /// Empty while they cannot be opened again.
    current: Option<(Devices, DeviceLoss)>,
    /// The names of those that were open when one was lost, and when that was.
    awaited: Option<(Vec<String>, Instant)>,
}

pub struct Loader {
    args: Args,
    template: Option<ChatTemplate>,
    chat: ChatRequest,
    devices: Mutex<OpenDevices>,
    request_memory: u64,
}

impl Loader {
    /// Checks all that can be checked before the port opens.
    pub fn new(args: Args, settings: &Settings) -> Result<Self> {
        let (template, chat) = (args.chat.template.read()?, args.chat.defaults()?);
        let request_memory = settings.request_memory as u64;
        let loader = Self { args, template, chat, devices: Mutex::default(), request_memory };
        loader.devices()?;
        Ok(loader)
    }

    /// Opens them afresh if one has been lost.
    fn devices(&self) -> Result<(Devices, DeviceLoss)> {
        let mut open = self.devices.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((lost, _)) = open.current.take_if(|(_, loss)| loss.get().is_some()) {
            let names = lost.all().iter().map(|device| device.name().into());
            open.awaited = Some((names.collect(), Instant::now()));
        }
        if let Some(current) = &open.current {
            return Ok(current.clone());
        }
        let devices = self.args.engine.devices.open()?;
        if let Some((names, since)) = &open.awaited
            && let Some(name) = names.iter().find(|name| devices.position(name).is_none())
            && since.elapsed() < RESET_TIME
        {
            bail!("{name} has not come back yet");
        }
        Ok(open.current.insert((devices, DeviceLoss::default())).clone())
    }

    pub fn has_room_for(&self, path: &Path) -> Result<bool> {
        // Loading will log the same warnings.
        collect_warnings(|| self.fits(path)).0
    }

    fn fits(&self, path: &Path) -> Result<bool> {
        let (model, contents) = Watch::over(|| self.args.overrides.open(path)).0?;
        Tokenizer::from_metadata(&contents.metadata)?;
        match model
            .place(&self.devices()?.0, &EngineSettings { strict: false, ..self.args.engine_settings() })
        {
            Ok(placement) => Ok(!placement.report.is_cramped),
            Err(error) if error.kind() == ErrorKind::Device => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn load(&self, path: &Path, name: &str) -> Result<Loaded> {
        let (devices, loss) = self.devices()?;
        let (loaded, files) = Watch::over(|| self.load_on(&devices, path, name));
        Ok(Loaded { health: Health::new(files, loss), ..loaded? })
    }

    fn load_on(&self, devices: &Devices, path: &Path, name: &str) -> Result<Loaded> {
        let args = &self.args;
        let settings = args.engine_settings();
        let (model, contents) = self.args.overrides.open(path)?;
        let parameters = contents.tensors.iter().map(|tensor| tensor.values() as u64).sum();
        let bytes = contents.tensors.iter().map(|tensor| tensor.size() as u64).sum();
        let TextModel { mut engine, template, sampling, pooling, placement } =
            TextModel::start(&model, contents, devices, &settings)?;
        engine.engine_mut().set_slots(args.slots());
        let mut fallbacks = args.speculation.apply(&args.model, &mut engine, devices, &settings)?;
        fallbacks.extend(args.engine.cache_fallbacks());
        let left = guanaco_cpu::memory_left().unwrap_or(u64::MAX);
        let spare = (left / 3).clamp(LEAST_SPARE_BYTES, self.request_memory.saturating_add(SPARE_BYTES));
        engine.engine_mut().keep_free(spare);

        let is_encoder = engine.engine().is_encoder();
        let template = self.template.clone().map_or(template, Ok);
        match &template {
            _ if is_encoder => {}
            Ok(template) if template.is_fallback() => {
                warn!("the model has no chat template, so chats use ChatML");
            }
            Ok(_) => {}
            Err(error) => warn!("chats will be refused: {error}"),
        }
        let sampling = args.sampling.over(&sampling, &[]);
        sampling.check(engine.engine().token_count()).map_err(|error| Usage(error.to_string()))?;
        let format = self.chat.response_format.grammar("json_schema", engine.tokenizer());
        if let Some(grammar) = format.map_err(|error| Usage(error.to_string()))? {
            let compiled = engine.grammars().compile(&grammar.lark);
            compiled.map_err(|error| Usage(format!("{}: {error}", grammar.field)))?;
        }
        let plan = engine.engine().plan();
        let shares = || placement.shares.iter();
        let placement = Placement {
            device: placement.device_names(),
            description: Vec::from_iter(shares().map(|share| share.description.as_str())).join(", "),
            weight_bytes: shares().map(|share| (share.device.clone(), share.weights)).collect(),
            threads: plan.threads(),
            fallbacks,
        };
        info!("running on {}: {}", placement.device, placement.description);
        let defaults = Defaults {
            sampling,
            max_tokens: args.n_predict.try_into().ok(),
            stop: args.stop.clone(),
            ignore_eos: args.sampling.ignore_eos,
            cache_prompt: args.cache_prompt()?,
            spell_control_tokens: args.special,
            suffix_first: args.spm_infill,
            embd_normalize: args.embd_normalize,
            chat: self.chat.clone(),
        };
        let description = Description {
            name: args.alias.first().map_or(name, String::as_str).into(),
            aliases: args.alias.clone(),
            path: path.display().to_string(),
            architecture: model.architecture.clone(),
            trained_context: model.context_length,
            parameters,
            bytes,
            placement,
        };
        let pooling = self.pooling(pooling, &engine)?;
        Ok(Loaded { engine, template, pooling, defaults, description, health: Health::default() })
    }

    /// One set of flags serves a whole folder, so there a model ranks if it is a reranker, and only then.
    fn pooling(&self, own: Option<Pooling>, engine: &TextEngine) -> Result<Option<Pooling>> {
        let chosen = self.args.pooling(own, engine.engine().is_encoder())?;
        let suits = |&pooling: &Pooling| {
            self.args.models_dir.is_none() || (pooling == Pooling::Rank) == engine.engine().is_reranker()
        };
        Ok(chosen
            .map(|chosen| [Some(chosen), own].into_iter().flatten().find(suits).unwrap_or(Pooling::Mean)))
    }
}
