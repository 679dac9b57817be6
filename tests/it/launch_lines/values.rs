//! The values that people type, and the ways that they type them.

use serde_json::json;

use super::{outputs, run};
use crate::serve::harness::{Server, command};
use crate::serve::requests::{CHAT, NATIVE, question, with};
use crate::support::{assert_fails, fixture, guanaco, succeed};

#[test]
fn usual_spellings_of_values_mean_what_they_do_in_llama_cpp() {
    let plain = succeed(&mut run(""));
    for flags in [
        "-fa 1 -ngl -1 -t -1 -t 1 -np -1 -c -1 --top-k -1 --seed 4294967295 --dry-base 0 -lv -1",
        "--temp=9 --temp=-1 --n_predict=2 -n 8 -fa --ctx-size=0 -st -i",
        "-f absent -p hello --grammar-file absent --grammar= --chat-template=",
    ] {
        assert_eq!(succeed(&mut run(flags)), plain, "{flags}");
    }
    let mut command = run("");
    command.envs(
        ["CTX_SIZE", "THREADS", "TOP_K", "MMPROJ", "JINJA"]
            .map(|name| (format!("LLAMA_ARG_{name}"), "")),
    );
    assert_eq!(succeed(&mut command), plain);
    assert_fails(&mut run("-fa maybe"), 2, "expected on, off or auto");
}

#[test]
fn of_two_flags_for_one_setting_the_last_wins() {
    let plain = succeed(&mut run("--chat-template vicuna"));
    assert_eq!(
        succeed(&mut run(
            "--chat-template-file absent --chat-template vicuna"
        )),
        plain
    );
    assert_fails(
        &mut run("--chat-template vicuna --chat-template-file absent"),
        1,
        "cannot read absent",
    );
    let kwargs = r#"--chat-template {{a}}{{b}} --chat-template-kwargs {"a":"x","b":"y"} --chat-template-kwargs {"b":"z"}"#;
    assert_eq!(
        succeed(&mut run(kwargs)),
        succeed(&mut run("--chat-template {{'xz'}}"))
    );
}

#[test]
fn the_server_takes_sampling_and_a_slot_s_context_from_variables() {
    let mut command = command(&fixture("llama"), "-c 400 -to 0 -e -r a\\nb");
    let variables = "TEMPERATURE=0.5 TOP_P=0.75 MIN_P=0.25 REPEAT_PENALTY=1.5 PRESENCE_PENALTY=-0.5 \
                     FREQUENCY_PENALTY=0.125 KV_UNIFIED_PER_SLOT=300";
    for (name, value) in variables
        .split_whitespace()
        .filter_map(|pair| pair.split_once('='))
    {
        command.env(format!("LLAMA_ARG_{name}"), value);
    }
    let server = Server::spawn(&mut command).ready();
    let settings = server.get("/props").ok()["default_generation_settings"].take();
    let expected = json!({
        "temperature": 0.5, "top_p": 0.75, "min_p": 0.25, "repeat_penalty": 1.5, "presence_penalty": -0.5,
        "frequency_penalty": 0.125,
    });
    assert_eq!(
        (&settings["n_ctx"], &settings["params"]),
        (&json!(300), &with(&settings["params"], expected))
    );
    let request = with(&question("Hi"), json!({"grammar": r#"root ::= "xa\nby""#}));
    assert_eq!(server.ask(NATIVE, &request)["content"], "x");
}

#[test]
fn a_grammar_on_the_launch_line_holds_requests_that_have_none() {
    let server = Server::llama(r#"-j {"const":7} --grammar root::="yes""#);
    assert_eq!(server.ask(NATIVE, &question("Hi"))["content"], "yes");
    assert_eq!(
        server.ask(CHAT, &question("Hi"))["choices"][0]["message"]["content"],
        "yes"
    );
    assert_eq!(
        server.ask(
            NATIVE,
            &with(&question("Hi"), json!({"grammar": r#"root ::= "no""#}))
        )["content"],
        "no"
    );
    assert_fails(
        &mut command(&fixture("llama"), "--grammar root::=absent"),
        2,
        "absent",
    );
}

#[test]
fn a_cache_type_without_kernels_gets_one_that_is_as_precise() {
    let model = crate::serve::scripted::ModelFile::saying(&["Yes"]);
    let bench = |flags: &str| {
        let mut command = guanaco();
        command
            .args("bench -t 1 -p 0 -n 1 -r 1 -o jsonl -m".split(' '))
            .arg(&model.path)
            .args(flags.split(' '));
        command
    };
    let (rows, log) = outputs(&mut bench("-ctk BF16,q4_1,iq4_nl,Q5_0,q5_1,F16"));
    let types = rows
        .lines()
        .map(|row| row.parse::<serde_json::Value>().unwrap()["type_k"].take());
    assert_eq!(
        Vec::from_iter(types),
        ["f32", "q8_0", "q8_0", "q8_0", "q8_0", "f16"]
    );
    assert_eq!(log.matches("warning: fallback: -ctk").count(), 5, "{log}");
    assert_fails(
        &mut bench("-ctv q5_1 --strict"),
        1,
        "strict mode refuses this fallback: -ctv q5_1",
    );

    let (reply, log) = outputs(run("-ctv bf16").env("LLAMA_ARG_CACHE_TYPE_K", "bf16"));
    assert_eq!(reply, succeed(&mut run("-ctk f32 -ctv f32 --strict")));
    assert_eq!(log.matches("f32 stands in").count(), 2, "{log}");
    assert_fails(&mut run("-ctk bf16 --strict"), 1, "-ctk bf16");
    assert_fails(
        run("-ctkd bf16 --strict -md").arg(fixture("llama")),
        1,
        "-ctkd bf16",
    );
}

#[test]
fn a_drafter_that_cannot_run_stops_only_a_strict_launch() {
    let plain = succeed(&mut run(""));
    let types = "draft-mtp,draft-eagle3,draft-dflash,draft-dflash2,draft-dspark,draft-lilicorr";
    for (flags, words) in [
        (
            &format!("--spec-type {types} -md unread.gguf --spec-draft-n-max 200")[..],
            "draft-mtp cannot be run",
        ),
        ("--spec-type draft-simple", "needs a draft model"),
        ("-md absent.gguf", "absent.gguf"),
    ] {
        let (reply, log) = outputs(&mut run(flags));
        assert!(
            reply == plain && log.contains("warning: fallback: ") && log.contains(words),
            "{flags}: {log}"
        );
        assert_fails(
            run(flags).arg("--strict"),
            1,
            "strict mode refuses this fallback",
        );
    }
    let ngrams = "ngram-simple,ngram-map-k,ngram-map-k4v,ngram-mod,ngram-cache";
    assert_eq!(
        succeed(&mut run(&format!(
            "--strict --spec-default --spec-type {ngrams}"
        ))),
        plain
    );
    let server = Server::llama("--spec-type draft-mtp --spec-draft-n-max 2");
    assert_eq!(server.ask(NATIVE, &question("Hi"))["stop"], true);
}
