//! Recognises the files that are most often mistaken for a GGUF.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Html,
    Json,
    Safetensors,
    Ggml,
    Zip,
    Unknown,
}

impl Foreign {
    pub(crate) fn recognise(bytes: &[u8]) -> Self {
        // Magic numbers of GGUF's forerunners, which are stored as little-endian integers.
        const GGML: [&[u8]; 4] = [b"lmgg", b"fmgg", b"tjgg", b"algg"];
        let head = &bytes[..bytes.len().min(512)];
        let text = head
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(head)
            .trim_ascii_start();
        if GGML.iter().any(|magic| head.starts_with(magic)) {
            Self::Ggml
        } else if head.get(4..9) == Some(b"\0\0\0\0{") {
            Self::Safetensors
        } else if head.starts_with(b"PK\x03\x04") {
            Self::Zip
        } else if text.starts_with(b"<") {
            Self::Html
        } else if text.starts_with(b"{") {
            Self::Json
        } else {
            Self::Unknown
        }
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Html => {
                "it looks like an HTML page; download the file itself (a /resolve/ link), or use -hf"
            }
            Self::Json => "it looks like JSON; to load a checkpoint, give its folder",
            Self::Safetensors => {
                "it looks like safetensors; give the checkpoint's folder, which holds config.json"
            }
            Self::Ggml => "it is in the old GGML format; get a GGUF of this model",
            Self::Zip => "it looks like a zip archive or PyTorch file; get a GGUF or safetensors version",
            Self::Unknown => "it does not begin with the magic bytes \"GGUF\"",
        })
    }
}
