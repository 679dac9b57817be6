//! The examples that end each `--help`.

use clap::Command;

/// A command's help shows the lines that call it, and the program's the first few.
const EXAMPLES: &str = "\
run -hf HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0 -p \"Why is the sky blue?\"
serve -m model.gguf --port 8080
quantize model.gguf small.gguf Q4_K_M
run -m model.gguf -sys \"Answer briefly.\"
serve --models-dir models --host 0.0.0.0 --api-key-file keys.txt --metrics
quantize --imatrix imatrix.gguf checkpoint small.gguf IQ3_XXS
bench -m model.gguf -p 512 -n 128 -t 4,8
logits -m model.gguf --tokens ids.json -o logits.f32
devices --json
plan -m model.gguf -c 32768 -ncmoe 10
pull HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0
cache list
cache remove HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0
inspect model.gguf
convert checkpoint -o model.gguf --outtype bf16
imatrix -m model.gguf -f calibration.txt -o imatrix.gguf
perplexity -m model.gguf -f wiki.test.raw
tokenize -m model.gguf -p \"Hello there\" --ids
check-ops -b Vulkan0 --tier quick
doctor > report.txt
completions bash > guanaco.bash
man ~/.local/share/man/man1";
const FIRST_FEW: usize = 3;

pub fn attach(program: Command) -> Command {
    attach_under("", program).after_help(section(EXAMPLES.lines().take(FIRST_FEW)))
}

fn attach_under(parents: &str, command: Command) -> Command {
    command.mut_subcommands(|command| {
        let words = format!("{parents}{} ", command.get_name());
        let lines = EXAMPLES
            .lines()
            .filter(|line| format!("{line} ").starts_with(&words));
        let earlier = command
            .get_after_help()
            .map(|text| format!("{text}\n\n"))
            .unwrap_or_default();
        attach_under(&words, command).after_help(earlier + &section(lines))
    })
}

fn section<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.fold("Examples:".into(), |text, line| {
        format!("{text}\n  guanaco {line}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{definition, flags};

    #[test]
    fn every_help_has_an_example() {
        fn check(command: &mut Command) {
            for help in [command.render_help(), command.render_long_help()] {
                assert!(
                    help.to_string().contains("Examples:\n  guanaco "),
                    "{}",
                    command.get_name()
                );
            }
            command
                .get_subcommands_mut()
                .filter(|command| command.get_name() != "help")
                .for_each(check);
        }
        check(&mut definition());
    }

    #[test]
    fn every_example_is_a_valid_command_line() {
        for line in EXAMPLES.lines() {
            let pieces = line.split(" > ").next().unwrap().split('"').enumerate();
            let words = pieces.flat_map(|(index, piece)| {
                piece.split_terminator(move |c| index % 2 == 0 && c == ' ')
            });
            let words = ["guanaco"]
                .into_iter()
                .chain(words.filter(|word| !word.is_empty()))
                .map(Into::into);
            let parsed = definition().try_get_matches_from(flags::normalise(&definition(), words));
            parsed.unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
