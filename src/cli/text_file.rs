//! Reads a text file as its author meant it, whichever system saved it.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};

/// `-` is standard input.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut piped = vec![];
    let bytes = if path == "-" {
        io::stdin().read_to_end(&mut piped).map(|_| piped)
    } else {
        fs::read(path)
    };
    bytes.with_context(|| cannot_read(path))
}

/// Takes UTF-8, or UTF-16 with a byte order mark. The mark is dropped, and CRLF becomes LF.
pub fn read(path: &Path) -> Result<String> {
    guanaco_files::decode(read_bytes(path)?).with_context(|| cannot_read(path))
}

/// The same, with line ends as they are.
pub fn read_verbatim(path: &Path) -> Result<String> {
    guanaco_files::decode_verbatim(read_bytes(path)?).with_context(|| cannot_read(path))
}

/// The line ends that an editor leaves at the end of a file are no part of its text.
pub fn read_prompt(path: &Path) -> Result<String> {
    Ok(read(path)?.trim_end_matches('\n').into())
}

/// Blank lines after a template's last tag would end up in every prompt. After text they may be
/// meant.
pub fn read_template(path: &Path) -> Result<String> {
    let source = read(path)?;
    let trimmed = source.trim_end_matches('\n');
    Ok(
        if ["%}", "}}", "#}"].iter().any(|end| trimmed.ends_with(end)) {
            trimmed.into()
        } else {
            source
        },
    )
}

fn cannot_read(path: &Path) -> String {
    if path == "-" {
        "cannot read standard input".into()
    } else {
        format!("cannot read {}", path.display())
    }
}
