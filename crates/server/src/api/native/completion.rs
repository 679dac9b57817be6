//! `/completion`.

use std::iter::once_with;
use std::sync::Arc;

use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::Tokenizer;
use serde_json::{Value, json};

use super::generation_settings;
use crate::api::extras::{Extras, probabilities_text, timings};
use crate::api::raw_json::{fill, placeholder};
use crate::api::{Encoder, SseBuffer, merged};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{
    Choice, ChoiceUpdate, Input, Request, Stop, Token, check_text, read_prompts,
};
use crate::limits;

/// A longer setting, such as a grammar or a list of biases, is not repeated for each choice.
const REPEATED_BYTES: usize = 4096;

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Box<dyn Encoder>)> {
    continuing(
        read_prompts(&body.get("prompt"), model, limits::CHOICES)?,
        body,
        model,
    )
}

pub fn continuing(
    prompts: Vec<Vec<u32>>,
    body: &Field<'_>,
    model: &ModelInfo,
) -> Result<(Request, Box<dyn Encoder>)> {
    let mut request = Request::continuing(prompts, body, model)?;
    let options = &mut request.options;
    // In this API a temperature below zero is greedy too.
    options.generation.sampling.temperature = options.generation.sampling.temperature.max(0.0);
    // As in llama.cpp, this is another name for `n_probs`. OpenAI's clients send it as true or
    // false.
    let logprobs = body.get("logprobs");
    if !body.get("n_probs").is_present() {
        options.generation.logprobs = match logprobs.value {
            Value::Bool(wanted) => wanted.then_some(1),
            _ => logprobs
                .within(0..=limits::TOP_LOGPROBS)?
                .filter(|&count| count > 0),
        };
    }
    if let Input::Prompts(prompts, ..) = &request.input {
        check_text(
            prompts.iter().flatten(),
            options.generation.choices,
            &body.get("prompt"),
            model,
        )?;
    }
    let mut settings = generation_settings(options);
    settings["grammar"] = body.get("grammar").or("")?.into();
    let entries = settings.as_object().into_iter().flatten();
    let short = entries.filter(|(_, value)| value.to_string().len() <= REPEATED_BYTES);
    let short_settings = short
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let encoder = NativeEncoder {
        model: model.name().into(),
        settings,
        short_settings,
        extras: Extras::of(options),
        tokenizer: model.tokenizer.clone(),
        has_logprobs: options.generation.logprobs.is_some(),
        returns_tokens: body.get("return_tokens").or(false)?,
        fields: body.get("response_fields").short_texts()?,
    };
    Ok((request, Box::new(encoder)))
}

struct NativeEncoder {
    model: String,
    settings: Value,
    /// For the results of all choices but the first.
    short_settings: Value,
    extras: Extras,
    tokenizer: Arc<Tokenizer>,
    has_logprobs: bool,
    returns_tokens: bool,
    /// Paths such as `timings/prompt_n`. If there are any, a result has only these.
    fields: Vec<String>,
}

impl NativeEncoder {
    /// Has a placeholder for any probabilities.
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
            piece["completion_probabilities"] = placeholder();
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
            "generation_settings": if choice.index == 0 { &self.settings } else { &self.short_settings },
            "timings": timings(usage),
        });
        let result = merged(piece, ending);
        if self.fields.is_empty() {
            return result;
        }
        let pick =
            |path: &String| Some((path.clone(), result.pointer(&format!("/{path}"))?.clone()));
        Value::Object(self.fields.iter().filter_map(pick).collect())
    }
}

impl Encoder for NativeEncoder {
    fn response(&self, choices: &[Choice]) -> Value {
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

    fn body(&self, choices: &[Choice]) -> String {
        let scored = choices.iter().filter(|choice| !choice.tokens.is_empty());
        fill(
            &self.response(choices),
            scored.map(|choice| probabilities_text(&choice.tokens, &self.tokenizer)),
        )
    }

    fn update(&mut self, update: &ChoiceUpdate<'_>, events: &mut SseBuffer) {
        let choice = update.choice;
        if !update.deltas.is_empty()
            || !update.tokens.is_empty()
            || self.extras.has_progress(update)
        {
            let piece = self
                .extras
                .add_to(self.piece(choice, &update.text(), update.tokens), update);
            events.data(&fill(
                &piece,
                once_with(|| probabilities_text(update.tokens, &self.tokenizer)),
            ));
        }
        if choice.stop.is_some() {
            events.data(&self.result(choice, self.piece(choice, "", &[])));
        }
    }
}
