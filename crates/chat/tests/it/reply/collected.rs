//! Published templates that the conformance corpus lacks, as llama.cpp collects them in
//! `models/templates`.

use super::TestChat;
use super::history::assert_nothing_is_lost;
use super::published::{assert_any_reply_is_accepted_back, assert_turn_is_parsed_back};

/// The file, its format, and whether it renders the reasoning before a call.
const TEMPLATES: &[(&str, &str, bool)] = &[
    ("GLM-4.6", "GLM", true),
    ("GLM-4.7-Flash", "GLM", true),
    ("HuggingFaceTB-SmolLM3-3B", "generic JSON", false),
    ("Kimi-K2-Instruct", "Kimi K2", false),
    ("Kimi-K2-Thinking", "Kimi K2", true),
    ("LFM2-8B-A1B", "LFM2", false),
    ("LFM2.5-8B-A1B", "LFM2", true),
    ("LFM2.5-Instruct", "LFM2", false),
    ("LFM2.5-VL", "LFM2", true),
    ("LFM3", "XML", true),
    ("MiniMax-M2", "MiniMax M2", true),
    (
        "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
        "DeepSeek R1",
        false,
    ),
    ("deepseek-ai-DeepSeek-V3.1", "DeepSeek V3.1", false),
    ("deepseek-ai-DeepSeek-V3.2", "DeepSeek DSML", true),
    ("deepseek-ai-DeepSeek-V4", "DeepSeek DSML", true),
    ("deepseek-ai-DeepSeek-V4-Flash-0731", "DeepSeek DSML", true),
    ("microsoft-Phi-3.5-mini-instruct", "generic JSON", false),
    ("mistralai-Ministral-3-14B-Reasoning-2512", "Mistral", true),
    ("moonshotai-Kimi-K2", "Kimi K2", false),
    ("muse-glimmer", "Muse Glimmer", true),
    ("poolside-Laguna-S-2.1", "Laguna", true),
    ("poolside-Laguna-XS-2.1", "Laguna", true),
    ("poolside-Laguna-XS.2", "Laguna", true),
    ("tencent-Hy3", "Hy3", true),
    ("unsloth-mistral-Devstral-Small-2507", "Mistral", false),
];

fn load(name: &str, has_controls: bool) -> TestChat {
    let folder = std::env::var("GUANACO_TEMPLATES").expect("GUANACO_TEMPLATES is not set");
    let source = std::fs::read_to_string(format!("{folder}/{name}.jinja")).unwrap();
    TestChat::new(&source, has_controls)
}

#[test]
#[ignore = "needs GUANACO_TEMPLATES"]
fn a_rendered_turn_is_parsed_back_and_fits_the_grammar() {
    for &(name, format, reasons) in TEMPLATES {
        for has_controls in [true, false] {
            assert_turn_is_parsed_back(&load(name, has_controls), name, format, reasons);
        }
    }
}

#[test]
#[ignore = "needs GUANACO_TEMPLATES"]
fn every_history_reaches_the_prompt() {
    for (name, ..) in TEMPLATES {
        let model = load(name, true);
        assert_nothing_is_lost(&model);
        assert_any_reply_is_accepted_back(&model);
    }
}
