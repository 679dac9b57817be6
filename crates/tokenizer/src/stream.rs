/// Turns the pieces of successive tokens into text, holding back a character until its last byte
/// arrives.
///
/// The output, joined, equals [`String::from_utf8_lossy`] of the joined input.
#[derive(Clone, Debug, Default)]
pub struct StreamDecoder {
    pending: Vec<u8>,
}

impl StreamDecoder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes a token's [`piece`](crate::Tokenizer::piece) and returns the characters that it
    /// completes.
    pub fn push(&mut self, piece: &[u8]) -> String {
        self.pending.extend_from_slice(piece);
        let tail = self
            .pending
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        let tail_may_continue =
            str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let complete = self.pending.len() - if tail_may_continue { tail.len() } else { 0 };
        String::from_utf8_lossy(self.pending.drain(..complete).as_slice()).into_owned()
    }

    /// Ends the stream. A character that was cut short comes out as U+FFFD.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned()
    }
}
