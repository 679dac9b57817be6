//! What a sequence's KV cache and recurrent state depend on, besides the model.
//!
//! Everything that reuses state compares [`CacheKey`]s and never bare token ids: two images have
//! the same placeholder tokens, and an adapter changes the state of every position.

use std::ops::Range;

/// A run of positions whose inputs are the embeddings of one image or sound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Media {
    pub positions: Range<usize>,
    /// Of the content, and of any preprocessing options that change its embeddings.
    pub hash: u128,
}

/// A LoRA adapter, or any other change to the weights.
#[derive(Clone, Copy, Debug)]
pub struct Adapter {
    /// Of its weights.
    pub hash: u128,
    pub scale: f32,
}

impl PartialEq for Adapter {
    fn eq(&self, other: &Self) -> bool {
        (self.hash, self.scale.to_bits()) == (other.hash, other.scale.to_bits())
    }
}

/// A sequence's tokens, the media among them, and the adapters that it runs with.
#[derive(Clone, Debug, Default)]
pub struct CacheKey {
    /// One per position. Media hold placeholders.
    tokens: Vec<u32>,
    /// `None` for plain text, which so needs no second allocation and no second comparison.
    extras: Option<Box<Extras>>,
}

#[derive(Clone, Debug, Default)]
struct Extras {
    /// In order, not empty, not overlapping, and wholly within the tokens.
    media: Vec<Media>,
    adapters: Vec<Adapter>,
}

impl From<Vec<u32>> for CacheKey {
    fn from(tokens: Vec<u32>) -> Self {
        Self {
            tokens,
            extras: None,
        }
    }
}

impl CacheKey {
    /// An empty key. The adapters' order matters, since it changes how their sum is rounded.
    pub fn with_adapters(adapters: Vec<Adapter>) -> Self {
        Self::from_parts(vec![], vec![], adapters)
    }

    fn from_parts(tokens: Vec<u32>, media: Vec<Media>, adapters: Vec<Adapter>) -> Self {
        let is_text = media.is_empty() && adapters.is_empty();
        Self {
            tokens,
            extras: (!is_text).then(|| Box::new(Extras { media, adapters })),
        }
    }

    pub fn push(&mut self, token: u32) {
        self.tokens.push(token);
    }

    /// Appends an image or a sound, which takes one position for each of `placeholders`.
    pub fn push_media(&mut self, placeholders: &[u32], hash: u128) {
        let positions = self.len()..self.len() + placeholders.len();
        if !positions.is_empty() {
            self.tokens.extend(placeholders);
            self.extras
                .get_or_insert_default()
                .media
                .push(Media { positions, hash });
        }
    }

    /// In positions.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn media(&self) -> &[Media] {
        self.extras.as_ref().map_or(&[], |extras| &extras.media)
    }

    pub fn adapters(&self) -> &[Adapter] {
        self.extras.as_ref().map_or(&[], |extras| &extras.adapters)
    }

    /// Whether the tokens alone identify the state.
    pub fn is_text(&self) -> bool {
        self.extras.is_none()
    }

    /// The longest prefix of at most `limit` positions that does not end inside media.
    pub fn prefix(&self, limit: usize) -> Self {
        let len = self.prefix_len(limit);
        Self::from_parts(
            self.tokens[..len].into(),
            self.media_before(len).into(),
            self.adapters().into(),
        )
    }

    /// The length of [`prefix`](Self::prefix).
    pub fn prefix_len(&self, limit: usize) -> usize {
        let next = self.media().get(self.media_before(limit).len());
        limit.min(next.map_or(self.len(), |media| media.positions.start))
    }

    /// How many positions, up to `limit`, have the same state under both keys.
    pub fn common_prefix_len(&self, other: &Self, limit: usize) -> usize {
        if self.adapters() != other.adapters() {
            return 0;
        }
        let len = equal_tokens(&self.tokens[..limit.min(self.len())], &other.tokens);
        let (ours, theirs) = (self.media(), other.media());
        let matched = self
            .media_before(len)
            .iter()
            .zip(theirs)
            .take_while(|(a, b)| a == b)
            .count();
        // The next media on either side differ, or reach past the equal tokens.
        let unmatched = [ours.get(matched), theirs.get(matched)]
            .into_iter()
            .flatten();
        unmatched
            .map(|media| media.positions.start)
            .fold(len, usize::min)
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        prefix.len() <= self.len() && self.common_prefix_len(prefix, usize::MAX) == prefix.len()
    }

    /// The heap memory of [`prefix`](Self::prefix).
    pub(crate) fn prefix_bytes(&self, limit: usize) -> usize {
        let len = self.prefix_len(limit);
        size_of_val(&self.tokens[..len])
            + size_of_val(self.media_before(len))
            + size_of_val(self.adapters())
    }

    /// Those that end at or before `position`.
    fn media_before(&self, position: usize) -> &[Media] {
        let media = self.media();
        &media[..media.partition_point(|media| media.positions.end <= position)]
    }
}

impl Extend<u32> for CacheKey {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, tokens: I) {
        self.tokens.extend(tokens);
    }
}

/// The length of the common prefix. Whole chunks are compared first, since that compiles to memcmp.
fn equal_tokens(a: &[u32], b: &[u32]) -> usize {
    const CHUNK: usize = 64;
    let whole = a
        .chunks_exact(CHUNK)
        .zip(b.chunks_exact(CHUNK))
        .take_while(|(a, b)| a == b)
        .count()
        * CHUNK;
    whole
        + a[whole..]
            .iter()
            .zip(&b[whole..])
            .take_while(|(a, b)| a == b)
            .count()
}
