//! Prints each result as it comes, for people or as CSV.

use std::io::{self, Write};

use guanaco_check::{Case, Counts, Outcome, Speed};
use guanaco_graph::Backend;
use tracing::info;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Console,
    Csv,
}

const SPEED_COLUMNS: [&str; 4] = ["time_us", "gb_per_s", "gflop_per_s", "runs"];

pub struct Report {
    format: Format,
    is_timed: bool,
    device: String,
}

impl Report {
    pub fn new(format: Format, is_timed: bool) -> io::Result<Self> {
        if format == Format::Csv {
            let speed = if is_timed { &SPEED_COLUMNS[..] } else { &[] };
            write_csv(&[&["device", "op", "parameters", "result", "reason"], speed].concat())?;
        }
        Ok(Self {
            format,
            is_timed,
            device: String::new(),
        })
    }

    pub fn begin(&mut self, device: &dyn Backend) -> io::Result<()> {
        self.device = device.name().into();
        self.print_status(&device.description())
    }

    pub fn end(&self, counts: Counts) -> io::Result<()> {
        self.print_status(&counts.to_string())
    }

    /// `success` is the word for a good outcome.
    pub fn result<T>(
        &self,
        case: &Case,
        outcome: Option<Outcome<T>>,
        success: &str,
    ) -> io::Result<()> {
        let (result, reason) = match &outcome {
            Some(Outcome::Ok(_)) => (success, ""),
            Some(Outcome::Failed(why)) => ("failed", why.as_str()),
            Some(Outcome::Unsupported(why)) => ("unsupported", why.as_str()),
            None => ("not run", "an earlier case hung"),
        };
        match (self.format, &outcome) {
            (Format::Csv, _) => {
                let blanks = &[""; SPEED_COLUMNS.len()][..if self.is_timed {
                    SPEED_COLUMNS.len()
                } else {
                    0
                }];
                write_csv(
                    &[
                        &[&self.device, case.op, &case.parameters, result, reason],
                        blanks,
                    ]
                    .concat(),
                )
            }
            // Thousands of these would bury the hang.
            (Format::Console, None) => Ok(()),
            (Format::Console, Some(Outcome::Ok(_))) => writeln!(io::stdout(), "  {case}: {result}"),
            (Format::Console, Some(_)) => {
                writeln!(
                    io::stdout(),
                    "  {case}: {}: {reason}",
                    result.to_uppercase()
                )
            }
        }
    }

    pub fn speed(&self, case: &Case, outcome: Option<Outcome<Speed>>) -> io::Result<()> {
        let Some(Outcome::Ok(speed)) = outcome else {
            return self.result(case, outcome, "ok");
        };
        let figures = [
            speed.time.as_secs_f64() * 1e6,
            speed.gigabytes_per_second(),
            speed.gigaflops(),
        ];
        let ([time, bytes, flops], runs) = (
            figures.map(|figure| format!("{figure:.2}")),
            speed.runs.to_string(),
        );
        match self.format {
            Format::Csv => write_csv(&[
                &self.device,
                case.op,
                &case.parameters,
                "ok",
                "",
                &time,
                &bytes,
                &flops,
                &runs,
            ]),
            Format::Console => {
                writeln!(
                    io::stdout(),
                    "{time:>12} us {bytes:>8} GB/s {flops:>10} GFLOP/s  {case}"
                )
            }
        }
    }

    /// Goes to stderr when stdout is CSV.
    fn print_status(&self, text: &str) -> io::Result<()> {
        let line = format!("{}: {text}", self.device);
        if self.format == Format::Console {
            return writeln!(io::stdout(), "{line}");
        }
        info!("{line}");
        Ok(())
    }
}

fn write_csv(fields: &[&str]) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{}",
        fields
            .iter()
            .map(|field| quote(field))
            .collect::<Vec<_>>()
            .join(",")
    )
}

fn quote(field: &str) -> String {
    if field.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", field.replace('"', "\"\""))
    } else {
        field.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_stays_one_field() {
        assert_eq!(
            ["a b", "1, not \"2\"", "a\nb"].map(quote),
            ["a b", "\"1, not \"\"2\"\"\"", "\"a\nb\""]
        );
    }
}
