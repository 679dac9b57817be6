//! Compiles and runs the programs in `tests/promises/programs`, which were written for a release.
//! If one fails, change the library and not the program.
//!
//! They read the environment, arguments and standard streams, so each test runs its program in a
//! child process: this test binary again, which saves linking a binary for each.

use std::path::{Path, PathBuf};
use std::process::{self, Command, Termination};
use std::{env, fs, thread};

use crate::serve::scripted::script;

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0";
/// Set in the child process.
const IS_CHILD: &str = "GUANACO_TEST_RUNS_PROGRAM";
/// Ends what the test harness prints before a program starts.
const START: &str = "-- the program starts --\n";

macro_rules! program {
    ($name:ident($($argument:ident: $ty:ty),*)) => {
        #[allow(unused_mut, reason = "a method may come to take `&self`")]
        mod $name {
            include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promises/programs/", stringify!($name), ".rs"));

            pub fn run($($argument: $ty),*) -> impl std::process::Termination + use<> {
                main($($argument),*)
            }
        }
    };
}

program!(crate_docs());
program!(example_chat());
program!(library_page());
program!(whole_api(path: &Path, repository: &str));

/// Puts a model in the hub cache under `home` as [`REPOSITORY`], and returns its path.
fn cache_model(home: &Path) -> PathBuf {
    let (repository, commit) = (
        home.join("hub/models--HuggingFaceTB--SmolLM2-135M-Instruct"),
        "a".repeat(40),
    );
    let snapshot = repository.join("snapshots").join(&commit);
    fs::create_dir_all(&snapshot).unwrap();
    fs::create_dir(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), commit).unwrap();
    let path = snapshot.join("model-Q8_0.gguf");
    let mut model = script(&["It is", " Paris", "."]);
    // Out of range, so that loading has a warning.
    model.metadata.set("general.sampling.top_p", 7f32);
    model.write(&path).unwrap();
    path
}

/// Returns the program's stdout and stderr. Its first argument is `argument`, or else the model's
/// path.
fn run<T: Termination>(
    program: impl FnOnce() -> T,
    argument: Option<&str>,
    input: &str,
) -> [String; 2] {
    if env::var_os(IS_CHILD).is_some() {
        print!("{START}");
        process::exit((program().report() != process::ExitCode::SUCCESS).into());
    }
    let home = tempfile::tempdir().unwrap();
    let (model, input_file) = (cache_model(home.path()), home.path().join("input"));
    fs::write(&input_file, input).unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    // To the harness, the program's argument is one more filter, which matches no test.
    child.arg(argument.map_or(model, PathBuf::from));
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    child
        .env(IS_CHILD, "1")
        .env("HF_HOME", home.path())
        .env("HF_HUB_OFFLINE", "1");
    for outranks_home in ["LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"] {
        child.env_remove(outranks_home);
    }
    let output = child
        .stdin(fs::File::open(input_file).unwrap())
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    [
        stdout
            .split_once(START)
            .expect("the child runs the same test")
            .1
            .into(),
        stderr,
    ]
}

#[test]
fn the_crate_docs_program_runs_and_the_library_prints_nothing() {
    assert_eq!(run(crate_docs::run, None, ""), ["It is Paris.\n", ""]);
}

#[test]
fn the_library_page_program_runs_and_gets_its_warnings() {
    let [stdout, stderr] = run(library_page::run, None, "");
    assert_eq!(stdout, "It is Paris.\n");
    assert!(
        stderr.contains("general.sampling.top_p is ignored"),
        "{stderr}"
    );
}

/// Once a subscriber has been set, even a scoped one, `tracing` no longer forwards the program's
/// events to `log`.
#[test]
fn loading_leaves_the_programs_tracing_alone() {
    let program = || {
        let result = library_page::run();
        assert!(!tracing::dispatcher::has_been_set());
        result
    };
    run(program, None, "");
}

#[test]
fn the_chat_example_runs_on_a_path_and_on_a_repository() {
    for argument in [None, Some(REPOSITORY)] {
        let [stdout, _] = run(example_chat::run, argument, "Which city?\nAre you sure?\n");
        assert_eq!(stdout, "It is Paris.\nIt is Paris.\n");
    }
}

#[test]
fn every_released_item_works() {
    run(
        || whole_api::run(env::args().nth(1).unwrap().as_ref(), REPOSITORY),
        None,
        "",
    );
}
