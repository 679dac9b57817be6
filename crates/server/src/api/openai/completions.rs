//! `/v1/completions`.

use std::sync::Arc;

use guanaco_runtime::ModelInfo;
use guanaco_tokenizer::{StreamDecoder, Tokenizer};
use serde_json::{Map, Value, json};

use super::{Envelope, finish_reason};
use crate::api::extras::{Extras, finite, probabilities_text};
use crate::api::native::infill::{FimTokens, NO_FIM_TOKENS};
use crate::api::raw_json::{fill, list, placeholder};
use crate::api::{Encoder, SseBuffer};
use crate::error::Result;
use crate::field::Field;
use crate::generation::{Choice, ChoiceUpdate, Input, Request, Token, check_text, read_prompts};
use crate::limits;

pub fn read(body: &Field<'_>, model: &ModelInfo) -> Result<(Request, Box<dyn Encoder>)> {
    let prompts = prompts(body, model)?;
    let prompt_count = prompts.len();
    let mut request = Request::continuing(prompts, body, model)?;
    let options = &mut request.options;
    let logprobs = body.get("logprobs");
    options.generation.logprobs = match logprobs.value {
        Value::Bool(wanted) => wanted.then_some(1),
        _ => logprobs
            .within(0..=limits::TOP_LOGPROBS)?
            .or(options.generation.logprobs),
    };
    let echo = body.get("echo").or(false)?;
    let (returned, logprobs) = (
        options.generation.choices,
        options.generation.logprobs.is_some(),
    );
    options.generation.echo = echo && logprobs;
    if let (true, Input::Prompts(prompts, ..)) = (echo, &request.input) {
        check_text(
            prompts.iter().flatten(),
            returned,
            &body.get("prompt"),
            model,
        )?;
    }
    let best_of = body.get("best_of");
    if let Some(count) = best_of
        .within(0..=limits::CHOICES_PER_PROMPT)?
        .filter(|&count| count > returned)
    {
        if options.generation.stream {
            return Err(best_of.error(
                "cannot be above `n` in a stream, since the best is known only at the end",
            ));
        }
        (options.generation.choices, options.generation.logprobs) =
            (count, options.generation.logprobs.or(Some(0)));
        options.choices_field = "best_of";
    }
    let encoder = CompletionEncoder {
        envelope: Envelope::new(body, model, "cmpl-", "text_completion")?,
        extras: Extras::of(options),
        tokenizer: model.tokenizer.clone(),
        echo,
        logprobs,
        generated: options.generation.choices,
        returned,
        cursors: vec![Cursor::default(); prompt_count * options.generation.choices],
    };
    Ok((request, Box::new(encoder)))
}

/// With a suffix, each prompt is the prefix for fill-in-the-middle.
fn prompts(body: &Field<'_>, model: &ModelInfo) -> Result<Vec<Vec<u32>>> {
    let (prompt, suffix) = (body.get("prompt"), body.get("suffix"));
    if suffix.or("")?.is_empty() {
        return read_prompts(&prompt, model, limits::CHOICES);
    }
    let markers = FimTokens::of(model)
        .ok_or_else(|| suffix.error(format_args!("is not supported: {NO_FIM_TOKENS}")))?;
    body.get("echo")
        .refuse("the prompt is not continued when there is a `suffix`")?;
    let is_list = prompt
        .value
        .as_array()
        .is_some_and(|items| !items.is_empty() && !items.iter().any(Value::is_number));
    let prefixes = if is_list {
        prompt.one_or_many(limits::CHOICES)?
    } else {
        vec![prompt]
    };
    prefixes
        .into_iter()
        .map(|prefix| markers.prompt(prefix, &suffix, model))
        .collect()
}

/// How far a choice has been encoded.
#[derive(Clone, Default)]
struct Cursor {
    has_started: bool,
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
    /// How many choices each prompt has, and how many of them are the best.
    generated: usize,
    returned: usize,
    cursors: Vec<Cursor>,
}

impl CompletionEncoder {
    /// Has a placeholder for any log-probabilities.
    fn entry(&self, index: usize, choice: &Choice, mut text: String, is_first: bool) -> Value {
        if is_first && self.echo {
            text.insert_str(0, &self.echo_text(&choice.prompt).0);
        }
        json!({"index": index, "text": text, "logprobs": self.logprobs.then(placeholder), "finish_reason": finish_reason(choice)})
    }

    fn logprobs(
        &self,
        choice: &Choice,
        tokens: &[Token],
        is_first: bool,
        cursor: &mut Cursor,
    ) -> String {
        let (mut echoed, mut offsets): (&[Token], _) = (&[], Vec::new());
        if is_first {
            let (prompt, prompt_offsets) = self.echo_text(&choice.prompt);
            cursor.offset = prompt.chars().count();
            if self.echo {
                (echoed, offsets) = (&choice.scored_prompt, prompt_offsets);
            }
        }
        for token in tokens {
            offsets.push(cursor.offset);
            if !self.tokenizer.is_control(token.id) {
                cursor.offset += cursor
                    .decoder
                    .push(self.tokenizer.piece(token.id))
                    .chars()
                    .count();
            }
        }
        let piece = |id| String::from_utf8_lossy(self.tokenizer.piece(id)).into_owned();
        let top = |token: &Token| {
            let mut top = Map::new();
            for &(id, logprob) in token
                .alternatives
                .iter()
                .chain([&(token.id, token.logprob?)])
            {
                top.entry(piece(id)).or_insert(finite(logprob).into());
            }
            Some(top)
        };
        let column = |entry: &dyn Fn(&Token) -> Value| list(echoed.iter().chain(tokens).map(entry));
        let columns = [
            ("tokens", column(&|token| piece(token.id).into())),
            (
                "token_logprobs",
                column(&|token| token.logprob.map(finite).into()),
            ),
            ("top_logprobs", column(&|token| top(token).into())),
            ("text_offset", list(offsets)),
            ("content", probabilities_text(tokens, &self.tokenizer)),
        ];
        fill(
            &columns
                .iter()
                .map(|&(name, _)| (name, placeholder()))
                .collect(),
            columns.map(|(_, text)| text),
        )
    }

    /// For each prompt, all of its choices, or else those with the highest log-probability per
    /// token.
    fn returned<'a>(&self, choices: &'a [Choice]) -> Vec<&'a Choice> {
        let mean = |choice: &Choice| {
            let logprobs = choice.tokens.iter().filter_map(|token| token.logprob);
            logprobs.map(f64::from).sum::<f64>() / choice.tokens.len().max(1) as f64
        };
        let best = |group: &'a [Choice]| {
            let mut ranked = Vec::from_iter(group);
            if self.returned < self.generated {
                ranked.sort_by(|first, second| mean(second).total_cmp(&mean(first)));
            }
            ranked.into_iter().take(self.returned)
        };
        choices.chunks(self.generated).flat_map(best).collect()
    }

    /// The prompt as the client wrote it, with no BOS, and the offset of each token in that.
    fn echo_text(&self, prompt: &[u32]) -> (String, Vec<usize>) {
        let hidden = usize::from(
            self.tokenizer.adds_bos() && prompt.first().copied() == self.tokenizer.bos(),
        );
        let text = self.tokenizer.decode(&prompt[hidden..]);
        let (mut decoder, mut length, mut offsets) = (StreamDecoder::new(), 0, vec![0; hidden]);
        for &id in &prompt[hidden..] {
            offsets.push(length);
            length += decoder.push(self.tokenizer.piece(id)).chars().count();
        }
        // Decoding drops the space that some tokenizers put in front.
        let dropped = length.saturating_sub(text.chars().count());
        (
            text,
            offsets
                .into_iter()
                .map(|offset| offset.saturating_sub(dropped))
                .collect(),
        )
    }
}

impl Encoder for CompletionEncoder {
    fn response(&self, choices: &[Choice]) -> Value {
        let entry =
            |(index, choice): (usize, &Choice)| self.entry(index, choice, choice.text(), true);
        self.envelope.response(
            self.returned(choices)
                .into_iter()
                .enumerate()
                .map(entry)
                .collect(),
            choices,
        )
    }

    fn body(&self, choices: &[Choice]) -> String {
        let logprobs =
            |choice: &Choice| self.logprobs(choice, &choice.tokens, true, &mut Cursor::default());
        fill(
            &self.response(choices),
            self.returned(choices).into_iter().map(logprobs),
        )
    }

    fn update(&mut self, update: &ChoiceUpdate<'_>, events: &mut SseBuffer) {
        let choice = update.choice;
        let has_logprobs = self.logprobs && !update.tokens.is_empty();
        let (entry, logprobs) = if self.extras.has_progress(update) {
            (
                json!({"index": choice.index, "text": "", "logprobs": null, "finish_reason": null}),
                None,
            )
        } else if !update.deltas.is_empty() || has_logprobs || choice.stop.is_some() {
            let mut cursor = std::mem::take(&mut self.cursors[choice.index]);
            let is_first = !std::mem::replace(&mut cursor.has_started, true);
            let logprobs = self
                .logprobs
                .then(|| self.logprobs(choice, update.tokens, is_first, &mut cursor));
            self.cursors[choice.index] = cursor;
            (
                self.entry(choice.index, choice, update.text(), is_first),
                logprobs,
            )
        } else {
            return;
        };
        events.data(&fill(
            &self.extras.add_to(self.envelope.chunk(entry), update),
            logprobs,
        ));
    }

    fn finish(&mut self, choices: &[Choice], events: &mut SseBuffer) {
        self.envelope.finish(choices, events);
    }
}
