//! The routes for embeddings.

use serde_json::{Value, json};

use super::harness::Server;
use super::requests::{CHAT, count, ids, question};

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn a_vector_is_the_normalised_mean_of_its_tokens_whatever_the_step() {
    let inputs = json!({"input": ["one text", ids(100, 1)]});
    let unpooled = Server::llama("--embeddings --pooling none");
    unpooled.post("/v1/embeddings", &inputs).refusal(400, "--pooling");
    let rows = unpooled.ask("/embeddings", &inputs);

    let server = Server::llama("--embeddings -ub 16");
    let pooled = server.ask("/v1/embeddings", &inputs);
    let mut tokens = 0;
    for index in 0..2 {
        let rows: Vec<_> = rows[index]["embedding"].as_array().unwrap().iter().map(numbers).collect();
        let sum: Vec<f64> = (0..32).map(|column| rows.iter().map(|row| row[column]).sum()).collect();
        let length = sum.iter().map(|x| x * x).sum::<f64>().sqrt();
        let vector = numbers(&pooled["data"][index]["embedding"]);
        assert!(vector.len() == 32 && vector.iter().zip(sum).all(|(x, sum)| (x - sum / length).abs() < 1e-6));
        tokens += rows.len();
    }
    assert_eq!(count(&pooled["usage"]["prompt_tokens"]), tokens);
    assert_eq!(
        server.ask("/embedding", &json!({"content": "one text"}))[0]["embedding"][0],
        pooled["data"][0]["embedding"]
    );
    server.ask(CHAT, &question("Hello"));
}

#[test]
fn bad_inputs_are_named() {
    Server::llama("").post("/v1/embeddings", &json!({"input": "a"})).refusal(501, "--embeddings");
    let server = Server::llama("--embeddings -c 64");
    for (request, words) in [
        (json!({}), "input"),
        (json!({"input": []}), "input"),
        (json!({"input": ["a", []]}), "input[1]: is empty"),
        (json!({"input": ["a", ids(65, 1)]}), "input[1]: the request (65 tokens)"),
        (json!({"input": "a", "encoding_format": "hex"}), "encoding_format"),
        (json!({"input": "a", "dimensions": 8}), "dimensions"),
    ] {
        server.post("/v1/embeddings", &request).refusal(400, words);
    }
    server.post("/v1/rerank", &json!({"query": "a", "documents": ["b"]})).refusal(501, "--rerank");
}
