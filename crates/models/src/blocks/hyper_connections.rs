//! Low-rank hyper-connections: several residual streams, side by side in a row.
//!
//! A branch reads a gated mean of the normalised streams, and its result joins each stream with a
//! weight between 0 and 2. All gates are computed from the streams.

use guanaco_graph::{Gate, Unary, Value};

use crate::error::Result;
use crate::net::Net;

const OUTPUT: &str = "output_hc";

#[derive(Clone, Copy)]
pub(crate) struct HyperConnections {
    streams: usize,
    rank: usize,
}

impl HyperConnections {
    pub fn read(net: &mut Net) -> Result<Self> {
        let streams = net.keys.count("hyper_connection.count")?;
        // `expand` allocates by this count, so a tensor must bear it out first.
        net.weights
            .vector(&format!("{OUTPUT}_norm.weight"), &[streams * net.width])?;
        let rank = net.keys.count("hyper_connection.low_rank")?;
        Ok(Self { streams, rank })
    }

    /// Every stream starts as the embedding.
    pub fn expand(self, net: &mut Net, x: Value) -> Value {
        net.ops.repeat(x, self.streams)
    }

    /// Takes the place of [`Net::residual`].
    pub fn residual(
        self,
        net: &mut Net,
        streams: Value,
        stem: &str,
        branch: impl FnOnce(&mut Net, Value) -> Result<Value>,
    ) -> Result<Value> {
        let normed = self.norm(net, streams, stem)?;
        let [down, inject] = ["down", "inject"].map(|part| format!("{stem}_{part}"));
        let parts = [(down.as_str(), self.rank), (inject.as_str(), self.streams)];
        let [low, weights] = net.linear_pair(normed, &format!("{stem}_down_inject"), parts)?;
        let weights = net.ops.unary(weights, Unary::Sigmoid);
        let weights = net.ops.scale(weights, 2.0);
        let x = self.mix(net, normed, low, stem)?;

        let update = branch(net, x)?;
        let update = net.ops.repeat(update, self.streams);
        let update = net.ops.mul(update, weights);
        Ok(net.ops.add(streams, update))
    }

    /// The final hidden state, which needs no further norm.
    pub fn collapse(self, net: &mut Net, streams: Value) -> Result<Value> {
        let normed = self.norm(net, streams, OUTPUT)?;
        let low = net.linear(normed, &format!("{OUTPUT}_down"), self.rank)?;
        self.mix(net, normed, low, OUTPUT)
    }

    /// Both projections and the mean divide by the number of streams, so the norm's weight does it
    /// for them all.
    fn norm(self, net: &mut Net, streams: Value, stem: &str) -> Result<Value> {
        let weight = net
            .weights
            .vector(&format!("{stem}_norm.weight"), &[self.streams * net.width])?;
        let weight = weight.iter().map(|weight| weight / self.streams as f32);
        net.group_norm(streams, net.width, Some(weight.collect()))
    }

    fn mix(self, net: &mut Net, normed: Value, low: Value, stem: &str) -> Result<Value> {
        let low = net.ops.unary(low, Unary::Silu);
        let gates = net.linear(low, &format!("{stem}_up"), self.streams * net.width)?;
        let gated = net.ops.gated(gates, normed, Gate::Plain(Unary::Sigmoid));
        Ok(net.ops.sum(gated, net.width, self.streams))
    }
}
