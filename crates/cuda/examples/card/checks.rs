//! Whether a device computes the right results. Each check returns its line of the report.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Result;
use crate::model::Model;
use crate::session::Session;

const FLOAT_LIMIT: f64 = 1e-2;
const QUANTISED_LIMIT: f64 = 6e-2;

pub fn against_the_cpu(session: &Session, device: &str, model: &Model) -> Result<String> {
    let file = session.file_of(model)?;
    let tokens = Value::from_iter((1..=40).map(|i| i * 7919 % model.vocab_size));
    let expected = logits(session, "CPU", &file, &tokens, "512")?;
    let error = error(session, device, &file, &tokens, &expected, QUANTISED_LIMIT)?;
    Ok(format!("median row error {error:.1e} against the CPU"))
}

pub fn conformance(session: &Session, device: &str, models: &Path) -> Result<String> {
    let check = |folder: &Path| {
        let summary: Value = serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?;
        let is_float = |ty: &Value| ["F32", "F16", "BF16"].map(Value::from).contains(ty);
        let has_only_floats = summary["tensor_types"]
            .as_array()
            .is_some_and(|types| types.iter().all(is_float));
        let limit = if has_only_floats {
            FLOAT_LIMIT
        } else {
            QUANTISED_LIMIT
        };
        error(
            session,
            device,
            &folder.join("model.gguf"),
            &summary["tokens"],
            &read_floats(&folder.join("logits.f32"))?,
            limit,
        )
    };
    let folders = fs::read_dir(models)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    let failure = |folder: &PathBuf| {
        check(folder)
            .err()
            .map(|error| format!("\n  {}: {error}", folder.display()))
    };
    let failures: Vec<_> = folders.iter().filter_map(failure).collect();
    let line = format!(
        "{} of {} within tolerance{}",
        folders.len() - failures.len(),
        folders.len(),
        failures.concat()
    );
    if failures.is_empty() && !folders.is_empty() {
        Ok(line)
    } else {
        Err(line.into())
    }
}

pub fn ops(session: &Session, device: &str, tier: &str) -> Result<String> {
    let output = session.guanaco(&["check-ops", "-b", device, "--tier", tier], &[])?;
    let counts = output
        .stdout
        .lines()
        .rfind(|line| line.contains(" unsupported"))
        .ok_or("check-ops gave no counts")?
        .trim();
    if counts.contains(" 0 unsupported") {
        Ok(format!("{tier} tier, {counts}"))
    } else {
        Err(counts.into())
    }
}

fn logits(
    session: &Session,
    device: &str,
    model: &Path,
    tokens: &Value,
    batch: &str,
) -> Result<Vec<f32>> {
    let [list, out] = ["tokens.json", "logits.f32"].map(|name| session.scratch.path().join(name));
    fs::write(&list, tokens.to_string())?;
    let paths = [("-m", model), ("--tokens", &list), ("-o", &out)];
    session.guanaco(
        &["logits", "--strict", "-dev", device, "-ub", batch],
        &paths,
    )?;
    read_floats(&out)
}

/// The larger median row error of a whole prompt and of one token at a time.
fn error(
    session: &Session,
    device: &str,
    model: &Path,
    tokens: &Value,
    expected: &[f32],
    limit: f64,
) -> Result<f64> {
    let row = expected.len() / tokens.as_array().map_or(1, Vec::len).max(1);
    let mut worst = 0f64;
    for batch in ["512", "1"] {
        let actual = logits(session, device, model, tokens, batch)?;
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

fn read_floats(path: &Path) -> Result<Vec<f32>> {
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
