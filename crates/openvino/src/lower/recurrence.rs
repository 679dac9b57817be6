//! The ops that carry state. Mamba-2 and the delta rule are the runtime's own.

use guanaco_graph::{CausalConv, DeltaNet, Recurrence, SsmScan, Unary, Value, Wkv};

use super::{Input, Lowering, Output, rows};
use crate::ir::{END, Ir, Opset, Port};
use crate::runtime::Element;
use crate::state::StateShape;

impl Lowering<'_> {
    pub(super) fn recurrence(&mut self, recurrence: &Recurrence, id: usize, width: usize) -> Port {
        let dims = StateShape::of(self.graph, recurrence).dims;
        if let Recurrence::CausalConv(op @ CausalConv { taps: 1, .. }) = recurrence {
            let window = self
                .ir
                .reshape(self.values[&op.x], &[1, 1, -1, width as i32]);
            let y = self.convolve(op, window, width);
            return self.ir.reshape(y, &[-1, width as i32]);
        }
        let (name, all_dims) = (
            format!("state_{id}"),
            [&[self.sequences()][..], &dims.map(Some)].concat(),
        );
        let mut state = self.input(Input::State(id), Element::F32, &all_dims);
        if self.target.is_stateful {
            state = self.ir.read_variable(&name, &all_dims, state);
        }
        let [y, next] = match recurrence {
            Recurrence::CausalConv(op) => self.causal_conv(op, state, width),
            Recurrence::SsmScan(op) => self.ssm_scan(op, state, dims),
            Recurrence::DeltaNet(op) if self.width(op.log_decay) != dims[0] => {
                self.channel_delta_net(op, state, dims)
            }
            Recurrence::DeltaNet(op) => self.delta_net(op, state, dims),
            Recurrence::Wkv(op) => self.wkv(op, state, dims),
        };
        if self.target.is_stateful {
            self.ir.assign(&name, next);
        }
        self.output(Output::State(id), next);
        self.ir.reshape(y, &[-1, width as i32])
    }

    fn gridded(&mut self, x: Value, inner: &[usize]) -> Port {
        self.on_grid(self.values[&x], inner)
    }

    /// As [`gridded`](Self::gridded), with `idle` for padding: a number that leaves the state as it
    /// is.
    fn gridded_or(&mut self, x: Value, inner: &[usize], idle: f32) -> Port {
        let mut x = self.values[&x];
        if self.bucket.is_some() {
            let (token_mask, ir) = (self.token_mask(), &mut self.ir);
            let token_mask = ir.reshape(token_mask, &[-1, 1]);
            let (is_token, idle) = (ir.with_number("Greater", token_mask, 0.0), ir.float(idle));
            x = ir.select(is_token, x, idle);
        }
        self.on_grid(x, inner)
    }

    fn causal_conv(&mut self, op: &CausalConv, state: Port, width: usize) -> [Port; 2] {
        let (x, length) = (
            self.gridded(op.x, &[width]),
            self.input(Input::Length, Element::I32, &[Some(1)]),
        );
        let ir = &mut self.ir;
        let x = ir.with_ints("Unsqueeze", x, &[1]);
        let (window, kept) = (ir.concat(&[state, x], 2), ir.indices(op.taps - 1));
        let latest = ir.add(kept, length);
        let next = ir.gather(window, latest, 2);
        [self.convolve(op, window, width), next]
    }

    /// `window` is `[S, 1, taps - 1 + L, width]`.
    fn convolve(&mut self, op: &CausalConv, window: Port, width: usize) -> Port {
        let ir = &mut self.ir;
        let mut sum = op
            .bias
            .as_ref()
            .map(|bias| ir.floats(&[1, 1, 1, width], bias));
        for tap in 0..op.taps {
            let weights: Vec<f32> = op
                .weight
                .iter()
                .skip(tap)
                .step_by(op.taps)
                .copied()
                .collect();
            let end = if tap + 1 == op.taps {
                END
            } else {
                (tap + 1) as i32 - op.taps as i32
            };
            let (x, weights) = (
                ir.slice(window, 2, tap as i32, end),
                ir.floats(&[1, 1, 1, width], &weights),
            );
            let term = ir.multiply(x, weights);
            sum = Some(sum.map_or(term, |sum| ir.add(term, sum)));
        }
        sum.unwrap_or(window)
    }

    fn ssm_scan(
        &mut self,
        op: &SsmScan,
        state: Port,
        [heads, head, size]: [usize; 3],
    ) -> [Port; 2] {
        let (x, dt) = (
            self.gridded(op.x, &[heads, head]),
            self.gridded_or(op.dt, &[heads], 0.0),
        );
        let [b, c] = [op.b, op.c].map(|vectors| self.gridded(vectors, &[op.groups, size]));
        let ir = &mut self.ir;
        let (a, d) = (
            ir.floats(&[heads], &op.a),
            ir.floats(&[1, 1, heads, 1], &op.d),
        );
        let [y, next] = ir.op_with_two_outputs(
            "SelectiveSSM",
            Opset::Extension,
            "",
            &[a, dt, b, x, c, state],
        );
        let skip = ir.multiply(x, d);
        [ir.add(y, skip), next]
    }

    /// With a copy for each value head.
    fn queries_and_keys(&mut self, op: &DeltaNet, heads: usize, size: usize) -> [Port; 2] {
        [op.query, op.key].map(|x| {
            let x = self.gridded(x, &[op.key_heads, size]);
            self.ir
                .with_ints("Tile", x, &[1, 1, (heads / op.key_heads) as i32, 1])
        })
    }

    /// [`Ir::scan`] over the tokens. Each input is `[S, L, heads, size]`, and comes with its size.
    fn each_token(
        &mut self,
        (state, dims): (Port, [usize; 3]),
        inputs: &[(Port, usize)],
        step: impl FnOnce(&mut Ir, Port, &[Port]) -> [Port; 2],
    ) -> [Port; 2] {
        let (grid, sequences) = (self.grid(), self.sequences());
        let slices = Vec::from_iter(
            inputs
                .iter()
                .map(|&(x, size)| (x, [sequences, Some(1), Some(dims[0]), Some(size)])),
        );
        let slices = Vec::from_iter(slices.iter().map(|(x, dims)| (*x, &dims[..])));
        let (count, dims) = (
            self.ir.slice(grid, 0, 1, 2),
            [&[sequences][..], &dims.map(Some)].concat(),
        );
        let [next, y] = self.ir.scan(count, (state, &dims), &slices, step);
        [y, next]
    }

    /// The runtime's op has one decay for a head, so this is a loop over tokens.
    fn channel_delta_net(&mut self, op: &DeltaNet, state: Port, dims: [usize; 3]) -> [Port; 2] {
        let [heads, key_size, value_size] = dims;
        let [query, key] = self.queries_and_keys(op, heads, key_size);
        let log_decay = self.gridded_or(op.log_decay, &[heads, key_size], 0.0);
        let inputs = [
            (query, key_size),
            (key, key_size),
            (rows::unary(&mut self.ir, log_decay, Unary::Exp), key_size),
            (self.gridded(op.value, &[heads, value_size]), value_size),
            (self.gridded_or(op.beta, &[heads, 1], 0.0), 1),
        ];
        let [y, next] = self.each_token((state, dims), &inputs, |ir, state, token| {
            let [heads, key_size, value_size] = dims.map(|dim| dim as i32);
            let [query, key, decay] =
                [0, 1, 2].map(|index| ir.reshape(token[index], &[0, heads, key_size, 1]));
            let value = ir.reshape(token[3], &[0, heads, 1, value_size]);
            let beta = ir.reshape(token[4], &[0, heads, 1, 1]);
            let recall = |ir: &mut Ir, state, by| {
                let terms = ir.multiply(state, by);
                ir.reduce("ReduceSum", terms, 2, true)
            };
            let kept = ir.multiply(state, decay);
            let recalled = recall(ir, kept, key);
            let missing = ir.subtract(value, recalled);
            let delta = ir.multiply(missing, beta);
            let fresh = ir.multiply(key, delta);
            let next = ir.add(kept, fresh);
            let y = recall(ir, next, query);
            [next, ir.reshape(y, &[0, 1, heads, value_size])]
        });
        [self.ir.scale(y, op.scale), next]
    }

    fn delta_net(
        &mut self,
        op: &DeltaNet,
        state: Port,
        [heads, key_size, value_size]: [usize; 3],
    ) -> [Port; 2] {
        let [query, key] = self.queries_and_keys(op, heads, key_size);
        let value = self.gridded(op.value, &[heads, value_size]);
        let [log_decay, beta] = [op.log_decay, op.beta].map(|x| self.gridded_or(x, &[heads], 0.0));
        let (inputs, data) = (
            [query, key, value, state, log_decay, beta],
            r#"fuse_qk_l2norm="false" q_l2_norm_eps="1e-6" k_l2_norm_eps="1e-6""#,
        );
        let [y, next] =
            self.ir
                .op_with_two_outputs("GatedDeltaNet", Opset::Extension, data, &inputs);
        // The op divides by the root of the key's size.
        [self.ir.scale(y, op.scale * (key_size as f32).sqrt()), next]
    }

    /// The runtime has no op for this, so it is a loop over tokens.
    fn wkv(&mut self, op: &Wkv, state: Port, [heads, size, _]: [usize; 3]) -> [Port; 2] {
        let inner = [heads, size];
        let inputs = [
            self.gridded(op.receptance, &inner),
            self.gridded_or(op.key, &inner, 0.0),
            self.gridded_or(op.decay, &inner, 1.0),
            self.gridded(op.value, &inner),
        ];
        self.each_token(
            (state, [heads, size, size]),
            &inputs.map(|x| (x, size)),
            |ir, state, token| {
                let (bonus, [heads, size]) = (
                    ir.floats(&[1, heads, 1, size], &op.bonus),
                    inner.map(|n| n as i32),
                );
                let [receptance, key, decay] =
                    [0, 1, 2].map(|index| ir.reshape(token[index], &[0, heads, 1, size]));
                let value = ir.reshape(token[3], &[0, heads, size, 1]);
                let (fresh, kept) = (ir.multiply(value, key), ir.multiply(state, decay));
                let favoured = ir.multiply(fresh, bonus);
                let seen = ir.add(state, favoured);
                let terms = ir.multiply(seen, receptance);
                let y = ir.reduce("ReduceSum", terms, 3, false);
                [ir.add(kept, fresh), ir.reshape(y, &[0, 1, heads, size])]
            },
        )
    }
}
