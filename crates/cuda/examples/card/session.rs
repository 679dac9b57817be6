//! Runs programs within one time limit, and keeps the models that they are given.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;
use crate::model::Model;

#[derive(Debug, thiserror::Error)]
#[error("the time ran out")]
pub struct TimeRanOut;

pub struct Session {
    pub guanaco: PathBuf,
    pub scratch: TempDir,
    pub deadline: Instant,
}

pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Session {
    pub fn guanaco(&self, arguments: &[&str], paths: &[(&str, &Path)]) -> Result<Output> {
        self.run(&self.guanaco, arguments, paths)
    }

    /// A failure quotes the end of what the program printed.
    pub fn run(
        &self,
        program: &Path,
        arguments: &[&str],
        paths: &[(&str, &Path)],
    ) -> Result<Output> {
        self.check_time()?;
        let [out, err] = ["stdout", "stderr"].map(|name| self.scratch.path().join(name));
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(File::create(&out)?)
            .stderr(File::create(&err)?);
        for (flag, path) in paths {
            command.arg(flag).arg(path);
        }
        let mut child = command
            .spawn()
            .map_err(|error| format!("{}: {error}", program.display()))?;
        while child.try_wait()?.is_none() {
            if let Err(late) = self.check_time() {
                child.kill()?;
                child.wait()?;
                return Err(late);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (stdout, stderr, status) = (read(out)?, read(err)?, child.wait()?);
        if status.success() {
            return Ok(Output { stdout, stderr });
        }
        let lines: Vec<_> = (stdout.lines().chain(stderr.lines()))
            .filter(|line| !line.ends_with("ok") && !line.ends_with("OK"))
            .collect();
        let end = lines[lines.len().saturating_sub(20)..].join("\n");
        Err(format!("{} ended with {status}\n{end}", program.display()).into())
    }

    fn check_time(&self) -> Result<()> {
        if Instant::now() > self.deadline {
            return Err(TimeRanOut.into());
        }
        Ok(())
    }

    /// Writes the model when it is first asked for.
    pub fn file_of(&self, model: &Model) -> Result<PathBuf> {
        let path = self.scratch.path().join(model.name).with_extension("gguf");
        if !path.exists() {
            self.check_time()?;
            model.write(&path)?;
        }
        Ok(path)
    }
}
