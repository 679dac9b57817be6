//! RWKV World: always take the longest token that matches.

use crate::limit::Output;
use crate::prefix_set::PrefixSet;
use crate::vocabulary::{TokenType, Vocabulary};
use crate::{Error, Exceeded, keys};

pub struct Rwkv {
    tokens: PrefixSet,
}

impl Rwkv {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self, Error> {
        if let Some(byte) = (0..=u8::MAX).find(|&byte| vocabulary.find(&[byte]).is_none()) {
            let problem =
                format!("has no token for the byte {byte:#04x}, which an RWKV vocabulary needs");
            return Err(Error::InvalidKey {
                key: keys::TOKENS,
                problem,
            });
        }
        Ok(Self {
            tokens: PrefixSet::new(vocabulary, vocabulary.ids_of(&[TokenType::Normal])),
        })
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        output: &mut Output<'_>,
    ) -> Result<(), Exceeded> {
        let mut rest = text.as_bytes();
        while let Some(id) = self.tokens.lookup(vocabulary, rest).longest {
            output.ids.push(id);
            rest = &rest[vocabulary.piece(id).len()..];
            output.check(rest.len())?;
        }
        Ok(())
    }
}
