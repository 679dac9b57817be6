//! Shows a reply: its answer on stdout, and its reasoning on stderr so that a pipe gets the answer
//! alone.

use std::io::{self, Write};

use guanaco_runtime::{ChoiceUpdate, Part};

#[derive(Default)]
pub struct Printer {
    is_reasoning: bool,
    has_text: bool,
}

impl Printer {
    pub fn print(&mut self, update: &ChoiceUpdate<'_>) -> io::Result<()> {
        for delta in &update.deltas {
            let part = &update.choice.parts[delta.index];
            self.set_reasoning(matches!(part, Part::Reasoning(_)));
            match part {
                Part::Reasoning(_) => _ = io::stderr().write_all(delta.text.as_bytes()),
                Part::Text(_) => {
                    self.has_text = true;
                    io::stdout().write_all(delta.text.as_bytes())?;
                    io::stdout().flush()?;
                }
                Part::Call(_) => {}
            }
        }
        Ok(())
    }

    /// Every reply that succeeds ends a line of stdout, even an empty one, so that scripts can
    /// count them.
    pub fn finish(mut self, succeeded: bool) -> io::Result<()> {
        self.set_reasoning(false);
        if self.has_text || succeeded {
            writeln!(io::stdout())
        } else {
            Ok(())
        }
    }

    fn set_reasoning(&mut self, is_reasoning: bool) {
        if std::mem::replace(&mut self.is_reasoning, is_reasoning) != is_reasoning {
            let mark = if is_reasoning {
                "[reasoning]"
            } else {
                "\n[end of reasoning]"
            };
            let _ = writeln!(io::stderr(), "{mark}");
        }
    }
}
