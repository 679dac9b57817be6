//! Loads a model together with its tokenizer, template and recommended settings.

use std::path::Path;
use std::sync::Arc;

use guanaco_chat::ChatTemplate;
use guanaco_engine::{Engine, Pooling, TextEngine};
use guanaco_gguf::{Contents, Metadata};
use guanaco_placement::Devices;
use guanaco_tokenizer::Tokenizer;

use super::error::LoadError;
use super::open_model::{EngineSettings, OpenModel};
use super::recommended;
use crate::model::{Description, LoadedModel, Placement};
use crate::report::{self, collect_warnings};

/// What the prompt cache leaves free beyond the memory for requests, and in any case.
const SPARE_BYTES: u64 = 256 << 20;
const MIN_SPARE_BYTES: u64 = 96 << 20;

impl LoadedModel {
    /// Takes both results of [`OpenModel::open`].
    pub fn load(
        model: &OpenModel,
        contents: Contents,
        devices: &Devices,
        settings: &EngineSettings,
    ) -> Result<Self, LoadError> {
        let tokenizer = Tokenizer::from_metadata(&contents.metadata).map_err(LoadError::model)?;
        if let Some(warning) = tokenizer.warning() {
            report::warning(warning);
        }
        let template = ChatTemplate::from_metadata(&contents.metadata);
        let sampling = recommended::sampling(&contents.metadata);
        let pooling = pooling(&contents.metadata, &model.architecture)?;
        let parameters = contents
            .tensors
            .iter()
            .map(|tensor| tensor.values() as u64)
            .sum();
        let bytes = contents
            .tensors
            .iter()
            .map(|tensor| tensor.size() as u64)
            .sum();
        drop(contents);

        let (engine, report) = model.start(devices, settings)?;
        let shares = || report.shares.iter();
        let placement = Placement {
            device: report.device_names(),
            description: Vec::from_iter(shares().map(|share| share.description.as_str()))
                .join(", "),
            weight_bytes: shares()
                .map(|share| (share.device.clone(), share.weights))
                .collect(),
            threads: engine.plan().threads(),
            fallbacks: vec![],
        };
        let pooling = if engine.is_reranker() {
            Some(Pooling::Rank)
        } else {
            pooling
        };
        let mut loaded = Self::new(TextEngine::new(engine, Arc::new(tokenizer)), template);
        (loaded.pooling, loaded.defaults.sampling) = (pooling, sampling);
        loaded.description = Description {
            architecture: model.architecture.clone(),
            trained_context: model.context_length,
            parameters,
            bytes,
            placement,
            ..Description::default()
        };
        Ok(loaded)
    }

    /// Keeps the prompt cache out of the memory that requests may need, up to a third of what is
    /// free.
    pub fn leave_room_for_requests(&mut self, request_bytes: u64) {
        let free = guanaco_cpu::memory_left().unwrap_or(u64::MAX);
        let spare = (free / 3).clamp(MIN_SPARE_BYTES, request_bytes.saturating_add(SPARE_BYTES));
        self.engine.engine_mut().set_spare_bytes(spare);
    }
}

/// Those of `keys` that have no effect on a model with these `contents`.
pub fn ignored_keys<'a>(contents: &Contents, keys: &[&'a str]) -> Result<Vec<&'a str>, LoadError> {
    let left_by_graph = guanaco_models::unread_keys(contents).map_err(LoadError::model)?;
    let metadata = contents.metadata.clone();
    // A tokenizer takes long to build.
    let needs_tokenizer = keys.iter().any(|key| key.starts_with("tokenizer."));
    let tokenizer = needs_tokenizer.then(|| Tokenizer::from_metadata(&metadata));
    let tokenizer = tokenizer.transpose().map_err(LoadError::model)?;
    let _ = ChatTemplate::from_metadata(&metadata);
    collect_warnings(|| recommended::sampling(&metadata));
    pooling(
        &metadata,
        metadata
            .required("general.architecture")
            .map_err(LoadError::model)?,
    )?;

    let mut ignored: Vec<_> = metadata
        .unread()
        .filter(|key| left_by_graph.iter().any(|left| left == key))
        .collect();
    // Some kinds of tokenizer add BOS whatever they are told.
    const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
    if tokenizer.is_some_and(|tokenizer| metadata.required(ADD_BOS) == Ok(!tokenizer.adds_bos())) {
        ignored.push(ADD_BOS);
    }
    Ok(keys
        .iter()
        .copied()
        .filter(|key| ignored.contains(key))
        .collect())
}

/// Loads a model to draft for `target`, whose vocabulary it must share.
pub fn load_draft_model(
    path: &Path,
    target: &TextEngine,
    devices: &Devices,
    settings: &EngineSettings,
) -> Result<Engine, LoadError> {
    let refusal = |why: String| LoadError::model(format!("{} cannot draft: {why}", path.display()));
    let (mut model, contents) = OpenModel::open(path)?;
    let (own, wanted) = (
        Tokenizer::from_metadata(&contents.metadata).map_err(LoadError::model)?,
        target.tokenizer(),
    );
    // Models of one family differ in their padding and control tokens.
    let is_text =
        |tokenizer: &Tokenizer, id| !tokenizer.is_special(id) && !tokenizer.piece(id).is_empty();
    let differs =
        |&id: &u32| is_text(&own, id) && is_text(wanted, id) && own.piece(id) != wanted.piece(id);
    if let Some(id) = (0..own.len() as u32).find(differs) {
        let [own, wanted] =
            [&own, wanted].map(|tokenizer| String::from_utf8_lossy(tokenizer.piece(id)));
        return Err(refusal(format!(
            "its token {id} is {own:?}, and the model's is {wanted:?}"
        )));
    }
    drop((contents, own));
    model.context_length = model.context_length.min(target.engine().limits().context);
    let context = settings.context.and(Some(model.context_length));
    let (engine, _) = model.start(
        devices,
        &EngineSettings {
            context,
            ..settings.clone()
        },
    )?;
    if engine.generates() {
        Ok(engine)
    } else {
        Err(refusal("it generates no text".into()))
    }
}

fn pooling(metadata: &Metadata, architecture: &str) -> Result<Option<Pooling>, LoadError> {
    let key = format!("{architecture}.pooling_type");
    let Some(code) = metadata.optional::<usize>(&key).map_err(LoadError::model)? else {
        return Ok(None);
    };
    let unknown = || LoadError::model(format!("{key} is {code}, which is no known pooling"));
    Pooling::from_code(code).map(Some).ok_or_else(unknown)
}
