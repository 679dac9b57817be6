//! Metadata values and their stored form.

use crate::Problem;
use crate::header::Cursor;

const ARRAY_ID: u32 = 9;
/// Arrays nest, and are read by recursion.
const MAX_DEPTH: usize = 16;
/// Room for a whole `tokenizer.json`, which some files carry.
const MAX_STRING_BYTES: usize = 1 << 26;

/// A type with a little-endian encoding in a GGUF header.
pub(crate) trait Stored: Sized {
    /// The fewest bytes that one takes, which bounds how many a file can hold.
    const MIN_BYTES: usize;

    fn read(cursor: &mut Cursor<'_>) -> Result<Self, Problem>;
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! stored_numbers {
    ($($ty:ty)*) => {$(
        impl Stored for $ty {
            const MIN_BYTES: usize = size_of::<Self>();

            fn read(cursor: &mut Cursor<'_>) -> Result<Self, Problem> {
                cursor.take_array().map(Self::from_le_bytes)
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}

stored_numbers!(u8 i8 u16 i16 u32 i32 u64 i64 f32 f64);

impl Stored for bool {
    const MIN_BYTES: usize = 1;

    fn read(cursor: &mut Cursor<'_>) -> Result<Self, Problem> {
        Ok(u8::read(cursor)? != 0)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Stored for Vec<u8> {
    const MIN_BYTES: usize = 8;

    fn read(cursor: &mut Cursor<'_>) -> Result<Self, Problem> {
        let length = cursor.count_up_to(MAX_STRING_BYTES, "bytes in a string", 1)?;
        Ok(cursor.take(length)?.to_vec())
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_string(self, out);
    }
}

pub(crate) fn write_string(text: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    (text.as_ref().len() as u64).write(out);
    out.extend(text.as_ref());
}

fn read_items<T: Stored>(cursor: &mut Cursor<'_>) -> Result<Vec<T>, Problem> {
    let count = cursor.item_count(T::MIN_BYTES)?;
    (0..count).map(|_| T::read(cursor)).collect()
}

macro_rules! values {
    (string = $string_id:literal, $($variant:ident($ty:ty) = $id:literal,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $($variant($ty),)*
            String(String),
            /// A string that is not UTF-8, kept as it was stored.
            RawString(Vec<u8>),
            Array(Array),
        }

        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $($variant(Vec<$ty>),)*
            String(Vec<String>),
            /// Strings of which at least one is not UTF-8.
            RawString(Vec<Vec<u8>>),
            Array(Vec<Array>),
        }

        impl Value {
            /// The type as a person would write it: `u32`, `string`, `[f32]`.
            pub fn type_name(&self) -> String {
                match self {
                    $(Self::$variant(_) => stringify!($ty).into(),)*
                    Self::String(_) => "string".into(),
                    Self::RawString(_) => "non-UTF-8 string".into(),
                    Self::Array(array) => format!("[{}]", array.item_type_name()),
                }
            }

            /// Reads a type id and the value that follows it.
            pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self, Problem> {
                Ok(match u32::read(cursor)? {
                    $($id => Self::$variant(<$ty>::read(cursor)?),)*
                    $string_id => String::from_utf8(Vec::read(cursor)?)
                        .map_or_else(|error| Self::RawString(error.into_bytes()), Self::String),
                    ARRAY_ID => Self::Array(Array::read(cursor, 0)?),
                    id => return Err(Problem::Damaged(format!("{id} is not a value type"))),
                })
            }

            pub(crate) fn write(&self, out: &mut Vec<u8>) {
                self.type_id().write(out);
                match self {
                    $(Self::$variant(value) => value.write(out),)*
                    Self::String(text) => write_string(text, out),
                    Self::RawString(text) => text.write(out),
                    Self::Array(array) => array.write(out),
                }
            }

            fn type_id(&self) -> u32 {
                match self {
                    $(Self::$variant(_) => $id,)*
                    Self::String(_) | Self::RawString(_) => $string_id,
                    Self::Array(_) => ARRAY_ID,
                }
            }
        }

        impl Array {
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(items) => items.len(),)*
                    Self::String(items) => items.len(),
                    Self::RawString(items) => items.len(),
                    Self::Array(items) => items.len(),
                }
            }

            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Copies of the items.
            pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> {
                (0..self.len()).map(move |index| match self {
                    $(Self::$variant(items) => Value::$variant(items[index]),)*
                    Self::String(items) => Value::String(items[index].clone()),
                    Self::RawString(items) => Value::RawString(items[index].clone()),
                    Self::Array(items) => Value::Array(items[index].clone()),
                })
            }

            fn item_type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($ty),)*
                    Self::String(_) => "string",
                    Self::RawString(_) => "non-UTF-8 string",
                    Self::Array(_) => "array",
                }
            }

            fn item_type_id(&self) -> u32 {
                match self {
                    $(Self::$variant(_) => $id,)*
                    Self::String(_) | Self::RawString(_) => $string_id,
                    Self::Array(_) => ARRAY_ID,
                }
            }

            fn read(cursor: &mut Cursor<'_>, depth: usize) -> Result<Self, Problem> {
                Ok(match u32::read(cursor)? {
                    $($id => Self::$variant(read_items(cursor)?),)*
                    $string_id => Self::from_stored_strings(read_items(cursor)?),
                    ARRAY_ID => Self::read_nested(cursor, depth + 1)?,
                    id => return Err(Problem::Damaged(format!("{id} is not a value type"))),
                })
            }

            fn write(&self, out: &mut Vec<u8>) {
                self.item_type_id().write(out);
                (self.len() as u64).write(out);
                match self {
                    $(Self::$variant(items) => items.iter().for_each(|item| item.write(out)),)*
                    Self::String(items) => items.iter().for_each(|item| write_string(item, out)),
                    Self::RawString(items) => items.iter().for_each(|item| item.write(out)),
                    Self::Array(items) => items.iter().for_each(|item| item.write(out)),
                }
            }
        }

        conversions!(String(String) $($variant($ty))*);
    };
}

macro_rules! conversions {
    ($($variant:ident($ty:ty))*) => {$(
        impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                Self::$variant(value)
            }
        }

        impl From<Vec<$ty>> for Value {
            fn from(items: Vec<$ty>) -> Self {
                Self::Array(Array::$variant(items))
            }
        }
    )*};
}

values! {
    string = 8,
    U8(u8) = 0,
    I8(i8) = 1,
    U16(u16) = 2,
    I16(i16) = 3,
    U32(u32) = 4,
    I32(i32) = 5,
    F32(f32) = 6,
    Bool(bool) = 7,
    U64(u64) = 10,
    I64(i64) = 11,
    F64(f64) = 12,
}

impl Value {
    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(value) => value.into(),
            Self::I8(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::U32(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::U64(value) => value.into(),
            Self::I64(value) => value.into(),
            _ => return None,
        })
    }
}

impl Array {
    fn from_stored_strings(items: Vec<Vec<u8>>) -> Self {
        if items.iter().any(|item| str::from_utf8(item).is_err()) {
            return Self::RawString(items);
        }
        Self::String(items.into_iter().flat_map(String::from_utf8).collect())
    }

    fn read_nested(cursor: &mut Cursor<'_>, depth: usize) -> Result<Self, Problem> {
        if depth > MAX_DEPTH {
            return Err(Problem::Damaged(format!(
                "arrays nest more than {MAX_DEPTH} deep"
            )));
        }
        let count = cursor.item_count(u32::MIN_BYTES + u64::MIN_BYTES)?;
        (0..count)
            .map(|_| Self::read(cursor, depth))
            .collect::<Result<_, _>>()
            .map(Self::Array)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<Vec<&str>> for Value {
    fn from(items: Vec<&str>) -> Self {
        Self::Array(Array::String(items.into_iter().map(String::from).collect()))
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}
