//! A loaded model, and the conversation so far.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use guanaco_chat::{ChatRequest, Message, Part, ReasoningFormat, ResponseFormat, Role};
use guanaco_engine::StopStrings;
use guanaco_runtime::load::EngineSettings;
use guanaco_runtime::report::NOTE;
use guanaco_runtime::{
    Choice, Defaults, Generation, GenerationOptions, Input, LoadedModel, Runtime, Stop, block_on,
    with_large_stack,
};
use tracing::{info, warn};

use super::args::Args;
use super::printer::Printer;
use crate::cli::Usage;
use crate::cli::fallbacks::Fallbacks;
use crate::cli::interrupt::Interrupt;
use crate::cli::output::check_not_input;

pub struct Session {
    runtime: Runtime,
    /// Whether more turns may follow the first.
    goes_on: bool,
    /// `None` continues each text as it stands.
    history: Option<Vec<Message>>,
    transcript: Option<File>,
    /// The warnings so far, which later turns would repeat.
    warned: HashSet<String>,
    shows_tokens: bool,
    shows_timings: bool,
}

impl Session {
    pub fn start(args: &Args, goes_on: bool) -> Result<Self> {
        let system_prompt = args.system_prompt()?;
        let (template, chat, shows_timings) = (
            args.template.read()?,
            args.request()?,
            args.shows_timings()?,
        );
        let settings = args.engine.settings();
        let devices = args.engine.devices_for(1, &args.speculation).open()?;
        let path = args
            .model
            .locate(None)?
            .taking_any_gguf(args.overrides.replaces_keys())
            .resolve()?;
        let (model, contents) = args.overrides.open(&path)?;
        let own_settings = EngineSettings {
            cache: model.conversation_cache(1),
            ..settings.clone()
        };
        let mut loaded = LoadedModel::load(&model, contents, &devices, &own_settings)?;
        let fallbacks = &mut Fallbacks::new(settings.strict);
        args.speculation.apply(
            &args.model,
            &mut loaded.engine,
            &devices,
            &settings,
            fallbacks,
        )?;
        loaded.template = template.map_or(loaded.template, Ok);

        let chats = !args.no_conversation;
        if chats {
            const REMEDY: &str =
                "give a template with --chat-template, or continue plain text with -no-cnv";
            if let Err(error) = &loaded.template {
                bail!("{error}; {REMEDY}");
            }
            if let Some(warning) = loaded.template_warning() {
                ensure!(
                    !settings.strict,
                    "strict mode allows no fallback, but {warning}; {REMEDY}"
                );
                warn!("{warning}; {REMEDY}");
            }
        }
        loaded.defaults = Defaults {
            sampling: args.sampling.overrides().apply(&loaded.defaults.sampling),
            max_tokens: args.n_predict.try_into().ok(),
            stop: args.stop_strings(),
            ignore_eos: args.sampling.ignore_eos,
            cache_prompt: goes_on,
            spell_control_tokens: args.special,
            chat,
            ..loaded.defaults
        };
        // A mistake in these flags is reported before the user has typed a turn.
        let Defaults { sampling, stop, .. } = &loaded.defaults;
        let checked = sampling.check(loaded.engine.engine().output_vocab_size());
        checked
            .and_then(|()| StopStrings::new(stop.clone()))
            .map_err(|error| Usage(error.to_string()))?;

        let history = chats.then(|| Vec::from_iter(system_prompt.map(Message::system)));
        let mut transcript = None;
        if let Some(output) = &args.output {
            check_not_input(output, args.inputs().chain([path.as_path()]))?;
            transcript = Some(
                File::create(output)
                    .with_context(|| format!("cannot write {}", output.display()))?,
            );
        }
        Ok(Self {
            runtime: Runtime::start(loaded)?,
            goes_on,
            history,
            transcript,
            warned: HashSet::new(),
            shows_tokens: args.verbose_prompt,
            shows_timings,
        })
    }

    pub fn clear(&mut self) {
        if let Some(history) = &mut self.history {
            history.retain(|message| message.role == Role::System);
        }
    }

    /// Streams the reply. A turn that fails leaves the conversation as it was.
    pub fn answer(&mut self, text: &str) -> Result<()> {
        // With no turn to come, Ctrl-C ends the program, so that a script sees that the reply is
        // not whole.
        let interrupt = self
            .goes_on
            .then(|| Interrupt::catch(&[Interrupt::CTRL_C]))
            .transpose()?;
        let (model, question) = (self.runtime.model(), Message::user(text));
        let input = match &self.history {
            Some(history) => {
                let messages = [&history[..], std::slice::from_ref(&question)].concat();
                Input::Chat(Box::new(ChatRequest {
                    messages,
                    ..model.defaults.chat.clone()
                }))
            }
            None => {
                let field = &model.defaults.chat.paths.response_format;
                Input::text(text, ResponseFormat::Text, field, model)
            }
        };
        let options = GenerationOptions::new(&model.defaults);
        let request = with_large_stack(|| self.runtime.prepare(input, &options)).map_err(
            |error| match error.template_problem() {
                Some(problem) => anyhow!("{problem}"),
                None => error.into(),
            },
        )?;
        for warning in request
            .warnings
            .iter()
            .filter(|&warning| self.warned.insert(warning.clone()))
        {
            warn!("{warning}");
        }
        if self.shows_tokens {
            self.show_tokens(request.prompt());
        }
        let choice = print_reply(block_on(self.runtime.submit(request))?, interrupt.as_ref())?;
        if choice.stop == Some(Stop::ContextFull) {
            let context = model.context;
            warn!(target: NOTE, "note: the reply was cut short, as the context of {context} tokens is full");
        }
        let is_withdrawn = choice.stop.is_none() && choice.usage.generated == 0;
        if is_withdrawn {
            return Ok(());
        }
        if self.shows_timings {
            info!(target: NOTE, "{}", speed_line(&choice.usage));
        }
        if let Some(file) = &mut self.transcript {
            write!(file, "User:\n{text}\n\nAssistant:\n{}\n\n", choice.text())
                .context("cannot write to --output")?;
        }
        let answer = self.as_message(&choice);
        if let Some(history) = &mut self.history {
            history.extend([question, answer]);
        }
        Ok(())
    }

    /// The template decides whether the model sees its earlier reasoning.
    fn as_message(&self, choice: &Choice) -> Message {
        let is_apart =
            self.runtime.model().defaults.chat.reasoning_format == ReasoningFormat::Separate;
        let reasoning = is_apart.then(|| Part::Reasoning(choice.reasoning()));
        Message::new(
            Role::Assistant,
            reasoning
                .into_iter()
                .chain([Part::Text(choice.text())])
                .collect(),
        )
    }

    fn show_tokens(&self, tokens: &[u32]) {
        for &id in tokens {
            let piece = String::from_utf8_lossy(self.runtime.model().tokenizer.piece(id));
            let _ = writeln!(io::stderr(), "{id:6} {piece:?}");
        }
    }
}

/// Returns the reply, which has no `stop` if it was interrupted.
fn print_reply(mut generation: Generation, interrupt: Option<&Interrupt>) -> Result<Choice> {
    let mut printer = Printer::default();
    let result = loop {
        match block_on(generation.next()) {
            Ok(Some(update)) => printer.print(&update)?,
            ending => break ending.map(drop),
        }
        if interrupt.is_some_and(Interrupt::is_raised) {
            break Ok(());
        }
    };
    printer.finish(result.is_ok())?;
    result?;
    Ok(generation.into_choices().pop().unwrap_or_default())
}

fn speed_line(usage: &guanaco_runtime::Usage) -> String {
    let speed = |tokens: usize, time: Duration| match tokens {
        0 => String::new(),
        _ => format!(", {:.1} tokens/s", tokens as f64 / time.as_secs_f64()),
    };
    let guanaco_runtime::Usage {
        prompt,
        cached,
        generated,
        ..
    } = *usage;
    let prefill = speed(prompt - cached, usage.prompt_time);
    // The first token comes from the prompt's last step.
    let decode = speed(generated.saturating_sub(1), usage.generation_time);
    let drafts = match usage.drafted {
        0 => String::new(),
        drafted => format!(
            " | drafts: {} of {drafted} tokens right",
            usage.drafts_accepted
        ),
    };
    format!(
        "[prompt: {prompt} tokens ({cached} cached){prefill} | reply: {generated} tokens{decode}{drafts}]"
    )
}
