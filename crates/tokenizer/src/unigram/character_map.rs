//! SentencePiece's precompiled character map: its normalisation rules, such as NFKC's, as a trie.

use unicode_segmentation::UnicodeSegmentation;

/// `tokenizers` looks up a grapheme whole only if it has fewer bytes than this.
const SHORT_GRAPHEME_BYTES: usize = 6;
/// Bounds how much a text can grow. NFKC's longest replacement has 33 bytes.
const MAX_REPLACEMENT_BYTES: usize = 255;

/// The stored form is the trie's size in bytes, the trie, and the replacements, each ending in NUL.
///
/// The trie is a Darts double array of 32-bit units. The child of a node for a byte is at
/// `node ^ offset ^ byte`, and exists if its label is that byte. The child for byte 0 is a leaf,
/// whose low 31 bits say where the replacement starts. In the other units:
///
/// ```text
/// bits 0-7: label   8: has a leaf   9: shift the offset left by 8   10-31: offset
/// ```
#[derive(Default)]
pub struct CharacterMap {
    units: Vec<u32>,
    replacements: String,
}

const IS_LEAF: u32 = 1 << 31;
const HAS_LEAF: u32 = 1 << 8;
const IS_FAR: u32 = 1 << 9;

impl CharacterMap {
    /// `None` if `bytes` are not such a map. No bytes are a map that changes nothing.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (size, rest) = bytes.split_first_chunk()?;
        let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        let (units, []) = trie.as_chunks() else {
            return None;
        };
        let replacements = str::from_utf8(replacements).ok()?;
        let is_short = |replacement: &str| replacement.len() <= MAX_REPLACEMENT_BYTES;
        replacements.split('\0').all(is_short).then(|| Self {
            units: units.iter().copied().map(u32::from_le_bytes).collect(),
            replacements: replacements.into(),
        })
    }

    /// The normalised text in parts, each with the offset in `text` that it came from.
    ///
    /// This follows `tokenizers`, which goes by graphemes where SentencePiece takes the longest
    /// rule that matches. The two differ only on some sequences of combining marks.
    pub fn apply<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        text.grapheme_indices(true)
            .flat_map(move |(start, grapheme)| {
                let is_short = grapheme.len() < SHORT_GRAPHEME_BYTES;
                let whole = is_short.then(|| self.replacement(grapheme)).flatten();
                let apart = if whole.is_some() { "" } else { grapheme };
                let apart = apart.char_indices().map(move |(offset, c)| {
                    let original = &apart[offset..offset + c.len_utf8()];
                    let replacement = self.replacement(original).unwrap_or(original);
                    (start + offset, replacement)
                });
                whole.map(|whole| (start, whole)).into_iter().chain(apart)
            })
    }

    /// That of the shortest rule which `text` starts with.
    fn replacement(&self, text: &str) -> Option<&str> {
        let offset = |unit: u32| (unit >> 10 << if unit & IS_FAR == 0 { 0 } else { 8 }) as usize;
        let mut children = offset(*self.units.first()?);
        for byte in text.bytes().take_while(|&byte| byte != 0) {
            let node = children ^ usize::from(byte);
            let unit = *self.units.get(node)?;
            if unit & (IS_LEAF | 0xFF) != u32::from(byte) {
                return None;
            }
            children = node ^ offset(unit);
            if unit & HAS_LEAF != 0 {
                let start = self.units.get(children)? & !IS_LEAF;
                return self.replacements.get(start as usize..)?.split('\0').next();
            }
        }
        None
    }
}
