//! The devices that are one card through different APIs, and a peer's names for them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Result;
use crate::session::Session;

pub struct Device {
    pub name: String,
    pub description: String,
    pub total_bytes: Option<u64>,
    /// Why it does not open.
    pub error: Option<String>,
    pub peer: Option<Peer>,
    is_card: bool,
}

/// A `llama-bench`, and what its `-dev` calls the device.
#[derive(Clone)]
pub struct Peer {
    pub program: PathBuf,
    pub device: String,
}

fn api(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

fn ordinal(name: &str) -> &str {
    &name[api(name).len()..]
}

/// Such as `NVIDIA GeForce RTX 4090` or `Intel(R) Arc(tm) A770 Graphics`.
fn product(description: &str) -> &str {
    let ends = [",", " ("].map(|mark| description.find(mark));
    let end = ends.into_iter().flatten().min();
    description[..end.unwrap_or(description.len())].trim()
}

impl Device {
    /// APIs number cards differently, so this goes by the product, and then by the number.
    fn same_card<T>(
        &self,
        wanted_api: &str,
        listed: impl IntoIterator<Item = T>,
        name_and_description: fn(&T) -> (&str, &str),
    ) -> Option<T> {
        let alike = listed.into_iter().filter(|other| {
            let (name, description) = name_and_description(other);
            api(name) == wanted_api && product(description) == product(&self.description)
        });
        alike.min_by_key(|other| ordinal(name_and_description(other).0) != ordinal(&self.name))
    }
}

/// The device that is named, or else the first card, and then the same card through Vulkan. A tiny
/// run takes any Vulkan device.
pub fn of_one_card(session: &Session, name: Option<&str>, is_tiny: bool) -> Result<Vec<Device>> {
    let listed = session.guanaco(&["devices", "--json"], &[])?.stdout;
    let listed: Vec<Value> = serde_json::from_str(&listed)?;
    let mut all = Vec::from_iter(listed.iter().map(|entry| Device {
        name: entry["name"].as_str().unwrap_or_default().into(),
        description: entry["description"].as_str().unwrap_or_default().into(),
        total_bytes: entry["total_bytes"].as_u64(),
        error: entry["error"].as_str().map(Into::into),
        peer: None,
        is_card: entry["kind"] == "discrete" || entry["kind"] == "integrated",
    }));
    let index = all.iter().position(|device| match name {
        Some(name) => name.eq_ignore_ascii_case(&device.name),
        None => device.is_card,
    });
    let Some(index) = index else {
        let names = Vec::from_iter(all.iter().map(|device| device.name.as_str())).join(", ");
        let wanted = name.unwrap_or("card");
        return Err(format!("there is no {wanted}; the devices are {names}").into());
    };
    let card = all.remove(index);
    let vulkan = match api(&card.name) {
        "Vulkan" => None,
        _ if is_tiny => all.into_iter().find(|other| api(&other.name) == "Vulkan"),
        _ => card.same_card("Vulkan", all, |other| (&other.name, &other.description)),
    };
    Ok([card].into_iter().chain(vulkan).collect())
}

/// Gives `program` to each device that it lists and that has no peer yet. In a tiny run, its CPU
/// stands in for one that it does not list.
pub fn assign_peer(
    session: &Session,
    program: &Path,
    devices: &mut [Device],
    is_tiny: bool,
) -> Result<()> {
    let output = session.run(program, &["--list-devices"], &[])?.stdout;
    let listed = output
        .lines()
        .filter_map(|line| line.trim().split_once(": "));
    let mut has_any = false;
    for device in devices {
        let own = device.same_card(api(&device.name), listed.clone(), |&entry| entry);
        if let Some(name) = own.map(|own| own.0).or(is_tiny.then_some("none")) {
            has_any = true;
            device.peer.get_or_insert_with(|| Peer {
                program: program.into(),
                device: name.into(),
            });
        }
    }
    if !has_any {
        let (program, output) = (program.display(), output.trim_end());
        return Err(format!("{program} does not list this card:\n{output}").into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_found_by_its_whole_product_name() {
        let listed = [
            (
                "Vulkan0",
                "Intel(R) Graphics (RPL-S) (8192 MiB, 7000 MiB free)",
            ),
            (
                "Vulkan1",
                "NVIDIA GeForce RTX 4070 Ti (12282 MiB, 12000 MiB free)",
            ),
            (
                "Vulkan2",
                "Intel(R) Arc(tm) A770 Graphics (DG2) (16288 MiB, 16000 MiB free)",
            ),
            ("Vulkan3", "NVIDIA GeForce RTX 4070, driver 580.65"),
        ];
        for (name, description, expected) in [
            (
                "Vulkan0",
                "Intel(R) Arc(tm) A770 Graphics (DG2), driver Mesa",
                Some("Vulkan2"),
            ),
            (
                "CUDA1",
                "NVIDIA GeForce RTX 4070, sm_89, driver 13.0",
                Some("Vulkan3"),
            ),
            (
                "Vulkan0",
                "Intel(R) UHD Graphics 770 (ADL-S GT1), driver Mesa",
                None,
            ),
        ] {
            let device = Device {
                name: name.into(),
                description: description.into(),
                total_bytes: None,
                error: None,
                peer: None,
                is_card: true,
            };
            let found = device.same_card("Vulkan", listed, |&entry| entry);
            assert_eq!(found.map(|entry| entry.0), expected, "{description}");
        }
    }
}
