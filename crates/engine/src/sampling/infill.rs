//! llama.cpp's infill sampler, for code completion: it stops once the model is no longer confident.

use guanaco_tokenizer::Tokenizer;

use super::candidates::Candidates;

/// Generation ends once the end tokens together, times this, are likelier than the average
/// candidate.
const END_WEIGHT: f32 = 3.0;
/// How many of the likeliest tokens are compared with each other.
const COMPARED: usize = 256;
/// The probability that a continuation needs.
const MIN_PROBABILITY: f32 = 0.2;

/// `logits` is the whole row, which shows the end tokens that are not masked.
pub(super) fn apply(candidates: &mut Candidates, logits: &[f32], tokenizer: &Tokenizer) {
    let is_end = |token| tokenizer.is_end_of_generation(token);
    let total = candidates.log_sum_exp();
    let ends = candidates
        .all()
        .iter()
        .filter(|candidate| is_end(candidate.token));
    let ending: f32 = ends.map(|candidate| (candidate.logit - total).exp()).sum();
    if END_WEIGHT * ending * candidates.len() as f32 > 1.0 - ending {
        return candidates.retain(is_end);
    }

    // Tokens of which one begins the other are one continuation, and the likeliest stands for it.
    let begins = |a, b| {
        let start = tokenizer.piece(a);
        !start.is_empty() && !tokenizer.is_control(a) && tokenizer.piece(b).starts_with(start)
    };
    let mut continuations: Vec<(u32, f32)> = Vec::new();
    for candidate in candidates
        .top(COMPARED)
        .iter()
        .filter(|candidate| !is_end(candidate.token))
    {
        let (token, probability) = (candidate.token, (candidate.logit - total).exp());
        match continuations
            .iter_mut()
            .find(|(first, _)| begins(*first, token) || begins(token, *first))
        {
            Some((_, sum)) => *sum += probability,
            None => continuations.push((token, probability)),
        }
    }
    continuations.retain(|&(_, probability)| probability >= MIN_PROBABILITY);
    if continuations.is_empty() {
        let allowed = (0..)
            .zip(logits)
            .filter(|&(token, &logit)| logit > f32::NEG_INFINITY && is_end(token));
        return match allowed.max_by(|(_, a), (_, b)| a.total_cmp(b)) {
            Some((token, _)) => candidates.force(token),
            None => candidates.top_k(1),
        };
    }

    // Those that remain need more than an even share, counting the end as one more choice.
    let kept = ending
        + continuations
            .iter()
            .map(|(_, probability)| probability)
            .sum::<f32>();
    let share = kept / (continuations.len() + 1) as f32;
    let stays = |token| {
        continuations
            .iter()
            .any(|&(first, sum)| first == token && sum >= share)
    };
    candidates.retain(|token| is_end(token) || stays(token));
}
