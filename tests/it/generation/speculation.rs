//! Drafts change no reply, in any architecture.

use super::{assert_fails, command, every_fixture};
use crate::support::{fixture, guanaco};

#[test]
fn every_architecture_gives_the_same_text_with_drafts() {
    for folder in every_fixture() {
        let reply = |flags: &[&str]| {
            let mut command = guanaco();
            command.args(
                "run -t 1 -no-cnv -n 48 --ignore-eos -s 1 --temp 0.3 -l 70+9 -l 71+8 -p herd -m"
                    .split(' '),
            );
            let output = command.arg(&folder).args(flags).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            (output.stdout, String::from_utf8(output.stderr).unwrap())
        };
        let (plain, drafted) = (
            reply(&[]),
            reply(&[
                "-md",
                folder.to_str().unwrap(),
                "--spec-draft-n-max",
                "5",
                "--spec-draft-always",
            ]),
        );
        assert_eq!(plain.0, drafted.0, "{}", folder.display());
        assert!(
            !plain.1.contains("drafts:") && drafted.1.contains("drafts:"),
            "{}",
            drafted.1
        );
    }
}

#[test]
fn a_draft_model_must_be_there_and_share_the_vocabulary() {
    assert_fails(
        command("run", "-p a --strict -md").arg(fixture("gemma3")),
        1,
        "cannot draft: its token",
    );
    assert_fails(
        &mut command("run", "-p a --strict --spec-type draft-simple"),
        1,
        "needs a draft model",
    );
    assert_fails(
        &mut command("run", "-p a --spec-type draft-eagle9"),
        2,
        "draft-eagle9",
    );
}
