//! Runs grammars in llguidance.

use std::sync::Arc;

use guanaco_chat::Grammar;
use guanaco_tokenizer::{EncodeOptions, Tokenizer};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use super::EOS;

const MAX_WALK: usize = 6000;

pub struct Checker<'a> {
    start: Matcher,
    tokenizer: &'a Tokenizer,
}

impl<'a> Checker<'a> {
    pub fn new(grammar: &Grammar, tokenizer: &'a Tokenizer) -> Self {
        let word = |id| {
            [
                if id < EOS {
                    &[][..]
                } else {
                    &[TokTrie::SPECIAL_TOKEN_MARKER]
                },
                tokenizer.piece(id),
            ]
            .concat()
        };
        let words: Vec<Vec<u8>> = (0..tokenizer.len() as u32).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, EOS), &words);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new(&environment, Default::default(), &[]).unwrap();
        let parser = factory
            .quiet()
            .create_parser(TopLevelGrammar::from_lark(grammar.lark.clone()));
        let parser = parser.unwrap_or_else(|error| panic!("{error}\n{}", grammar.lark));
        Self {
            start: Matcher::new(Ok(parser)),
            tokenizer,
        }
    }

    /// Whether the masks let a model write `text` and stop.
    pub fn accepts(&self, text: &str) -> bool {
        let tokens = self.tokenizer.encode(
            text,
            EncodeOptions {
                add_special: false,
                parse_special: true,
            },
        );
        let mut matcher = self.start.deep_clone();
        for token in tokens {
            if !matcher.compute_mask_or_eos().unwrap().is_allowed(token) {
                return false;
            }
            matcher.consume_token(token).unwrap();
        }
        matcher.compute_mask_or_eos().unwrap().is_allowed(EOS)
    }

    /// Random permitted tokens up to the end. It often tries to write one of `phrases`, so that it
    /// reaches the markers that end free text.
    pub fn walk(&self, seed: u64, phrases: &[&str]) -> Vec<u32> {
        let no_end = |tokens: Vec<u32>| panic!("no end to {:?}", self.tokenizer.decode(&tokens));
        self.try_walk(seed, phrases).unwrap_or_else(no_end)
    }

    /// The error holds the tokens of a walk that found no end.
    pub fn try_walk(&self, seed: u64, phrases: &[&str]) -> Result<Vec<u32>, Vec<u32>> {
        let mut state = seed;
        let mut below = |bound: usize| {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        let (mut matcher, mut tokens, mut wanted) =
            (self.start.deep_clone(), Vec::new(), Vec::new());
        while tokens.len() < MAX_WALK {
            let mask = matcher.compute_mask_or_eos().unwrap();
            if wanted.is_empty() && (below(3) == 0 || tokens.len() > MAX_WALK / 6) {
                let options = EncodeOptions {
                    add_special: false,
                    parse_special: below(4) > 0,
                };
                wanted = self
                    .tokenizer
                    .encode(phrases[below(phrases.len())], options);
                wanted.reverse();
            }
            // A long walk opens no more members, or it might never close them all.
            let is_growth =
                |id: u32| tokens.len() > MAX_WALK / 6 && id < EOS && b",[{".contains(&(id as u8));
            let token = wanted
                .pop()
                .filter(|&id| mask.is_allowed(id) && !is_growth(id))
                .unwrap_or_else(|| {
                    wanted.clear();
                    let mut allowed: Vec<u32> = (0..self.tokenizer.len() as u32)
                        .filter(|&id| mask.is_allowed(id))
                        .collect();
                    if allowed.iter().any(|&id| b"]}".map(u32::from).contains(&id)) {
                        allowed.retain(|&id| !is_growth(id));
                    }
                    if mask.is_allowed(EOS) && below(12) == 0 {
                        EOS
                    } else {
                        allowed[below(allowed.len())]
                    }
                });
            if token == EOS {
                assert!(
                    matcher.is_accepting().unwrap(),
                    "a dead end after {:?}",
                    self.tokenizer.decode(&tokens)
                );
                return Ok(tokens);
            }
            matcher.consume_token(token).unwrap();
            tokens.push(token);
        }
        Err(tokens)
    }
}
