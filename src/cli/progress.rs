//! Shows downloads and conversions on stderr.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use guanaco_runtime::load::progress::{Observer, Progress, Task};
use guanaco_runtime::report::NOTE;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tracing::info;

use super::interrupt::Interrupt;
use super::log;

const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
/// The time between lines when stderr is not a terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// Draws a bar on a terminal, and writes occasional lines elsewhere.
#[derive(Default)]
pub struct Reporter {
    current: Option<Shown>,
    /// Held from the start of a conversion, which has a temporary file to remove. A download needs
    /// no such care: its partial file is kept, to resume from.
    interrupt: Option<Interrupt>,
}

struct Shown {
    label: String,
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

impl Observer for Reporter {
    fn progress(
        &mut self,
        Progress {
            task,
            name,
            done,
            total,
        }: Progress<'_>,
    ) {
        let verb = match task {
            Task::Download => "downloading",
            Task::Convert => "converting",
        };
        if task == Task::Convert && self.interrupt.is_none() {
            self.interrupt = Interrupt::catch(&[Interrupt::CTRL_C, Interrupt::TERMINATE]).ok();
        }
        let label = format!("{verb} {name}");
        self.current.take_if(|shown| shown.label != label);
        self.current
            .get_or_insert_with(|| Shown::new(label, done, total))
            .update(done, total);
    }

    fn is_cancelled(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_raised)
    }
}

impl Shown {
    fn new(label: String, done: u64, total: u64) -> Self {
        let bar = io::stderr().is_terminal().then(|| {
            let style =
                ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(total)
                .with_style(style)
                .with_message(label.clone())
                .with_position(done);
            // What an earlier run downloaded must not count towards the speed.
            bar.reset_eta();
            log::draw_around(&bar);
            bar
        });
        Self {
            label,
            bar: bar.filter(|bar| !bar.is_hidden()),
            last_line: None,
        }
    }

    fn update(&mut self, done: u64, total: u64) {
        if let Some(bar) = &self.bar {
            bar.set_position(done);
        } else if self.last_line.is_none() && done == 0 {
            info!(target: NOTE, "{} ({})", self.label, HumanBytes(total));
            self.last_line = Some(Instant::now());
        } else if self
            .last_line
            .is_none_or(|time| time.elapsed() >= LINE_INTERVAL)
        {
            let percent = done as f64 / total.max(1) as f64 * 100.0;
            info!(target: NOTE, "{}: {percent:.0}% of {}", self.label, HumanBytes(total));
            self.last_line = Some(Instant::now());
        }
    }
}
