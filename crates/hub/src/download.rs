//! Brings a requested model into the cache, or finds it there.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use guanaco_files::read_json_text;

use crate::cache::RepoCache;
use crate::choice::{self, CONFIG, Choice, WEIGHT_INDEX, WEIGHTS};
use crate::client::Client;
use crate::listing::{self, Listing};
use crate::precheck::{self, HeaderCheck};
use crate::transfer::Transfer;
use crate::{Error, Lock, Precheck, Request, Settings, leftovers};

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Something that the user should know, such as a fallback.
    Notice(&'a str),
    Progress {
        file: &'a str,
        done: u64,
        total: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Checkpoint,
}

/// A model that is whole in the cache.
#[derive(Debug)]
pub struct Download {
    /// A GGUF file, or a checkpoint's folder.
    pub path: PathBuf,
    pub format: Format,
    pub commit: String,
    cache: RepoCache,
    notice: Option<String>,
}

impl Download {
    /// Other tools ignore extra folders here, and remove them with the repository.
    pub fn repo_folder(&self) -> &Path {
        &self.cache.folder
    }

    /// Takes one of the repository's locks, and calls `on_wait` first if another process holds it.
    pub fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<Lock, Error> {
        self.cache.lock(name, on_wait)
    }
}

/// The newest version of the model, or a cached one if the hub is unavailable.
pub fn download(
    settings: &Settings,
    request: &Request,
    precheck: &Precheck<'_>,
    report: &mut dyn FnMut(Event<'_>),
) -> Result<Download, Error> {
    let report = RefCell::new(report);
    let report = |event: Event<'_>| (report.borrow_mut())(event);
    let root = settings.cache.as_deref().ok_or(Error::NoCacheFolder)?;
    let cache = RepoCache::new(root, &request.repo);
    let cached = find_cached(&cache, request);
    let download = if settings.offline {
        match cached {
            Some(Ok(download)) => download,
            None | Some(Err(Error::NoModel { .. })) => {
                return Err(Error::NotCached {
                    repo: request.repo.clone(),
                    cache: root.into(),
                });
            }
            Some(Err(error @ Error::OnlyCheckpoint { .. })) => return Err(error),
            Some(Err(error)) => return Err(Error::Offline(error.into())),
        }
    } else {
        let cached = cached.and_then(Result::ok);
        let mut client = Client::new(settings, &request.repo, &report)?;
        // With a copy at hand, waiting for the network to come back would only delay the start.
        client.retries = cached.is_none();
        let listing = Listing::fetch(&client);
        client.retries = true;
        leftovers::remove(
            root,
            &request.repo,
            listing.as_ref().ok().map(|listing| &listing.files),
        );
        match (
            listing.and_then(|listing| update(&cache, request, &client, listing, precheck)),
            cached,
        ) {
            (Err(error), Some(cached)) if error.is_hub_failure() => {
                report(Event::Notice(&format!(
                    "using the cached copy of {}: {error}",
                    request.repo
                )));
                cached
            }
            (Err(error @ Error::Unsupported { .. }), Some(cached)) => {
                report(Event::Notice(&format!(
                    "using the cached copy, since the newest version of {error}"
                )));
                cached
            }
            (result, _) => result?,
        }
    };
    if let Some(notice) = &download.notice {
        report(Event::Notice(notice));
    }
    Ok(download)
}

/// The model from the first snapshot that has all of it, or else what the first one lacks.
fn find_cached(cache: &RepoCache, request: &Request) -> Option<Result<Download, Error>> {
    let in_snapshot = |commit: String| {
        let files = cache.files(&commit);
        let size_of = |file: &str| choice::size_on_disk(&cache.snapshot(&commit), file);
        Snapshot {
            cache,
            request,
            commit: &commit,
            files: &files,
            size_of: &size_of,
        }
        .gather(|_, _| Ok(()))
    };
    let mut results: Vec<_> = cache.commits().into_iter().map(in_snapshot).collect();
    // An older snapshot's exact match is better than a newer one's fallback.
    results.sort_by_key(|result| {
        result
            .as_ref()
            .map_or(2, |download| u8::from(download.notice.is_some()))
    });
    results.into_iter().next()
}

fn update(
    cache: &RepoCache,
    request: &Request,
    client: &Client<'_>,
    Listing {
        commit,
        files: blobs,
    }: Listing,
    precheck: &Precheck<'_>,
) -> Result<Download, Error> {
    let files: Vec<_> = blobs.keys().cloned().collect();
    let size_of = |file: &str| {
        blobs
            .get(file)
            .and_then(Option::as_ref)
            .map_or(0, |blob| blob.size)
    };
    let folder = cache.snapshot(&commit);
    let snapshot = Snapshot {
        cache,
        request,
        commit: &commit,
        files: &files,
        size_of: &size_of,
    };
    // A file that is already here is checked only once another has to be fetched.
    let mut unjudged: Option<(String, Role)> = None;
    let download = snapshot.gather(|file, role| {
        let blob = match &blobs[file] {
            Some(blob) => blob.clone(),
            None => listing::describe(client, &commit, file)?,
        };
        let is_whole = |path: &Path| fs::metadata(path).is_ok_and(|info| info.len() == blob.size);
        let (named, stored) = (folder.join(file), cache.blob(&blob));
        let mut header =
            (role == Role::Header).then(|| HeaderCheck::new(precheck, &request.repo, file));
        if !is_whole(&named) {
            let waiting = format!("waiting for another process to download {file}");
            let _lock = cache.lock(blob.id(), || client.notice(&waiting))?;
            if !is_whole(&named) {
                if !is_whole(&stored) {
                    match unjudged.take() {
                        Some((file, Role::Config)) => {
                            precheck::config(precheck, &request.repo, &folder.join(file))?
                        }
                        Some((file, _)) => HeaderCheck::new(precheck, &request.repo, &file)
                            .check_whole(&folder.join(&file))?,
                        None => {}
                    }
                    if role == Role::Weights {
                        precheck::tokenizer(precheck, &request.repo, &folder)?;
                    }
                    Transfer {
                        client,
                        commit: &commit,
                        file,
                        blob: &blob,
                        header: header.take(),
                    }
                    .run(&stored)?;
                }
                cache.link(&commit, file, &blob)?;
            }
        }
        if role == Role::Config || header.is_some() {
            unjudged = Some((file.into(), role));
        }
        Ok(())
    })?;
    // Last, so that an interrupted update leaves `main` on the version that works.
    cache.set_main(&commit)?;
    Ok(download)
}

fn shards_in(index: &Path) -> io::Result<BTreeSet<String>> {
    Ok(choice::shards(read_json_text(index)?.as_bytes())?)
}

/// What can be checked when a file is fetched. One that says what the model is comes first.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Config,
    /// The first part of a GGUF model.
    Header,
    /// The first file of a checkpoint's weights.
    Weights,
    Other,
}

/// The files of one commit, on the hub or in the cache.
struct Snapshot<'a> {
    cache: &'a RepoCache,
    request: &'a Request,
    commit: &'a str,
    files: &'a [String],
    size_of: &'a dyn Fn(&str) -> u64,
}

impl Snapshot<'_> {
    /// Chooses the model, and has `fetch` put each of its files in place.
    fn gather(
        &self,
        mut fetch: impl FnMut(&str, Role) -> Result<(), Error>,
    ) -> Result<Download, Error> {
        let repo = || self.request.repo.clone();
        let mut fetch_all = |wanted: &[String], first: Role| {
            if let Some(file) = wanted.iter().find(|file| !self.files.contains(file)) {
                return Err(Error::MissingFile {
                    repo: repo(),
                    file: file.clone(),
                });
            }
            let roles = [first].into_iter().chain(std::iter::repeat(Role::Other));
            wanted
                .iter()
                .zip(roles)
                .try_for_each(|(file, role)| fetch(file, role))
        };
        let folder = self.cache.snapshot(self.commit);
        let (path, format, notice) = match self.request.choose(self.files, self.size_of)? {
            Choice::Gguf { parts, notice } => {
                // Whoever names a projector or a draft model knows that it is no model.
                let is_model =
                    choice::models(self.files, self.size_of).contains(&parts[0].as_str());
                fetch_all(&parts, if is_model { Role::Header } else { Role::Other })?;
                (folder.join(&parts[0]), Format::Gguf, notice)
            }
            Choice::Checkpoint { mut companions } => {
                companions.sort_by_key(|file| file != CONFIG);
                // Weights come last, so that a snapshot which has them has the rest.
                fetch_all(&companions, Role::Config)?;
                if self.files.iter().any(|file| file == WEIGHTS) {
                    fetch_all(&[WEIGHTS.into()], Role::Weights)?;
                } else {
                    fetch_all(&[WEIGHT_INDEX.into()], Role::Other)?;
                    let index = folder.join(WEIGHT_INDEX);
                    let shards = shards_in(&index).map_err(|error| Error::Damaged {
                        repo: repo(),
                        file: WEIGHT_INDEX.into(),
                        problem: error.to_string(),
                    })?;
                    fetch_all(&Vec::from_iter(shards), Role::Weights)?;
                }
                (folder, Format::Checkpoint, None)
            }
        };
        Ok(Download {
            path,
            format,
            commit: self.commit.into(),
            cache: self.cache.clone(),
            notice,
        })
    }
}
