//! A row of logits cut down to its likeliest tokens, which is all that most samplers look at.
//!
//! The shortlist has every token whose logit is above the row's `SHORTLIST_LEN + 1`-th greatest. So
//! each listed token is strictly likelier than each unlisted one, and a tie across the cut makes
//! the list shorter. It is `token as f32, logit` for each, the likeliest first and equals by id,
//! and then [`UNUSED`] entries. That of a row that is not finite is undefined.

/// The most tokens in a shortlist. It leaves the usual top-k of 20 to 64 room for the tokens that
/// penalties and grammars push out.
pub const SHORTLIST_LEN: usize = 128;
/// The numbers in a shortlist.
pub const SHORTLIST_WIDTH: usize = UNUSED.len() * SHORTLIST_LEN;
const UNUSED: [f32; 2] = [-1.0, 0.0];

/// The definition that devices are checked against.
pub fn shortlist_of(logits: &[f32]) -> Vec<f32> {
    let mut ranked: Vec<(usize, f32)> = logits.iter().copied().enumerate().collect();
    // Adding zero makes both zeros positive, and so equal.
    ranked.sort_by(|(_, a), (_, b)| (b + 0.0).total_cmp(&(a + 0.0)));
    let cut = ranked.get(SHORTLIST_LEN).map(|&(_, logit)| logit);
    let listed = ranked
        .iter()
        .take_while(|&&(_, logit)| cut.is_none_or(|cut| logit > cut))
        .map(|&(token, logit)| [token as f32, logit]);
    let entries = listed.chain(std::iter::repeat(UNUSED));
    entries.take(SHORTLIST_LEN).flatten().collect()
}

/// Its tokens with their logits, the likeliest first.
pub fn shortlist_entries(shortlist: &[f32]) -> impl Iterator<Item = (u32, f32)> {
    shortlist
        .chunks_exact(UNUSED.len())
        .take_while(|entry| entry[0] >= 0.0)
        .map(|entry| (entry[0] as u32, entry[1]))
}
