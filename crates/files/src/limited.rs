//! Reads a model's config, index, template and tokenizer files, which are untrusted, within one
//! size limit. `docs/security.md` states it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The largest known `tokenizer.json` has 33 MB.
const MAX_BYTES: u64 = 128 << 20;
/// Parsed JSON can take a hundred times the memory of its text, so values are limited too. The same
/// `tokenizer.json` has under 2 million.
const MAX_JSON_VALUES: usize = 1 << 22;

/// Reads a regular file that is within the size limit.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Checked before opening, which would block on a named pipe.
    let info = fs::metadata(path)?;
    if !info.is_file() {
        return Err(io::Error::other(
            "it is a directory, pipe or device, not a file",
        ));
    } else if info.len() > MAX_BYTES {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MiB",
            MAX_BYTES >> 20
        )));
    }
    // Some files in /proc report a size of zero and never end.
    let mut bytes = Vec::with_capacity(info.len() as usize);
    File::open(path)?.take(info.len()).read_to_end(&mut bytes)?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(io::Error::other(
            "it is a Git LFS pointer; run `git lfs pull`, or download with -hf",
        ));
    }
    Ok(bytes)
}

/// [`read_bytes`], then [`decode`](crate::decode).
pub fn read_text(path: &Path) -> io::Result<String> {
    crate::decode(read_bytes(path)?)
}

/// Returns the text of a JSON file that is small enough to parse.
pub fn read_json_text(path: &Path) -> io::Result<String> {
    let text = crate::decode_verbatim(read_bytes(path)?)?;
    check_json_size(text.as_bytes()).map(|()| text)
}

/// Estimates the number of values from the punctuation. That inside strings counts too, so the
/// estimate errs high.
pub fn check_json_size(text: &[u8]) -> io::Result<()> {
    let values = || {
        text.iter()
            .filter(|byte| matches!(byte, b',' | b'[' | b'{'))
            .count()
    };
    if text.len() > MAX_JSON_VALUES && values() > MAX_JSON_VALUES {
        return Err(io::Error::other(format!(
            "it is over the limit of {MAX_JSON_VALUES} values"
        )));
    }
    Ok(())
}
