//! The mean of a sample, and its standard error.

#[derive(Clone, Copy, Default)]
pub struct Mean {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.count += 1.0;
        self.sum += value;
        self.squares += value * value;
    }

    pub fn value(self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    /// The standard error.
    pub fn error(self) -> f64 {
        let variance = self.squares / self.count.max(1.0) - self.value().powi(2);
        (variance.max(0.0) / (self.count - 1.0).max(1.0)).sqrt()
    }

    /// The mean and its standard error.
    pub fn estimate(self) -> (f64, f64) {
        (self.value(), self.error())
    }

    /// The exponential of the mean, and its propagated error.
    pub fn exp(self) -> (f64, f64) {
        (self.value().exp(), self.value().exp() * self.error())
    }

    /// The square root of the mean, and its propagated error.
    pub fn sqrt(self) -> (f64, f64) {
        let root = self.value().sqrt();
        (root, self.error() / (2.0 * root).max(f64::MIN_POSITIVE))
    }
}

impl Extend<f64> for Mean {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.add(value));
    }
}
