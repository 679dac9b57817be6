//! `/metrics`, in Prometheus's text format: llama.cpp's names, and those of vLLM's that routers
//! look for.

use std::fmt::Write;

use guanaco_engine::PAGE_TOKENS;
use guanaco_runtime::{BUCKET_BOUNDS, Histogram, Status};

use crate::api::extras::ratio;

enum MetricValue<'a> {
    Counter(f64),
    Gauge(f64),
    /// A gauge of 1 whose labels carry the information.
    Info(String),
    Histogram(&'a Histogram),
}

/// Name, help and value.
type Metric<'a> = (&'static str, &'static str, MetricValue<'a>);

/// llama.cpp's metrics have no label, unless `has_many_models` says that one is needed.
pub fn render(models: &[(&str, Status)], has_many_models: bool) -> String {
    let tables: Vec<_> = models.iter().map(|(_, status)| metrics(status)).collect();
    let mut text = String::new();
    for (row, (name, help, value)) in tables.first().into_iter().flatten().enumerate() {
        let kind = match value {
            MetricValue::Counter(_) => "counter",
            MetricValue::Gauge(_) | MetricValue::Info(_) => "gauge",
            MetricValue::Histogram(_) => "histogram",
        };
        let _ = write!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n");
        for ((model, _), table) in models.iter().zip(&tables) {
            let model = model
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n");
            let label = format!("model_name=\"{model}\"");
            let _ = match &table[row].2 {
                MetricValue::Counter(value) | MetricValue::Gauge(value)
                    if has_many_models || name.starts_with("vllm:") =>
                {
                    writeln!(text, "{name}{{{label}}} {value}")
                }
                MetricValue::Counter(value) | MetricValue::Gauge(value) => {
                    writeln!(text, "{name} {value}")
                }
                MetricValue::Info(labels) => writeln!(text, "{name}{{{label},{labels}}} 1"),
                MetricValue::Histogram(histogram) => {
                    write_histogram(&mut text, name, &label, histogram)
                }
            };
        }
    }
    text
}

fn write_histogram(
    text: &mut String,
    name: &str,
    label: &str,
    histogram: &Histogram,
) -> std::fmt::Result {
    let Histogram {
        buckets,
        count,
        sum,
    } = histogram;
    for (bound, bucket) in BUCKET_BOUNDS.iter().zip(buckets) {
        writeln!(text, "{name}_bucket{{{label},le=\"{bound:?}\"}} {bucket}")?;
    }
    writeln!(text, "{name}_bucket{{{label},le=\"+Inf\"}} {count}")?;
    writeln!(
        text,
        "{name}_sum{{{label}}} {}\n{name}_count{{{label}}} {count}",
        sum.as_secs_f64()
    )
}

#[rustfmt::skip]
fn metrics(status: &Status) -> Vec<Metric<'_>> {
    use MetricValue::{Counter, Gauge, Histogram, Info};
    let Status { totals, latencies, occupancy, .. } = status;
    let (prefilled, prefill_time) = (totals.prompt_tokens as f64, totals.prompt_time.as_secs_f64());
    let (generated, decode_time) = (totals.generated_tokens as f64, totals.generation_time.as_secs_f64());
    let (counter, gauge) = (|count: usize| Counter(count as f64), |count: usize| Gauge(count as f64));
    let busy = ratio(totals.busy_slots as f64, totals.steps as f64);
    let pages = format!("block_size=\"{PAGE_TOKENS}\",num_gpu_blocks=\"{}\"", occupancy.pages);
    vec![
        ("llamacpp:prompt_tokens_total", "Prompt tokens prefilled", Counter(prefilled)),
        ("llamacpp:prompt_tokens_cached_total", "Prompt tokens reused from the cache", counter(totals.cached_tokens)),
        ("llamacpp:prompt_seconds_total", "Time spent in prefill, summed over requests", Counter(prefill_time)),
        ("llamacpp:tokens_predicted_total", "Tokens generated", Counter(generated)),
        ("llamacpp:tokens_predicted_seconds_total", "Time spent in decode, summed over requests", Counter(decode_time)),
        ("llamacpp:n_decode_total", "Forward passes", counter(totals.steps)),
        ("llamacpp:n_tokens_max", "The longest sequence so far", counter(totals.longest_sequence)),
        ("llamacpp:spec_decode_num_draft_tokens_total", "Draft tokens proposed", counter(totals.drafted)),
        ("llamacpp:spec_decode_num_accepted_tokens_total", "Draft tokens accepted", counter(totals.drafts_accepted)),
        ("llamacpp:prompt_tokens_seconds", "Average prefill throughput in tokens per second", Gauge(ratio(prefilled, prefill_time))),
        ("llamacpp:predicted_tokens_seconds", "Average decode throughput in tokens per second", Gauge(ratio(generated, decode_time))),
        ("llamacpp:requests_processing", "Sequences that have a slot", gauge(status.processing())),
        ("llamacpp:requests_deferred", "Sequences that wait for a slot", gauge(status.waiting)),
        ("llamacpp:n_busy_slots_per_decode", "Average busy slots per forward pass", Gauge(busy)),
        ("vllm:num_requests_waiting", "Sequences in the queue", gauge(status.waiting)),
        ("vllm:num_requests_running", "Sequences that are being run", gauge(status.running)),
        ("vllm:kv_cache_usage_perc", "Fraction of the KV cache in use by running sequences", Gauge(occupancy.used)),
        ("vllm:cache_config_info", "Tokens per KV cache page, and the approximate number of pages", Info(pages)),
        ("vllm:request_queue_time_seconds", "Time in the queue", Histogram(&latencies.queue)),
        ("vllm:time_to_first_token_seconds", "Time to first token", Histogram(&latencies.first_token)),
        ("vllm:inter_token_latency_seconds", "Time between tokens", Histogram(&latencies.between_tokens)),
        ("vllm:e2e_request_latency_seconds", "End-to-end latency", Histogram(&latencies.whole)),
    ]
}
