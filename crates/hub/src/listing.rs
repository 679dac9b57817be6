//! Asks the hub what a repository holds. Mirrors serve only some of its routes, so each fact has a
//! second source.

use std::collections::BTreeMap;

use guanaco_files::is_contained;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::blob::Blob;
use crate::client::{Client, RequestKind, Response, content_range, follow, header_text};
use crate::names::is_commit;

const MAX_PAGES: usize = 1000;
const MAX_PAGE_BYTES: u64 = 64 << 20;

/// By path. Where the listing gives no checksum, [`describe`] does.
pub(crate) type Files = BTreeMap<String, Option<Blob>>;

/// The `main` branch of a repository.
pub(crate) struct Listing {
    pub commit: String,
    pub files: Files,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    sha: Option<String>,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: Option<String>,
    path: String,
    oid: Option<String>,
    size: Option<u64>,
    lfs: Option<Lfs>,
}

#[derive(Deserialize)]
struct Lfs {
    #[serde(alias = "sha256")]
    oid: String,
    size: Option<u64>,
}

impl Listing {
    pub fn fetch(client: &Client<'_>) -> Result<Self, Error> {
        let what = &format!("repository {}", client.repo);
        let info =
            |route| get_json::<Info>(client, &client.api_url(route), what).map(|(info, _)| info);
        let info = otherwise(info("/revision/main"), || info(""));
        let info = match info {
            Err(error) if error.is_transient() => return Err(error),
            info => info,
        };
        let commit = info
            .as_ref()
            .ok()
            .and_then(|info| info.sha.clone())
            .filter(|sha| is_commit(sha));

        let tree_of_main = || tree(client, "main", what);
        let files = match &commit {
            Some(commit) => otherwise(tree(client, commit, what), tree_of_main),
            None => tree_of_main(),
        };
        let mut files = otherwise(files, || {
            Ok(info?
                .siblings
                .into_iter()
                .map(|file| (file.rfilename, None))
                .collect())
        })?;
        files.retain(|path, _| is_contained(path));

        let commit = match (commit, files.keys().next()) {
            (Some(commit), _) => commit,
            (None, Some(file)) => {
                let response = client
                    .with_retries(|| client.request_file(RequestKind::Description, "main", file))?;
                header_text(&response, "x-repo-commit")
                    .filter(|commit| is_commit(commit))
                    .ok_or_else(|| client.protocol(what, "it names no commit"))?
                    .into()
            }
            (None, None) => {
                return Err(Error::NoModel {
                    repo: client.repo.clone(),
                });
            }
        };
        Ok(Self { commit, files })
    }
}

/// A file's checksum and size, from the headers of its download route.
pub(crate) fn describe(client: &Client<'_>, commit: &str, file: &str) -> Result<Blob, Error> {
    let response =
        client.with_retries(|| client.request_file(RequestKind::Description, commit, file))?;
    let either =
        |linked, own| header_text(&response, linked).or_else(|| header_text(&response, own));
    let id =
        either("x-linked-etag", "etag").map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    let size = match header_text(&response, "x-linked-size") {
        None if response.status().is_redirection() => {
            // The length of a redirect is its own, not the file's.
            let response = client
                .with_retries(|| client.request_file(RequestKind::BytesFrom(0), commit, file))?;
            content_range(&response)
                .and_then(|(_, size)| size)
                .or(response.body().content_length())
        }
        _ => either("x-linked-size", "content-length").and_then(|size| size.parse().ok()),
    };
    (id.zip(size).and_then(|(id, size)| Blob::new(id, size))).ok_or_else(|| {
        client.protocol(
            &client.describe(file),
            "it gives no checksum and size to verify it by",
        )
    })
}

/// Tries `second` if the hub answered `first`, but not usefully.
fn otherwise<T>(
    first: Result<T, Error>,
    second: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    match first {
        Err(error) if !error.is_transient() => second(),
        _ => first,
    }
}

fn tree(client: &Client<'_>, revision: &str, what: &str) -> Result<Files, Error> {
    let mut files = Files::new();
    let mut url = client.api_url(&format!("/tree/{revision}?recursive=true"));
    for _ in 0..MAX_PAGES {
        let (entries, response) = get_json::<Vec<TreeEntry>>(client, &url, what)?;
        for entry in entries
            .into_iter()
            .filter(|entry| entry.kind.as_deref() != Some("directory"))
        {
            let (id, size) = match entry.lfs {
                Some(lfs) => (Some(lfs.oid), lfs.size.or(entry.size)),
                None => (entry.oid, entry.size),
            };
            files.insert(
                entry.path,
                id.zip(size).and_then(|(id, size)| Blob::new(&id, size)),
            );
        }
        match next_page(&response).zip(url.parse().ok()) {
            Some((link, base)) => url = follow(&base, link),
            None => return Ok(files),
        }
    }
    Err(client.protocol(what, "its list of files never ends"))
}

fn next_page(response: &Response) -> Option<&str> {
    let links = header_text(response, "link")?
        .split('<')
        .filter_map(|link| link.split_once('>'));
    links
        .filter(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))
        .map(|(url, _)| url)
        .next()
}

fn get_json<T: DeserializeOwned>(
    client: &Client<'_>,
    url: &str,
    what: &str,
) -> Result<(T, Response), Error> {
    let (body, response) = client.with_retries(|| {
        let mut response = client.request(RequestKind::Listing, url, what)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_PAGE_BYTES)
            .read_to_vec();
        Ok((body.map_err(|error| client.network(what, error))?, response))
    })?;
    let value = serde_json::from_slice(&body).map_err(|error| {
        client.protocol(what, format!("it is not the JSON of a model hub ({error})"))
    })?;
    Ok((value, response))
}
