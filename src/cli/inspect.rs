//! `guanaco inspect`: shows what a model holds.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use guanaco_gguf::{Contents, Value};
use guanaco_quant::{Tensor, WeightType};
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Map, Value as Json, json};

use super::model_args::ModelArgs;

/// How much of a long array or string the table shows.
const ITEMS_SHOWN: usize = 8;
const CHARACTERS_SHOWN: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, a checkpoint folder or a repository
    #[arg(value_name = "MODEL")]
    source: Option<PathBuf>,
    /// Print JSON, with arrays and strings in full
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<()> {
    let path = args
        .model
        .locate(args.source.as_deref())?
        .taking_any_gguf(true)
        .resolve()?;
    let contents = guanaco_models::open_as_stored(&path)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        serde_json::to_writer_pretty(&mut out, &report(&path, &contents))?;
        writeln!(out)?;
    } else {
        write_summary(&mut out, &path, &contents)?;
        write_metadata(&mut out, &contents)?;
        write_tensors(&mut out, &contents.tensors)?;
    }
    Ok(out.flush()?)
}

#[derive(Default)]
struct Totals {
    tensors: usize,
    values: usize,
    bytes: usize,
}

impl Totals {
    fn add(&mut self, tensor: &Tensor) {
        self.tensors += 1;
        self.values += tensor.values();
        self.bytes += tensor.size();
    }

    /// Over all tensors, and for each type.
    fn of(tensors: &[Tensor]) -> (Self, BTreeMap<WeightType, Self>) {
        let (mut all, mut by_type) = (Self::default(), BTreeMap::<_, Self>::new());
        for tensor in tensors {
            all.add(tensor);
            by_type.entry(tensor.ty()).or_default().add(tensor);
        }
        (all, by_type)
    }
}

fn architecture(contents: &Contents) -> Option<&str> {
    contents.metadata.required("general.architecture").ok()
}

fn write_summary(out: &mut impl Write, path: &Path, contents: &Contents) -> io::Result<()> {
    let (all, by_type) = Totals::of(&contents.tensors);
    writeln!(out, "path          {}", path.display())?;
    writeln!(
        out,
        "architecture  {}",
        architecture(contents).unwrap_or("(none)").escape_debug()
    )?;
    writeln!(out, "parameters    {}", HumanCount(all.values as u64))?;
    if all.values > 0 {
        let bits = all.bytes as f64 * 8.0 / all.values as f64;
        writeln!(
            out,
            "weights       {}, {bits:.2} bits per weight",
            HumanBytes(all.bytes as u64)
        )?;
    }
    for (ty, totals) in by_type {
        writeln!(
            out,
            "  {ty:<12}{} in {} tensors",
            HumanBytes(totals.bytes as u64),
            totals.tensors
        )?;
    }
    Ok(())
}

fn write_metadata(out: &mut impl Write, contents: &Contents) -> io::Result<()> {
    writeln!(out, "\nmetadata ({})", contents.metadata.len())?;
    let width = column_width(contents.metadata.iter().map(|(key, _)| key));
    for (key, value) in contents.metadata.iter() {
        let key = key.escape_debug().to_string();
        writeln!(
            out,
            "  {key:width$}  {:8}  {}",
            value.type_name(),
            abridged(value)
        )?;
    }
    Ok(())
}

fn write_tensors(out: &mut impl Write, tensors: &[Tensor]) -> io::Result<()> {
    writeln!(out, "\ntensors ({})", tensors.len())?;
    let width = column_width(tensors.iter().map(Tensor::name));
    for tensor in tensors {
        let name = tensor.name().escape_debug().to_string();
        let size = HumanBytes(tensor.size() as u64).to_string();
        writeln!(
            out,
            "  {name:width$}  {:8}  {size:>11}  {:?}",
            tensor.ty(),
            tensor.dims()
        )?;
    }
    Ok(())
}

fn column_width<'a>(cells: impl Iterator<Item = &'a str>) -> usize {
    cells.map(str::len).max().unwrap_or(0).min(CHARACTERS_SHOWN)
}

fn abridged(value: &Value) -> String {
    match value {
        Value::Array(array) => {
            let items = array
                .iter()
                .take(ITEMS_SHOWN)
                .map(|item| abridged(&item))
                .collect::<Vec<_>>()
                .join(", ");
            match array.len() {
                ..=ITEMS_SHOWN => format!("[{items}]"),
                count => format!("[{items}, ...] ({count} items)"),
            }
        }
        Value::String(text) => match text.char_indices().nth(CHARACTERS_SHOWN) {
            Some((end, _)) => format!("{:?}... ({} bytes)", &text[..end], text.len()),
            None => format!("{text:?}"),
        },
        Value::RawString(bytes) => abridged(&String::from_utf8_lossy(bytes).as_ref().into()),
        Value::F32(float) => format!("{float:?}"),
        Value::F64(float) => format!("{float:?}"),
        other => to_json(other).to_string(),
    }
}

fn report(path: &Path, contents: &Contents) -> Json {
    let (all, by_type) = Totals::of(&contents.tensors);
    let types = by_type.iter().map(|(ty, totals)| {
        (
            ty.to_string(),
            json!({ "tensors": totals.tensors, "parameters": totals.values, "bytes": totals.bytes }),
        )
    });
    let tensors = contents.tensors.iter().map(|tensor| {
        json!({ "name": tensor.name(), "type": tensor.ty().name(), "shape": tensor.dims(), "bytes": tensor.size() })
    });
    json!({
        "path": path.to_string_lossy(),
        "architecture": architecture(contents),
        "parameters": all.values,
        "bytes": all.bytes,
        "types": Map::from_iter(types),
        "metadata": Map::from_iter(contents.metadata.iter().map(|(key, value)| (key.into(), to_json(value)))),
        "tensors": Json::from_iter(tensors),
    })
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::U8(integer) => json!(integer),
        Value::I8(integer) => json!(integer),
        Value::U16(integer) => json!(integer),
        Value::I16(integer) => json!(integer),
        Value::U32(integer) => json!(integer),
        Value::I32(integer) => json!(integer),
        Value::U64(integer) => json!(integer),
        Value::I64(integer) => json!(integer),
        // Through its shortest decimal, so that 1e-5 does not come out as 9.999999747e-6.
        Value::F32(float) => json!(float.to_string().parse::<f64>().ok()),
        Value::F64(float) => json!(float),
        Value::Bool(flag) => json!(flag),
        Value::String(text) => json!(text),
        Value::RawString(bytes) => json!(String::from_utf8_lossy(bytes)),
        Value::Array(array) => array.iter().map(|item| to_json(&item)).collect(),
    }
}
