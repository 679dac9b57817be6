//! An engine for text, with what its model's file says about using it.

use std::path::Path;
use std::sync::Arc;

use guanaco_chat::ChatTemplate;
use guanaco_engine::{Engine, Pooling, Sampling, TextEngine};
use guanaco_gguf::{Contents, Metadata};
use guanaco_placement::{Devices, Report};
use guanaco_tokenizer::Tokenizer;
use tracing::warn;

use crate::generator::recommended;
use crate::loader::{EngineSettings, OpenModel};
use crate::report::collect_warnings;
use crate::{Error, ErrorKind};

pub struct TextModel {
    pub engine: TextEngine,
    /// A broken template matters only to those who chat with it.
    pub template: Result<ChatTemplate, guanaco_chat::Error>,
    /// The defaults for this model.
    pub sampling: Sampling,
    pub pooling: Option<Pooling>,
    pub placement: Report,
}

impl TextModel {
    /// Takes both results of [`OpenModel::open`].
    pub fn start(
        model: &OpenModel,
        contents: Contents,
        devices: &Devices,
        settings: &EngineSettings,
    ) -> Result<Self, Error> {
        let tokenizer = Tokenizer::from_metadata(&contents.metadata).map_err(Error::model)?;
        if let Some(warning) = tokenizer.warning() {
            warn!("{warning}");
        }
        let template = ChatTemplate::from_metadata(&contents.metadata);
        let sampling = recommended::sampling(&contents.metadata);
        let pooling = pooling(&contents.metadata, &model.architecture)?;
        drop(contents);
        let (engine, placement) = model.start(devices, settings)?;
        let pooling = if engine.is_reranker() { Some(Pooling::Rank) } else { pooling };
        Ok(Self {
            engine: TextEngine::new(engine, Arc::new(tokenizer)),
            template,
            sampling,
            pooling,
            placement,
        })
    }

    /// Those of `keys` that have no effect on a model with these `contents`.
    pub fn ignored_keys<'a>(contents: &Contents, keys: &[&'a str]) -> Result<Vec<&'a str>, Error> {
        let left_by_graph = guanaco_models::unread_keys(contents).map_err(Error::model)?;
        let metadata = contents.metadata.clone();
        // A tokenizer takes long to build.
        let needs_tokenizer = keys.iter().any(|key| key.starts_with("tokenizer."));
        let tokenizer = needs_tokenizer.then(|| Tokenizer::from_metadata(&metadata));
        let tokenizer = tokenizer.transpose().map_err(Error::model)?;
        let _ = ChatTemplate::from_metadata(&metadata);
        collect_warnings(|| recommended::sampling(&metadata));
        pooling(&metadata, metadata.required("general.architecture").map_err(Error::model)?)?;

        let mut ignored: Vec<_> =
            metadata.unread().filter(|key| left_by_graph.iter().any(|left| left == key)).collect();
        // Some kinds of tokenizer add BOS whatever they are told.
        const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
        if tokenizer.is_some_and(|tokenizer| metadata.required(ADD_BOS) == Ok(!tokenizer.adds_bos())) {
            ignored.push(ADD_BOS);
        }
        Ok(keys.iter().copied().filter(|key| ignored.contains(key)).collect())
    }
}

/// Loads a model to draft for `target`, whose vocabulary it must share.
pub fn load_draft_model(
    path: &Path,
    target: &TextEngine,
    devices: &Devices,
    settings: &EngineSettings,
) -> Result<Engine, Error> {
    let refusal =
        |why: String| Error::new(ErrorKind::Model, format!("{} cannot draft: {why}", path.display()));
    let (mut model, contents) = OpenModel::open(path)?;
    let (own, wanted) =
        (Tokenizer::from_metadata(&contents.metadata).map_err(Error::model)?, target.tokenizer());
    // Models of one family differ in their padding and control tokens.
    let is_text = |tokenizer: &Tokenizer, id| !tokenizer.is_special(id) && !tokenizer.piece(id).is_empty();
    let differs = |&id: &u32| is_text(&own, id) && is_text(wanted, id) && own.piece(id) != wanted.piece(id);
    if let Some(id) = (0..own.len() as u32).find(differs) {
        let [own, wanted] = [&own, wanted].map(|tokenizer| String::from_utf8_lossy(tokenizer.piece(id)));
        return Err(refusal(format!("its token {id} is {own:?}, and the model's is {wanted:?}")));
    }
    drop((contents, own));
    model.context_length = model.context_length.min(target.engine().limits().context);
    let context = settings.context.and(Some(model.context_length));
    let (engine, _) = model.start(devices, &EngineSettings { context, ..settings.clone() })?;
    if engine.is_encoder() { Err(refusal("it generates no text".into())) } else { Ok(engine) }
}

fn pooling(metadata: &Metadata, architecture: &str) -> Result<Option<Pooling>, Error> {
    let key = format!("{architecture}.pooling_type");
    let Some(code) = metadata.optional::<usize>(&key).map_err(Error::model)? else { return Ok(None) };
    let unknown = || Error::new(ErrorKind::Model, format!("{key} is {code}, which is no known pooling"));
    Pooling::from_code(code).map(Some).ok_or_else(unknown)
}
