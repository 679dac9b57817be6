//! Decodes text files and streams: UTF-8, unless a byte order mark (BOM) says UTF-16.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

/// Drops the BOM and converts CRLF to LF. Malformed text is an error.
pub fn decode(bytes: Vec<u8>) -> io::Result<String> {
    let text = decode_verbatim(bytes)?;
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n")
    } else {
        text
    })
}

/// Like [`decode`], but keeps the line endings.
pub fn decode_verbatim(bytes: Vec<u8>) -> io::Result<String> {
    match UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => {
            let offset = (encoding == UTF_8).then(|| Encoding::utf8_valid_up_to(&bytes));
            Err(malformed(encoding, offset))
        }
    }
}

/// Like [`decode`], but yields each line as soon as it arrives, so the writer can wait for a reply.
pub fn decode_lines(reader: impl BufRead) -> impl Iterator<Item = io::Result<String>> {
    BufReader::new(Transcoder {
        reader,
        decoder: UTF_8.new_decoder(),
        state: State::Reading,
    })
    .lines()
}

/// Reads as UTF-8. `read` needs room for one character, which a `BufReader` always has.
struct Transcoder<R> {
    reader: R,
    decoder: Decoder,
    state: State,
}

enum State {
    Reading,
    Ended,
    /// Reported after the valid text that came before it.
    Malformed,
}

impl<R: BufRead> Read for Transcoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = match self.state {
                State::Reading => self.reader.fill_buf()?,
                State::Ended => return Ok(0),
                State::Malformed => return Err(malformed(self.decoder.encoding(), None)),
            };
            let is_last = input.is_empty();
            let (result, read, written) = self
                .decoder
                .decode_to_utf8_without_replacement(input, out, is_last);
            self.reader.consume(read);
            match result {
                DecoderResult::Malformed(..) => self.state = State::Malformed,
                DecoderResult::InputEmpty if is_last => self.state = State::Ended,
                _ => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
    }
}

fn malformed(encoding: &'static Encoding, offset: Option<usize>) -> io::Error {
    let place = offset.map_or(String::new(), |offset| format!(" at byte {offset}"));
    let problem = format!(
        "it is not valid {}{place}; save it as UTF-8",
        encoding.name()
    );
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
