//! Parses the header of one GGUF file.

use std::collections::HashSet;
use std::ops::Range;

use guanaco_quant::{Tensor, WeightType};

use crate::value::Stored;
use crate::{Foreign, Metadata, Problem, TensorInfo, Value, forks};

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
const MAX_DIMS: usize = 4;
const DEFAULT_ALIGNMENT: u32 = 32;
/// Over ten times any real model's keys or tensors. A count beyond it is damage, however large the
/// file.
const MAX_ENTRIES: usize = 1 << 14;
/// In all arrays together; the largest vocabularies have 1.3 million. An item can take far more
/// memory than its bytes in the file.
const MAX_ITEMS: usize = 1 << 23;
const MAX_NAME_BYTES: usize = 1024;
/// A writer pads every tensor to it.
const MAX_ALIGNMENT: u32 = 1 << 21;
/// Over ten times the header of the largest vocabularies. It bounds what a damaged count can
/// allocate.
pub(crate) const MAX_HEADER_BYTES: usize = 1 << 28;

/// The bytes of a header that are still to be read.
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
    size: usize,
    /// Of all arrays so far.
    items: usize,
}

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Problem> {
        self.rest
            .split_off(..length)
            .ok_or(Problem::TruncatedHeader { size: self.size })
    }

    pub fn take_array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let (bytes, rest) = self
            .rest
            .split_first_chunk()
            .ok_or(Problem::TruncatedHeader { size: self.size })?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// Reads a count of items that take at least `item_bytes` each, and checks that they could all
    /// be there.
    fn count(&mut self, what: &'static str, item_bytes: usize) -> Result<usize, Problem> {
        let count = u64::read(self)?;
        let left = self.rest.len();
        let bytes = count.saturating_mul(item_bytes as u64);
        if bytes > left as u64 {
            return Err(Problem::Count { what, count, left });
        }
        if bytes > MAX_HEADER_BYTES.saturating_sub(self.position()) as u64 {
            return Err(Problem::Limit {
                what: "bytes of header",
                limit: MAX_HEADER_BYTES,
            });
        }
        Ok(count as usize)
    }

    pub fn item_count(&mut self, item_bytes: usize) -> Result<usize, Problem> {
        let count = self.count("items in an array", item_bytes)?;
        self.items += count;
        match self.items {
            ..=MAX_ITEMS => Ok(count),
            _ => Err(Problem::Limit {
                what: "items in its arrays",
                limit: MAX_ITEMS,
            }),
        }
    }

    pub fn count_up_to(
        &mut self,
        limit: usize,
        what: &'static str,
        item_bytes: usize,
    ) -> Result<usize, Problem> {
        Some(self.count(what, item_bytes)?)
            .filter(|&count| count <= limit)
            .ok_or(Problem::Limit { what, limit })
    }

    fn name(&mut self) -> Result<String, Problem> {
        let position = self.position();
        let length = self.count_up_to(MAX_NAME_BYTES, "bytes in a name", 1)?;
        String::from_utf8(self.take(length)?.into())
            .map_err(|_| Problem::Damaged(format!("the name at byte {position} is not UTF-8")))
    }

    fn position(&self) -> usize {
        self.size - self.rest.len()
    }
}

pub(crate) struct Header {
    pub metadata: Metadata,
    /// Each tensor, and where in the file its bytes should be.
    pub tensors: Vec<(TensorInfo, Range<usize>)>,
    pub size: usize,
}

impl Header {
    /// `bytes` is the start of a file, or all of it if `is_whole`.
    pub fn parse(bytes: &[u8], is_whole: bool) -> Result<Self, Problem> {
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(Problem::Foreign(Foreign::recognise(bytes)));
        }
        let cursor = &mut Cursor {
            rest: bytes,
            size: bytes.len(),
            items: 0,
        };
        cursor.take(MAGIC.len())?;
        match u32::read(cursor)? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 1..=3) => return Err(Problem::BigEndian),
            version => return Err(Problem::Version(version)),
        }
        // The smallest tensor entry is a name's length, a rank, a type and an offset; the smallest
        // key is a name's length, a type and one byte.
        let tensor_count = cursor.count_up_to(MAX_ENTRIES, "tensors", 8 + 4 + 4 + 8)?;
        let key_count = cursor.count_up_to(MAX_ENTRIES, "metadata keys", 8 + 4 + 1)?;
        let metadata = read_metadata(cursor, key_count)?;
        let entries = (0..tensor_count)
            .map(|_| read_tensor(cursor))
            .collect::<Result<Vec<_>, _>>()?;
        let size = cursor.position();
        let alignment = alignment(&metadata)?;
        let tensors = locate(entries, size, alignment)?;
        check_spacing(&tensors, alignment, is_whole.then_some(bytes.len()))?;
        Ok(Self {
            metadata,
            tensors,
            size,
        })
    }
}

/// The alignment of the data section, and of each tensor in it.
pub(crate) fn alignment(metadata: &Metadata) -> Result<usize, Problem> {
    match metadata
        .optional("general.alignment")?
        .unwrap_or(DEFAULT_ALIGNMENT)
    {
        alignment if alignment > MAX_ALIGNMENT => Err(Problem::Limit {
            what: "bytes in general.alignment",
            limit: MAX_ALIGNMENT as usize,
        }),
        alignment if alignment.is_power_of_two() => Ok(alignment as usize),
        alignment => Err(Problem::Damaged(format!(
            "general.alignment is {alignment}, not a power of two"
        ))),
    }
}

fn read_metadata(cursor: &mut Cursor<'_>, count: usize) -> Result<Metadata, Problem> {
    let mut metadata = Metadata::new();
    for _ in 0..count {
        let key = cursor.name()?;
        if metadata.contains(&key) {
            return Err(Problem::DuplicateKey(key));
        }
        let value = Value::read(cursor).map_err(|problem| match problem {
            Problem::Damaged(how) => Problem::Damaged(format!("in the metadata key {key}, {how}")),
            other => other,
        })?;
        metadata.set(key, value);
    }
    Ok(metadata)
}

/// A tensor and its offset in the data section.
fn read_tensor(cursor: &mut Cursor<'_>) -> Result<(TensorInfo, usize), Problem> {
    // A size beyond the address space saturates, and is refused with the other sizes that are too
    // large.
    let read_size = |cursor: &mut Cursor<'_>| {
        u64::read(cursor).map(|size| size.try_into().unwrap_or(usize::MAX))
    };
    let name = cursor.name()?;
    let dims = match u32::read(cursor)? as usize {
        0 => vec![1],
        rank @ ..=MAX_DIMS => (0..rank)
            .map(|_| read_size(cursor))
            .collect::<Result<_, _>>()?,
        rank => {
            return Err(Problem::Damaged(format!(
                "tensor {name} has {rank} dimensions"
            )));
        }
    };
    let id = u32::read(cursor)?;
    let Some(ty) = WeightType::from_id(id) else {
        let tensor = name;
        return Err(match forks::unknown_type(id) {
            Some(what) => Problem::ForeignType { tensor, id, what },
            None => Problem::UnknownType { tensor, id },
        });
    };
    Ok((TensorInfo { name, ty, dims }, read_size(cursor)?))
}

fn locate(
    entries: Vec<(TensorInfo, usize)>,
    header_size: usize,
    alignment: usize,
) -> Result<Vec<(TensorInfo, Range<usize>)>, Problem> {
    let data_start = header_size.next_multiple_of(alignment);
    let mut names = HashSet::new();
    let mut tensors = Vec::with_capacity(entries.len());
    for (info, offset) in entries {
        if !names.insert(info.name.clone()) {
            return Err(Problem::DuplicateTensor(info.name));
        }
        let size = Tensor::stored_size(&info.name, info.ty, &info.dims)?;
        let end = data_start
            .checked_add(offset)
            .and_then(|start| start.checked_add(size));
        let Some(end) = end.filter(|_| offset.is_multiple_of(alignment)) else {
            return Err(Problem::Damaged(format!(
                "tensor {} has the impossible offset {offset}",
                info.name
            )));
        };
        tensors.push((info, end - size..end));
    }
    Ok(tensors)
}

/// Refuses tensors that overlap, or that are spaced for another layout of their type.
fn check_spacing(
    tensors: &[(TensorInfo, Range<usize>)],
    alignment: usize,
    file_size: Option<usize>,
) -> Result<(), Problem> {
    let mut by_position: Vec<_> = tensors.iter().collect();
    by_position.sort_by_key(|(_, range)| range.start);
    for (index, (TensorInfo { name, ty, dims }, range)) in by_position.iter().enumerate() {
        let next = by_position.get(index + 1);
        let end = next.map(|(_, next)| next.start).or(file_size);
        let room = end.and_then(|end| end.checked_sub(range.start));
        let variant = room.and_then(|room| forks::variant(*ty, range.len(), room, alignment));
        if let Some(variant) = variant {
            return Err(Problem::ForeignType {
                tensor: name.clone(),
                id: ty.id(),
                what: variant.description,
            });
        }
        if let Some((other, _)) = next.filter(|(_, next)| range.end > next.start) {
            return Err(Problem::Damaged(format!(
                "tensor {name}, {ty} of shape {dims:?}, overlaps {}",
                other.name
            )));
        }
    }
    Ok(())
}
