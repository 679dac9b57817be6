//! Translates GBNF, which matches character by character, into Lark, which has a greedy lexer.
//!
//! A grammar without recursion becomes one terminal and means exactly the same. In any other, a run
//! of items becomes a terminal only if it loops over letters, where parsing each character would be
//! too slow.

mod syntax;

use std::collections::HashMap;

use guanaco_tokenizer::Tokenizer;

use self::syntax::Expression;
use super::lark::{BuildResult, Lark, either, quote, repeated};

/// Of expressions within expressions, through rules. llguidance follows them on the stack.
const MAX_DEPTH: usize = 400;
/// A class with this many letters matches a large part of a vocabulary.
const WIDE_LETTERS: usize = 20;

pub fn to_lark(source: &str, tokenizer: &Tokenizer) -> BuildResult<String> {
    let rules = syntax::read(source, tokenizer)?;
    let rules = rules
        .iter()
        .map(|(name, body)| (name.as_str(), body))
        .collect();
    let mut translator = Translator {
        lark: Lark::new(&[]),
        rules,
        translated: HashMap::new(),
    };
    let root = translator.rule("root", 0)?;
    let start = root
        .terminal
        .map_or(root.rule, |terminal| translator.lark.terminal(&terminal));
    Ok(translator.lark.finish(&start))
}

#[derive(Clone)]
struct Translation {
    /// For use in a rule.
    rule: String,
    /// For use in a terminal, if the expression is regular.
    terminal: Option<String>,
    has_letters: bool,
    loops_over_letters: bool,
}

impl Translation {
    fn atom(text: String, has_letters: bool) -> Self {
        Self {
            rule: text.clone(),
            terminal: Some(text),
            has_letters,
            loops_over_letters: false,
        }
    }

    fn opaque(rule: String) -> Self {
        Self {
            rule,
            terminal: None,
            has_letters: false,
            loops_over_letters: false,
        }
    }

    fn joined(parts: &[Self], join: impl Fn(Vec<String>) -> String) -> Self {
        Self {
            rule: join(parts.iter().map(|part| part.rule.clone()).collect()),
            terminal: parts
                .iter()
                .map(|part| part.terminal.clone())
                .collect::<Option<_>>()
                .map(join),
            has_letters: parts.iter().any(|part| part.has_letters),
            loops_over_letters: parts.iter().any(|part| part.loops_over_letters),
        }
    }
}

struct Translator<'a> {
    lark: Lark<'static>,
    rules: HashMap<&'a str, &'a Expression>,
    translated: HashMap<&'a str, Translation>,
}

impl<'a> Translator<'a> {
    fn rule(&mut self, name: &'a str, depth: usize) -> BuildResult<Translation> {
        if let Some(translation) = self.translated.get(name) {
            return Ok(translation.clone());
        }
        let body = *self
            .rules
            .get(name)
            .ok_or_else(|| format!("the rule `{name}` is not defined"))?;
        let rule = self.lark.reserve();
        // Whatever meets this entry before it is replaced is recursive.
        self.translated
            .insert(name, Translation::opaque(rule.clone()));
        let body = self.expression(body, depth)?;
        self.lark.define(&rule, &body.rule);
        let terminal = body
            .terminal
            .as_ref()
            .map(|terminal| self.lark.terminal(terminal));
        let translation = Translation {
            rule,
            terminal,
            ..body
        };
        self.translated.insert(name, translation.clone());
        Ok(translation)
    }

    fn expression(&mut self, expression: &'a Expression, depth: usize) -> BuildResult<Translation> {
        if depth > MAX_DEPTH {
            return Err("its rules are nested too deeply".into());
        }
        self.lark.check_size()?;
        let mut all = |parts: &'a [Expression]| -> BuildResult<Vec<_>> {
            parts
                .iter()
                .map(|part| self.expression(part, depth + 1))
                .collect()
        };
        Ok(match expression {
            Expression::Literal(text) => Translation::atom(quote(text), false),
            Expression::Class { is_negated, ranges } => class(*is_negated, ranges),
            Expression::Token { is_negated, id } => {
                Translation::opaque(format!("<[{}{id}]>", if *is_negated { "^" } else { "" }))
            }
            Expression::Rule(name) => self.rule(name, depth + 1)?,
            Expression::Choice(options) => Translation::joined(&all(options)?, either),
            Expression::Sequence(items) if items.is_empty() => Translation::atom(quote(""), false),
            Expression::Sequence(items) => {
                let items = all(items)?;
                let runs = items
                    .chunk_by(|left, right| left.terminal.is_some() && right.terminal.is_some());
                let runs: Vec<_> = runs.map(|run| self.run(run)).collect();
                Translation::joined(&runs, |runs| runs.join(" "))
            }
            Expression::Repeat { item, min, max } => {
                let item = self.expression(item, depth + 1)?;
                let mut repeat = Translation::joined(&[item], |item| {
                    repeated(&item.concat(), *min as usize, max.map(|max| max as usize))
                });
                repeat.loops_over_letters |= repeat.has_letters && max.is_none_or(|max| max > 1);
                repeat
            }
        })
    }

    fn run(&mut self, items: &[Translation]) -> Translation {
        let mut run = Translation::joined(items, |items| items.join(" "));
        if let Some(terminal) = run.terminal.as_ref().filter(|_| run.loops_over_letters) {
            run.rule = self.lark.terminal(terminal);
        }
        run
    }
}

fn class(is_negated: bool, ranges: &[(char, char)]) -> Translation {
    let matches = |c: &char| {
        ranges
            .iter()
            .any(|(first, last)| (first..=last).contains(&c))
            != is_negated
    };
    let has_letters = ('a'..='z').filter(matches).count() >= WIDE_LETTERS;
    let range = |&(first, last): &(char, char)| {
        format!("\\x{{{:x}}}-\\x{{{:x}}}", u32::from(first), u32::from(last))
    };
    let regex = match ranges {
        [] => "/(?s:.)/".into(),
        _ => format!(
            "/[{}{}]/",
            if is_negated { "^" } else { "" },
            ranges.iter().map(range).collect::<String>()
        ),
    };
    Translation::atom(regex, has_letters)
}
