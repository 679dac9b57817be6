//! Lists the files of the chat page, so that each is embedded.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=page");
    let folder = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("page");
    let mut paths = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    let mut list = String::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !name.starts_with('.') {
            write!(list, "({name:?}, include_bytes!({path:?})),")?;
        }
    }
    Ok(fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("page.rs"),
        format!("&[{list}]"),
    )?)
}
