//! A grammar that does not compile, or that fails while decoding.

const MAX_MESSAGE_CHARS: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the grammar cannot be enforced: {0}")]
pub struct GrammarError(String);

impl GrammarError {
    /// A message may go on to quote numbered lines of the grammar, which the client never saw.
    pub(super) fn new(cause: impl ToString) -> Self {
        let is_quote = |line: &str| {
            line.split_once(" | ")
                .is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok())
        };
        let cause = cause.to_string();
        let own: String = cause
            .split_inclusive('\n')
            .take_while(|line| !is_quote(line))
            .collect();
        Self(own.trim().chars().take(MAX_MESSAGE_CHARS).collect())
    }
}
