//! Prints `tracing` events to stderr and the log file, and has the flags that say which.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use guanaco_runtime::report::{NOTE, subscriber};
use indicatif::{ProgressBar, WeakProgressBar};
use tracing::{Level, Metadata};

const DEFAULT_VERBOSITY: i64 = 3;
/// Lines beyond these are dropped while stderr is blocked.
const MAX_QUEUED_LINES: usize = 4096;
const MAX_QUEUED_LINE_CHARS: usize = 2000;

static FILE: OnceLock<File> = OnceLock::new();
static QUEUE: OnceLock<SyncSender<Entry>> = OnceLock::new();
static PROGRESS_BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "Log")]
pub struct LogArgs {
    /// What to log: 1 errors, 2 warnings, 3 each reply, 4 each HTTP request
    #[arg(long, aliases = ["lv", "log-verbosity"], env = "LLAMA_ARG_LOG_VERBOSITY", value_name = "N")]
    #[arg(default_value_t = DEFAULT_VERBOSITY)]
    verbosity: i64,
    /// Log everything
    #[arg(short, long, alias = "log-verbose")]
    verbose: bool,
    /// Log nothing
    #[arg(long)]
    log_disable: bool,
    /// Add the log to this file too
    #[arg(long, env = "LLAMA_ARG_LOG_FILE", value_name = "FILE")]
    log_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The thread that logs a line writes it, so none is lost. Errors are shown at any verbosity.
    Blocking,
    /// A thread of its own writes the lines, so a pipe that nobody reads stalls no request.
    Queued,
}

enum Entry {
    Line(String),
    /// Dropped once the lines before it are written.
    Flush(Sender<()>),
}

impl LogArgs {
    fn verbosity(&self) -> i64 {
        match (self.log_disable, self.verbose) {
            (true, _) => 0,
            (_, true) => i64::MAX,
            _ => self.verbosity,
        }
    }

    pub fn shows(&self, level: Level) -> bool {
        self.verbosity() >= min_verbosity(level)
    }

    /// Installs the process's subscriber.
    pub fn start(&self, mode: Mode) -> Result<()> {
        if let Some(path) = &self.log_file {
            let file = File::options().append(true).create(true).open(path);
            let _ = FILE.set(file.with_context(|| format!("cannot write {}", path.display()))?);
        }
        start(self.verbosity(), mode)
    }
}

/// For a command that has no log flags.
pub fn start_default() -> Result<()> {
    start(DEFAULT_VERBOSITY, Mode::Blocking)
}

fn start(verbosity: i64, mode: Mode) -> Result<()> {
    let verbosity = if mode == Mode::Blocking {
        verbosity.max(1)
    } else {
        verbosity
    };
    if mode == Mode::Queued {
        let _ = QUEUE.set(spawn_writer().context("cannot start the log's thread")?);
    }
    let is_enabled = move |event: &Metadata<'_>| {
        verbosity
            >= min_verbosity(if event.target() == NOTE {
                Level::WARN
            } else {
                *event.level()
            })
    };
    Ok(tracing::dispatcher::set_global_default(subscriber(
        is_enabled, print,
    ))?)
}

/// Numbered as llama.cpp's `--verbosity`.
fn min_verbosity(level: Level) -> i64 {
    match level {
        Level::ERROR => 1,
        Level::WARN => 2,
        Level::INFO => 3,
        _ => 4,
    }
}

fn spawn_writer() -> io::Result<SyncSender<Entry>> {
    let (queue, entries) = mpsc::sync_channel(MAX_QUEUED_LINES);
    thread::Builder::new().name("log".into()).spawn(move || {
        for entry in entries {
            match entry {
                Entry::Line(line) => write(&line),
                Entry::Flush(done) => drop(done),
            }
        }
    })?;
    Ok(queue)
}

fn print(event: &Metadata<'_>, text: String) {
    let prefix = match *event.level() {
        _ if event.target() == NOTE => "",
        Level::ERROR => "error: ",
        Level::WARN => "warning: ",
        _ => "",
    };
    let Some(queue) = QUEUE.get() else {
        return write(&format!("{prefix}{text}"));
    };
    // Clients choose some of the text, and must not be able to forge a line.
    let line = format!("{prefix}{text:.MAX_QUEUED_LINE_CHARS$}").replace(char::is_control, " ");
    let _ = queue.try_send(Entry::Line(line));
}

/// Waits, for a second at most, until the queued lines are written.
pub fn flush() {
    let Some(queue) = QUEUE.get() else { return };
    let (done, wait) = mpsc::channel();
    let _ = queue.try_send(Entry::Flush(done));
    let _ = wait.recv_timeout(Duration::from_secs(1));
}

/// Prints the error that ends the process: at any verbosity, and even if the log could not be
/// started.
pub fn fatal(message: &str) {
    write(&format!("error: {message}"));
}

/// Keeps log lines from garbling `bar` while it lives.
pub fn draw_around(bar: &ProgressBar) {
    *PROGRESS_BAR.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.downgrade());
}

/// Unlike `eprintln!`, it does not panic when stderr is closed.
fn write(line: &str) {
    // A message may quote an untrusted file, which must not be able to send escape codes to the
    // terminal.
    let line = format!("{line}\n").replace(
        |c: char| c.is_control() && !matches!(c, '\n' | '\t'),
        "\u{fffd}",
    );
    if let Some(mut file) = FILE.get() {
        let _ = file.write_all(line.as_bytes());
    }
    let to_stderr = || drop(io::stderr().write_all(line.as_bytes()));
    let bar = PROGRESS_BAR
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    match bar.and_then(|bar| bar.upgrade()) {
        Some(bar) => bar.suspend(to_stderr),
        None => to_stderr(),
    }
}
