//! File contents, named by their checksum.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::names::is_hex;

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Blob {
    /// The SHA-256 of a Git LFS file, or the Git object id of any other.
    id: String,
    pub size: u64,
}

impl Blob {
    /// `None` if `id` is no checksum, as when the hub masks those of a gated repository.
    pub fn new(id: &str, size: u64) -> Option<Self> {
        (is_hex(id, SHA1_DIGITS) || is_hex(id, SHA256_DIGITS)).then(|| Self {
            id: id.to_ascii_lowercase(),
            size,
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Given the contents, this yields [`Self::id`].
    pub fn checksum(&self) -> Checksum {
        if self.id.len() == SHA256_DIGITS {
            return Checksum(Context::new(&SHA256));
        }
        let mut checksum = Checksum(Context::new(&SHA1_FOR_LEGACY_USE_ONLY));
        checksum.update(format!("blob {}\0", self.size).as_bytes());
        checksum
    }
}

pub(crate) struct Checksum(Context);

impl Checksum {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn to_hex(&self) -> String {
        self.0
            .clone()
            .finish()
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}
