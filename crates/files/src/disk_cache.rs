//! Compiled kernels and models, kept between runs. A cache that is missing, damaged or read-only
//! only costs time.
//!
//! A file is the value, then [`MAGIC`], then a checksum of the key and all that. The value comes
//! first so that a vendor's library can write it straight to a path, and read it from a mapping.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

const MAGIC: &[u8; 8] = b"guanaco1";
const TRAILER_BYTES: u64 = (MAGIC.len() + size_of::<u64>()) as u64;

/// A folder of checksummed files, from which the least recently used are evicted.
#[derive(Clone, Debug)]
pub struct DiskCache {
    folder: PathBuf,
    limit_bytes: u64,
    /// Files with another extension are neither counted nor evicted.
    extension: &'static str,
}

impl DiskCache {
    /// The folder `name` in the user's cache, if there is one. Nothing is created before a write.
    pub fn of_user(name: &str, limit_bytes: u64) -> Option<Self> {
        Some(Self::at(
            user_folder(|name| std::env::var_os(name))?.join(name),
            limit_bytes,
        ))
    }

    pub fn at(folder: PathBuf, limit_bytes: u64) -> Self {
        Self {
            folder,
            limit_bytes,
            extension: "kernels",
        }
    }

    pub fn with_extension(self, extension: &'static str) -> Self {
        Self { extension, ..self }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let (entry, mut bytes) = (self.entry(xxh3_128(key.as_bytes())), vec![]);
        entry
            .open()?
            .take(self.limit_bytes)
            .read_to_end(&mut bytes)
            .ok()?;
        entry.verify(&bytes).map(Vec::from)
    }

    /// Refuses a value that alone would exceed the limit.
    pub fn write(&self, key: &str, value: &[u8]) -> io::Result<()> {
        if value.len() as u64 + TRAILER_BYTES > self.limit_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.entry(xxh3_128(key.as_bytes()))
            .write_with(|path| fs::write(path, value))
    }

    /// For a value that is too large to copy into memory. `key` is a hash of all that it depends
    /// on.
    pub fn entry(&self, key: u128) -> CacheEntry<'_> {
        CacheEntry { cache: self, key }
    }

    /// Keeps `newest`, and as many of the most recently used other files as fit beside it.
    fn evict(&self, newest: &Path) -> io::Result<()> {
        let describe = |path: PathBuf| {
            let metadata = fs::metadata(&path).ok()?;
            let counts = path.extension()? == self.extension && path != newest;
            counts.then_some((metadata.modified().ok()?, metadata.len(), path))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(|entry| describe(entry.path()))
            .collect();
        files.sort();
        let mut total = fs::metadata(newest).map_or(0, |metadata| metadata.len());
        for (_, bytes, path) in files.iter().rev() {
            total += bytes;
            if total > self.limit_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// The file for one key, which may not exist.
pub struct CacheEntry<'a> {
    cache: &'a DiskCache,
    key: u128,
}

impl CacheEntry<'_> {
    pub fn path(&self) -> PathBuf {
        self.cache
            .folder
            .join(format!("{:032x}.{}", self.key, self.cache.extension))
    }

    /// Marks the file as used. It is only ever replaced, never written to, so it may be mapped.
    pub fn open(&self) -> Option<File> {
        let path = self.path();
        let _ = File::options()
            .write(true)
            .open(&path)
            .and_then(|file| file.set_modified(SystemTime::now()));
        File::open(path).ok()
    }

    /// The value in the file's bytes, if they are undamaged and belong to this key.
    pub fn verify<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (content, checksum) = bytes.split_last_chunk()?;
        let (value, mut hasher) = (content.strip_suffix(MAGIC)?, self.hasher());
        hasher.update(content);
        (hasher.digest() == u64::from_le_bytes(*checksum)).then_some(value)
    }

    /// `write_value` fills a temporary file. Other threads and processes see the old value or the
    /// new one. The new one is kept even if it exceeds the cache's limit.
    pub fn write_with(&self, write_value: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let DiskCache {
            folder, extension, ..
        } = self.cache;
        fs::create_dir_all(folder)?;
        // It has the cache's extension so that what a killed process leaves is evicted in time.
        let partial = tempfile::Builder::new()
            .prefix("partial-")
            .suffix(&format!(".{extension}"))
            .make_in(folder, |path| File::create_new(path))?
            .into_temp_path();
        write_value(&partial)?;
        self.append_trailer(&partial)?;
        partial.persist(self.path())?;
        self.cache.evict(&self.path())
    }

    fn append_trailer(&self, path: &Path) -> io::Result<()> {
        let mut file = File::options().read(true).append(true).open(path)?;
        let (mut hasher, mut buffer) = (self.hasher(), vec![0; 1 << 20]);
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        hasher.update(MAGIC);
        file.write_all(&[*MAGIC, hasher.digest().to_le_bytes()].concat())
    }

    fn hasher(&self) -> Xxh3 {
        let mut hasher = Xxh3::new();
        hasher.update(&self.key.to_le_bytes());
        hasher
    }
}

fn user_folder(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let path = |name| {
        variable(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let of_platform = || match std::env::consts::OS {
        "windows" => path("LOCALAPPDATA"),
        "macos" => Some(path("HOME")?.join("Library/Caches")),
        _ => Some(path("HOME")?.join(".cache")),
    };
    path("GUANACO_CACHE")
        .or_else(|| Some(path("XDG_CACHE_HOME").or_else(of_platform)?.join("guanaco")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(cache: &DiskCache, key: &str) -> PathBuf {
        cache.entry(xxh3_128(key.as_bytes())).path()
    }

    #[test]
    fn the_first_variable_that_is_set_names_the_folder() {
        let folder = |set: &[(&str, &str)]| {
            user_folder(|name| {
                set.iter()
                    .find(|pair| pair.0 == name)
                    .map(|pair| pair.1.into())
            })
        };
        assert_eq!(
            folder(&[("GUANACO_CACHE", "a"), ("XDG_CACHE_HOME", "b")]),
            Some("a".into())
        );
        assert_eq!(
            folder(&[("GUANACO_CACHE", ""), ("XDG_CACHE_HOME", "b")]),
            Some("b/guanaco".into())
        );
        assert!(
            folder(&[("HOME", "c"), ("LOCALAPPDATA", "c")])
                .unwrap()
                .starts_with("c")
        );
        assert_eq!(folder(&[]), None);
    }

    #[test]
    fn any_damage_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::at(root.path().join("new"), 1000);
        assert_eq!(cache.read("key"), None);
        cache.write("key", b"value").unwrap();
        assert_eq!(cache.read("key").unwrap(), b"value");
        let whole = fs::read(path(&cache, "key")).unwrap();
        for index in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[index] ^= 1;
            for damaged in [&flipped, &whole[..index]] {
                fs::write(path(&cache, "key"), damaged).unwrap();
                assert_eq!(cache.read("key"), None);
            }
        }
        fs::write(path(&cache, "another key"), whole).unwrap();
        assert_eq!(cache.read("another key"), None);
    }

    #[test]
    fn the_least_recently_used_value_is_evicted_and_other_files_stay() {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::at(root.path().into(), 250);
        fs::write(root.path().join("notes.txt"), [0; 300]).unwrap();
        for key in ["used", "unused"] {
            cache.write(key, &[1; 100]).unwrap();
            let file = File::options().write(true).open(path(&cache, key)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        cache.read("used").unwrap();
        cache.write("new", &[2; 100]).unwrap();
        assert!(cache.write("huge", &[3; 250]).is_err());
        let kept = ["used", "unused", "new", "huge"].map(|key| cache.read(key).is_some());
        assert_eq!(kept, [true, false, true, false]);
        assert!(root.path().join("notes.txt").exists());
    }

    #[test]
    fn an_entry_above_the_limit_is_kept_alone_and_a_failed_write_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::at(root.path().into(), 100).with_extension("model");
        cache.write("small", b"value").unwrap();
        let entry = cache.entry(7);
        entry.write_with(|path| fs::write(path, [1; 200])).unwrap();
        assert!(
            entry
                .write_with(|_| Err(io::Error::other("export failed")))
                .is_err()
        );
        let files: Vec<_> = fs::read_dir(root.path())
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        assert_eq!(
            files,
            [root.path().join("00000000000000000000000000000007.model")]
        );
        assert_eq!(
            entry.verify(&fs::read(&files[0]).unwrap()),
            Some(&[1; 200][..])
        );
    }
}
