//! The server's log. A thread of its own writes it, so a pipe that nobody reads stops no request.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread;
use std::time::Duration;

/// Lines beyond these are dropped while the output is blocked.
const BACKLOG: usize = 4096;
const LONGEST_LINE: usize = 2000;

/// Numbered as llama.cpp's `--verbosity`.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Error = 1,
    Warning = 2,
    Info = 3,
    Debug = 4,
}

enum Entry {
    Line(String),
    Flush(Sender<()>),
}

#[derive(Clone)]
pub struct Log {
    verbosity: u32,
    entries: SyncSender<Entry>,
}

impl Log {
    /// Writes to standard error, and to `file` as well.
    pub fn start(verbosity: u32, mut file: Option<File>) -> io::Result<Self> {
        let (entries, received) = mpsc::sync_channel(BACKLOG);
        thread::Builder::new().name("log".into()).spawn(move || {
            for entry in received {
                match entry {
                    Entry::Line(line) => {
                        let _ = file.as_mut().map(|file| file.write_all(line.as_bytes()));
                        let _ = io::stderr().write_all(line.as_bytes());
                    }
                    Entry::Flush(done) => drop(done),
                }
            }
        })?;
        Ok(Self { verbosity, entries })
    }

    pub fn write(&self, level: Level, text: impl Display) {
        if level as u32 > self.verbosity {
            return;
        }
        let prefix = match level {
            Level::Error => "error: ",
            Level::Warning => "warning: ",
            Level::Info | Level::Debug => "",
        };
        // Clients choose some of the text, and must not be able to forge a line or steer the terminal.
        let text = format!("{:.LONGEST_LINE$}", text.to_string()).replace(char::is_control, " ");
        let _ = self.entries.try_send(Entry::Line(format!("{prefix}{text}\n")));
    }

    /// Waits, but not for long, until all lines so far are written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        let _ = self.entries.try_send(Entry::Flush(done));
        let _ = wait.recv_timeout(Duration::from_secs(1));
    }
}
