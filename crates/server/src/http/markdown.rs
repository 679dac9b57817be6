//! Renders Markdown for the chat page. The route is private to the page, and may change with it.
//!
//! One thread of its own does the work. A few bytes of code can take seconds to highlight, which
//! must not hold up the helper threads, and a regex keeps a cache for each thread that uses it.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use axum::response::Response;
use guanaco_markdown::{Grammars, Rendered, Renderer};
use guanaco_runtime::STACK_BYTES;
use guanaco_runtime::budget::{Budget, Lease};
use serde_json::Value;
use tokio::sync::{OnceCell, oneshot};

use super::wire::leased_response;
use crate::error::{ApiError, Kind, Result};
use crate::{cost, limits};

/// Then their share of the memory budget is given back, until code comes again.
const KEEP_GRAMMARS: Duration = Duration::from_secs(60);
const MAX_GRAMMAR_BYTES: usize = 256 << 20;

/// The thread starts with the first request.
#[derive(Default)]
pub struct MarkdownWorker(OnceCell<mpsc::Sender<Job>>);

struct Job {
    texts: Vec<String>,
    lease: Lease,
    reply: oneshot::Sender<Result<Response>>,
}

impl MarkdownWorker {
    /// Takes `{"texts": [...]}`, and answers with a list that has the blocks of each.
    pub async fn render(
        &self,
        mut body: Value,
        lease: Lease,
        budget: &Arc<Budget>,
    ) -> Result<Response> {
        let texts: Vec<String> =
            serde_json::from_value(body.get_mut("texts").map_or(Value::Null, Value::take))
                .map_err(|_| ApiError::invalid("texts", "must be a list of strings"))?;
        if size(&texts) > limits::MARKDOWN_BYTES {
            let problem = format!("is over the limit of {} KiB", limits::MARKDOWN_BYTES >> 10);
            return Err(ApiError::new(Kind::TooLarge, problem).about("texts"));
        }
        let jobs = self
            .0
            .get_or_try_init(async || spawn(budget.clone()))
            .await
            .map_err(|error| {
                ApiError::new(
                    Kind::Unavailable,
                    format_args!("cannot start a thread: {error}"),
                )
            })?;
        let (reply, response) = oneshot::channel();
        let _ = jobs.send(Job {
            texts,
            lease,
            reply,
        });
        response
            .await
            .map_err(|_| ApiError::new(Kind::Internal, "rendering Markdown failed"))?
    }
}

/// An empty text takes work too.
fn size(texts: &[String]) -> usize {
    texts.iter().map(|text| text.len() + 1).sum()
}

fn spawn(budget: Arc<Budget>) -> io::Result<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel();
    thread::Builder::new()
        .name("markdown".into())
        .stack_size(STACK_BYTES)
        .spawn(move || {
            while let Ok(first) = jobs.recv() {
                let end = Instant::now() + KEEP_GRAMMARS;
                let time_left = || end.checked_duration_since(Instant::now());
                let later = iter::from_fn(|| jobs.recv_timeout(time_left()?).ok());
                let round = || run(iter::once(first).chain(later), &budget);
                // A panic fails one request, by dropping its sender.
                let _ = catch_unwind(AssertUnwindSafe(round));
            }
        })?;
    Ok(sender)
}

/// Loads the grammars when a job first needs them. Code stays plain while the budget has no room.
fn run(jobs: impl Iterator<Item = Job>, budget: &Arc<Budget>) {
    let has_fence = |text: &String| text.contains("```") || text.contains("~~~");
    let mut loaded = None;
    for job in jobs.filter(|job| !job.reply.is_closed()) {
        let result = job.lease.add(size(&job.texts) * cost::MARKDOWN_BYTE);
        if result.is_ok() && loaded.is_none() && job.texts.iter().any(has_fence) {
            loaded = load_grammars(budget);
        }
        let response = result
            .map_err(ApiError::from)
            .and_then(|()| respond(&job.texts, Renderer::new(loaded.as_mut()), job.lease));
        let _ = job.reply.send(response);
    }
}

/// Their share grows with their use, to a quarter of the budget at most: requests matter more than
/// colours.
fn load_grammars(budget: &Arc<Budget>) -> Option<Grammars> {
    let (lease, limit) = (
        budget.lease(0).ok()?,
        MAX_GRAMMAR_BYTES.min(budget.limit() / 4),
    );
    Some(Grammars::load(move |bytes| {
        bytes <= limit && (bytes <= lease.bytes() || lease.add(bytes - lease.bytes()).is_ok())
    }))
}

fn respond(texts: &[String], mut renderer: Renderer<'_>, lease: Lease) -> Result<Response> {
    let mut json = String::from("[");
    for (index, text) in texts.iter().enumerate() {
        let Rendered {
            blocks,
            finished_blocks,
            finished_bytes,
        } = renderer.render(text);
        // Links repeat their reference, so the size of a text does not bound that of its blocks.
        // A growing string has room for twice its length.
        lease.add(2 * blocks.len())?;
        // JavaScript indexes strings in UTF-16.
        let length = text[..finished_bytes].encode_utf16().count();
        let comma = if index == 0 { "" } else { "," };
        let _ = write!(
            json,
            r#"{comma}{{"blocks":{blocks},"finished_blocks":{finished_blocks},"finished_length":{length}}}"#
        );
    }
    leased_response(json + "]", lease)
}
