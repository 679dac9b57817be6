//! Runs `guanaco` on one device, within one time limit for everything.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::Result;

pub struct Session {
    pub guanaco: PathBuf,
    pub device: String,
    pub scratch: TempDir,
    pub deadline: Instant,
}

impl Session {
    /// Returns stdout. A failure quotes the end of what it printed.
    pub fn run(&self, arguments: &[&str], paths: &[(&str, &Path)]) -> Result<String> {
        let [out, err] = ["stdout", "stderr"].map(|name| self.scratch.path().join(name));
        let mut command = Command::new(&self.guanaco);
        command
            .args(arguments)
            .stdout(File::create(&out)?)
            .stderr(File::create(&err)?);
        for (flag, path) in paths {
            command.arg(flag).arg(path);
        }
        let mut child = command
            .spawn()
            .map_err(|error| format!("{}: {error}", self.guanaco.display()))?;
        while child.try_wait()?.is_none() {
            if Instant::now() > self.deadline {
                child.kill()?;
                child.wait()?;
                return Err("the time ran out".into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let out = fs::read_to_string(out)?;
        if child.wait()?.success() {
            return Ok(out);
        }
        let all = out + &fs::read_to_string(err)?;
        let lines: Vec<_> = all
            .lines()
            .filter(|line| !line.ends_with("ok") && !line.ends_with("OK"))
            .collect();
        Err(lines[lines.len().saturating_sub(20)..].join("\n").into())
    }

    pub fn logits(
        &self,
        model: &Path,
        tokens: &Value,
        device: &str,
        batch: &str,
    ) -> Result<Vec<f32>> {
        let [list, out] = ["tokens.json", "logits.f32"].map(|name| self.scratch.path().join(name));
        fs::write(&list, tokens.to_string())?;
        let paths = [("-m", model), ("--tokens", &list), ("-o", &out)];
        self.run(
            &["logits", "--strict", "-dev", device, "-ub", batch],
            &paths,
        )?;
        read_floats(&out)
    }

    /// The larger median row error of a whole prompt and of one token at a time.
    pub fn error(&self, model: &Path, tokens: &Value, expected: &[f32], limit: f64) -> Result<f64> {
        let row = expected.len() / tokens.as_array().map_or(1, Vec::len).max(1);
        let mut worst = 0f64;
        for batch in ["512", "1"] {
            let actual = self.logits(model, tokens, &self.device, batch)?;
            let mut errors: Vec<_> = actual
                .chunks(row)
                .zip(expected.chunks(row))
                .map(relative_error)
                .collect();
            errors.sort_by(f64::total_cmp);
            if actual.len() != expected.len() || !errors.iter().all(|error| error.is_finite()) {
                return Err(format!("with -ub {batch}, logits are missing or not finite").into());
            }
            worst = worst.max(errors[errors.len() / 2]);
        }
        if worst > limit {
            Err(format!("the median row error is {worst:.1e}, above {limit:.0e}").into())
        } else {
            Ok(worst)
        }
    }
}

pub fn read_floats(path: &Path) -> Result<Vec<f32>> {
    Ok(fs::read(path)?
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect())
}

fn relative_error((actual, expected): (&[f32], &[f32])) -> f64 {
    let error: f64 = actual
        .iter()
        .zip(expected)
        .map(|(a, b)| f64::from(a - b).powi(2))
        .sum();
    (error / expected.iter().map(|&b| f64::from(b).powi(2)).sum::<f64>()).sqrt()
}
