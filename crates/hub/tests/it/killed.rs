//! A download that is killed outright.

use std::process::{Child, Command, Stdio};
use std::{env, fs};

use guanaco_hostile::{files_in, wait_for_changes};
use guanaco_hub::{Settings, Verdict};

use crate::mock_hub::{Hub, request};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
/// Set in the copy of this program that does the downloading.
const ENDPOINT: &str = "GUANACO_TEST_ENDPOINT";
const CACHE: &str = "GUANACO_TEST_CACHE";

fn contents(commit: &str, file: &str) -> Vec<u8> {
    format!("{commit}{file}")
        .repeat(if file.ends_with(".json") { 1 } else { 30_000 })
        .into()
}

fn publish(hub: &Hub, commit: &str) {
    hub.state().commit = commit.into();
    hub.state().files = FILES
        .iter()
        .map(|&file| (file.into(), contents(commit, file)))
        .collect();
}

#[track_caller]
fn assert_whole(hub: &Hub, commit: &str) {
    let folder = hub.repo_folder().join("snapshots").join(commit);
    assert!(
        FILES
            .iter()
            .all(|file| fs::read(folder.join(file)).unwrap() == contents(commit, file))
    );
}

#[test]
fn an_update_that_is_killed_at_any_moment_loses_nothing() {
    if let (Ok(endpoint), Some(cache)) = (env::var(ENDPOINT), env::var_os(CACHE)) {
        let settings = Settings::new(endpoint, Some(cache.into()));
        guanaco_hub::download(&settings, &request(None), &|_| Verdict::Accept, &mut |_| {})
            .unwrap();
        return;
    }
    let (old, new, mut cut_short) = ("a".repeat(40), "b".repeat(40), 0);
    for attempt in 0..500 {
        let mut hub = Hub::with(&[]);
        publish(&hub, &old);
        hub.pull().unwrap();
        publish(&hub, &new);

        let mut command = Command::new(env::current_exe().unwrap());
        command
            .arg("an_update_that_is_killed")
            .stdout(Stdio::null());
        command
            .env(ENDPOINT, &hub.settings.endpoint)
            .env(CACHE, hub.cache.path());
        let has_exited = |child: &mut Child| child.try_wait().unwrap().is_some();
        let mut child = wait_for_changes(
            hub.cache.path(),
            attempt % 20,
            || command.spawn().unwrap(),
            has_exited,
        );
        child.kill().and_then(|()| child.wait()).unwrap();
        cut_short += usize::from(
            files_in(hub.cache.path())
                .keys()
                .any(|path| path.extension() == Some("incomplete".as_ref())),
        );

        assert_whole(&hub, &old);
        hub.settings.offline = true;
        assert_whole(&hub, &hub.pull().unwrap().commit);
        hub.settings.offline = false;
        assert_eq!(hub.pull().unwrap().commit, new);
        assert_whole(&hub, &new);
        if attempt >= 20 && cut_short >= 3 {
            return;
        }
    }
    panic!("only {cut_short} downloads were killed in the middle of a file");
}
