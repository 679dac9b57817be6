//! The flags that turn on speculative decoding.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use guanaco_engine::{Engine, Speculation, TextEngine};
use guanaco_placement::{Devices, PlacementOptions};
use guanaco_runtime::load::{EngineSettings, load_draft_model, select_devices};
use guanaco_runtime::report::NOTE;
use tracing::warn;

use super::cache_type::CacheChoice;
use super::describe;
use super::device_args::{Flags, layers};
use super::fallbacks::Fallbacks;
use super::model_args::{Location, ModelArgs};
use super::toggle::toggle;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Source {
    None,
    /// N-gram lookup in the context
    #[value(aliases = ["ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"])]
    Ngram,
    /// The draft model
    #[value(alias = "draft-simple")]
    Draft,
    // These draft from the model's hidden states, and are not supported.
    #[value(hide = true, alias = "mtp")]
    DraftMtp,
    #[value(hide = true, alias = "eagle3")]
    DraftEagle3,
    #[value(hide = true, alias = "dflash")]
    DraftDflash,
    #[value(hide = true)]
    DraftDflash2,
    #[value(hide = true)]
    DraftDspark,
    #[value(hide = true)]
    DraftLilicorr,
}

/// Drafts make replies faster, and never change them. So a drafter that is unavailable is only a
/// fallback.
#[derive(Clone, clap::Args)]
#[command(about = None, next_help_heading = "Speculative decoding")]
pub struct SpeculationArgs {
    /// Comma-separated sources of draft tokens [default: none, or with a draft model both]
    #[arg(
        long,
        env = "LLAMA_ARG_SPEC_TYPE",
        value_name = "TYPES",
        value_delimiter = ',',
        ignore_case = true
    )]
    spec_type: Vec<Source>,
    /// A smaller model with the same vocabulary, to draft with; with -hfd, a file of that
    /// repository
    #[arg(long, aliases = ["md", "model-draft"], env = "LLAMA_ARG_SPEC_DRAFT_MODEL", value_name = "PATH")]
    spec_draft_model: Option<PathBuf>,
    /// The same, from the Hugging Face hub
    #[arg(long, aliases = ["hfd", "hfrd", "hf-repo-draft"], env = "LLAMA_ARG_SPEC_DRAFT_HF_REPO")]
    #[arg(value_name = "REPO[:QUANT]")]
    spec_draft_hf: Option<String>,
    /// Maximum number of draft tokens [default: 3 from a model, 15 from n-grams]
    #[arg(long, env = "LLAMA_ARG_SPEC_DRAFT_N_MAX", value_name = "N")]
    #[arg(overrides_with = "draft_max", conflicts_with = "draft_max")]
    spec_draft_n_max: Option<usize>,
    #[arg(long, aliases = ["draft-n", "draft"], env = "LLAMA_ARG_DRAFT_MAX", hide = true)]
    draft_max: Option<usize>,
    /// Always draft, even when the acceptance rate is too low to save time
    #[arg(long)]
    spec_draft_always: bool,
    /// Devices for the draft model [default: the model's]
    #[arg(long, aliases = ["devd", "device-draft"], value_name = "NAMES")]
    spec_draft_device: Option<String>,
    /// The draft model's -ngl
    #[arg(long, aliases = ["ngld", "gpu-layers-draft", "n-gpu-layers-draft"], value_name = "N")]
    #[arg(env = "LLAMA_ARG_N_GPU_LAYERS_DRAFT")]
    spec_draft_ngl: Option<String>,
    /// The draft model's -cmoe [env: LLAMA_ARG_SPEC_DRAFT_CPU_MOE]
    #[arg(long, aliases = ["cmoed", "cpu-moe-draft"])]
    spec_draft_cpu_moe: bool,
    /// The draft model's -ncmoe
    #[arg(long, aliases = ["ncmoed", "spec-draft-ncmoe", "n-cpu-moe-draft"], value_name = "N")]
    #[arg(env = "LLAMA_ARG_SPEC_DRAFT_N_CPU_MOE")]
    spec_draft_n_cpu_moe: Option<usize>,
    /// The draft model's -ctk [default: the model's]
    #[arg(long, aliases = ["ctkd", "cache-type-k-draft"], env = "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K")]
    #[arg(value_name = "TYPE", value_parser = CacheChoice::parse)]
    spec_draft_type_k: Option<CacheChoice>,
    /// The draft model's -ctv [default: the model's]
    #[arg(long, aliases = ["ctvd", "cache-type-v-draft"], env = "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V")]
    #[arg(value_name = "TYPE", value_parser = CacheChoice::parse)]
    spec_draft_type_v: Option<CacheChoice>,
}

impl SpeculationArgs {
    pub fn is_on(&self) -> bool {
        match self.spec_type[..] {
            [] => self.spec_draft_model.is_some() || self.spec_draft_hf.is_some(),
            [Source::None] => false,
            _ => true,
        }
    }

    /// Loads any draft model, with the settings of the model that it drafts for.
    pub fn apply(
        &self,
        model: &ModelArgs,
        engine: &mut TextEngine,
        devices: &Devices,
        settings: &EngineSettings,
        fallbacks: &mut Fallbacks,
    ) -> Result<()> {
        let uses = |source| self.spec_type.contains(&source);
        let names_model = self.spec_draft_model.is_some() || self.spec_draft_hf.is_some();
        let mut ngrams = uses(Source::Ngram) || (self.spec_type.is_empty() && names_model);
        let mut fall_back_to_ngrams = |problem: String, fallbacks: &mut Fallbacks| {
            ngrams = true;
            fallbacks.report(format!(
                "{problem}; drafts come from n-grams, and replies are the same"
            ))
        };
        let unavailable = self.spec_type.iter().filter_map(Source::to_possible_value);
        let unavailable = Vec::from_iter(unavailable.filter(|source| source.is_hide_set()));
        for source in &unavailable {
            fall_back_to_ngrams(
                format!("--spec-type {} cannot be run", source.get_name()),
                fallbacks,
            )?;
        }
        // A model that is named beside such a type is that type's drafter.
        let is_off = self.spec_type == [Source::None] || !unavailable.is_empty();
        let mut drafter = None;
        if uses(Source::Draft) || (names_model && !is_off) {
            let draft_settings = self.draft_settings(settings, fallbacks)?;
            match self.load(model, engine, devices, &draft_settings) {
                Ok(loaded) => drafter = Some(loaded),
                Err(error) => fall_back_to_ngrams(describe(&error), fallbacks)?,
            }
        }
        self.report_unused(drafter.is_some(), ngrams)?;
        if ngrams || drafter.is_some() {
            let fixed_cost = self.spec_draft_always.then_some(0.0);
            let max_tokens = self
                .max_tokens()
                .map(|count| count.min(Speculation::MAX_TOKENS));
            if max_tokens != self.max_tokens() {
                warn!(target: NOTE, "note: a draft has at most {} tokens", Speculation::MAX_TOKENS);
            }
            engine.engine_mut().speculate(Speculation {
                ngrams,
                model: drafter,
                max_tokens,
                fixed_cost,
            });
        }
        Ok(())
    }

    fn max_tokens(&self) -> Option<usize> {
        self.spec_draft_n_max.or(self.draft_max)
    }

    fn all_experts_on_cpu(&self) -> Result<bool> {
        Ok(toggle(self.spec_draft_cpu_moe, false, &["SPEC_DRAFT_CPU_MOE"])? == Some(true))
    }

    fn load(
        &self,
        model: &ModelArgs,
        target: &TextEngine,
        devices: &Devices,
        settings: &EngineSettings,
    ) -> Result<Engine> {
        let location = match (&self.spec_draft_hf, &self.spec_draft_model) {
            (_, Some(path)) if self.spec_draft_hf.is_none() || path.exists() => {
                Location::Local(path.clone())
            }
            (Some(repository), file) => model.locate_another(repository, file.as_deref())?,
            (None, _) => {
                return Err(anyhow!(
                    "--spec-type draft needs a draft model, from -md or -hfd"
                ));
            }
        };
        let devices = self.draft_devices(devices)?;
        Ok(load_draft_model(
            &location.resolve()?,
            target,
            &devices,
            settings,
        )?)
    }

    fn draft_settings(
        &self,
        own: &EngineSettings,
        fallbacks: &mut Fallbacks,
    ) -> Result<EngineSettings> {
        let mut settings = own.clone();
        for (flag, choice, ty) in [
            ("-ctkd", self.spec_draft_type_k, &mut settings.plan.key_type),
            (
                "-ctvd",
                self.spec_draft_type_v,
                &mut settings.plan.value_type,
            ),
        ] {
            let Some(choice) = choice else { continue };
            *ty = choice.ty;
            choice
                .fallback(flag)
                .map_or(Ok(()), |what| fallbacks.report(what))?;
        }
        Ok(settings)
    }

    fn draft_devices(&self, own: &Devices) -> Result<Devices> {
        let mut devices = match &self.spec_draft_device {
            Some(names) => select_devices(Some(names))?,
            None => own.for_another_model(),
        };
        let layers = Flags::new(&devices).read("spec-draft-ngl", &self.spec_draft_ngl, layers)?;
        let cpu_experts = self
            .all_experts_on_cpu()?
            .then_some(usize::MAX)
            .or(self.spec_draft_n_cpu_moe);
        // The draft model has to fit in the memory that --fit-target left free.
        devices.options = PlacementOptions {
            layers: layers.unwrap_or_default(),
            cpu_experts: cpu_experts.filter(|_| !devices.is_cpu_alone()).unwrap_or(0),
            fit_context: own.options.fit_context,
            ..PlacementOptions::default()
        };
        Ok(devices)
    }

    fn report_unused(&self, has_model: bool, has_ngrams: bool) -> Result<()> {
        if has_model {
            return Ok(());
        }
        for (name, is_given) in [
            ("model", self.spec_draft_model.is_some() && !has_ngrams),
            ("hf", self.spec_draft_hf.is_some() && !has_ngrams),
            ("n-max", self.max_tokens().is_some() && !has_ngrams),
            ("ngl", self.spec_draft_ngl.is_some()),
            ("device", self.spec_draft_device.is_some()),
            ("cpu-moe", self.all_experts_on_cpu()?),
            ("n-cpu-moe", self.spec_draft_n_cpu_moe.is_some()),
            ("type-k", self.spec_draft_type_k.is_some()),
            ("type-v", self.spec_draft_type_v.is_some()),
        ] {
            if is_given {
                warn!(target: NOTE, "note: --spec-draft-{name} has no effect: no draft model is in use");
            }
        }
        Ok(())
    }
}
