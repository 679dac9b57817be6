//! Downloads one blob: resumed, retried and verified before it gets its name.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::blob::{Blob, Checksum};
use crate::cache::create_parent;
use crate::client::{Client, RequestKind, Response, RetryState, content_range};
use crate::error::at;
use crate::precheck::HeaderCheck;
use crate::{Error, Event};

const CHUNK_BYTES: usize = 256 << 10;

pub(crate) struct Transfer<'a> {
    pub client: &'a Client<'a>,
    pub commit: &'a str,
    pub file: &'a str,
    pub blob: &'a Blob,
    /// For the file that starts a GGUF model.
    pub header: Option<HeaderCheck<'a>>,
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
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let mut partial = Self {
            path: path.into(),
            file,
            size: 0,
            checksum: blob.checksum(),
        };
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
        let mut result = self.fill(&mut partial);
        let is_damaged = match &result {
            Ok(()) => partial.checksum.to_hex() != self.blob.id(),
            // The header that was refused has not been verified, and may not be the hub's.
            Err(error) => matches!(error, Error::Unsupported { .. }),
        };
        if resumed && is_damaged {
            self.client.notice(&format!(
                "the earlier part of {} is of no use; starting again",
                self.file
            ));
            partial.clear(self.blob).map_err(at(&path))?;
            self.header.iter_mut().for_each(HeaderCheck::restart);
            result = self.fill(&mut partial);
        }
        if let Err(error) = result {
            let is_useless = partial.size == 0 || matches!(error, Error::Unsupported { .. });
            drop(partial);
            if is_useless {
                let _ = fs::remove_file(&path);
            }
            return Err(error);
        }

        let actual = partial.checksum.to_hex();
        partial.file.sync_all().map_err(at(&path))?;
        drop(partial);
        if actual != self.blob.id() {
            fs::remove_file(&path).map_err(at(&path))?;
            return Err(Error::Checksum {
                file: self.file.into(),
                expected: self.blob.id().into(),
                actual,
            });
        }
        fs::rename(&path, destination).map_err(at(destination))
    }

    /// Keeps trying for as long as attempts get further.
    fn fill(&mut self, partial: &mut Partial) -> Result<(), Error> {
        let (mut furthest, mut retry_state) = (partial.size, RetryState::default());
        self.check_header(partial)?;
        while partial.size < self.blob.size {
            let result = self.attempt(partial);
            if partial.size > furthest {
                (furthest, retry_state) = (partial.size, RetryState::default());
            }
            result.or_else(|error| self.client.back_off(error, &mut retry_state))?;
        }
        Ok(())
    }

    /// Succeeds only if it gets further. A server may send less than the rest of the file, and say
    /// so.
    fn attempt(&mut self, partial: &mut Partial) -> Result<(), Error> {
        let what = &self.client.describe(self.file);
        self.report_progress(partial);
        let response = self.client.request_file(
            RequestKind::BytesFrom(partial.size),
            self.commit,
            self.file,
        )?;
        let end = match bytes_sent(&response) {
            Some(sent) if sent.start == partial.size => sent.end.min(self.blob.size),
            Some(Range { start: 0, .. }) => {
                partial.clear(self.blob).map_err(at(&partial.path))?;
                self.blob.size
            }
            _ => return Err(self.client.protocol(what, "it sent the wrong part")),
        };
        let mut body = response.into_body().into_reader().take(end - partial.size);
        let mut chunk = vec![0; CHUNK_BYTES];
        while partial.size < end {
            match body.read(&mut chunk) {
                Ok(0) => return Err(self.client.network(what, "the transfer ended early")),
                Ok(count) => partial.append(&chunk[..count]).map_err(at(&partial.path))?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.client.network(what, error)),
            }
            self.report_progress(partial);
            self.check_header(partial)?;
        }
        Ok(())
    }

    fn check_header(&mut self, partial: &Partial) -> Result<(), Error> {
        let is_whole = partial.size == self.blob.size;
        // A corrupted transfer is reported as such, and not as an unsupported model.
        let is_damaged = is_whole && partial.checksum.to_hex() != self.blob.id();
        match &mut self.header {
            Some(header) if !is_damaged => header.check(&partial.path, partial.size, is_whole),
            _ => Ok(()),
        }
    }

    fn report_progress(&self, partial: &Partial) {
        (self.client.report)(Event::Progress {
            file: self.file,
            done: partial.size,
            total: self.blob.size,
        });
    }
}

/// Where in the file the body lies. A server may ignore a range and send everything.
fn bytes_sent(response: &Response) -> Option<Range<u64>> {
    if response.status() == 206 {
        content_range(response).map(|(range, _)| range)
    } else {
        Some(0..u64::MAX)
    }
}
