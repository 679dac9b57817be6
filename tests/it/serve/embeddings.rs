//! The routes for embeddings.

use std::path::Path;

use serde_json::{Value, json};

use super::harness::Server;
use super::requests::{CHAT, count, ids, question, with};
use crate::generation::embedders::Embedder;

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn a_vector_is_the_normalised_mean_of_its_tokens_whatever_the_step() {
    let inputs = json!({"input": ["one text", ids(100, 1)]});
    let unpooled = Server::llama("--embeddings --pooling none");
    unpooled
        .post("/v1/embeddings", &inputs)
        .refusal(400, "--pooling");
    let rows = unpooled.ask("/embeddings", &inputs);

    let server = Server::llama("--embeddings -ub 16");
    let pooled = server.ask("/v1/embeddings", &inputs);
    let mut tokens = 0;
    for index in 0..2 {
        let rows: Vec<_> = rows[index]["embedding"]
            .as_array()
            .unwrap()
            .iter()
            .map(numbers)
            .collect();
        let sum: Vec<f64> = (0..32)
            .map(|column| rows.iter().map(|row| row[column]).sum())
            .collect();
        let length = sum.iter().map(|x| x * x).sum::<f64>().sqrt();
        let vector = numbers(&pooled["data"][index]["embedding"]);
        assert!(
            vector.len() == 32
                && vector
                    .iter()
                    .zip(sum)
                    .all(|(x, sum)| (x - sum / length).abs() < 1e-6)
        );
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
    Server::llama("")
        .post("/v1/embeddings", &json!({"input": "a"}))
        .refusal(501, "--embeddings");
    let server = Server::llama("--embeddings -c 64");
    for (request, words) in [
        (json!({}), "input"),
        (json!({"input": []}), "input"),
        (json!({"input": ["a", []]}), "input[1]: is empty"),
        (
            json!({"input": ["a", ids(65, 1)]}),
            "input[1]: the request (65 tokens)",
        ),
        (
            json!({"input": "a", "encoding_format": "hex"}),
            "encoding_format",
        ),
        (json!({"input": "a", "dimensions": 33}), "dimensions"),
        (json!({"input": "a", "dimensions": 0}), "dimensions"),
        (
            json!({"input": "a", "embd_normalize": -2}),
            "embd_normalize",
        ),
    ] {
        server.post("/v1/embeddings", &request).refusal(400, words);
    }
    server
        .post("/v1/rerank", &json!({"query": "a", "documents": ["b"]}))
        .refusal(501, "--rerank");
}

#[test]
fn a_vector_is_cut_to_its_dimensions_and_then_scaled() {
    let server = Server::llama("--embeddings");
    let embed = |fields| {
        let reply = server.ask(
            "/v1/embeddings",
            &with(&json!({"input": "one text"}), fields),
        );
        assert_eq!(
            reply["timings"]["prompt_n"],
            reply["usage"]["prompt_tokens"]
        );
        numbers(&reply["data"][0]["embedding"])
    };
    let raw = embed(json!({"embd_normalize": -1}));
    for dimensions in [1, 8, 32] {
        let sizes = || raw[..dimensions].iter().map(|x| x.abs());
        let p_norm = |p: f64| sizes().map(|x| x.powf(p)).sum::<f64>().powf(1.0 / p);
        let largest = sizes().fold(0.0, f64::max);
        for (norm, length) in [
            (Value::Null, p_norm(2.0)),
            (json!(-1), 1.0),
            (json!(0), largest / 32760.0),
            (json!(1), p_norm(1.0)),
            (json!(3), p_norm(3.0)),
            (json!(1u64 << 40), largest),
        ] {
            let vector = embed(json!({"dimensions": dimensions, "embd_normalize": norm}));
            assert_eq!(vector.len(), dimensions);
            assert!(
                vector
                    .iter()
                    .zip(&raw)
                    .all(|(x, raw)| (x * length / raw - 1.0).abs() < 1e-6),
                "{norm}"
            );
        }
    }
    let short = server.ask(
        "/embedding",
        &json!({"content": "one text", "dimensions": 8}),
    );
    assert_eq!(
        numbers(&short[0]["embedding"][0]),
        embed(json!({"dimensions": 8}))
    );
}

#[test]
fn an_encoder_ranks_by_its_logit_and_a_decoder_by_the_probability_of_yes() {
    for (name, is_raw) in [("xlm_roberta_reranker", true), ("qwen3_reranker", false)] {
        let case = Embedder::open(name);
        let server = Server::start(&case.folder, "-c 400");
        let reply = server.ask(
            "/v1/rerank",
            &json!({"query": case.query, "documents": case.texts}),
        );
        let results = reply["results"].as_array().unwrap();
        assert_eq!(results.len(), case.texts.len());
        for result in results {
            let logit = f64::from(case.expected[count(&result["index"])][0]);
            let expected = if is_raw {
                logit
            } else {
                1.0 / (1.0 + (-logit).exp())
            };
            let score = result["relevance_score"].as_f64().unwrap();
            assert!(
                (score - expected).abs() < 2e-3,
                "{score} for {expected} from {name}"
            );
        }
    }
}

#[test]
fn a_reranker_gives_the_scores_of_transformers_in_either_shape() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/encoders");
    let expected: Value = std::fs::read_to_string(folder.join("expected.json"))
        .unwrap()
        .parse()
        .unwrap();
    let (query, texts) = (
        &expected["query"],
        &expected["texts"].as_array().unwrap()[..2],
    );
    let scores = numbers(&expected["scores"]);
    let server = Server::start(&folder.join("bert_reranker"), "--rerank");
    let jina = server.ask(
        "/rerank",
        &json!({"query": query, "documents": texts, "return_documents": true}),
    );
    let bare = json!({"query": query, "texts": texts, "return_text": true, "raw_scores": false});
    let bare = server.ask("/rerank", &bare);
    for place in 0..2 {
        let (jina, bare) = (&jina["results"][place], &bare[place]);
        let (index, score) = (
            count(&jina["index"]),
            jina["relevance_score"].as_f64().unwrap(),
        );
        assert!(
            (score - scores[index]).abs() < 2e-3,
            "{score} for {}",
            scores[index]
        );
        assert!((bare["score"].as_f64().unwrap() * (1.0 + (-score).exp()) - 1.0).abs() < 1e-6);
        assert!(jina["document"]["text"] == texts[index] && bare["text"] == texts[index]);
    }
    let long = "the ".repeat(300_000);
    server
        .post("/rerank", &json!({"query": long, "documents": ["a"]}))
        .refusal(400, "query: the request (at least");
    server
        .post("/rerank", &json!({"query": "a", "documents": [long]}))
        .refusal(400, "documents[0]: the request");
}
