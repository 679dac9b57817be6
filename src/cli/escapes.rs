//! Backslash escapes in the texts of a command line.

#[derive(clap::Args)]
#[command(about = None)]
pub struct EscapeArgs {
    /// Interpret \n, \r, \t, \\, \', \" and \xHH in prompts and --stop as escapes
    #[arg(short, long, overrides_with = "no_escape")]
    escape: bool,
    #[arg(long, hide = true)]
    no_escape: bool,
}

impl EscapeArgs {
    pub fn as_meant(&self, text: &str) -> String {
        if self.escape {
            unescape(text)
        } else {
            text.into()
        }
    }
}

/// A backslash that begins no escape stays.
pub fn unescape(text: &str) -> String {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut rest, mut bytes) = (text.as_bytes(), vec![]);
    while let Some((&first, after_first)) = rest.split_first() {
        let escaped = match rest {
            [b'\\', b'n', after @ ..] => Some((b'\n', after)),
            [b'\\', b'r', after @ ..] => Some((b'\r', after)),
            [b'\\', b't', after @ ..] => Some((b'\t', after)),
            [b'\\', byte @ (b'\\' | b'\'' | b'"'), after @ ..] => Some((*byte, after)),
            [b'\\', b'x', high, low, after @ ..] => digit(high)
                .zip(digit(low))
                .map(|(high, low)| ((high * 16 + low) as u8, after)),
            _ => None,
        };
        let (byte, after) = escaped.unwrap_or((first, after_first));
        bytes.push(byte);
        rest = after;
    }
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_read_once_from_the_left() {
        assert_eq!(
            super::unescape(r#"a\n\\n\t\"\'\xc3\xA9\xg1\q\"#),
            "a\n\\n\t\"'é\\xg1\\q\\"
        );
    }
}
