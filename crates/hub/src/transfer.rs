//! Downloads one blob: resumed, retried and verified before it gets its name.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use crate::blob::{Blob, Checksum};
use crate::cache::create_parent;
use crate::client::{Ask, Client, Response, header_text};
use crate::error::at;
use crate::{Error, Event};

const CHUNK_BYTES: usize = 256 << 10;

pub(crate) struct Transfer<'a> {
    pub client: &'a Client,
    pub commit: &'a str,
    pub file: &'a str,
    pub blob: &'a Blob,
    pub report: &'a mut dyn FnMut(Event<'_>),
}

/// The first bytes of a blob, kept on disk across attempts and processes.
struct Partial {
    path: PathBuf,
    file: File,
    size: u64,
    checksum: Checksum,
}

impl Partial {
    fn open(path: &Path, blob: &Blob) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut partial = Self { path: path.into(), file, size: 0, checksum: blob.checksum() };
        if partial.file.metadata()?.len() > blob.size {
            partial.clear(blob)?;
        }
        let mut chunk = vec![0; CHUNK_BYTES];
        while let count @ 1.. = partial.file.read(&mut chunk)? {
            partial.checksum.update(&chunk[..count]);
            partial.size += count as u64;
        }
        Ok(partial)
    }

    fn clear(&mut self, blob: &Blob) -> io::Result<()> {
        (self.size, self.checksum) = (0, blob.checksum());
        self.file.set_len(0)?;
        self.file.rewind()
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.checksum.update(bytes);
        self.size += bytes.len() as u64;
        Ok(())
    }
}

impl Transfer<'_> {
    /// The caller holds the blob's lock.
    pub fn run(&mut self, destination: &Path) -> Result<(), Error> {
        create_parent(destination)?;
        let path = destination.with_extension("incomplete");
        let mut partial = Partial::open(&path, self.blob).map_err(at(&path))?;
        let resumed = partial.size > 0;
        self.fill(&mut partial)?;
        if resumed && partial.checksum.to_hex() != self.blob.id() {
            (self.report)(Event::Notice(&format!(
                "the earlier part of {} was damaged; starting again",
                self.file
            )));
            partial.clear(self.blob).map_err(at(&path))?;
            self.fill(&mut partial)?;
        }

        let actual = partial.checksum.to_hex();
        partial.file.sync_all().map_err(at(&path))?;
        drop(partial);
        if actual != self.blob.id() {
            fs::remove_file(&path).map_err(at(&path))?;
            return Err(Error::Checksum { file: self.file.into(), expected: self.blob.id().into(), actual });
        }
        fs::rename(&path, destination).map_err(at(destination))
    }

    /// Keeps trying for as long as attempts get further.
    fn fill(&mut self, partial: &mut Partial) -> Result<(), Error> {
        let (mut furthest, mut failures) = (partial.size, 0);
        while partial.size < self.blob.size {
            let Err(error) = self.attempt(partial) else { break };
            failures = if partial.size > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(partial.size);
            let Some(pause) = self.client.pause_after(&error, failures) else { return Err(error) };
            if let Error::Network { cause, .. } = error {
                (self.report)(Event::Notice(&format!("{}: {cause}; trying again", self.file)));
            }
            std::thread::sleep(pause);
        }
        Ok(())
    }

    fn attempt(&mut self, partial: &mut Partial) -> Result<(), Error> {
        let what = &self.client.describe(self.file);
        self.show(partial);
        let response = self.client.ask_for_file(Ask::BytesFrom(partial.size), self.commit, self.file)?;
        match first_byte(&response) {
            Some(start) if start == partial.size => {}
            Some(0) => partial.clear(self.blob).map_err(at(&partial.path))?,
            _ => return Err(self.client.protocol(what, "it sent the wrong part")),
        }
        let mut body = response.into_body().into_reader().take(self.blob.size - partial.size);
        let mut chunk = vec![0; CHUNK_BYTES];
        while partial.size < self.blob.size {
            match body.read(&mut chunk) {
                Ok(0) => return Err(self.client.network(what, "the transfer ended early")),
                Ok(count) => partial.append(&chunk[..count]).map_err(at(&partial.path))?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.client.network(what, error)),
            }
            self.show(partial);
        }
        Ok(())
    }

    fn show(&mut self, partial: &Partial) {
        (self.report)(Event::Progress { file: self.file, done: partial.size, total: self.blob.size });
    }
}

/// Where in the file the body starts. A server may ignore a range and send everything.
fn first_byte(response: &Response) -> Option<u64> {
    if response.status() != 206 {
        return Some(0);
    }
    header_text(response, "content-range")?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}
