//! Constrained decoding with llguidance: compiles grammars, and masks the tokens that they forbid.

mod compiled;
mod cursor;
mod error;

use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use guanaco_tokenizer::Tokenizer;
use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

pub use compiled::Constraint;
use compiled::{Compiled, GrammarState};
pub(crate) use cursor::{Cursor, STACK_BYTES};
pub use error::GrammarError;

/// How far llguidance's limits are raised, for the sake of agents with hundreds of tools.
const HEADROOM: usize = 8;
/// llguidance's trie panics beyond these. A longer token is never allowed.
const MAX_TOKEN_BYTES: usize = 1000;
const MAX_VOCAB_BYTES: usize = (1 << 22) - 2;
/// What the rules take beside the lexer, for each byte of their source.
const RULE_BYTES: usize = 16;

/// Compiles grammars for one vocabulary, on any thread.
pub struct Grammars {
    tokenizer: Arc<Tokenizer>,
    vocab_size: usize,
    end_tokens: Vec<u32>,
    /// Holds the trie of all tokens, which only those who use a grammar should wait and pay for.
    factory: OnceLock<Result<ParserFactory, GrammarError>>,
}

impl Grammars {
    pub(crate) fn new(tokenizer: Arc<Tokenizer>, vocab_size: usize, end_tokens: Vec<u32>) -> Self {
        Self {
            tokenizer,
            vocab_size,
            end_tokens,
            factory: OnceLock::new(),
        }
    }

    /// `lark` is in llguidance's dialect of Lark.
    pub fn compile(&self, lark: &str) -> Result<Constraint, GrammarError> {
        let factory = self
            .factory
            .get_or_init(|| self.build_factory())
            .as_ref()
            .map_err(Clone::clone)?;
        let parser = factory
            .create_parser(TopLevelGrammar::from_lark(lark.into()))
            .map_err(GrammarError::new)?;
        let (lexer, mut matcher) = (parser.parser.clone(), Matcher::new(Ok(parser)));
        // Finds a grammar that nothing satisfies, and does the slowest mask away from the engine's
        // thread.
        let mask = matcher.compute_mask_or_eos().map_err(GrammarError::new)?;
        Ok(Constraint(Arc::new(Compiled {
            start: GrammarState::new(matcher, mask),
            lexer_bytes: lexer.lexer_stats().num_bytes,
            rule_bytes: lark.len() * RULE_BYTES,
            lexer,
            grown: AtomicUsize::new(0),
            masks_off_thread: AtomicU32::new(0),
            cursors: AtomicUsize::new(0),
        })))
    }

    fn build_factory(&self) -> Result<ParserFactory, GrammarError> {
        const SPECIAL: u8 = TokTrie::SPECIAL_TOKEN_MARKER;
        let word = |id| match self.tokenizer.piece(id) {
            piece if piece.len() > MAX_TOKEN_BYTES => vec![],
            piece if self.tokenizer.is_special(id) => [&[SPECIAL], piece].concat(),
            // No UTF-8 has this byte.
            piece if piece.contains(&SPECIAL) => vec![],
            piece => piece.to_vec(),
        };
        let mut words: Vec<_> = (0..self.vocab_size as u32).map(word).collect();
        if words.iter().map(Vec::len).sum::<usize>() > MAX_VOCAB_BYTES {
            return Err(GrammarError::new(
                "the model's tokens have over 4 MiB of text",
            ));
        }
        let mut ends = self.end_tokens.clone();
        if ends.is_empty() {
            ends.push(words.len() as u32);
            words.push(vec![]);
        }
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, ends[0]), &words)
            .with_eos_tokens(&ends);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment).map_err(GrammarError::new)?;
        let defaults = ParserLimits::default();
        *factory.quiet().limits_mut() = ParserLimits {
            max_items_in_row: defaults.max_items_in_row * HEADROOM,
            initial_lexer_fuel: defaults.initial_lexer_fuel * HEADROOM as u64,
            step_lexer_fuel: defaults.step_lexer_fuel * HEADROOM as u64,
            step_max_items: defaults.step_max_items * HEADROOM,
            verbose_errors: false,
            ..defaults
        };
        Ok(factory)
    }
}
