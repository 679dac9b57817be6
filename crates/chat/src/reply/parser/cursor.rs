//! Reads text that may be unfinished. No outcome but `Incomplete` changes when more text is
//! appended.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParseError {
    Incomplete,
    /// The cursor is left where the text went wrong.
    Invalid,
}

pub type ParseResult<T> = Result<T, ParseError>;

#[derive(Clone)]
pub struct Cursor<'a> {
    text: &'a str,
    position: usize,
    /// No more text will come.
    ended: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, ended: bool) -> Self {
        Self {
            text,
            position: 0,
            ended,
        }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn since(&self, earlier: &Self) -> &'a str {
        &self.text[earlier.position..self.position]
    }

    /// Whether the reply has ended with no more than a part of `marker`.
    pub fn stops_within(&self, marker: &str) -> bool {
        self.ended && marker.starts_with(self.rest())
    }

    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn take(&mut self, len: usize) -> &'a str {
        let taken = &self.rest()[..len];
        self.position += len;
        taken
    }

    pub fn is_at_end(&self) -> bool {
        self.ended && self.rest().is_empty()
    }

    pub fn eat(&mut self, literal: &str) -> ParseResult<bool> {
        if self.rest().starts_with(literal) {
            self.take(literal.len());
            Ok(true)
        } else if !self.ended && literal.starts_with(self.rest()) {
            Err(ParseError::Incomplete)
        } else {
            Ok(false)
        }
    }

    /// The first of `literals` that is here.
    pub fn eat_any(&mut self, literals: &[&str]) -> ParseResult<bool> {
        let mut literals = literals.iter();
        literals.try_fold(false, |found, literal| Ok(found || self.eat(literal)?))
    }

    pub fn is_before_any(&self, literals: &[&str]) -> ParseResult<bool> {
        self.clone().eat_any(literals)
    }

    /// Skips white space, whether or not `literal` follows.
    pub fn eat_spaced(&mut self, literal: &str) -> ParseResult<bool> {
        self.take_while(char::is_whitespace)?;
        self.eat(literal)
    }

    pub fn expect(&mut self, literal: &str) -> ParseResult<()> {
        if self.eat_spaced(literal)? {
            Ok(())
        } else {
            Err(self.mismatch())
        }
    }

    /// Expects the marker after a call, which a model may stop short of when the call is otherwise
    /// whole.
    pub fn close(&mut self, marker: &str) -> ParseResult<()> {
        if marker.is_empty() || self.eat_spaced(marker)? {
            return Ok(());
        }
        if !marker.starts_with(self.rest()) {
            return Err(ParseError::Invalid);
        }
        self.position = self.text.len();
        Ok(())
    }

    pub fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> ParseResult<&'a str> {
        match self.rest().find(|c| !accepts(c)) {
            Some(len) => Ok(self.take(len)),
            None if self.ended => Ok(self.take(self.rest().len())),
            None => Err(ParseError::Incomplete),
        }
    }

    pub fn next_char(&mut self) -> ParseResult<char> {
        let c = self.rest().chars().next().ok_or(ParseError::Incomplete)?;
        self.take(c.len_utf8());
        Ok(c)
    }

    /// The text before `marker`, which is skipped too.
    pub fn until(&mut self, marker: &str) -> ParseResult<&'a str> {
        let text = self.take(self.rest().find(marker).ok_or(ParseError::Incomplete)?);
        self.take(marker.len());
        Ok(text)
    }

    fn mismatch(&self) -> ParseError {
        if self.rest().is_empty() {
            ParseError::Incomplete
        } else {
            ParseError::Invalid
        }
    }
}
