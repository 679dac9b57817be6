//! From a model's files to an engine on a device.

use std::path::Path;

use guanaco_engine::{CacheOptions, Engine, Limits};
use guanaco_gguf::Contents;
use guanaco_graph::{Backend, Graph, PlanOptions};
use guanaco_models::Model;

use crate::progress::Observer;
use crate::{Error, ErrorKind};

#[derive(Clone, Debug)]
pub struct EngineSettings {
    pub plan: PlanOptions,
    /// `None` takes the model's own.
    pub context: Option<usize>,
    pub cache: CacheOptions,
    /// Turns a fallback into an error.
    pub strict: bool,
}

/// A model whose graph is built, and which is not yet on any device.
pub struct OpenModel {
    graph: Graph,
    pub architecture: String,
    pub context_length: usize,
}

impl OpenModel {
    /// Also returns what the files hold. That includes a large vocabulary, so drop it before [`Self::start`].
    pub fn open(path: &Path, observer: &mut dyn Observer) -> Result<(Self, Contents), Error> {
        let contents = guanaco_models::open(path).map_err(Error::model)?;
        Ok((Self::build(&contents, observer)?, contents))
    }

    pub fn build(contents: &Contents, observer: &mut dyn Observer) -> Result<Self, Error> {
        let Model { graph, architecture, context_length, warnings } =
            guanaco_models::build(contents).map_err(Error::model)?;
        warnings.iter().for_each(|warning| observer.notice(warning));
        Ok(Self { graph, architecture, context_length })
    }

    pub fn start(
        &self,
        backend: &dyn Backend,
        settings: &EngineSettings,
        observer: &mut dyn Observer,
    ) -> Result<Engine, Error> {
        let (trained, context) = (self.context_length, settings.context.unwrap_or(self.context_length));
        if context > trained {
            observer.notice(&format!(
                "a context of {context} is beyond the {trained} that the model was made for"
            ));
        }
        // An encoder reads each text in one step.
        let step = if self.graph.is_bidirectional() { trained } else { settings.plan.max_tokens };
        let plan = PlanOptions { max_tokens: step.min(context).max(1), ..settings.plan.clone() };
        let limits = Limits { cache: settings.cache.clone(), ..Limits::new(&self.graph, &plan, context) };
        let mut engine = Engine::new(backend, &self.graph, &plan, limits).map_err(Error::device)?;
        if let Some(free) = backend.free_bytes() {
            // The rest is for a step's scratch, the file cache and other programs.
            engine.set_state_bytes(usize::try_from(free / 4 * 3).unwrap_or(usize::MAX));
        }
        let fallbacks: Vec<_> = engine.plan().fallbacks().iter().map(ToString::to_string).collect();
        if settings.strict && !fallbacks.is_empty() {
            let message = format!("strict mode refuses this fallback: {}", fallbacks.join("; "));
            return Err(Error::new(ErrorKind::Device, message));
        }
        fallbacks.iter().for_each(|fallback| observer.notice(&format!("fallback: {fallback}")));
        Ok(engine)
    }
}
