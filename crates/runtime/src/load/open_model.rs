//! From a model's files to an engine on its devices.

use std::path::Path;
use std::sync::Arc;

use guanaco_engine::state::{Layout, StateManager};
use guanaco_engine::{CacheOptions, Engine, Limits};
use guanaco_gguf::Contents;
use guanaco_graph::{DeviceError, DeviceKind, Fallback, Graph, Plan, PlanOptions};
use guanaco_models::{ModelGraph, ShortGraph};
use guanaco_placement::{Devices, OnFallback, Placement, Report, Requirements};

use super::error::LoadError;
use crate::report::warning;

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
    short: Option<ShortGraph>,
    pub architecture: String,
    pub context_length: usize,
}

impl OpenModel {
    /// Also returns what the files hold. That includes a large vocabulary, so drop it before
    /// [`Self::start`].
    pub fn open(path: &Path) -> Result<(Self, Contents), LoadError> {
        let contents = guanaco_models::open(path).map_err(LoadError::model)?;
        Ok((Self::build(&contents)?, contents))
    }

    pub fn build(contents: &Contents) -> Result<Self, LoadError> {
        let ModelGraph {
            graph,
            short,
            architecture,
            context_length,
            warnings,
        } = guanaco_models::build(contents).map_err(LoadError::model)?;
        warnings.iter().for_each(warning);
        Ok(Self {
            graph,
            short,
            architecture,
            context_length,
        })
    }

    /// Promises that no sequence will be longer than `tokens`, whatever the context allows.
    pub fn limit_sequences(&mut self, tokens: usize) {
        if let Some(short) = self.short.take_if(|short| tokens <= short.context_length) {
            self.graph = short.graph;
        }
    }

    fn graph_for(&self, needs: &Requirements) -> &Graph {
        match &self.short {
            Some(short) if needs.context <= short.context_length => &short.graph,
            _ => &self.graph,
        }
    }

    /// A prefix cache that is just large enough to continue `count` conversations: what one
    /// needs must outlast all that the latest turn of each other one uses.
    pub fn conversation_cache(&self, count: usize) -> CacheOptions {
        let has_window = self.graph.pools().iter().any(|pool| pool.window.is_some());
        let (needed, used_by_a_turn) = if has_window || !self.graph.states().is_empty() {
            // This state cannot be rolled back, so a conversation needs a snapshot wherever its
            // next prompt may diverge: at the start of the last message, at the start of the reply,
            // before the prompt's last token, and at the end of the reply. A turn also uses the
            // entry that it resumes from, and snapshots at earlier messages.
            (4, 8)
        } else {
            // The entry that a turn resumes from, and the one that it leaves. Any more would hold
            // the whole KV caches of unrelated prompts.
            (2, 2)
        };
        let others = count.saturating_sub(1).saturating_mul(used_by_a_turn);
        CacheOptions {
            bytes: usize::MAX,
            entries: others.saturating_add(needed),
            // The periodic snapshots of a long reply would evict the others.
            interval: None,
            before_last_token: true,
            evict_superseded_first: true,
        }
    }

    /// Reads no weight, but runs the self-check of an accelerator that is new to the model's
    /// kernels.
    pub fn place<'a>(
        &'a self,
        devices: &Devices,
        settings: &EngineSettings,
    ) -> Result<Placement<'a>, LoadError> {
        let (trained, needs) = (self.context_length, self.needs(settings));
        if needs.context > trained {
            let context = needs.context;
            warning(format!(
                "a context of {context} is beyond the {trained} that the model was made for"
            ));
        }
        let placement =
            Placement::new(self.graph_for(&needs), devices, &needs).map_err(LoadError::device)?;
        for pattern in &placement.report.unmatched {
            warning(format!("-ot {pattern} matches no matrix or table"));
        }
        settings.allow(&placement.report.fallbacks)?;
        Ok(placement)
    }

    /// Whether the memory that is free now holds the whole model.
    pub fn fits(&self, devices: &Devices, settings: &EngineSettings) -> Result<bool, LoadError> {
        match self.place(
            devices,
            &EngineSettings {
                strict: false,
                ..settings.clone()
            },
        ) {
            Ok(placement) => Ok(!placement.report.is_short_of_memory),
            Err(LoadError::Device(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn start(
        &self,
        devices: &Devices,
        settings: &EngineSettings,
    ) -> Result<(Engine, Report), LoadError> {
        let mut placement = self.place(devices, settings)?;
        placement.on_fallback = Some(settings.on_late_fallback());
        let plan = placement.load().map_err(LoadError::device)?;
        settings.allow(plan.fallbacks())?;
        plan.fallbacks()
            .iter()
            .for_each(|fallback| warning(format!("fallback: {fallback}")));
        let needs = self.needs(settings);
        let context = self.context_on(plan.as_ref(), &placement.report, &needs);
        let (graph, options) = (self.graph_for(&needs), needs.options);
        let limits = Limits {
            cache: settings.cache.clone(),
            ..Limits::new(graph, &options, context)
        };
        Ok((
            Engine::with_plan(plan, graph, &options, limits),
            placement.report,
        ))
    }

    /// Running out of device memory in the middle of a prefill fails the request late, so a context
    /// that the user did not choose is cut to what fits.
    fn context_on(&self, plan: &dyn Plan, report: &Report, needs: &Requirements) -> usize {
        let is_accelerated = report
            .shares
            .iter()
            .any(|share| share.kind != DeviceKind::Host && share.state > 0);
        let Some(limit) = plan.state_limit().filter(|_| is_accelerated) else {
            return needs.context;
        };
        let (states, step) = (
            StateManager::new(Layout::of(&self.graph, plan)),
            needs.options.max_tokens,
        );
        let (devices, wanted) = (report.device_names(), needs.context);
        let remedy = "-ctk q8_0 -ctv q8_0, or a lower -ngl, makes room";
        if needs.context_is_given {
            let longest = states.max_context(limit, step);
            if longest < wanted {
                warning(format!(
                    "a sequence above {longest} tokens may not fit on {devices}; {remedy}"
                ));
            }
            return wanted;
        }
        let context = states
            .max_context_with_headroom(limit, step)
            .max(report.tokens)
            .min(wanted);
        if context < wanted {
            warning(format!(
                "the context is {context} of the model's {wanted} tokens, to fit on {devices}; {remedy}"
            ));
        }
        context
    }

    fn needs(&self, settings: &EngineSettings) -> Requirements {
        let context = settings.context.unwrap_or(self.context_length);
        // An encoder processes each text in one step.
        let step = if self.graph.is_bidirectional() {
            self.context_length
        } else {
            settings.plan.max_tokens
        };
        let options = PlanOptions {
            max_tokens: step.min(context).max(1),
            ..settings.plan.clone()
        };
        Requirements {
            options,
            context,
            context_is_given: settings.context.is_some(),
        }
    }
}

impl EngineSettings {
    /// Handles a fallback that happens after loading.
    fn on_late_fallback(&self) -> OnFallback {
        let strict = self.strict;
        Arc::new(move |fallback| {
            if strict {
                let what = format!("this step, as strict mode refuses this fallback: {fallback}");
                return Err(DeviceError::Unsupported {
                    device: "the device".into(),
                    what,
                });
            }
            warning(format!("fallback: {fallback}"));
            Ok(())
        })
    }

    fn allow(&self, fallbacks: &[Fallback]) -> Result<(), LoadError> {
        if !self.strict || fallbacks.is_empty() {
            return Ok(());
        }
        let fallbacks: Vec<_> = fallbacks.iter().map(ToString::to_string).collect();
        Err(LoadError::Device(
            format!(
                "strict mode refuses this fallback: {}",
                fallbacks.join("; ")
            )
            .into(),
        ))
    }
}
