//! `guanaco devices`: what a model can run on.

use std::io::{self, Write};

use anyhow::Result;
use guanaco_graph::DeviceKind;
use guanaco_placement::Memory;
use guanaco_runtime::load::{CATALOG, select_devices};
use serde_json::{Value, json};
use tracing::{info, warn};

#[derive(Default, clap::Args)]
pub struct Args {
    /// Write JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    // A device that a variable asks for may be absent, which the warning below explains.
    let chosen = select_devices(None).or_else(|_| CATALOG.select(None))?;
    let (cpu, defaults) = (
        CATALOG.open("CPU")?,
        Vec::from_iter(chosen.targets().iter().map(|device| device.name())),
    );
    let (mut lines, mut records) = (String::new(), vec![]);
    for found in CATALOG.list() {
        let (description, memory, error) = match (found.open)() {
            Ok(device) => (
                device.description(),
                Memory::of(device.as_ref(), cpu.as_ref()),
                None,
            ),
            Err(error) => (
                found.description,
                Memory {
                    total: None,
                    free: None,
                },
                Some(error.to_string()),
            ),
        };
        let remark = error.as_ref().map_or(format_memory(memory), |error| {
            format!("cannot be opened: {error}")
        });
        lines += &format!("  {}: {description} ({remark})\n", found.name);
        records.push(json!({
            "name": found.name,
            "description": description,
            "kind": kind_name(found.kind),
            "total_bytes": memory.total,
            "free_bytes": memory.free,
            "default": defaults.contains(&found.name.as_str()),
            "error": error,
        }));
    }
    match guanaco_openvino::devices() {
        Ok(_) | Err(guanaco_openvino::Error::Missing) => {}
        Err(error) => warn!("{error}"),
    }
    if args.json {
        return Ok(writeln!(io::stdout(), "{:#}", Value::from(records))?);
    }
    write!(io::stdout(), "Available devices:\n{lines}")?;
    info!("Without -dev, a model goes to {}.", defaults.join(", "));
    Ok(())
}

/// As llama.cpp does, for the scripts that read its list.
pub fn format_memory(memory: Memory) -> String {
    let size = |bytes: Option<u64>| bytes.map_or("?".into(), |bytes| (bytes >> 20).to_string());
    format!("{} MiB, {} MiB free", size(memory.total), size(memory.free))
}

pub fn kind_name(kind: DeviceKind) -> &'static str {
    match kind {
        DeviceKind::Host => "host",
        DeviceKind::Discrete => "discrete",
        DeviceKind::Integrated => "integrated",
        DeviceKind::Software => "software",
    }
}
