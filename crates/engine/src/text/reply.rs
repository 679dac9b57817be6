//! A reply's text and log-probabilities, as they grow from the engine's events.

use guanaco_tokenizer::{StreamDecoder, Tokenizer};

use super::{Ending, Logprobs, StopStrings, TextEvent, TextRequest};
use crate::{Finish, SettingError, Summary};

pub(super) struct Reply {
    decoder: StreamDecoder,
    stops: StopStrings,
    spell_control_tokens: bool,
    markers: Vec<u32>,
    logprobs: Option<usize>,
    /// The prompt to score, and how many of the likeliest tokens to report.
    scored_prompt: Option<(Vec<u32>, usize)>,
    /// The latest row, as it was before the sampler changed it.
    logits: Vec<f32>,
}

impl Reply {
    pub fn new(request: &TextRequest) -> Result<Self, SettingError> {
        Ok(Self {
            decoder: StreamDecoder::new(),
            stops: StopStrings::new(request.stop.clone())?,
            spell_control_tokens: request.spell_control_tokens,
            markers: request.markers.clone(),
            logprobs: request.logprobs,
            scored_prompt: request.prompt_logprobs.map(|top| (request.prompt.clone(), top)),
            logits: vec![],
        })
    }

    pub fn see_logits(&mut self, position: usize, logits: &[f32]) -> Option<TextEvent> {
        if let Some((prompt, top)) = &self.scored_prompt
            && let Some(&id) = prompt.get(position + 1)
        {
            return Some(TextEvent::PromptToken { id, logprobs: Logprobs::of(id, logits, *top) });
        }
        if self.logprobs.is_some() {
            logits.clone_into(&mut self.logits);
        }
        None
    }

    pub fn push(&mut self, id: u32, tokenizer: &Tokenizer) -> TextEvent {
        let mut text = String::new();
        if self.spell_control_tokens || !tokenizer.is_control(id) || self.markers.contains(&id) {
            self.stops.push(&self.decoder.push(tokenizer.piece(id)), &mut text);
        }
        TextEvent::Token { id, text, logprobs: self.logprobs_of(id) }
    }

    pub fn has_stopped(&self) -> bool {
        self.stops.matched().is_some()
    }

    pub fn finish(mut self, mut summary: Summary, mut emit: impl FnMut(TextEvent)) -> Ending {
        let mut tail = String::new();
        if summary.finish != Finish::Cancelled {
            self.stops.push(&self.decoder.finish(), &mut tail);
            self.stops.flush(&mut tail);
        }
        if !tail.is_empty() {
            emit(TextEvent::Tail(tail));
        }
        let stop_string = self.stops.matched().map(String::from);
        if stop_string.is_some() {
            summary.finish = Finish::StopString;
        }
        let end_logprobs =
            if let Finish::EndToken(id) = summary.finish { self.logprobs_of(id) } else { None };
        Ending { summary, stop_string, end_logprobs }
    }

    fn logprobs_of(&self, id: u32) -> Option<Logprobs> {
        self.logprobs.map(|top| Logprobs::of(id, &self.logits, top))
    }
}
