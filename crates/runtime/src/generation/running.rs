//! Follows a request's tasks, and parses their events into its choices.

use std::sync::Arc;

use guanaco_chat::ReplyEvent;
use guanaco_engine::{Ending, Finish, Logprobs, ReplyReader, Summary, TextEvent, TextRequest};

use super::output::{Choice, ChoiceUpdate, Stop, Token, Usage};
use crate::error::Result;
use crate::worker::{EventReceiver, ReplyMeter, Task, TaskEvent, WorkerHandle};

/// A request's tasks, and the empty choices that their events will fill.
pub(super) struct Submission {
    tasks: Vec<Task>,
    pub choices: Vec<Choice>,
    reader: Option<ReplyReader>,
    post_sampling: bool,
    meter: ReplyMeter,
}

impl Submission {
    /// Makes `per_prompt` copies of `shared` for each of the `prompts`.
    pub fn new(
        shared: TextRequest,
        prompts: Vec<Vec<u32>>,
        per_prompt: usize,
        meter: ReplyMeter,
    ) -> Self {
        let (mut tasks, mut choices) = (Vec::new(), Vec::new());
        for prompt in prompts {
            let request = TextRequest {
                prompt,
                ..shared.clone()
            };
            let prompt: Arc<[u32]> = request.prompt.as_slice().into();
            for place in 0..per_prompt {
                let first_token = request.prompt_logprobs.map(|_| Token::new(prompt[0], None));
                choices.push(Choice {
                    index: tasks.len(),
                    is_first_of_prompt: place == 0,
                    prompt: prompt.clone(),
                    scored_prompt: first_token.into_iter().collect(),
                    usage: Usage {
                        prompt: prompt.len(),
                        ..Usage::default()
                    },
                    ..Choice::default()
                });
                tasks.push(Task::Generate(Box::new(request.choice(place))));
            }
        }
        Self {
            tasks,
            choices,
            reader: shared.reader,
            post_sampling: shared.post_sampling,
            meter,
        }
    }

    pub async fn submit(self, worker: &WorkerHandle) -> Result<Generation> {
        let Self {
            tasks,
            choices,
            reader,
            post_sampling,
            meter,
        } = self;
        Ok(Generation {
            events: worker.submit(tasks, Some(meter)).await?,
            readers: vec![reader; choices.len()],
            unfinished: choices.len(),
            choices,
            post_sampling,
        })
    }
}

/// A request in progress. Dropping it cancels the request.
pub struct Generation {
    events: EventReceiver,
    choices: Vec<Choice>,
    readers: Vec<Option<ReplyReader>>,
    post_sampling: bool,
    unfinished: usize,
}

impl Generation {
    pub fn choices(&self) -> &[Choice] {
        &self.choices
    }

    /// Cancels whatever is unfinished.
    pub fn into_choices(self) -> Vec<Choice> {
        self.choices
    }

    pub async fn finish(mut self) -> Result<Vec<Choice>> {
        while self.next().await?.is_some() {}
        Ok(self.choices)
    }

    /// `None` once every choice has ended. Nothing is lost if the wait is given up.
    pub async fn next(&mut self) -> Result<Option<ChoiceUpdate<'_>>> {
        if self.unfinished == 0 {
            return Ok(None);
        }
        let TaskEvent {
            index,
            event,
            so_far,
        } = self.events.next().await?;
        let (choice, reader) = (&mut self.choices[index], &mut self.readers[index]);
        if let Some(summary) = &so_far {
            choice.usage.set_times(summary);
        }
        let (mut events, mut token, mut progress) = (Vec::new(), None, None);
        match event {
            TextEvent::Started {
                cached_tokens,
                slot,
            } => {
                (choice.usage.cached, choice.slot, progress) =
                    (cached_tokens, slot, Some(cached_tokens));
            }
            TextEvent::Progress { position } => progress = Some(position),
            TextEvent::PromptToken { id, logprobs } => {
                choice.scored_prompt.push(Token::new(id, Some(logprobs)))
            }
            TextEvent::Token { id, text, logprobs } => {
                let was_reasoning = reader.as_ref().is_some_and(ReplyReader::is_reasoning);
                events = parse(reader, text);
                let is_reasoning = reader.as_ref().is_some_and(ReplyReader::is_reasoning);
                choice.usage.reasoning += usize::from(was_reasoning || is_reasoning);
                choice.usage.generated += 1;
                token = Some(Token::new(id, logprobs));
            }
            TextEvent::Tail(text) => events = parse(reader, text),
            TextEvent::Embedding(_) => {}
            TextEvent::Ended(result) => {
                events = reader.as_mut().map(ReplyReader::finish).unwrap_or_default();
                token = choice.end(result?);
                self.unfinished -= 1;
            }
        }
        let deltas: Vec<_> = events.into_iter().map(|event| choice.add(event)).collect();
        let known = choice.tokens.len();
        let part = deltas.last().map(|delta| delta.index);
        choice.tokens.extend(token.map(|token| Token {
            part,
            is_post_sampling: self.post_sampling,
            ..token
        }));
        Ok(Some(ChoiceUpdate {
            choice,
            deltas,
            tokens: &choice.tokens[known..],
            progress,
        }))
    }
}

fn parse(reader: &mut Option<ReplyReader>, text: String) -> Vec<ReplyEvent> {
    match reader {
        _ if text.is_empty() => Vec::new(),
        Some(reader) => reader.push(&text),
        None => vec![ReplyEvent::Content(text)],
    }
}

impl Token {
    fn new(id: u32, logprobs: Option<Logprobs>) -> Self {
        let (logprob, top) = logprobs
            .map(|logprobs| (logprobs.logprob, logprobs.top))
            .unzip();
        Self {
            id,
            logprob,
            alternatives: top.unwrap_or_default(),
            is_post_sampling: false,
            part: None,
        }
    }
}

impl Usage {
    fn set_times(&mut self, summary: &Summary) {
        (self.prompt_time, self.generation_time) = (summary.prompt_time, summary.generation_time);
        (self.drafted, self.drafts_accepted) = (summary.drafted_tokens, summary.accepted_tokens);
    }
}

impl Choice {
    /// Returns the end token, if that is what ended it.
    fn end(
        &mut self,
        Ending {
            summary,
            stop_string,
            end_logprobs,
        }: Ending,
    ) -> Option<Token> {
        self.usage.set_times(&summary);
        self.usage.generated = summary.generated_tokens;
        self.stop = Some(match (summary.finish, stop_string) {
            (_, Some(word)) => Stop::Word(word),
            (Finish::MaxTokens | Finish::LineLimit, _) => Stop::MaxTokens,
            (Finish::ContextFull, _) => Stop::ContextFull,
            _ => Stop::EndOfTurn,
        });
        if let Finish::EndToken(id) = summary.finish {
            Some(Token::new(id, end_logprobs))
        } else {
            None
        }
    }
}
