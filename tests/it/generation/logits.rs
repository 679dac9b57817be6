use std::fs;

use super::{assert_fails, command};
use crate::support::succeed;

#[test]
fn a_failure_leaves_the_earlier_output_whole() {
    let folder = tempfile::tempdir().unwrap();
    let logits = |ids: &str, flags: &str| {
        fs::write(folder.path().join("ids.json"), ids).unwrap();
        let mut command = command("logits", &format!("--tokens ids.json -o out.f32 {flags}"));
        command.current_dir(folder.path());
        command
    };
    succeed(&mut logits("[5, 6, 7]", "-dev REFERENCE"));
    let written = fs::read(folder.path().join("out.f32")).unwrap();
    assert_eq!(written.len(), 3 * 277 * 4);

    assert_fails(
        &mut logits("[5, 277]", ""),
        1,
        "token id 277 at position 1 is outside",
    );
    assert_fails(
        &mut logits("[5, 6, 7]", "-c 2"),
        1,
        "3 tokens, but the context holds 2",
    );
    assert_fails(
        &mut logits("[-1]", ""),
        1,
        "ids.json is not a JSON list of token ids",
    );
    assert_fails(&mut logits("[]", ""), 1, "lists no token ids");
    assert_fails(
        &mut logits("[5]", "-dev abacus"),
        1,
        "no device named abacus",
    );
    assert_fails(&mut logits("[5]", "-ctk q2"), 2, "the cache types are");
    assert_fails(&mut logits("[5]", "-o ids.json"), 2, "is an input");
    assert_eq!(fs::read(folder.path().join("out.f32")).unwrap(), written);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
