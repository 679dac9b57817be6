//! Names that come from a repository or an index.

/// Whether `path`, with `/` between its parts, stays inside the folder that it is joined to, on any
/// system.
pub fn is_contained(path: &str) -> bool {
    let is_special = |character: char| character.is_control() || matches!(character, '\\' | ':');
    // Windows ignores the dots and spaces that end a name.
    path.split('/')
        .all(|part| !part.trim_end_matches(['.', ' ']).is_empty() && !part.contains(is_special))
}
