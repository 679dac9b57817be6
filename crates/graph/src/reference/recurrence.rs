//! One token of each recurrent op.

use super::{Row, dot};
use crate::{CausalConv, DeltaNet, Recurrence, SsmScan, Value, Wkv};

type Input<'a, 'b> = &'b dyn Fn(Value) -> &'a [f32];

pub fn advance(recurrence: &Recurrence, state: &mut [f32], input: Input) -> Row {
    match recurrence {
        Recurrence::CausalConv(op) => causal_conv(op, state, input(op.x)),
        Recurrence::SsmScan(op) => ssm_scan(op, state, input),
        Recurrence::DeltaNet(op) => delta_net(op, state, input),
        Recurrence::Wkv(op) => wkv(op, state, input),
    }
}

/// The state is each channel's earlier inputs, oldest first.
fn causal_conv(op: &CausalConv, state: &mut [f32], x: &[f32]) -> Row {
    let kept = op.taps - 1;
    let channel = |(channel, &x): (usize, &f32)| {
        let history = &mut state[channel * kept..][..kept];
        let window = [history, &[x][..]].concat();
        history.copy_from_slice(&window[1..]);
        let bias = op.bias.as_ref().map_or(0.0, |bias| bias[channel]);
        (dot(&window, &op.weight[channel * op.taps..]) + f64::from(bias)) as f32
    };
    x.iter().enumerate().map(channel).collect()
}

/// The state has one row per channel of `x`.
fn ssm_scan(op: &SsmScan, state: &mut [f32], input: Input) -> Row {
    let (x, dt) = (input(op.x), input(op.dt));
    let (head_size, state_size) = (x.len() / dt.len(), input(op.b).len() / op.groups);
    let channel = |(channel, row): (usize, &mut [f32])| {
        let head = channel / head_size;
        let group = head / (dt.len() / op.groups) * state_size;
        let (x, dt) = (f64::from(x[channel]), f64::from(dt[head]));
        let decay = (dt * f64::from(op.a[head])).exp();
        for (cell, &b) in row.iter_mut().zip(&input(op.b)[group..]) {
            *cell = (decay * f64::from(*cell) + dt * x * f64::from(b)) as f32;
        }
        (dot(row, &input(op.c)[group..]) + f64::from(op.d[head]) * x) as f32
    };
    state
        .chunks_mut(state_size)
        .enumerate()
        .map(channel)
        .collect()
}

/// The state has one row, as long as a key, per channel of the value.
fn delta_net(op: &DeltaNet, state: &mut [f32], input: Input) -> Row {
    let (value, beta) = (input(op.value), input(op.beta));
    let (value_size, key_size) = (value.len() / beta.len(), input(op.key).len() / op.key_heads);
    let decays = Vec::from_iter(input(op.log_decay).iter().map(|&log| f64::from(log).exp()));
    let decays_per_head = decays.len() / beta.len();
    let channel = |(channel, row): (usize, &mut [f32])| {
        let head = channel / value_size;
        let start = head % op.key_heads * key_size;
        let (query, key) = (&input(op.query)[start..], &input(op.key)[start..]);
        let decays = &decays[head * decays_per_head..][..decays_per_head];
        let decayed = |index: usize, cell: f32| decays[index % decays_per_head] * f64::from(cell);
        let recalled: f64 = (0..key_size)
            .map(|index| decayed(index, row[index]) * f64::from(key[index]))
            .sum();
        let delta = f64::from(beta[head]) * (f64::from(value[channel]) - recalled);
        for (index, cell) in row.iter_mut().enumerate() {
            *cell = (decayed(index, *cell) + delta * f64::from(key[index])) as f32;
        }
        (f64::from(op.scale) * dot(row, query)) as f32
    };
    state
        .chunks_mut(key_size)
        .enumerate()
        .map(channel)
        .collect()
}

/// The state has one row, as long as a key, per channel of the value.
fn wkv(op: &Wkv, state: &mut [f32], input: Input) -> Row {
    let head_size = op.bonus.len() / op.heads;
    let channel = |(channel, row): (usize, &mut [f32])| {
        let mut sum = 0.0;
        for (cell, index) in row.iter_mut().zip(channel / head_size * head_size..) {
            let at = |value: Value| f64::from(input(value)[index]);
            let fresh = at(op.key) * f64::from(input(op.value)[channel]);
            sum += at(op.receptance) * (f64::from(*cell) + f64::from(op.bonus[index]) * fresh);
            *cell = (at(op.decay) * f64::from(*cell) + fresh) as f32;
        }
        sum as f32
    };
    state
        .chunks_mut(head_size)
        .enumerate()
        .map(channel)
        .collect()
}
