//! Detokenizes a request's output as it streams, and applies its stop conditions.

use guanaco_tokenizer::{StreamDecoder, Tokenizer};

use super::lines::LineFilter;
use super::logprobs::Logprobs;
use super::reader::ReplyReader;
use super::request::{Ending, TextEvent, TextRequest};
use super::stop::StopStrings;
use crate::request::{Finish, Summary};
use crate::sampling::SettingError;

pub(super) struct TextOutput {
    decoder: StreamDecoder,
    stops: StopStrings,
    lines: LineFilter,
    /// Only if it has stop strings.
    reader: Option<ReplyReader>,
    spell_control_tokens: bool,
    markers: Vec<u32>,
    logprobs: Option<usize>,
    /// The prompt to score, and how many of the likeliest tokens to report.
    scored_prompt: Option<(Vec<u32>, usize)>,
    /// The row that the latest token's log-probabilities come from.
    logits: Vec<f32>,
}

impl TextOutput {
    pub fn new(request: &TextRequest) -> Result<Self, SettingError> {
        Ok(Self {
            decoder: StreamDecoder::new(),
            stops: StopStrings::new(request.stop.clone())?,
            lines: LineFilter::new(request.line_limits),
            reader: request.reader.clone().filter(ReplyReader::has_stops),
            spell_control_tokens: request.spell_control_tokens,
            markers: request.markers.clone(),
            logprobs: request.logprobs,
            scored_prompt: request
                .prompt_logprobs
                .map(|top| (request.prompt.clone(), top)),
            logits: vec![],
        })
    }

    pub fn on_logits(&mut self, position: usize, logits: &[f32]) -> Option<TextEvent> {
        if let Some((prompt, top)) = &self.scored_prompt
            && let Some(&id) = prompt.get(position + 1)
        {
            return Some(TextEvent::PromptToken {
                id,
                logprobs: Logprobs::of(id, logits, *top),
            });
        }
        self.keep_logits(logits);
        None
    }

    pub fn keep_logits(&mut self, logits: &[f32]) {
        if self.logprobs.is_some() {
            logits.clone_into(&mut self.logits);
        }
    }

    pub fn push(&mut self, id: u32, tokenizer: &Tokenizer) -> TextEvent {
        let mut text = String::new();
        if self.spell_control_tokens || !tokenizer.is_control(id) || self.markers.contains(&id) {
            self.stops
                .push(&self.decoder.push(tokenizer.piece(id)), &mut text);
        }
        self.filter(&mut text);
        TextEvent::Token {
            id,
            text,
            logprobs: self.logprobs_of(id),
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stop_string().is_some() || self.lines.is_dedented || self.lines.is_late
    }

    pub fn finish(mut self, mut summary: Summary, mut emit: impl FnMut(TextEvent)) -> Ending {
        let mut tail = String::new();
        if summary.finish != Finish::Cancelled || self.lines.is_late {
            self.stops.push(&self.decoder.finish(), &mut tail);
            self.stops.flush(&mut tail);
            self.filter(&mut tail);
        }
        if !tail.is_empty() {
            emit(TextEvent::Tail(tail));
        }
        // The parser is flushed only after a natural end. After a limit it may hold half a tool
        // call, and the client needs to see that limit as the finish reason.
        if let (Some(reader), Finish::EndToken(_) | Finish::GrammarEnd) =
            (&mut self.reader, summary.finish)
        {
            reader.finish();
        }
        let stop_string = self.stop_string().map(String::from);
        if stop_string.is_some() {
            summary.finish = Finish::StopString;
        } else if self.lines.is_dedented
            || (self.lines.is_late && summary.finish == Finish::Cancelled)
        {
            summary.finish = Finish::LineLimit;
        }
        let end_logprobs = if let Finish::EndToken(id) = summary.finish {
            self.logprobs_of(id)
        } else {
            None
        };
        Ending {
            summary,
            stop_string,
            end_logprobs,
        }
    }

    /// Takes text that is about to be reported.
    fn filter(&mut self, text: &mut String) {
        self.lines.cut(text);
        if let Some(reader) = &mut self.reader {
            reader.push(text);
        }
    }

    /// The reader sees only text that the earlier filters let through, so its match comes first.
    fn stop_string(&self) -> Option<&str> {
        let anywhere = self.stops.matched().filter(|_| !self.lines.is_dedented);
        self.reader
            .as_ref()
            .and_then(ReplyReader::matched)
            .or(anywhere)
    }

    fn logprobs_of(&self, id: u32) -> Option<Logprobs> {
        self.logprobs.map(|top| Logprobs::of(id, &self.logits, top))
    }
}
