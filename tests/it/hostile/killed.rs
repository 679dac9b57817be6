//! Whenever a writer is killed, its output is the earlier file or the whole new one. `crates/hub`
//! has the same test of downloads.

use std::fs;
use std::path::Path;
use std::process::{Child, Stdio};

use guanaco_gguf::Contents;
use guanaco_hostile::{files_in, wait_for_changes};
use guanaco_quant::Tensor;
use serde_json::json;

use super::command;
use crate::serve::harness::{self, Server};
use crate::serve::requests::{NATIVE, ids};
use crate::support::{fixture, succeed};

const EARLIER: &[u8] = b"earlier";

/// `write` is killed after it has changed the folder so many times, or with `usize::MAX` is left to
/// finish.
fn assert_kills_lose_nothing(output: &Path, mut write: impl FnMut(usize)) {
    let folder = output.parent().unwrap();
    fs::write(output, EARLIER).unwrap();
    write(usize::MAX);
    let (whole, mut cut_short) = (fs::read(output).unwrap(), 0);
    assert_ne!(whole, EARLIER);
    for attempt in 0..300 {
        fs::write(output, EARLIER).unwrap();
        write(attempt % 8);
        let left = fs::read(output).unwrap();
        assert!(
            left == EARLIER || left == whole,
            "{} bytes are left by attempt {attempt}",
            left.len()
        );
        for leftover in files_in(folder).into_keys().filter(|path| path != output) {
            assert_eq!(leftover.extension().unwrap(), "incomplete");
            fs::remove_file(leftover).unwrap();
            cut_short += 1;
        }
        if attempt >= 8 && cut_short >= 3 {
            return;
        }
    }
    panic!("only {cut_short} writers were killed in the middle of a file");
}

#[test]
fn a_killed_conversion_loses_nothing() {
    let [inputs, outputs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let tensor = |at| {
        Tensor::from_f32(
            format!("{at}.weight"),
            vec![512, 512],
            &vec![at as f32; 1 << 18],
        )
        .unwrap()
    };
    let model = Contents {
        tensors: (0..8).map(tensor).collect(),
        ..Contents::default()
    };
    model.write(inputs.path().join("model.gguf")).unwrap();
    let output = outputs.path().join("out.gguf");
    let mut convert = command(inputs.path(), "convert model.gguf --outtype f16 -o");
    succeed(convert.arg(&output));
    assert_kills_lose_nothing(&output, |changes| {
        let start = || convert.stderr(Stdio::null()).spawn().unwrap();
        let has_exited = |child: &mut Child| child.try_wait().unwrap().is_some();
        let mut child = wait_for_changes(outputs.path(), changes, start, has_exited);
        child.kill().and_then(|()| child.wait()).unwrap();
    });
}

#[test]
fn a_killed_slot_save_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("slot");
    assert_kills_lose_nothing(&output, |changes| {
        let mut serve = harness::command(&fixture("llama"), "-c 1024 --slot-save-path");
        let server = Server::spawn(serve.arg(folder.path())).ready();
        server.ask(
            NATIVE,
            &json!({"prompt": ids(600, 1), "n_predict": 1, "id_slot": 0}),
        );
        let start = || {
            let socket = server.begin("/slots/0?action=save", &json!({"filename": "slot"}));
            socket.set_nonblocking(true).map(|()| socket).unwrap()
        };
        let _socket = wait_for_changes(folder.path(), changes, start, |socket| {
            socket.peek(&mut [0]).is_ok()
        });
        drop(server);
    });
}
