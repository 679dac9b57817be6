//! The gauges that routers read, and the latency histograms.

use super::harness::{Server, wait_until};
use super::requests::{CHAT, NATIVE, VAST_CONTEXT, endless, question};

fn reading(server: &Server, name: &str) -> f64 {
    let (text, prefix) = (
        server.get("/metrics").text,
        format!("vllm:{name}{{model_name=\"a\\\"b\"}} "),
    );
    text.lines()
        .find_map(|line| line.strip_prefix(&prefix))
        .expect(&text)
        .parse()
        .unwrap()
}

#[test]
fn the_gauges_follow_the_load() {
    let server = Server::llama(&format!("-a a\"b -np 1 --metrics {VAST_CONTEXT}"));
    let gauges =
        || ["num_requests_running", "num_requests_waiting"].map(|name| reading(&server, name));
    let used = || reading(&server, "kv_cache_usage_perc");
    let busy = [(); 3].map(|()| server.begin(NATIVE, &endless()));
    wait_until("one runs and two wait", || gauges() == [1.0, 2.0]);
    let early = used();
    assert!(early > 0.0 && early < 1.0);
    wait_until("the reply takes more memory", || used() > early);
    drop(busy);
    wait_until("all have ended", || gauges() == [0.0, 0.0]);
    assert_eq!(used(), 0.0);
    assert!(
        server
            .get("/metrics")
            .text
            .contains(",block_size=\"64\",num_gpu_blocks=\"")
    );
}

#[test]
fn the_histograms_count_every_reply_and_token() {
    let server = Server::llama("-a a\"b --metrics --ignore-eos");
    (0..3).for_each(|_| drop(server.ask(CHAT, &question("Hello"))));
    let names = [
        "request_queue_time",
        "time_to_first_token",
        "inter_token_latency",
        "e2e_request_latency",
    ];
    assert_eq!(
        names.map(|name| reading(&server, &format!("{name}_seconds_count"))),
        [3.0, 3.0, 21.0, 3.0]
    );
    let [queue, first, between, whole] =
        names.map(|name| reading(&server, &format!("{name}_seconds_sum")));
    assert!(
        queue < first && (first + between - whole).abs() < 1e-6,
        "{queue} {first} {between} {whole}"
    );
}
