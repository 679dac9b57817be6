//! A loaded model, and the conversation so far.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use guanaco::internal::report::NOTE;
use guanaco::internal::{Generator, Outcome, ReplySettings};
use guanaco::{FinishReason, Reply};
use guanaco_chat::{Message, Part, ReasoningFormat, Role};
use guanaco_engine::{Finish, Summary};
use tracing::{info, warn};

use super::Args;
use super::printer::Printer;
use crate::cli::Usage;
use crate::cli::interrupt::Interrupt;
use crate::cli::output::spare_inputs;

pub struct Session {
    generator: Generator,
    settings: ReplySettings,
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
        let (template, request, shows_timings) =
            (args.template.read()?, args.request()?, args.shows_timings()?);
        let engine_settings = args.engine.settings();
        let devices = args.engine.devices.open()?;
        let path = args.model.locate(None)?.taking_any_gguf(args.overrides.replaces_keys()).resolve()?;
        let (model, contents) = args.overrides.open(&path)?;
        let mut generator = Generator::start(&model, contents, &devices, &engine_settings)?;
        args.speculation.apply(&args.model, &mut generator.engine, &devices, &engine_settings)?;
        if let Some(template) = template {
            generator.set_template(template);
        }
        generator.request = request;
        generator.spells_control_tokens = args.special;

        let chats = !args.no_conversation;
        if chats {
            const REMEDY: &str = "give a template with --chat-template, or continue plain text with -no-cnv";
            generator.chat().map_err(|error| anyhow!("{error}; {REMEDY}"))?;
            if let Some(warning) = generator.template_warning() {
                ensure!(!engine_settings.strict, "strict mode allows no fallback, but {warning}; {REMEDY}");
                warn!("{warning}; {REMEDY}");
            }
        }
        let sampling = args.sampling.over(generator.sampling(), generator.end_tokens());
        let settings = ReplySettings {
            sampling,
            max_tokens: args.n_predict.try_into().ok(),
            stop: args.stop_strings(),
            remember: goes_on,
        };
        generator.check(&settings).map_err(|error| Usage(error.to_string()))?;
        let instructions = system_prompt.map(Message::system);
        let history = chats.then(|| Vec::from_iter(instructions));
        let mut transcript = None;
        if let Some(output) = &args.output {
            spare_inputs(output, args.inputs().chain([path.as_path()]))?;
            transcript =
                Some(File::create(output).with_context(|| format!("cannot write {}", output.display()))?);
        }
        Ok(Self {
            generator,
            settings,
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
        // With no turn to come, Ctrl-C ends the program, so that a script sees that the reply is not whole.
        let interrupt = self.settings.remember.then(|| Interrupt::catch(&[Interrupt::CTRL_C])).transpose()?;
        let question = Message::user(text);
        let prompt = match &self.history {
            Some(history) => {
                self.generator.chat_prompt(&[&history[..], std::slice::from_ref(&question)].concat())?
            }
            None => self.generator.raw_prompt(text)?,
        };
        for warning in prompt.notes.iter().filter(|&warning| self.warned.insert(warning.clone())) {
            warn!("{warning}");
        }
        if self.shows_tokens {
            self.show_tokens(&prompt.tokens);
        }
        let (mut printer, mut written) = (Printer::default(), Ok(()));
        let outcome = self.generator.generate(prompt, &self.settings, |piece| {
            written = piece.map_or(Ok(()), |piece| printer.print(piece));
            let stops = written.is_err() || interrupt.as_ref().is_some_and(Interrupt::is_raised);
            if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        written?;
        printer.finish(outcome.is_ok())?;
        let Outcome { reply, summary } = outcome?;
        if summary.finish == Finish::ContextFull {
            let context = self.generator.context_length();
            warn!(target: NOTE, "note: the reply was cut short, as the context of {context} tokens is full");
        }
        let is_withdrawn = reply.finish_reason == FinishReason::Cancelled && summary.generated_tokens == 0;
        if is_withdrawn {
            return Ok(());
        }
        if self.shows_timings {
            info!(target: NOTE, "{}", speed_line(&summary));
        }
        if let Some(file) = &mut self.transcript {
            write!(file, "User:\n{text}\n\nAssistant:\n{}\n\n", reply.text)
                .context("cannot write to --output")?;
        }
        let answer = self.as_message(reply);
        if let Some(history) = &mut self.history {
            history.extend([question, answer]);
        }
        Ok(())
    }

    /// The template decides whether the model sees its earlier reasoning.
    fn as_message(&self, reply: Reply) -> Message {
        let is_apart = self.generator.request.reasoning_format == ReasoningFormat::Separate;
        let reasoning = is_apart.then_some(Part::Reasoning(reply.reasoning));
        Message::new(Role::Assistant, reasoning.into_iter().chain([Part::Text(reply.text)]).collect())
    }

    fn show_tokens(&self, tokens: &[u32]) {
        for &id in tokens {
            let piece = String::from_utf8_lossy(self.generator.tokenizer().piece(id));
            let _ = writeln!(io::stderr(), "{id:6} {piece:?}");
        }
    }
}

fn speed_line(summary: &Summary) -> String {
    let speed = |tokens: usize, time: Duration| match tokens {
        0 => String::new(),
        _ => format!(", {:.1} tokens/s", tokens as f64 / time.as_secs_f64()),
    };
    let Summary { prompt_tokens, cached_tokens, generated_tokens, .. } = *summary;
    let reading = speed(prompt_tokens - cached_tokens, summary.prompt_time);
    // The first token comes from the prompt's last step.
    let writing = speed(generated_tokens.saturating_sub(1), summary.generation_time);
    let prompt = format!("{prompt_tokens} tokens ({cached_tokens} cached){reading}");
    let drafts = match summary.drafted_tokens {
        0 => String::new(),
        drafted => format!(" | drafts: {} of {drafted} tokens right", summary.accepted_tokens),
    };
    format!("[prompt: {prompt} | reply: {generated_tokens} tokens{writing}{drafts}]")
}
