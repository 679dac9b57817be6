//! The date, the effort of reasoning, continuing a message, and the limit on a prompt.

use std::sync::Arc;

use guanaco_chat::{ChatRequest, Continuation, Message, Part, Role};
use guanaco_tokenizer::Limit;
use serde_json::{Value, json};

use super::families::XML;
use super::{TestChat, question, reasoned_calls};

const MESSAGES: &str = "{% for m in messages %}({{ m.role }}){{ m.content }}.{% endfor %}";

fn with_variables(variables: Value) -> ChatRequest {
    ChatRequest {
        template_kwargs: variables.as_object().unwrap().clone(),
        ..question()
    }
}

#[test]
fn a_template_is_told_the_date() {
    for (name, format) in [
        ("date_string", "%d %b %Y"),
        ("datetime", "%b %d %Y"),
        ("current_date", "%Y-%m-%d"),
    ] {
        // It fails without the date, and so must be probed with one.
        let model = TestChat::new(
            &format!("{{{{ '' + {name} == strftime_now('{format}') }}}}{MESSAGES}"),
            false,
        );
        // Midnight can pass during one attempt, but not during two.
        assert!(
            (0..2).any(|_| model.prepare(&question()).text == "True(user)Is it raining?."),
            "{name}"
        );
        assert!(
            model
                .prepare(&with_variables(json!({name: "then"})))
                .text
                .starts_with("False")
        );
    }
}

#[test]
fn an_effort_becomes_the_nearest_that_the_template_has() {
    let raising = |name: &str, levels: &str| {
        format!(
            "{{% set e = {name} | default('low') %}}{{{{ e if e in {levels} else raise_exception('no') }}}}"
        )
    };
    for (source, expected) in [
        (
            raising("reasoning_effort", "['low', 'medium', 'xhigh']"),
            "low low low medium xhigh xhigh xhigh",
        ),
        (
            raising("thinking_effort", "['low', 'high', 'max']"),
            "low low low high high max max",
        ),
        (
            raising("reasoning_effort", "['no_think', 'low', 'high']"),
            "no_think low low high high high high",
        ),
        (
            "{{ reasoning_effort if reasoning_effort in ['low', 'high'] }}".into(),
            "low low low high high high high",
        ),
        (
            "{{ 'top' if thinking and reasoning_effort == 'max' else 'usual' }}".into(),
            "usual usual usual usual usual top top",
        ),
        (
            "{{ 'brief' if reasoning_effort == 'low' else 'usual' }}".into(),
            "brief brief brief usual usual usual usual",
        ),
        (
            "{{ reasoning_strength or 'unset' }}".into(),
            "low minimal low medium high xhigh max",
        ),
        (
            "{# <|channel|><|message|> #}{{ reasoning_effort }}".into(),
            "low low low medium high high high",
        ),
    ] {
        let model = TestChat::new(&(source.clone() + MESSAGES), false);
        let given = ["none", "minimal", "low", "medium", "high", "xhigh", "max"].map(|effort| {
            let prompt = model
                .prepare(&with_variables(json!({"reasoning_effort": effort})))
                .text;
            prompt.split('(').next().unwrap().to_owned()
        });
        assert_eq!(given.join(" "), expected, "{source}");
    }

    let model = TestChat::new(
        &(raising("reasoning_effort", "['low', 'xhigh', 'deep']") + MESSAGES),
        false,
    );
    for (effort, start, notes) in [
        ("xhigh", "xhigh", 0),
        ("high", "xhigh", 1),
        ("deep", "deep", 0),
        ("odd", "low", 1),
    ] {
        let prepared = model.prepare(&with_variables(json!({"reasoning_effort": effort})));
        assert!(
            prepared.text.starts_with(start) && prepared.notes.len() == notes,
            "{effort}: {:?}",
            prepared.notes
        );
    }
}

#[test]
fn an_effort_turns_reasoning_on_where_no_switch_does() {
    let source = "{% set e = reasoning_effort | default('no_think') %}\
        {{ e if e in ['no_think', 'low', 'high'] else raise_exception('no') }}";
    let model = TestChat::new(&[source, MESSAGES].concat(), false);
    for (reasoning, start) in [(None, "no_think"), (Some(true), "high")] {
        let request = ChatRequest {
            reasoning,
            ..question()
        };
        assert!(model.prepare(&request).text.starts_with(start));
    }
}

#[test]
fn a_final_message_is_continued_as_the_template_writes_it() {
    let continuing = |last: Message, continuation| ChatRequest {
        messages: vec![Message::user("Hi"), last],
        continue_assistant: false,
        add_generation_prompt: false,
        continue_final_message: Some(continuation),
        ..ChatRequest::default()
    };
    let trimming = MESSAGES.replace("m.content", "m.content | trim");
    for (source, role, end) in [
        (MESSAGES, Role::Assistant, "I pick "),
        (&trimming, Role::Assistant, "I pick"),
        (MESSAGES, Role::User, "I pick "),
    ] {
        let prepared = TestChat::new(source, false).prepare(&continuing(
            Message::text(role.clone(), "I pick "),
            Continuation::Auto,
        ));
        assert_eq!(prepared.text, format!("(user)Hi.({}){end}", role.name()));
    }

    let model = XML.model(true);
    let thought = reasoned_calls("Well", &[]);
    for (continuation, reasons) in [
        (Continuation::Auto, true),
        (Continuation::Reasoning, true),
        (Continuation::Content, false),
    ] {
        let prepared = model.prepare(&continuing(thought.clone(), continuation));
        assert!(
            prepared.text.contains("Well") && prepared.parser.is_reasoning() == reasons,
            "{}",
            prepared.text
        );
    }
    let called = reasoned_calls("", &[Part::tool_call("a", "time", json!({}))]);
    let error = model
        .try_prepare(&continuing(called, Continuation::Auto))
        .unwrap_err();
    assert_eq!(error.field, "continue_final_message");
}

#[test]
fn a_continued_message_can_skip_reasoning() {
    let messages = vec![
        Message::user("Hi"),
        Message::assistant("<think>\n\n</think>\n\n"),
    ];
    let prepared = XML.model(true).prepare(&ChatRequest {
        messages,
        ..ChatRequest::default()
    });
    assert!(
        prepared.text.ends_with("</think>\n\n") && !prepared.parser.is_reasoning(),
        "{}",
        prepared.text
    );
}

#[test]
fn a_prompt_over_the_limit_is_refused_before_it_is_all_read() {
    let within = |model: &TestChat, messages, limit: &Limit| {
        let request = ChatRequest {
            messages,
            ..ChatRequest::default()
        };
        let prepared = model.chat.prepare_within(&request, &model.tokenizer, limit);
        prepared
            .map(|prepared| prepared.tokens.len())
            .map_err(|error| error.at_least_tokens)
    };
    let (model, tokens) = (TestChat::new(MESSAGES, false), |tokens| Limit {
        tokens,
        cancelled: None,
    });
    assert_eq!(within(&model, vec![Message::user("Hi")], &tokens(9)), Ok(9));
    assert_eq!(
        within(&model, vec![Message::user("Hi")], &tokens(4)),
        Err(Some(9))
    );
    let cancelled = Limit {
        cancelled: Some(Arc::new(true.into())),
        ..Limit::default()
    };
    assert_eq!(
        within(&model, vec![Message::user("Hi")], &cancelled),
        Err(Some(0))
    );

    // This template would give another error, if it were run.
    let model = TestChat::new("{{ raise_exception('rendered') }}", false);
    for messages in [
        vec![Message::user("a".repeat(4 << 20))],
        vec![Message::user("a"); 20_000],
    ] {
        assert!(matches!(
            within(&model, messages, &tokens(1000)),
            Err(Some(1001..1100))
        ));
    }
}
