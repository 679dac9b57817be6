//! Writes the long lists of a reply as text, an entry at a time. As a [`Value`] they would take ten
//! times the memory.

use std::fmt::{Display, Write};

use serde_json::{Value, json};

/// No string can contain this, since its quotes would be escaped.
const PLACEHOLDER: &str = r#"{"placeholder":null}"#;

/// Each entry displays as JSON.
pub fn list(entries: impl IntoIterator<Item = impl Display>) -> String {
    let mut text = String::from("[");
    for (index, entry) in entries.into_iter().enumerate() {
        let _ = write!(text, "{}{entry}", if index > 0 { "," } else { "" });
    }
    text + "]"
}

/// Marks where in a value [`fill`] will insert JSON text.
pub fn placeholder() -> Value {
    json!({"placeholder": null})
}

/// The text of `value`, with `replacements` for its placeholders, in order.
pub fn fill(value: &Value, replacements: impl IntoIterator<Item = String>) -> String {
    let (outline, mut replacements, mut text) =
        (value.to_string(), replacements.into_iter(), String::new());
    for (index, part) in outline.split(PLACEHOLDER).enumerate() {
        if index > 0 {
            let replacement = replacements.next().unwrap_or_else(|| "null".into());
            text.reserve(replacement.len() + part.len());
            text += &replacement;
        }
        text += part;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_filled() {
        let outline = json!({"a": placeholder(), "text": PLACEHOLDER, "b": [placeholder()]});
        let filled: Value = fill(&outline, [list([1, 2]), list([0; 0])])
            .parse()
            .unwrap();
        assert_eq!(filled, json!({"a": [1, 2], "text": PLACEHOLDER, "b": [[]]}));
    }
}
