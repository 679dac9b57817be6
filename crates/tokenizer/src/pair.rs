//! A query and a document as a reranker reads them.

use crate::limit::Output;
use crate::{Error, Exceeded, Limit, Tokenizer, keys};

const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

pub(crate) enum PairFormat {
    /// BOS, the query, EOS, any separator, the document and EOS.
    Tokens { separator: Option<u32> },
    /// The text before, between and after the two.
    Prompt {
        around: [String; 3],
        query_first: bool,
    },
}

impl PairFormat {
    pub fn from_template(template: &str) -> Result<Self, Error> {
        let cut = |first, second| {
            let (before, rest) = template.split_once(first)?;
            let (between, after) = rest.split_once(second)?;
            Some(Self::Prompt {
                around: [before, between, after].map(String::from),
                query_first: first == QUERY,
            })
        };
        let has_one = |field| template.matches(field).count() == 1;
        let format = cut(QUERY, DOCUMENT).or_else(|| cut(DOCUMENT, QUERY));
        format
            .filter(|_| has_one(QUERY) && has_one(DOCUMENT))
            .ok_or_else(|| Error::InvalidKey {
                key: keys::RERANK_TEMPLATE,
                problem: format!("must have one {QUERY} and one {DOCUMENT}"),
            })
    }
}

/// A query that is ready to be paired with any number of documents. Neither is searched for control
/// tokens.
pub struct Query<'a> {
    tokenizer: &'a Tokenizer,
    text: &'a str,
    ids: Vec<u32>,
}

impl Tokenizer {
    /// A query and a document as this model reranks them.
    pub fn encode_pair(&self, query: &str, document: &str) -> Vec<u32> {
        crate::tokenizer::unlimited(|limit| self.query(query, limit)?.with(document, limit))
    }

    /// The first half of [`Self::encode_pair`], within a limit.
    pub fn query<'a>(&'a self, text: &'a str, limit: &Limit) -> Result<Query<'a>, Exceeded> {
        let mut output = Output::new(limit);
        output.ids.extend(self.bos.filter(|_| self.add_bos));
        self.append_ids(text, |_| false, &mut output)?;
        Ok(Query {
            tokenizer: self,
            text,
            ids: output.finish()?,
        })
    }
}

impl Query<'_> {
    /// About how many tokens the query adds to each pair.
    pub fn token_count(&self) -> usize {
        self.ids.len()
    }

    pub fn with(&self, document: &str, limit: &Limit) -> Result<Vec<u32>, Exceeded> {
        let (tokenizer, mut output) = (self.tokenizer, Output::new(limit));
        match &tokenizer.pair_format {
            PairFormat::Tokens { separator } => {
                output.ids.extend(&self.ids);
                output.ids.extend(tokenizer.eos.iter().chain(separator));
                tokenizer.append_ids(document, |_| false, &mut output)?;
                output.ids.extend(tokenizer.eos);
            }
            // Encoded as one text, since a token may span the edge of the query or the document.
            PairFormat::Prompt {
                around: [before, between, after],
                query_first,
            } => {
                let (first, second) = if *query_first {
                    (self.text, document)
                } else {
                    (document, self.text)
                };
                let mut prompt = String::new();
                let given = [(before, first), (between, second)].map(|(own, given)| {
                    prompt.extend([own.as_str(), given]);
                    prompt.len() - given.len()..prompt.len()
                });
                prompt.push_str(after);
                let is_own = |offset| !given.iter().any(|range| range.contains(&offset));
                tokenizer.append_ids(&prompt, is_own, &mut output)?;
            }
        }
        output.finish()
    }
}
