//! How likely a drafted token is to be right, and whether that pays for testing it.

/// Kinds of guess, from the least sure to the surest.
pub(super) const GRADES: usize = 6;
/// What a guess of each grade is taken to be worth before any is seen, and how many guesses that counts as.
const FIRST_CHANCES: [f32; GRADES] = [0.15, 0.3, 0.5, 0.7, 0.85, 0.95];
const FIRST_WEIGHT: f32 = 3.0;
/// What is left of a record after each later one.
const MEMORY: f32 = 0.98;

/// One reply's recent guesses, by grade.
#[derive(Default)]
pub(super) struct Odds {
    hits: [f32; GRADES],
    tries: [f32; GRADES],
}

impl Odds {
    pub fn record(&mut self, grade: usize, was_right: bool) {
        self.hits.iter_mut().chain(&mut self.tries).for_each(|count| *count *= MEMORY);
        self.hits[grade] += f32::from(was_right);
        self.tries[grade] += 1.0;
    }

    pub fn chance(&self, grade: usize) -> f32 {
        (self.hits[grade] + FIRST_WEIGHT * FIRST_CHANCES[grade]) / (self.tries[grade] + FIRST_WEIGHT)
    }

    /// The mean of `value` over the chances of the guesses to come.
    fn expected(&self, value: impl Fn(f32) -> f32) -> f32 {
        let weights = self.tries.map(|tries| tries + 0.5);
        let sum: f32 =
            weights.iter().enumerate().map(|(grade, weight)| weight * value(self.chance(grade))).sum();
        sum / weights.iter().sum::<f32>()
    }
}

/// A draft that grows for as long as each token raises the tokens expected per unit of time. The unit is
/// the time of a token without a draft.
pub(super) struct Bet {
    /// Of testing one more token. Zero takes every guess.
    row_cost: f32,
    /// That the whole draft so far is right.
    chance: f32,
    tokens: f32,
    time: f32,
}

impl Bet {
    pub fn new(row_cost: f32) -> Self {
        Self { row_cost, chance: 1.0, tokens: 1.0, time: 1.0 }
    }

    /// Adds a token that has this chance, and says so, if that pays.
    pub fn raise(&mut self, chance: f32) -> bool {
        let pays = self.gain(chance) >= 0.0;
        if pays {
            self.chance *= chance;
            self.tokens += self.chance;
            self.time += self.row_cost;
        }
        pays
    }

    /// Whether it pays to spend `cost` on a guess that may then not be worth testing.
    pub fn is_worth_guessing(&self, odds: &Odds, cost: f32) -> bool {
        odds.expected(|chance| self.gain(chance).max(0.0)) >= cost * self.tokens / self.time
    }

    pub fn spend(&mut self, cost: f32) {
        self.time += cost;
    }

    fn gain(&self, chance: f32) -> f32 {
        self.chance * chance - self.row_cost * self.tokens / self.time
    }
}
