//! `/v1/completions`.

use std::sync::Arc;

use guanaco_tokenizer::{StreamDecoder, Tokenizer};
use serde_json::{Map, Value, json};

use super::{Envelope, finish_reason};
use crate::api::reports::{Extras, finite, probabilities};
use crate::api::{Encoder, Events};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Choice, Request, Step, Token, read_prompts};
use crate::limits;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Request, Box<dyn Encoder>)> {
    body.get("suffix").refuse("use /infill")?;
    let prompt = body.get("prompt");
    let prompts = read_prompts(&prompt, model, limits::CHOICES)?;
    let prompt_count = prompts.len();
    let mut request = Request::continuing(prompts, body, model)?;
    let options = &mut request.options;
    if body.get("best_of").optional::<usize>()?.is_some_and(|count| count > options.choices) {
        return Err(body.get("best_of").error("is not supported above `n`"));
    }
    let logprobs = body.get("logprobs");
    options.logprobs = match logprobs.value {
        Value::Bool(wanted) => wanted.then_some(1),
        _ => logprobs.within(0..=limits::TOP_LOGPROBS)?.or(options.logprobs),
    };
    options.echo = body.get("echo").or(false)?;
    let encoder = CompletionEncoder {
        envelope: Envelope::new(body, model, "cmpl-", "text_completion")?,
        extras: Extras::of(options),
        tokenizer: model.tokenizer.clone(),
        echo: options.echo,
        logprobs: options.logprobs.is_some(),
        cursors: vec![Cursor::default(); prompt_count * options.choices],
    };
    Ok((request, Box::new(encoder)))
}

/// How far a choice has been encoded.
#[derive(Clone, Default)]
struct Cursor {
    has_begun: bool,
    decoder: StreamDecoder,
    /// In characters, from the start of the prompt.
    offset: usize,
}

struct CompletionEncoder {
    envelope: Envelope,
    extras: Extras,
    tokenizer: Arc<Tokenizer>,
    echo: bool,
    logprobs: bool,
    cursors: Vec<Cursor>,
}

impl CompletionEncoder {
    fn encode(&self, choice: &Choice, mut text: String, tokens: &[Token], cursor: &mut Cursor) -> Value {
        let mut echoed: &[Token] = &[];
        let mut offsets = Vec::new();
        if !std::mem::replace(&mut cursor.has_begun, true) && (self.echo || self.logprobs) {
            let (prompt, prompt_offsets) = self.spell(&choice.prompt);
            cursor.offset = prompt.chars().count();
            if self.echo {
                text.insert_str(0, &prompt);
                (echoed, offsets) = (&choice.scored_prompt, prompt_offsets);
            }
        }
        let logprobs = self.logprobs.then(|| {
            for token in tokens {
                offsets.push(cursor.offset);
                if !self.tokenizer.is_control(token.id) {
                    cursor.offset += cursor.decoder.push(self.tokenizer.piece(token.id)).chars().count();
                }
            }
            let piece = |id| String::from_utf8_lossy(self.tokenizer.piece(id)).into_owned();
            let top = |token: &Token| {
                let mut top = Map::new();
                for &(id, logprob) in token.alternatives.iter().chain([&(token.id, token.logprob?)]) {
                    top.entry(piece(id)).or_insert(finite(logprob).into());
                }
                Some(top)
            };
            let all = || echoed.iter().chain(tokens);
            json!({
                "tokens": all().map(|token| piece(token.id)).collect::<Value>(),
                "token_logprobs": all().map(|token| token.logprob.map(finite)).collect::<Value>(),
                "top_logprobs": all().map(top).collect::<Value>(),
                "text_offset": offsets,
                "content": probabilities(tokens, &self.tokenizer),
            })
        });
        json!({"index": choice.index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason(choice)})
    }

    /// The prompt as the client wrote it, with no BOS, and the offset of each token in that.
    fn spell(&self, prompt: &[u32]) -> (String, Vec<usize>) {
        let hidden =
            usize::from(self.tokenizer.adds_bos() && prompt.first().copied() == self.tokenizer.bos());
        let text = self.tokenizer.decode(&prompt[hidden..]);
        let (mut decoder, mut length, mut offsets) = (StreamDecoder::new(), 0, vec![0; hidden]);
        for &id in &prompt[hidden..] {
            offsets.push(length);
            length += decoder.push(self.tokenizer.piece(id)).chars().count();
        }
        // Decoding drops the space that some tokenizers put in front.
        let dropped = length.saturating_sub(text.chars().count());
        (text, offsets.into_iter().map(|offset| offset.saturating_sub(dropped)).collect())
    }
}

impl Encoder for CompletionEncoder {
    fn whole(&self, choices: &[Choice]) -> Value {
        let encode =
            |choice: &Choice| self.encode(choice, choice.text(), &choice.tokens, &mut Cursor::default());
        self.envelope.whole(choices.iter().map(encode).collect(), choices)
    }

    fn step(&mut self, step: &Step<'_>, events: &mut Events) {
        let choice = step.choice;
        let has_logprobs = self.logprobs && !step.tokens.is_empty();
        let entry = if self.extras.has_progress(step) {
            json!({"index": choice.index, "text": "", "logprobs": null, "finish_reason": null})
        } else if !step.deltas.is_empty() || has_logprobs || choice.stop.is_some() {
            let mut cursor = std::mem::take(&mut self.cursors[choice.index]);
            let entry = self.encode(choice, step.text(), step.tokens, &mut cursor);
            self.cursors[choice.index] = cursor;
            entry
        } else {
            return;
        };
        events.data(&self.extras.add_to(self.envelope.chunk(entry), step));
    }

    fn close(&mut self, choices: &[Choice], events: &mut Events) {
        self.envelope.close(choices, events);
    }
}
