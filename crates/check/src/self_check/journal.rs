//! What the self-check has found on one device. It is saved after every case, in case the next one
//! is fatal.

use std::collections::BTreeMap;
use std::io;

use guanaco_files::DiskCache;

#[derive(Clone)]
pub(super) enum Entry {
    Passed,
    Failed(String),
    /// Another program can cause that too, so the case is run again before it is blamed.
    LostTheDeviceOnce,
}

pub(super) struct Journal {
    place: Option<(DiskCache, String)>,
    /// As stored, a line has a trial's name, a tab and its entry.
    entries: BTreeMap<String, Entry>,
}

impl Journal {
    /// Another build of this program, which has the kernels' source, starts afresh.
    pub fn open(cache: Option<DiskCache>, device: &str) -> Self {
        let program = std::env::current_exe().and_then(std::fs::metadata).ok();
        let build = program.and_then(|file| Some((file.len(), file.modified().ok()?)));
        let place = cache.zip(build.map(|build| format!("{device} {build:?}")));
        let mut journal = Self {
            place,
            entries: BTreeMap::new(),
        };
        journal.read();
        journal
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// An error means only that the entry will not outlast this check.
    pub fn add(&mut self, name: String, entry: Entry) -> io::Result<()> {
        // Another process may be checking another model.
        self.read();
        self.entries.insert(name, entry);
        let (cache, key) = self
            .place
            .as_ref()
            .ok_or_else(|| io::Error::other("there is no cache folder"))?;
        let line = |(name, entry): (&String, &Entry)| match entry {
            Entry::Passed => format!("{name}\tpassed\n"),
            Entry::Failed(why) => format!("{name}\tfailed {}\n", why.replace(['\n', '\r'], " ")),
            Entry::LostTheDeviceOnce => format!("{name}\tlost\n"),
        };
        cache.write(
            key,
            String::from_iter(self.entries.iter().map(line)).as_bytes(),
        )
    }

    /// A device that runs nothing at all has a broken install, which may be mended.
    pub fn forget_unless_any_passed(&mut self) {
        self.read();
        if let Some((cache, key)) = &self.place
            && !self
                .entries
                .values()
                .any(|entry| matches!(entry, Entry::Passed))
        {
            let _ = cache.write(key, &[]);
        }
    }

    fn read(&mut self) {
        let stored = self
            .place
            .as_ref()
            .and_then(|(cache, key)| cache.read(key))
            .unwrap_or_default();
        for (name, text) in String::from_utf8_lossy(&stored)
            .lines()
            .filter_map(|line| line.split_once('\t'))
        {
            let entry = match (text, text.strip_prefix("failed ")) {
                ("passed", _) => Entry::Passed,
                (_, Some(why)) => Entry::Failed(why.into()),
                _ => Entry::LostTheDeviceOnce,
            };
            self.entries.entry(name.into()).or_insert(entry);
        }
    }
}
