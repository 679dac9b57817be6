//! `/completion`.

use std::sync::Arc;

use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::generation_settings;
use crate::api::reports::{Extras, probabilities, timings};
use crate::api::{Encoder, Events, merged};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Choice, Request, Step, Stop, Token, read_prompts};
use crate::limits;
use crate::model::Model;

pub fn read(body: &Field<'_>, model: &Model) -> Result<(Request, Box<dyn Encoder>)> {
    continuing(read_prompts(&body.get("prompt"), model, limits::CHOICES)?, body, model)
}

pub fn continuing(
    prompts: Vec<Vec<u32>>,
    body: &Field<'_>,
    model: &Model,
) -> Result<(Request, Box<dyn Encoder>)> {
    let mut request = Request::continuing(prompts, body, model)?;
    let options = &mut request.options;
    // In this API a temperature below zero is greedy too.
    options.sampling.temperature = options.sampling.temperature.max(0.0);
    let encoder = NativeEncoder {
        model: model.name().into(),
        settings: generation_settings(options),
        extras: Extras::of(options),
        tokenizer: model.tokenizer.clone(),
        has_logprobs: options.logprobs.is_some(),
        returns_tokens: body.get("return_tokens").or(false)?,
        fields: body.get("response_fields").short_texts()?,
    };
    Ok((request, Box::new(encoder)))
}

struct NativeEncoder {
    model: String,
    settings: Value,
    extras: Extras,
    tokenizer: Arc<Tokenizer>,
    has_logprobs: bool,
    returns_tokens: bool,
    /// Paths such as `timings/prompt_n`. If there are any, a result has only these.
    fields: Vec<String>,
}

impl NativeEncoder {
    fn piece(&self, choice: &Choice, content: &str, tokens: &[Token]) -> Value {
        let mut piece = json!({
            "index": choice.index,
            "content": content,
            "tokens": tokens.iter().map(|token| token.id).collect::<Value>(),
            "stop": false,
            "id_slot": choice.slot.map_or(Value::from(-1), Value::from),
            "tokens_predicted": choice.usage.generated,
            "tokens_evaluated": choice.usage.prompt,
        });
        if self.has_logprobs && !tokens.is_empty() {
            piece["completion_probabilities"] = probabilities(tokens, &self.tokenizer);
        }
        piece
    }

    fn result(&self, choice: &Choice, piece: Value) -> Value {
        let (stop_type, word) = match &choice.stop {
            Some(Stop::Word(word)) => ("word", word.as_str()),
            _ if choice.is_cut_short() => ("limit", ""),
            _ => ("eos", ""),
        };
        let usage = &choice.usage;
        let ending = json!({
            "stop": true,
            "stop_type": stop_type,
            "stopping_word": word,
            "truncated": choice.stop == Some(Stop::ContextFull),
            "has_new_line": choice.text().contains('\n'),
            // As in llama.cpp, all that the slot now holds. What was reused is `timings.cache_n`.
            "tokens_cached": usage.prompt + usage.generated.saturating_sub(1),
            "model": self.model,
            "prompt": self.tokenizer.decode(&choice.prompt),
            "generation_settings": self.settings,
            "timings": timings(usage),
        });
        let result = merged(piece, ending);
        if self.fields.is_empty() {
            return result;
        }
        let pick = |path: &String| Some((path.clone(), result.pointer(&format!("/{path}"))?.clone()));
        Value::Object(self.fields.iter().filter_map(pick).collect())
    }
}

impl Encoder for NativeEncoder {
    fn whole(&self, choices: &[Choice]) -> Value {
        let encode = |choice: &Choice| {
            let mut piece = self.piece(choice, &choice.text(), &choice.tokens);
            if !self.returns_tokens {
                piece["tokens"] = json!([]);
            }
            self.result(choice, piece)
        };
        match choices {
            [only] => encode(only),
            _ => choices.iter().map(encode).collect(),
        }
    }

    fn step(&mut self, step: &Step<'_>, events: &mut Events) {
        let choice = step.choice;
        if !step.deltas.is_empty() || !step.tokens.is_empty() || self.extras.has_progress(step) {
            events.data(&self.extras.add_to(self.piece(choice, &step.text(), step.tokens), step));
        }
        if choice.stop.is_some() {
            events.data(&self.result(choice, self.piece(choice, "", &[])));
        }
    }
}
