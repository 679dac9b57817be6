//! Python's `json` module writes `Infinity` and `NaN`, which JSON lacks. Mamba-2 configs have them.

/// Replaces `Infinity` with `1e308` and `NaN` with `null`, outside strings.
pub fn standardize_json(text: &str) -> String {
    let mut in_string = false;
    let mut standard = String::with_capacity(text.len());
    for piece in text.split_inclusive('"') {
        if in_string {
            standard.push_str(piece);
        } else {
            standard.push_str(&piece.replace("Infinity", "1e308").replace("NaN", "null"));
        }
        // The quote that ends the piece is escaped if an odd number of backslashes precede it.
        let backslashes = piece
            .bytes()
            .rev()
            .skip(1)
            .take_while(|&byte| byte == b'\\')
            .count();
        in_string ^= backslashes.is_multiple_of(2);
    }
    standard
}
