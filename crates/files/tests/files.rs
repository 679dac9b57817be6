//! Encodings, names and replacement. The limits are tested through checkpoints.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use guanaco_files::{
    Replacement, decode, decode_lines, decode_verbatim, is_contained, remove_leftovers,
    standardize_json,
};

#[test]
fn text_is_the_same_in_any_marked_encoding() {
    let saved = "\u{feff}é\r\n😀\r";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect();
    for bytes in [
        saved.as_bytes().to_vec(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(decode(bytes.clone()).unwrap(), "é\n😀\r");
        // One byte at a time splits the BOM and the characters.
        let lines = decode_lines(BufReader::with_capacity(1, &bytes[..]));
        assert_eq!(
            lines.collect::<io::Result<Vec<_>>>().unwrap(),
            ["é", "😀\r"]
        );
        assert_eq!(decode_verbatim(bytes).unwrap(), "é\r\n😀\r");
    }
}

#[test]
fn malformed_text_is_an_error() {
    for (bytes, words) in [
        (&b"caf\xe9 au lait"[..], "not valid UTF-8"),
        (b"\xef\xbb\xbfcaf\xe9", "not valid UTF-8"),
        (b"\xff\xfeh\0i", "not valid UTF-16LE"),
        (b"\xfe\xff\xd8\0", "not valid UTF-16BE"),
    ] {
        for error in [
            decode(bytes.into()).unwrap_err(),
            decode_lines(bytes).next().unwrap().unwrap_err(),
        ] {
            assert!(error.to_string().contains(words), "{error}");
        }
    }
    assert!(
        decode(b"\xef\xbb\xbfcaf\xe9".into())
            .unwrap_err()
            .to_string()
            .contains("at byte 6")
    );
}

#[test]
fn a_line_is_yielded_without_reading_further() {
    let mut rest = &b"later\n"[..];
    assert_eq!(
        decode_lines(io::Read::chain(&b"a\n"[..], &mut rest))
            .next()
            .unwrap()
            .unwrap(),
        "a"
    );
    assert_eq!(rest, b"later\n");

    let mut lines = decode_lines(&b"a\n\xff\n"[..]);
    assert_eq!(lines.next().unwrap().unwrap(), "a");
    assert!(lines.next().unwrap().is_err());
}

#[test]
fn pythons_non_finite_numbers_are_replaced_only_outside_strings() {
    assert_eq!(
        standardize_json(r#"{"NaN": [NaN, "\"Infinity\\", -Infinity, "é NaN"]}"#),
        r#"{"NaN": [null, "\"Infinity\\", -1e308, "é NaN"]}"#
    );
}

#[test]
fn names_that_could_leave_their_folder_are_refused() {
    for path in [
        "",
        "/a",
        "../a",
        "a/../../b",
        "a//b",
        "C:a",
        "a\\b",
        ".. /a",
        "a\0",
    ] {
        assert!(!is_contained(path), "{path}");
    }
    assert!(is_contained("Q8_0/a b..c.gguf"));
}

#[test]
fn a_file_is_replaced_only_when_finished_however_long_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("語".repeat(85));
    fs::write(&path, "earlier").unwrap();
    for (finishes, expected) in [(false, "earlier"), (true, "later")] {
        let mut replacement = Replacement::create(&path).unwrap();
        replacement.write_all(b"later").unwrap();
        if finishes {
            replacement.finish().unwrap()
        } else {
            drop(replacement)
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn a_later_writer_removes_what_a_killed_one_left_and_spares_a_live_one() {
    /// Set in the copy of this program that is killed.
    const FOLDER: &str = "GUANACO_TEST_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let create = |name| Replacement::create(&Path::new(&folder).join(name)).unwrap();
        let _parts = (create("first").seal().unwrap(), create("second"));
        println!("writing");
        io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["a_later_writer_removes", "--nocapture"])
        .env(FOLDER, folder.path());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(
        BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .any(|line| line.unwrap().ends_with("writing"))
    );

    let write = || {
        Replacement::create(&folder.path().join("later"))
            .unwrap()
            .finish()
            .unwrap()
    };
    let of_child = names_in(folder.path());
    write();
    assert_eq!(
        (of_child.len(), &names_in(folder.path())[..3]),
        (3, &of_child[..])
    );
    child.kill().and_then(|()| child.wait()).unwrap();
    write();
    assert_eq!(names_in(folder.path()), ["later"]);
}

#[test]
fn a_file_with_no_claim_is_removed_only_when_it_is_ours_and_old() {
    let folder = tempfile::tempdir().unwrap();
    let others = [
        ".fresh.gguf.Ab12Cd.incomplete",
        ".incomplete",
        ".notes.backup.incomplete",
        ".notes.incomplete",
        "m.Ab12Cd.incomplete",
    ];
    for name in others
        .into_iter()
        .chain([".guanaco-7b.gguf.Ab12Cd.incomplete"])
    {
        let age = Duration::from_secs(if name.contains("fresh") { 60 } else { 7200 });
        File::create(folder.path().join(name))
            .unwrap()
            .set_modified(SystemTime::now() - age)
            .unwrap();
    }
    remove_leftovers(folder.path());
    assert_eq!(names_in(folder.path()), others);
}

#[cfg(unix)]
#[test]
fn a_private_file_is_its_owners_alone() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slot");
    Replacement::create_private(&path)
        .unwrap()
        .finish()
        .unwrap();
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
}
