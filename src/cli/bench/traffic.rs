//! The dispatches, submissions and transfers that a test caused on its accelerators.

use guanaco_graph::Traffic;

pub const HEADER: &str = "| backend | test | dispatches/token | dispatches/layer | submissions/token | \
    bytes up/token | bytes down/token |\n| -- | --: | --: | --: | --: | --: | --: |";

#[derive(Clone, Copy)]
pub struct Rates {
    pub dispatches: f64,
    /// In one step. Those of the embedding and the output head are left out.
    pub dispatches_per_layer: f64,
    pub submissions: f64,
    pub uploaded_bytes: f64,
    pub downloaded_bytes: f64,
}

impl Rates {
    /// Per token, from the counters before and after a test.
    pub fn between(
        before: Traffic,
        after: Traffic,
        tokens: usize,
        steps: usize,
        layers: usize,
    ) -> Self {
        let per = |count: usize, field: fn(Traffic) -> u64| {
            (field(after) - field(before)) as f64 / count.max(1) as f64
        };
        Self {
            dispatches: per(tokens, |traffic| traffic.dispatches),
            dispatches_per_layer: per(steps * layers.max(1), |traffic| traffic.layer_dispatches),
            submissions: per(tokens, |traffic| traffic.submissions),
            uploaded_bytes: per(tokens, |traffic| traffic.uploaded_bytes),
            downloaded_bytes: per(tokens, |traffic| traffic.downloaded_bytes),
        }
    }

    /// A row under [`HEADER`].
    pub fn row(self, backend: &str, test: &str) -> String {
        let Self {
            dispatches,
            dispatches_per_layer,
            submissions,
            uploaded_bytes,
            downloaded_bytes,
        } = self;
        format!(
            "| {backend} | {test} | {dispatches:.2} | {dispatches_per_layer:.2} | {submissions:.3} | \
             {uploaded_bytes:.0} | {downloaded_bytes:.0} |"
        )
    }
}
