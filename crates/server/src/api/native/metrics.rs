//! `/metrics`, in Prometheus's text format and under llama.cpp's names.

use std::fmt::Write;

use crate::api::reports::ratio;
use crate::worker::Status;

pub fn render(status: &Status) -> String {
    let totals = &status.totals;
    let (read, reading) = (totals.prompt_tokens as f64, totals.prompt_time.as_secs_f64());
    let (generated, generating) = (totals.generated_tokens as f64, totals.generation_time.as_secs_f64());
    let counters = [
        ("prompt_tokens_total", "Tokens of prompts that were read", read),
        (
            "prompt_tokens_cached_total",
            "Tokens of prompts that came from the cache",
            totals.cached_tokens as f64,
        ),
        ("prompt_seconds_total", "Time spent on prompts, summed over requests", reading),
        ("tokens_predicted_total", "Tokens generated", generated),
        ("tokens_predicted_seconds_total", "Time spent generating, summed over requests", generating),
        ("n_decode_total", "Steps of the model", totals.steps as f64),
        ("n_tokens_max", "The longest sequence so far", totals.longest_sequence as f64),
        ("spec_decode_num_draft_tokens_total", "Tokens drafted", totals.drafted as f64),
        (
            "spec_decode_num_accepted_tokens_total",
            "Drafted tokens that were right",
            totals.drafts_accepted as f64,
        ),
    ];
    let busy = ratio(totals.busy_slots as f64, totals.steps as f64);
    let gauges = [
        ("prompt_tokens_seconds", "Tokens of a prompt read in a second, on average", ratio(read, reading)),
        (
            "predicted_tokens_seconds",
            "Tokens of a reply made in a second, on average",
            ratio(generated, generating),
        ),
        ("requests_processing", "Sequences that have a slot", status.processing() as f64),
        ("requests_deferred", "Sequences that wait for a slot", status.waiting as f64),
        ("n_busy_slots_per_decode", "Busy slots in a step, on average", busy),
    ];
    let mut text = String::new();
    for (kind, metrics) in [("counter", &counters[..]), ("gauge", &gauges[..])] {
        for (name, help, value) in metrics {
            let name = format!("llamacpp:{name}");
            let _ = write!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {value}\n");
        }
    }
    text
}
