//! The llama.cpp flags that stand for other flags, or for another command.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

struct Preset {
    name: &'static str,
    flags: &'static str,
    /// What `serve` gets as well.
    server_flags: &'static str,
}

const INFILL: &str = "--port=8012 --ubatch-size=1024";
const GPT_OSS: &str = "--port=8013 --parallel=2";

/// Contexts are left at the model's own, since here each slot has the whole of `-c`.
#[rustfmt::skip]
const PRESETS: &[Preset] = &[
    Preset { name: "usage", flags: "--help", server_flags: "" },
    Preset { name: "spec-default", flags: "--spec-type=ngram", server_flags: "" },
    Preset {
        name: "embd-gemma-default",
        flags: "--hf-repo=ggml-org/embeddinggemma-300M-qat-q4_0-GGUF:Q4_0 --ubatch-size=2048",
        server_flags: "--port=8011 --parallel=32 --embeddings",
    },
    infill("fim-qwen-1.5b-default", "--hf-repo=ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF:Q8_0"),
    infill("fim-qwen-3b-default", "--hf-repo=ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF:Q8_0"),
    infill("fim-qwen-7b-default", "--hf-repo=ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF:Q8_0"),
    infill("fim-qwen-30b-default", "--hf-repo=ggml-org/Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF:Q8_0"),
    infill("fim-qwen-7b-spec", "--hf-repo=ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF:Q8_0 \
                                --spec-draft-hf=ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF:Q8_0"),
    infill("fim-qwen-14b-spec", "--hf-repo=ggml-org/Qwen2.5-Coder-14B-Q8_0-GGUF:Q8_0 \
                                 --spec-draft-hf=ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF:Q8_0"),
    Preset {
        name: "gpt-oss-20b-default",
        flags: "--hf-repo=ggml-org/gpt-oss-20b-GGUF:MXFP4 --ubatch-size=2048 --temp=1 --top-p=1 --top-k=0 --min-p=0.01",
        server_flags: GPT_OSS,
    },
    Preset {
        name: "gpt-oss-120b-default",
        flags: "--hf-repo=ggml-org/gpt-oss-120b-GGUF --ubatch-size=2048 --temp=1 --top-p=1 --top-k=0 --min-p=0.01",
        server_flags: GPT_OSS,
    },
    Preset { name: "vision-gemma-4b-default", flags: "--hf-repo=ggml-org/gemma-3-4b-it-qat-GGUF", server_flags: "--port=8014" },
    Preset { name: "vision-gemma-12b-default", flags: "--hf-repo=ggml-org/gemma-3-12b-it-qat-GGUF", server_flags: "--port=8014" },
];

const fn infill(name: &'static str, flags: &'static str) -> Preset {
    Preset {
        name,
        flags,
        server_flags: INFILL,
    }
}

/// A flag, and the whole line that it stands for.
const COMMANDS: [(&str, &str); 3] = [
    ("cache-list", "cache"),
    ("cl", "cache"),
    ("completion-bash", "completions bash"),
];

fn has_presets(command: &str) -> bool {
    matches!(command, "run" | "serve")
}

/// Declares them, so that they are completed, and suggested for a typo.
pub fn attach(program: Command) -> Command {
    let names = PRESETS
        .iter()
        .map(|preset| preset.name)
        .chain(COMMANDS.map(|(name, _)| name));
    let args = names.map(|name| {
        Arg::new(name)
            .long(name)
            .action(ArgAction::SetTrue)
            .hide(true)
    });
    program.mut_subcommands(|command| {
        if has_presets(command.get_name()) {
            command.args(args.clone())
        } else {
            command
        }
    })
}

/// Replaces each where it stands, so that later flags win. In normalised words, no value begins
/// with a dash.
pub fn expand(words: Vec<OsString>) -> Vec<OsString> {
    let Some(command) = words
        .get(1)
        .and_then(|word| word.to_str())
        .filter(|name| has_presets(name))
    else {
        return words;
    };
    let mut expanded = words[..2].to_vec();
    for word in &words[2..] {
        let name = word
            .to_str()
            .and_then(|word| word.strip_prefix("--"))
            .unwrap_or_default();
        if let Some((_, line)) = COMMANDS.iter().find(|(flag, _)| *flag == name) {
            return words[..1]
                .iter()
                .cloned()
                .chain(line.split(' ').map(Into::into))
                .collect();
        }
        match PRESETS.iter().find(|preset| preset.name == name) {
            Some(preset) => {
                let lines = [
                    preset.flags,
                    if command == "serve" {
                        preset.server_flags
                    } else {
                        ""
                    },
                ];
                expanded.extend(
                    lines
                        .into_iter()
                        .flat_map(str::split_whitespace)
                        .map(Into::into),
                );
            }
            None => expanded.push(word.clone()),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::definition;

    #[test]
    fn a_preset_gives_way_to_the_flags_after_it() {
        let parse = |line: &str| {
            let words = expand(
                format!("guanaco {line}")
                    .split(' ')
                    .map(Into::into)
                    .collect(),
            );
            definition()
                .try_get_matches_from(words)
                .unwrap()
                .remove_subcommand()
                .unwrap()
                .1
        };
        for Preset { name, .. } in PRESETS.iter().filter(|preset| preset.name != "usage") {
            for command in ["run", "serve"] {
                assert!(!parse(&format!("{command} --{name}")).get_flag(name));
            }
        }
        let port = |line| *parse(line).get_one::<u16>("port").unwrap();
        assert_eq!(port("serve --port 1 --fim-qwen-3b-default"), 8012);
        assert_eq!(port("serve --fim-qwen-3b-default --port 1"), 1);
    }
}
