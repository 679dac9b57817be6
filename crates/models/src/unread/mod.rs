//! Checks the keys and tensors that the model did not read: each is harmless, an error or a
//! warning.

pub(crate) mod config;
pub(crate) mod keys;
pub(crate) mod tensors;

/// Whether `name` fits one of the patterns, which white space separates. A `*` at either end is any
/// text.
fn matches_any(patterns: &str, name: &str) -> bool {
    patterns.split_whitespace().any(|pattern| {
        let core = pattern.trim_matches('*');
        match (pattern.starts_with('*'), pattern.ends_with('*')) {
            (true, true) => name.contains(core),
            (true, false) => name.ends_with(core),
            (false, true) => name.starts_with(core),
            (false, false) => name == core,
        }
    })
}

/// A warning for each of the first few `names`, which are of one `kind`, such as "tensor".
pub(crate) fn warnings(architecture: &str, kind: &str, names: &[&str]) -> Vec<String> {
    const MAX_NAMED: usize = 10;
    let warn = |name| format!("{kind} {name} is not used by the {architecture} architecture");
    let mut warnings: Vec<_> = names.iter().take(MAX_NAMED).map(warn).collect();
    if names.len() > MAX_NAMED {
        warnings.push(format!(
            "{} more {kind}s are not used",
            names.len() - MAX_NAMED
        ));
    }
    warnings
}
