//! Text files as editors and shells save them, in folders as people name them.

use std::fs;
use std::path::Path;

use guanaco_hostile::Bundle;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::command;
use crate::serve::harness::Server;
use crate::serve::requests::{CHAT, NATIVE, question, with};
use crate::support::{assert_fails, fixture, succeed};

type Saving = fn(&str) -> Vec<u8>;

const CLEAN: Saving = |text| text.into();
const UNMARKED_UTF16: Saving = |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
const SAVINGS: [(&str, Saving); 5] = [
    ("a byte order mark", |text| format!("\u{feff}{text}").into()),
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("a blank line", |text| format!("{text}\n").into()),
    ("PowerShell's UTF-16", |text| {
        UNMARKED_UTF16(&format!("\u{feff}{text}\n").replace('\n', "\r\n"))
    }),
    ("big-endian UTF-16", |text| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect()
    }),
];
const TEMPLATE: &str =
    "{% for m in messages %}\n{{ m.role }}é\n{{ m.content }}\n{% endfor %}\n{{ 'go' }}\n";

fn folder() -> TempDir {
    tempfile::Builder::new()
        .prefix("мои 模型 (é) ")
        .tempdir()
        .unwrap()
}

/// `outcome` gets a folder with these files in it.
fn assert_same_however_saved<T: PartialEq + std::fmt::Debug>(
    files: &[(&str, &str)],
    outcome: impl Fn(&Path) -> T,
) {
    let saved_as = |save: Saving| {
        let folder = folder();
        files
            .iter()
            .for_each(|(name, text)| fs::write(folder.path().join(name), save(text)).unwrap());
        outcome(folder.path())
    };
    let clean = saved_as(CLEAN);
    for (name, save) in SAVINGS {
        assert_eq!(saved_as(save), clean, "with {name}");
    }
}

/// A greedy reply, and how many tokens its prompt had.
fn reply(folder: &Path, flags: &str, model: &Path) -> (Vec<u8>, String) {
    let output = command(
        folder,
        &format!("run -n 8 --temp 0 --ignore-eos {flags} -m"),
    )
    .arg(model)
    .output()
    .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    (
        output.stdout,
        log.split("prompt: ")
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .into(),
    )
}

#[test]
fn prompts_and_templates() {
    let files = [
        ("вопрос", "one\ntwo é\n"),
        ("系统", "be\nbrief\n"),
        ("template", TEMPLATE),
    ];
    assert_same_however_saved(&files, |folder| {
        reply(
            folder,
            "-f вопрос -sysf 系统 --chat-template-file template",
            &fixture("llama"),
        )
    });
}

#[test]
fn lists_of_ids_and_of_types() {
    assert_same_however_saved(
        &[("ids", "[5,\n6]\n"), ("types", "attn_q=q5_1\nffn_up=f16\n")],
        |folder| {
            let model = folder.join("малая 模型.gguf");
            let mut quantize = command(folder, "quantize --tensor-type-file types");
            succeed(quantize.arg(fixture("llama")).arg(&model).arg("Q8_0"));
            succeed(command(folder, "logits --tokens ids -o 结果 -m").arg(model));
            fs::read(folder.join("结果")).unwrap()
        },
    );
}

#[test]
fn a_servers_keys_and_template() {
    assert_same_however_saved(
        &[("keys", "first\n# none\nlast\n"), ("template", TEMPLATE)],
        |folder| {
            let mut serve = command(
                folder,
                "serve --port 0 --api-key-file keys --chat-template-file template",
            );
            let server = Server::spawn(
                serve
                    .arg("--slot-save-path")
                    .arg(folder)
                    .arg("-m")
                    .arg(fixture("llama")),
            )
            .ready();
            let post = |key, path, body: Value| {
                server.send(
                    "POST",
                    path,
                    &[("X-Api-Key", key)],
                    body.to_string().as_bytes(),
                )
            };
            for wrong in ["", "# none"] {
                post(wrong, CHAT, question("a")).refusal(401, "Key");
            }
            post(
                "first",
                "/slots/0?action=save",
                json!({"filename": "мой 槽"}),
            )
            .ok();
            post("last", "/apply-template", question("a")).ok()
        },
    );
}

#[test]
fn schemas_and_grammars_in_a_request() {
    let server = Server::llama("");
    let content = |body: &[u8]| {
        server.send("POST", NATIVE, &[], body).ok()["content"]
            .as_str()
            .unwrap()
            .trim()
            .to_owned()
    };
    let request = format!(
        "{:#}\n",
        with(&question("a"), json!({"json_schema": {"const": 12}}))
    );
    server
        .send("POST", NATIVE, &[], b"{\"prompt\": \"caf\xe9\"}")
        .refusal(400, "not valid UTF-8");
    for (name, save) in SAVINGS {
        assert_eq!(content(&save(&request)), "12", "with {name}");
        if name.contains("UTF-16") {
            continue;
        }
        let grammar =
            String::from_utf8(save("root ::= one \"2\" # a comment\none ::= \"1\"\n")).unwrap();
        let request = with(&question("a"), json!({"grammar": grammar}));
        assert_eq!(content(request.to_string().as_bytes()), "12", "with {name}");
    }
}

#[test]
fn a_checkpoints_settings() {
    let encoder = fixture("../encoders/bert");
    for source in [fixture("llama"), fixture("rwkv6"), encoder.clone()] {
        let mut bundle = Bundle::read(&source);
        let weights = bundle
            .files
            .iter()
            .position(|file| file.0 == "model.safetensors")
            .unwrap();
        let weights = bundle.files.remove(weights).1;
        bundle.set(
            "model.safetensors.index.json",
            r#"{"weight_map": {"a": "веса 1.safetensors"}}"#,
        );
        bundle.set("generation_config.json", r#"{"top_k": 3}"#);
        bundle.set("chat_template.jinja", TEMPLATE.replace("{{ 'go' }}\n", ""));
        let as_lines = |bytes: &[u8]| match serde_json::from_slice::<Value>(bytes) {
            Ok(json) => format!("{json:#}\n"),
            Err(_) => String::from_utf8(bytes.into()).unwrap(),
        };
        let outcome = |save: Saving| {
            let (folder, files) = (
                folder(),
                bundle
                    .files
                    .iter()
                    .map(|(name, bytes)| (*name, save(&as_lines(bytes)))),
            );
            let model = folder.path().join("моя 模型");
            Bundle {
                files: files.collect(),
            }
            .write(&model, 0);
            fs::write(model.join("веса 1.safetensors"), &weights).unwrap();
            let mut metadata = guanaco_models::open(&model).unwrap().metadata;
            // It keeps any blank line, and is judged by its prompts.
            metadata.remove("tokenizer.chat_template").unwrap();
            (
                metadata,
                (source != encoder).then(|| reply(folder.path(), "-p a", &model)),
            )
        };
        let clean = outcome(CLEAN);
        for (name, save) in SAVINGS {
            assert!(outcome(save) == clean, "{} with {name}", source.display());
        }
    }
}

#[test]
fn text_that_cannot_be_read_is_refused_with_its_cause() {
    let folder = folder();
    let model = folder.path().join("model");
    Bundle::read(&fixture("llama")).write(&model, 0);
    for (bytes, cause) in [
        (b"\xff\xfe{\0}".to_vec(), "not valid UTF-16"),
        (b"caf\xe9".into(), "UTF-8 at byte 3"),
    ] {
        for (file, line) in [
            ("text", "run -m model -f text"),
            ("text", "run -m model -p a --chat-template-file text"),
            ("text", "tokenize -m model -f text"),
            ("text", "logits -m model -o out --tokens text"),
            ("text", "serve -m absent --port 0 --api-key-file text"),
            ("model/generation_config.json", "inspect model"),
            ("model/chat_template.jinja", "inspect model"),
        ] {
            fs::write(folder.path().join(file), &bytes).unwrap();
            let output = command(folder.path(), line).output().unwrap();
            let message = String::from_utf8(output.stderr).unwrap();
            let names_both =
                message.contains(file.trim_start_matches("model/")) && message.contains(cause);
            assert!(
                output.status.code() == Some(1) && names_both,
                "{line}: {message}"
            );
            fs::remove_file(folder.path().join(file)).unwrap();
        }
    }
}

#[test]
fn a_key_that_no_client_can_send_is_refused() {
    let folder = folder();
    fs::write(folder.path().join("keys"), UNMARKED_UTF16("sesame\n")).unwrap();
    let mut serve = command(
        folder.path(),
        "serve -m absent --port 0 --api-key-file keys",
    );
    assert_fails(&mut serve, 1, "keys has a key with a NUL character");
}
