//! `/metrics`, in Prometheus's text format: llama.cpp's names, and those of vLLM's that routers look for.

use std::fmt::Write;

use guanaco_engine::PAGE_TOKENS;
use guanaco_runtime::{BUCKET_BOUNDS, Histogram, Status};

use crate::api::reports::ratio;

enum Reading<'a> {
    Counter(f64),
    Gauge(f64),
    /// A gauge of 1 whose labels are the news.
    Info(String),
    Histogram(&'a Histogram),
}

/// Name, help and value.
type Metric<'a> = (&'static str, &'static str, Reading<'a>);

/// llama.cpp's metrics have no label, unless `are_many` says that one is needed.
pub fn render(models: &[(&str, Status)], are_many: bool) -> String {
    let tables: Vec<_> = models.iter().map(|(_, status)| metrics(status)).collect();
    let mut text = String::new();
    for (row, (name, help, reading)) in tables.first().into_iter().flatten().enumerate() {
        let kind = match reading {
            Reading::Counter(_) => "counter",
            Reading::Gauge(_) | Reading::Info(_) => "gauge",
            Reading::Histogram(_) => "histogram",
        };
        let _ = write!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n");
        for ((model, _), table) in models.iter().zip(&tables) {
            let model = model.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let label = format!("model_name=\"{model}\"");
            let _ = match &table[row].2 {
                Reading::Counter(value) | Reading::Gauge(value) if are_many || name.starts_with("vllm:") => {
                    writeln!(text, "{name}{{{label}}} {value}")
                }
                Reading::Counter(value) | Reading::Gauge(value) => writeln!(text, "{name} {value}"),
                Reading::Info(labels) => writeln!(text, "{name}{{{label},{labels}}} 1"),
                Reading::Histogram(histogram) => write_histogram(&mut text, name, &label, histogram),
            };
        }
    }
    text
}

fn write_histogram(text: &mut String, name: &str, label: &str, histogram: &Histogram) -> std::fmt::Result {
    let Histogram { buckets, count, sum } = histogram;
    for (bound, bucket) in BUCKET_BOUNDS.iter().zip(buckets) {
        writeln!(text, "{name}_bucket{{{label},le=\"{bound:?}\"}} {bucket}")?;
    }
    writeln!(text, "{name}_bucket{{{label},le=\"+Inf\"}} {count}")?;
    writeln!(text, "{name}_sum{{{label}}} {}\n{name}_count{{{label}}} {count}", sum.as_secs_f64())
}

#[rustfmt::skip]
fn metrics(status: &Status) -> Vec<Metric<'_>> {
    use Reading::{Counter, Gauge, Histogram, Info};
    let Status { totals, latencies, occupancy, .. } = status;
    let (read, reading) = (totals.prompt_tokens as f64, totals.prompt_time.as_secs_f64());
    let (generated, generating) = (totals.generated_tokens as f64, totals.generation_time.as_secs_f64());
    let (counter, gauge) = (|count: usize| Counter(count as f64), |count: usize| Gauge(count as f64));
    let busy = ratio(totals.busy_slots as f64, totals.steps as f64);
    let pages = format!("block_size=\"{PAGE_TOKENS}\",num_gpu_blocks=\"{}\"", occupancy.pages);
    vec![
        ("llamacpp:prompt_tokens_total", "Tokens of prompts that were read", Counter(read)),
        ("llamacpp:prompt_tokens_cached_total", "Tokens of prompts that came from the cache", counter(totals.cached_tokens)),
        ("llamacpp:prompt_seconds_total", "Time spent on prompts, summed over requests", Counter(reading)),
        ("llamacpp:tokens_predicted_total", "Tokens generated", Counter(generated)),
        ("llamacpp:tokens_predicted_seconds_total", "Time spent generating, summed over requests", Counter(generating)),
        ("llamacpp:n_decode_total", "Steps of the model", counter(totals.steps)),
        ("llamacpp:n_tokens_max", "The longest sequence so far", counter(totals.longest_sequence)),
        ("llamacpp:spec_decode_num_draft_tokens_total", "Tokens drafted", counter(totals.drafted)),
        ("llamacpp:spec_decode_num_accepted_tokens_total", "Drafted tokens that were right", counter(totals.drafts_accepted)),
        ("llamacpp:prompt_tokens_seconds", "Tokens of a prompt read in a second, on average", Gauge(ratio(read, reading))),
        ("llamacpp:predicted_tokens_seconds", "Tokens of a reply made in a second, on average", Gauge(ratio(generated, generating))),
        ("llamacpp:requests_processing", "Sequences that have a slot", gauge(status.processing())),
        ("llamacpp:requests_deferred", "Sequences that wait for a slot", gauge(status.waiting)),
        ("llamacpp:n_busy_slots_per_decode", "Busy slots in a step, on average", Gauge(busy)),
        ("vllm:num_requests_waiting", "Sequences in the queue", gauge(status.waiting)),
        ("vllm:num_requests_running", "Sequences that are being run", gauge(status.running)),
        ("vllm:kv_cache_usage_perc", "The part of the room for state that running sequences hold, from 0 to 1", Gauge(occupancy.used)),
        ("vllm:cache_config_info", "The tokens in a page, and about how many pages can be kept", Info(pages)),
        ("vllm:request_queue_time_seconds", "Until a sequence's first step", Histogram(&latencies.queue)),
        ("vllm:time_to_first_token_seconds", "Until a reply's first token", Histogram(&latencies.first_token)),
        ("vllm:inter_token_latency_seconds", "From one token of a reply to the next", Histogram(&latencies.between_tokens)),
        ("vllm:e2e_request_latency_seconds", "Until a sequence's end", Histogram(&latencies.whole)),
    ]
}
