//! Finds the models in a folder, and names them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use guanaco_hub::gguf_models_in;

/// A file is named by its stem, and a folder that holds one model by its own name.
pub fn scan(folder: &Path) -> BTreeMap<String, PathBuf> {
    let (mut models, entries) = (BTreeMap::new(), visible(folder));
    for name in entries.iter().filter(|name| folder.join(name).is_dir()) {
        let (path, files) = (folder.join(name), visible(&folder.join(name)));
        // The folder's name may mark side files too.
        let paths: Vec<_> = files.iter().map(|file| format!("{name}/{file}")).collect();
        match &gguf_models_in(folder, &paths)[..] {
            [] if files.iter().any(|file| file == "config.json") => {
                models.extend([(name.clone(), path)])
            }
            [file] => models.extend([(name.clone(), folder.join(file))]),
            files => models.extend(
                files
                    .iter()
                    .map(|file| (stem(file).into(), folder.join(file))),
            ),
        }
    }
    for file in gguf_models_in(folder, &entries) {
        let name = if models.contains_key(stem(file)) {
            file
        } else {
            stem(file)
        };
        models.insert(name.into(), folder.join(file));
    }
    models
}

fn visible(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| !name.starts_with('.'))
        .collect()
}

pub fn stem(file: &str) -> &str {
    let parts = file
        .rsplit_once('.')
        .filter(|(_, extension)| extension.eq_ignore_ascii_case("gguf"));
    let stem = parts.map_or(file, |(stem, _)| stem);
    stem.rsplit_once("-00001-of-")
        .map_or(stem, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_model_has_one_name() {
        let folder = tempfile::tempdir().unwrap();
        let files = "a.gguf a/config.json b-00001-of-00002.gguf b-00002-of-00002.gguf c/c-Q4.gguf c/mmproj-c.gguf \
                     d/x.gguf d/y.gguf e/notes.txt .hidden.gguf notes.txt";
        for file in files.split(' ').map(|file| folder.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let expected = [
            ("a", "a"),
            ("a.gguf", "a.gguf"),
            ("b", "b-00001-of-00002.gguf"),
            ("c", "c/c-Q4.gguf"),
            ("d/x", "d/x.gguf"),
            ("d/y", "d/y.gguf"),
        ];
        assert_eq!(
            scan(folder.path()),
            expected
                .map(|(name, path)| (name.into(), folder.path().join(path)))
                .into()
        );
    }
}
