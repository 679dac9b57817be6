//! llama-server's request and reply fields.

use guanaco_gguf::{Array, Value as Entry};
use serde_json::{Value, json};

use super::harness::Server;
use super::requests::{CHAT, NATIVE, count, joined, question, with};
use super::scripted::{ModelFile, script};

const COMPLETIONS: &str = "/v1/completions";
const CONTROL: i32 = 3;

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is no list"))
}

/// It says `pass`, and has fill-in tokens that only its keys name.
fn coder(keys: [&str; 3]) -> ModelFile {
    let mut contents = script(&["pass", "<[before]>", "<[after]>", "<[gap]>"]);
    let mut types: Vec<i32> = contents
        .metadata
        .required("tokenizer.ggml.token_type")
        .unwrap();
    for (key, id) in keys.into_iter().zip(types.len() - 3..) {
        types[id] = CONTROL;
        contents
            .metadata
            .set(format!("tokenizer.ggml.{key}_token_id"), id as u32);
    }
    contents
        .metadata
        .set("tokenizer.ggml.token_type", Entry::Array(Array::I32(types)));
    ModelFile::new(&contents)
}

#[test]
fn probabilities_after_sampling_are_those_that_the_token_was_drawn_from() {
    let server = Server::llama("");
    let samplers = json!({"temperature": 0.5, "top_k": 3, "top_p": 1, "min_p": 0, "seed": 1});
    let own = with(&with(&question("Once"), samplers), json!({"n_probs": 5}));
    let after = with(&own, json!({"post_sampling_probs": true}));
    let [own_list, after_list] = [&own, &after]
        .map(|request| server.ask(NATIVE, request)["completion_probabilities"].take());
    assert!(list(&own_list).len() == list(&after_list).len() && list(&own_list).len() > 1);
    for (own, after) in list(&own_list).iter().zip(list(&after_list)) {
        let best = &list(&own["top_logprobs"])[..3];
        let weight = |entry: &Value| (number(&entry["logprob"]) / 0.5).exp();
        let total: f64 = best.iter().map(weight).sum();
        assert_eq!(list(&after["top_probs"]).len(), 3);
        for (own, after) in best
            .iter()
            .zip(list(&after["top_probs"]))
            .chain([(own, after)])
        {
            assert!(
                own["id"] == after["id"]
                    && (number(&after["prob"]) - weight(own) / total).abs() < 1e-5
            );
        }
    }

    let certain = with(&after, json!({"top_k": 1, "logprobs": true}));
    for (route, pointer) in [
        (NATIVE, "/completion_probabilities/0"),
        (CHAT, "/choices/0/logprobs/content/0"),
        (COMPLETIONS, "/choices/0/logprobs/content/0"),
    ] {
        let whole = server.ask(route, &certain);
        let streamed = server
            .stream(route, &certain)
            .find_map(|event| event.pointer(pointer).cloned());
        assert_eq!(whole.pointer(pointer), streamed.as_ref());
        assert_eq!(streamed.unwrap()["prob"], 1.0, "{route}");
    }
}

#[test]
fn fill_in_tokens_are_those_that_the_keys_name() {
    for keys in [
        ["fim_pre", "fim_suf", "fim_mid"],
        ["prefix", "suffix", "middle"],
    ] {
        let model = coder(keys);
        let server = Server::start(&model.path, "");
        let request =
            json!({"input_prefix": "a<[gap]>", "prompt": "b", "input_suffix": "c", "n_predict": 0});
        let reply = server.ask("/infill", &request);
        let prompt = reply["prompt"].as_str().unwrap().replace(' ', "");
        assert!(
            prompt.ends_with("<[before]>a<[gap]>b<[after]>c<[gap]>"),
            "{prompt}"
        );

        // After its last marker the script ends, and after any text it says `pass`.
        let plain = server.ask(
            "/infill",
            &json!({"input_prefix": "def f():", "input_suffix": "\n"}),
        );
        let request = json!({"prompt": ["def f():", ""], "suffix": "\n"});
        let filled = server.ask(COMPLETIONS, &request);
        assert!(list(&filled["choices"]).len() == 2 && filled["choices"][0]["text"] == "");
        let alone = server.ask(COMPLETIONS, &with(&request, json!({"prompt": "def f():"})));
        assert_eq!(alone["usage"]["prompt_tokens"], plain["tokens_evaluated"]);
        server
            .post(COMPLETIONS, &with(&request, json!({"echo": true})))
            .refusal(400, "echo");
    }
    let request = json!({"prompt": "a", "suffix": "b"});
    Server::llama("")
        .post(COMPLETIONS, &request)
        .refusal(400, "suffix: is not supported: the model has no");
}

#[test]
fn preserved_tokens_are_spelled_out() {
    let model = coder(["fim_pre", "fim_suf", "fim_mid"]);
    let server = Server::start(&model.path, "");
    assert_eq!(server.ask(NATIVE, &question("a"))["content"], "pass");
    let request = with(
        &question("a"),
        json!({"preserved_tokens": ["<[after]>", "two words"]}),
    );
    assert_eq!(server.ask(NATIVE, &request)["content"], "pass<[after]>");
}

#[test]
fn a_completion_ends_where_its_indentation_or_its_time_does() {
    let model = ModelFile::saying(&["first\n", "  ", "\t\tsecond\n  ", "third\n", "fourth"]);
    let server = Server::start(&model.path, "");
    for (indent, text, stop_type) in [
        (0, "first\n  \t\tsecond\n  third\nfourth", "eos"),
        (2, "first\n  \t\tsecond\n  third\n", "limit"),
        (4, "first\n  \t\tsecond\n  ", "limit"),
    ] {
        let request = with(
            &question("a"),
            json!({"n_indent": indent, "t_max_predict_ms": 1_000_000}),
        );
        let reply = server.ask(NATIVE, &request);
        assert_eq!(
            (&reply["content"], &reply["stop_type"]),
            (&json!(text), &json!(stop_type))
        );
        assert_eq!(
            joined(&Vec::from_iter(server.stream(NATIVE, &request)), "/content"),
            text
        );
    }

    // Two thousand steps take over a millisecond on any machine.
    let grammar = r#"root ::= "x"{2000} "\n" "y"{50}"#;
    let request = json!({"prompt": "a", "grammar": grammar, "t_max_predict_ms": 1});
    let reply = server.ask(COMPLETIONS, &request);
    assert_eq!(reply["choices"][0]["text"], "x".repeat(2000) + "\n");
    assert_eq!(reply["choices"][0]["finish_reason"], "length");
}

#[test]
fn best_of_returns_the_likeliest_choices_and_counts_all() {
    let server = Server::llama("");
    let request = json!({"prompt": ["One", "Two"], "max_tokens": 4, "temperature": 2, "seed": 5});
    let all = server.ask(COMPLETIONS, &with(&request, json!({"n": 5, "logprobs": 0})));
    let mean = |choice: &Value| {
        let logprobs = list(&choice["logprobs"]["token_logprobs"]);
        logprobs.iter().map(number).sum::<f64>() / logprobs.len() as f64
    };
    let mut expected = vec![];
    for group in list(&all["choices"]).chunks(5) {
        let mut ranked = group.to_vec();
        ranked.sort_by(|first, second| mean(second).total_cmp(&mean(first)));
        expected.extend(ranked.into_iter().take(2));
    }
    assert_ne!(
        Vec::from_iter(expected.iter().map(|choice| count(&choice["index"]))),
        [0, 1, 5, 6]
    );

    let request = with(&request, json!({"n": 2, "best_of": 5}));
    let best = server.ask(COMPLETIONS, &request);
    let expected = expected.iter().enumerate();
    let expected =
        expected.map(|(index, choice)| with(choice, json!({"index": index, "logprobs": null})));
    assert_eq!(best["choices"], Value::from_iter(expected));
    assert_eq!(
        best["usage"]["completion_tokens"],
        all["usage"]["completion_tokens"]
    );
    server
        .post(COMPLETIONS, &with(&request, json!({"stream": true})))
        .refusal(400, "best_of");
}

#[test]
fn progress_and_timings_come_in_each_stream_of_completions() {
    let model = coder(["fim_pre", "fim_suf", "fim_mid"]);
    let server = Server::start(&model.path, "-ub 16");
    let text = "one two three ".repeat(10);
    let extras = json!({"return_progress": true, "timings_per_token": true, "cache_prompt": false});
    let request = with(
        &with(&question(&text), extras),
        json!({"input_suffix": "x"}),
    );
    for route in [NATIVE, "/infill", COMPLETIONS] {
        let events = Vec::from_iter(server.stream(route, &request).filter(Value::is_object));
        assert!(
            events.iter().all(|event| event["timings"].is_object()),
            "{route}"
        );
        let progress = Vec::from_iter(
            events
                .iter()
                .filter_map(|event| event.get("prompt_progress")),
        );
        let read = Vec::from_iter(
            progress
                .iter()
                .map(|progress| count(&progress["processed"])),
        );
        assert!(
            read.len() > 2
                && read.is_sorted()
                && read.last() == Some(&count(&progress[0]["total"]))
        );
    }
}

#[test]
fn a_result_reports_the_settings_that_made_it() {
    let server = Server::llama("");
    let settings = json!({
        "adaptive_target": 0.3,
        "adaptive_decay": 0.5,
        "samplers": ["top_k", "infill", "adaptive_p"],
        "n_indent": 2,
        "t_max_predict_ms": 9000,
        "post_sampling_probs": true,
        "grammar": "root ::= [a-z]+",
    });
    let more = json!({"logit_bias": [[30, 1.5], [31, false]], "logprobs": 2, "dry_base": 0.5});
    let request = with(&with(&question("a"), settings.clone()), more);
    let reported = server.ask(NATIVE, &request)["generation_settings"].take();
    let biases = json!([{"token": 30, "bias": 1.5}, {"token": 31, "bias": false}]);
    let expected = with(
        &settings,
        json!({"logit_bias": biases, "n_probs": 2, "dry_base": 1.75}),
    );
    assert_eq!(with(&reported, expected), reported);

    let fields = json!({"response_fields": ["generation_settings/n_indent", "completion_probabilities", "x"]});
    let picked = server.ask(NATIVE, &with(&request, fields));
    assert!(picked.as_object().unwrap().len() == 2 && picked["generation_settings/n_indent"] == 2);
    assert!(picked["completion_probabilities"][0]["prob"].is_number());

    let long = json!({"n": 2, "logit_bias": vec![[30, 0]; 1000], "stop": "x"});
    let results = server.ask(NATIVE, &with(&question("a"), long));
    let [first, second] = [0, 1].map(|index| &results[index]["generation_settings"]);
    assert!(list(&first["logit_bias"]).len() == 1000 && second["logit_bias"].is_null());
    assert_eq!(second["stop"], json!(["x"]));
}

#[test]
fn what_cannot_be_done_or_would_slow_other_requests_is_refused_by_name() {
    let server = Server::llama("");
    for (fields, words) in [
        (
            json!({"samplers": vec!["dry"; 5000]}),
            "samplers: has 5000 entries",
        ),
        (
            json!({"samplers": "y".repeat(5000)}),
            "samplers: is longer than",
        ),
        (
            json!({"samplers": "ykyky"}),
            "samplers: must be a list that has typ_p at most 2 times",
        ),
        (
            json!({"logit_bias": [["a ".repeat(70_000), 1]]}),
            "logit_bias: has more than 65536 tokens",
        ),
        (
            json!({"dry_sequence_breakers": ["a".repeat(2000)]}),
            "dry_sequence_breakers[0]: is longer",
        ),
        (json!({"adaptive_target": 2}), "adaptive_target"),
        (json!({"adaptive_decay": 1}), "adaptive_decay"),
        (json!({"n_indent": -1}), "n_indent"),
        (json!({"sse_ping_interval": "often"}), "sse_ping_interval"),
        (
            json!({"reasoning_budget_start_tag": "<think>"}),
            "reasoning_budget_start_tag: is not supported",
        ),
    ] {
        server
            .post(NATIVE, &with(&question("a"), fields))
            .refusal(400, words);
    }
}

#[test]
fn an_overlong_input_is_refused_before_it_is_all_tokenized() {
    let model = coder(["fim_pre", "fim_suf", "fim_mid"]);
    let server = Server::start(&model.path, "-c 64 --embeddings");
    const WORDS: usize = 600_000;
    let text = "a ".repeat(WORDS);
    for (route, request, field) in [
        (NATIVE, json!({"prompt": text}), "prompt"),
        (
            NATIVE,
            json!({"prompt": [5, vec!["a a"; 1000].join(" "), text]}),
            "prompt",
        ),
        (
            COMPLETIONS,
            json!({"prompt": "a", "suffix": text}),
            "suffix",
        ),
        ("/infill", json!({"input_prefix": text}), "input_prefix"),
        (
            "/infill",
            json!({"input_prefix": "a", "input_extra": [{"text": text}]}),
            "input_extra",
        ),
        ("/v1/embeddings", json!({"input": ["a", text]}), "input[1]"),
    ] {
        let error = server
            .post(route, &request)
            .refusal(400, &format!("{field}: the request (at least"));
        assert!(
            (65..WORDS / 2).contains(&count(&error["n_prompt_tokens"])),
            "{error}"
        );
    }
}

#[test]
fn pieces_add_up_to_the_text_and_a_text_has_a_limit() {
    let long = "\u{1}".repeat(900);
    let model = ModelFile::saying(&[&long]);
    let server = Server::start(&model.path, "");
    let text = "a \"quoted\"\n{\"hole\":null} 🦙";
    let pieces =
        server.ask("/tokenize", &json!({"content": text, "with_pieces": true}))["tokens"].take();
    let bytes = |entry: &Value| match &entry["piece"] {
        Value::String(piece) => piece.clone().into_bytes(),
        bytes => serde_json::from_value(bytes.clone()).unwrap(),
    };
    let spelled = String::from_utf8(list(&pieces).iter().flat_map(bytes).collect()).unwrap();
    assert_eq!(spelled.trim_start(), text);
    let ids: Value = list(&pieces)
        .iter()
        .map(|entry| entry["id"].clone())
        .collect();
    assert_eq!(ids, json!(server.tokenize(text)));
    assert_eq!(
        server.ask("/detokenize", &json!({"tokens": ids}))["content"],
        text
    );

    let id = server.tokenize(&long).pop().unwrap();
    server
        .post("/detokenize", &json!({"tokens": vec![id; 7000]}))
        .refusal(400, "tokens: makes more than 32 MiB");
    let repeated = json!({"prompt": vec![id; 250], "n": 32, "echo": true, "max_tokens": 1});
    for route in [NATIVE, COMPLETIONS] {
        server
            .post(route, &repeated)
            .refusal(400, "prompt: makes more than 32 MiB");
    }
}

#[test]
fn adaptive_p_has_flags() {
    let props = Server::llama("--adaptive-target 0.4 --adaptive-decay 0.8")
        .get("/props")
        .ok();
    let defaults = &props["default_generation_settings"]["params"];
    assert!(defaults["adaptive_target"] == 0.4 && defaults["adaptive_decay"] == 0.8);
}

#[test]
fn flags_put_the_suffix_first_and_choose_the_norm() {
    let model = coder(["fim_pre", "fim_suf", "fim_mid"]);
    let server = Server::start(&model.path, "--spm-infill --embeddings --embd-normalize 0");
    let reply = server.ask(
        "/infill",
        &json!({"input_prefix": "a", "input_suffix": "c"}),
    );
    let prompt = reply["prompt"].as_str().unwrap().replace(' ', "");
    assert!(prompt.ends_with("<[after]>c<[before]>a<[gap]>"), "{prompt}");
    let largest =
        |request| server.ask("/v1/embeddings", &request)["data"][0]["embedding"][0].take();
    assert_eq!(largest(json!({"input": "a"})), 32760.0);
    assert_eq!(largest(json!({"input": "a", "embd_normalize": 2})), 1.0);
}
