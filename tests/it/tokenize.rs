//! The `tokenize` command.

use std::fs;
use std::process::Command;

use crate::support::{fixture, guanaco, succeed};

fn tokenize(args: &[&str]) -> Command {
    let mut command = guanaco();
    command
        .args(["tokenize", "-m"])
        .arg(fixture("gemma4"))
        .args(args);
    command
}

fn ids(args: &[&str]) -> Vec<u32> {
    serde_json::from_str(&succeed(tokenize(args).arg("--ids"))).unwrap()
}

#[test]
fn flags_decide_on_bos_and_control_tokens() {
    let [bos] = ids(&["-p", ""])[..] else {
        panic!("an empty text is just BOS")
    };
    let listing = succeed(&mut tokenize(&["-p", ""]));
    let spelling = listing
        .strip_prefix(&format!("{bos:6} -> '"))
        .unwrap()
        .strip_suffix("'\n")
        .unwrap();
    assert_eq!(ids(&["-p", spelling]), [bos, bos]);
    assert_eq!(ids(&["-p", spelling, "--no-bos"]), [bos]);
    let as_text = ids(&["-p", spelling, "--no-bos", "--no-parse-special"]);
    assert!(as_text.len() > 1 && !as_text.contains(&bos));
}

#[test]
fn a_file_is_read_verbatim_or_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let text = " a\\n\r\n\n";
    fs::write(path, text).unwrap();
    assert_eq!(ids(&["-f", path]), ids(&["-p", text]));
    assert_ne!(ids(&["-f", path]), ids(&["-p", &text[..text.len() - 1]]));

    fs::write(path, b"ab\xFF").unwrap();
    let output = tokenize(&["-f", path]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("not valid UTF-8 at byte 2"));
}
