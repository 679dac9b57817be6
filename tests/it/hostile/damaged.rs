//! Cut and altered models, through the binary. `GUANACO_DAMAGED_FILES` says how many of each kind.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use guanaco_convert::Plan;
use guanaco_hostile::{Bundle, CHECKPOINT, GGUF, Mutator, TOKENIZER, checkpoints};

/// 4 GiB of address space and 10 seconds of CPU time, which other work on the machine cannot use
/// up.
const LIMITS: &str = r#"ulimit -v 4194304 && ulimit -t 10 && exec "$0" "$@""#;
/// Catches a process that waits for ever without using the CPU.
const PATIENCE: Duration = Duration::from_secs(120);
const USES: [&str; 3] = [
    "logits -dev CPU -t 1 --tokens ids.json -o logits.f32 -m",
    "run -dev CPU -t 1 -p Hello -n 2 -m",
    "convert --outtype q4_0 -o converted.gguf",
];

/// Whether the command gave a result. If not, it must have given a message.
fn succeeds(folder: &Path, line: &str, number: usize) -> bool {
    let log = folder.join("log");
    let mut command = Command::new("sh");
    command
        .current_dir(folder)
        .args(["-c", LIMITS, env!("CARGO_BIN_EXE_guanaco")]);
    command
        .args(line.split(' '))
        .arg("model")
        .env("RAYON_NUM_THREADS", "2");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log).unwrap());
    let (mut child, started) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
    let status = child.kill().and_then(|()| child.wait()).unwrap();
    let log = String::from_utf8(fs::read(log).unwrap()).unwrap();
    let has_message =
        status.code() == Some(1) && log.lines().any(|line| line.starts_with("error: "));
    assert!(
        (status.success() || has_message) && !log.contains("panicked"),
        "file {number}, kept in {}: guanaco {line} model: {status}\n{log}",
        folder.display()
    );
    status.success()
}

/// `write` makes the model with a number, at a path.
fn try_each(kind: &str, write: impl Fn(usize, &Path)) {
    let count = std::env::var("GUANACO_DAMAGED_FILES").map_or(70, |count| count.parse().unwrap());
    let (mut ran, mut slowest) = (0, Duration::ZERO);
    for number in 0..count {
        let folder = tempfile::tempdir().unwrap().keep();
        fs::write(folder.join("ids.json"), "[5, 6, 7]").unwrap();
        write(number, &folder.join("model"));
        let [_, is_usable] = ["inspect", USES[number % USES.len()]].map(|line| {
            let (started, succeeded) = (Instant::now(), succeeds(&folder, line, number));
            slowest = slowest.max(started.elapsed());
            succeeded
        });
        ran += usize::from(is_usable);
        fs::remove_dir_all(folder).unwrap();
    }
    println!(
        "{count} {kind}: {ran} gave a result and the rest a message; the slowest command took {slowest:.2?}"
    );
    assert!(0 < ran && ran < count);
}

/// One file in five is cut. The cuts crowd at its start, where the header is.
fn cut(number: usize, bytes: &[u8]) -> Option<Vec<u8>> {
    let fraction = (number as f64 * 0.618_033_988_749_895).fract();
    number
        .is_multiple_of(5)
        .then(|| bytes[..(bytes.len() as f64 * fraction.powi(3)) as usize].into())
}

#[test]
fn a_damaged_gguf_gives_a_message_or_a_result() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sound.gguf");
    let convert = |(checkpoint, out_type): (_, &&str)| {
        let plan = Plan::convert(
            guanaco_models::open(checkpoint).unwrap(),
            out_type.parse().unwrap(),
        );
        plan.unwrap()
            .write(&path, |_| ControlFlow::Continue(()))
            .unwrap();
        fs::read(&path).unwrap()
    };
    let sound: Vec<_> = checkpoints()
        .into_iter()
        .zip(["auto", "q8_0", "q4_0"].iter().cycle())
        .map(convert)
        .collect();
    let mutator = Mutator::new(&GGUF);
    try_each("GGUF files", |number, path| {
        let sound = &sound[number % sound.len()];
        fs::write(
            path,
            cut(number, sound).unwrap_or_else(|| mutator.mutate(sound, number as u64)),
        )
        .unwrap();
    });
}

#[test]
fn a_damaged_checkpoint_gives_a_message_or_a_result() {
    let (sound, damagers) = (checkpoints(), [&CHECKPOINT, &TOKENIZER].map(Mutator::new));
    try_each("checkpoints", |number, path| {
        let mut bundle = Bundle::read(&sound[number % sound.len()]);
        let place = number / 5 % bundle.files.len();
        match cut(number, &bundle.files[place].1) {
            Some(bytes) => bundle.files[place].1 = bytes,
            None => {
                bundle =
                    Bundle::parse(&damagers[number % 2].mutate(&bundle.to_bytes(), number as u64))
            }
        }
        bundle.write(path, 0);
    });
}
