//! `/slots`: what each slot is doing, and saving, restoring and erasing what it holds.

use std::path::{Path, PathBuf};
use std::time::Instant;

use guanaco_engine::{Engine, SlotError, SlotFile, TextRequest};
use guanaco_runtime::{ModelInfo, Runtime, SlotStatus, Status};
use serde_json::{Value, json};

use crate::api::extras::milliseconds;
use crate::api::merged;
use crate::error::{ApiError, Kind, Result};
use crate::field::Field;
use crate::threads::spawn_blocking;

/// Leaves room for the name of the temporary file.
const MAX_NAME_BYTES: usize = 200;

/// It has no text, since clients may not be meant to see each other's.
pub fn list(status: &Status, model: &ModelInfo) -> Value {
    let describe = |(id, SlotStatus { tokens, task }): (usize, &SlotStatus)| {
        let slot = json!({"id": id, "n_ctx": model.context, "n_past": tokens, "is_processing": task.is_some()});
        let Some((number, summary)) = task else {
            return slot;
        };
        let progress = json!({
            "id_task": number,
            "n_prompt_tokens": summary.prompt_tokens,
            "n_prompt_tokens_cache": summary.cached_tokens,
            "next_token": [{"has_next_token": true, "n_decoded": summary.generated_tokens}],
        });
        merged(slot, progress)
    };
    status.slots.iter().enumerate().map(describe).collect()
}

enum Action {
    Save(PathBuf),
    Restore(PathBuf),
    Erase,
}

pub struct SlotAction {
    slot: usize,
    action: Action,
}

impl SlotAction {
    pub fn read(
        slot: &str,
        action: Option<&str>,
        body: &Field<'_>,
        folder: Option<&Path>,
        model: &ModelInfo,
    ) -> Result<Self> {
        let unknown = || {
            ApiError::invalid(
                "id_slot",
                format_args!("must be from 0 to {}", model.slots - 1),
            )
        };
        let slot = slot
            .parse()
            .ok()
            .filter(|&slot| slot < model.slots)
            .ok_or_else(unknown)?;
        let action = match action {
            Some("save") => Action::Save(path_in(folder, &body.get("filename"))?),
            Some("restore") => Action::Restore(path_in(folder, &body.get("filename"))?),
            Some("erase") => Action::Erase,
            _ => {
                return Err(ApiError::invalid(
                    "action",
                    "must be save, restore or erase",
                ));
            }
        };
        Ok(Self { slot, action })
    }

    pub async fn run(self, runtime: &Runtime) -> Result<Value> {
        let (Self { slot, action }, started) = (self, Instant::now());
        let (file, path, [tokens, bytes, time]) = match &action {
            Action::Save(path) => {
                let file = with_file(runtime, slot, path, Engine::save_slot).await?;
                (file, path, ["n_saved", "n_written", "save_ms"])
            }
            Action::Restore(path) => {
                let file = with_file(runtime, slot, path, Engine::restore_slot).await?;
                (file, path, ["n_restored", "n_read", "restore_ms"])
            }
            Action::Erase => {
                let erased = runtime
                    .with_engine(move |engine| engine.engine_mut().erase_slot(slot))
                    .await??;
                return Ok(json!({"id_slot": slot, "n_erased": erased}));
            }
        };
        let mut reply = json!({"id_slot": slot, "filename": name_of(path), tokens: file.tokens, bytes: file.bytes});
        if let Some(prefill) = file.prefill {
            let (slot, snapshots) = (Some(slot), prefill.snapshots);
            runtime
                .prefill(TextRequest {
                    slot,
                    snapshots,
                    ..TextRequest::new(prefill.tokens)
                })
                .await?;
            reply["n_prefilled"] = file.tokens.into();
        }
        reply["timings"] = json!({time: milliseconds(started.elapsed())});
        Ok(reply)
    }
}

async fn with_file(
    runtime: &Runtime,
    slot: usize,
    path: &Path,
    act: fn(&mut Engine, usize, &Path) -> std::result::Result<SlotFile, SlotError>,
) -> Result<SlotFile> {
    // On the worker's thread, hashing the weights would hold up every reply. Those who wait for it
    // take no thread.
    static HASHING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = HASHING.lock().await;
    if let Some(job) = runtime
        .with_engine(|engine| engine.engine().fingerprint_job())
        .await?
    {
        spawn_blocking(move || {
            job();
            drop(turn);
            Ok(())
        })
        .await?;
    } else {
        drop(turn);
    }
    let path = path.to_owned();
    let outcome = runtime.with_engine(move |engine| {
        act(engine.engine_mut(), slot, &path).map_err(|error| match ApiError::from(error) {
            error if error.kind == Kind::Invalid => {
                ApiError::invalid("filename", format_args!("{}: {error}", name_of(&path)))
            }
            error => error,
        })
    });
    outcome.await?
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl From<SlotError> for ApiError {
    fn from(error: SlotError) -> Self {
        let is_transient = matches!(error, SlotError::Busy(_) | SlotError::Device(_));
        Self::new(
            if is_transient {
                Kind::Unavailable
            } else {
                Kind::Invalid
            },
            error,
        )
    }
}

/// The name must be a plain one on every system, and not that of a link, which could lead out of
/// the folder.
fn path_in(folder: Option<&Path>, field: &Field<'_>) -> Result<PathBuf> {
    let off = || {
        ApiError::new(
            Kind::NotSupported,
            "saving slots is off; start the server with --slot-save-path",
        )
    };
    let (folder, name) = (folder.ok_or_else(off)?, field.text()?);
    let is_plain = (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.contains(|c: char| c.is_control() || r#"/\:*?"<>|"#.contains(c))
        && name.trim_matches(['.', ' ']) == name;
    if !is_plain {
        return Err(field.error(format_args!(
            "must be a plain file name of up to {MAX_NAME_BYTES} bytes, with no folder"
        )));
    }
    let path = folder.join(name);
    if path.symlink_metadata().is_ok_and(|entry| !entry.is_file()) {
        return Err(field.error("names something other than a plain file"));
    }
    Ok(path)
}
