//! How likely a drafted token is to be accepted, and whether that pays for verifying it.

/// Drafted tokens are bucketed by their source's confidence, from the lowest to the highest.
pub(super) const BUCKETS: usize = 6;
/// Each bucket's acceptance rate before any is measured, and how many tokens that counts as.
const PRIOR_RATES: [f32; BUCKETS] = [0.15, 0.3, 0.5, 0.7, 0.85, 0.95];
const PRIOR_WEIGHT: f32 = 3.0;
/// Each new token multiplies the weight of all earlier ones by this.
const DECAY: f32 = 0.98;

/// One request's recent acceptance rate in each bucket.
#[derive(Default)]
pub(super) struct AcceptanceRates {
    accepted: [f32; BUCKETS],
    drafted: [f32; BUCKETS],
}

impl AcceptanceRates {
    pub fn record(&mut self, bucket: usize, is_accepted: bool) {
        self.accepted
            .iter_mut()
            .chain(&mut self.drafted)
            .for_each(|count| *count *= DECAY);
        self.accepted[bucket] += f32::from(is_accepted);
        self.drafted[bucket] += 1.0;
    }

    pub fn rate(&self, bucket: usize) -> f32 {
        (self.accepted[bucket] + PRIOR_WEIGHT * PRIOR_RATES[bucket])
            / (self.drafted[bucket] + PRIOR_WEIGHT)
    }

    /// The mean of `value` over the buckets' rates, weighted by how often each bucket occurs.
    fn expected(&self, value: impl Fn(f32) -> f32) -> f32 {
        let weights = self.drafted.map(|drafted| drafted + 0.5);
        let sum: f32 = weights
            .iter()
            .enumerate()
            .map(|(bucket, weight)| weight * value(self.rate(bucket)))
            .sum();
        sum / weights.iter().sum::<f32>()
    }
}

/// The expected throughput of a step with the draft so far. A draft grows for as long as each token
/// raises `tokens / time`. The unit of time is one token's decode without a draft.
pub(super) struct DraftEstimate {
    /// The time to verify one more token. Zero takes every token.
    verify_cost: f32,
    /// The probability that the whole draft is accepted.
    all_accepted: f32,
    tokens: f32,
    time: f32,
}

impl DraftEstimate {
    pub fn new(verify_cost: f32) -> Self {
        Self {
            verify_cost,
            all_accepted: 1.0,
            tokens: 1.0,
            time: 1.0,
        }
    }

    /// Adds a token with this acceptance rate, unless that would lower the throughput.
    pub fn try_extend(&mut self, rate: f32) -> bool {
        let pays = self.gain(rate) >= 0.0;
        if pays {
            self.all_accepted *= rate;
            self.tokens += self.all_accepted;
            self.time += self.verify_cost;
        }
        pays
    }

    /// Whether it pays to spend `cost` on drafting a token that may then not be worth verifying.
    pub fn is_worth_drafting(&self, rates: &AcceptanceRates, cost: f32) -> bool {
        rates.expected(|rate| self.gain(rate).max(0.0)) >= cost * self.tokens / self.time
    }

    pub fn add_time(&mut self, cost: f32) {
        self.time += cost;
    }

    /// The tokens expected from one more drafted token, less those that its time would yield
    /// anyway.
    fn gain(&self, rate: f32) -> f32 {
        self.all_accepted * rate - self.verify_cost * self.tokens / self.time
    }
}
