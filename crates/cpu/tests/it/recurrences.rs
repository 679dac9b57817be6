use guanaco_graph::{CausalConv, DeltaNet, Recurrence, SsmScan, Wkv};

use crate::harness::Case;

fn check(mut case: Case, name: &str, recurrence: Recurrence) {
    let y = case.builder.recurrent(recurrence);
    case.check(name, y, 1e-5);
}

#[test]
fn causal_conv() {
    for (width, taps) in [(5, 1), (16, 2), (300, 4), (40, 10)] {
        let mut case = Case::new(30);
        let (x, weight) = (case.input(width, -1.0, 1.0), case.numbers(width * taps, -1.0, 1.0));
        let bias = (taps > 2).then(|| case.numbers(width, -1.0, 1.0));
        check(case, "conv", Recurrence::CausalConv(CausalConv { x, taps, weight, bias }));
    }
}

#[test]
fn ssm_scan() {
    for (heads, head_size, groups, state) in [(6, 16, 2, 32), (3, 80, 3, 17), (2, 64, 1, 128)] {
        let mut case = Case::new(30);
        let [x, b, c] =
            [heads * head_size, groups * state, groups * state].map(|width| case.input(width, -1.0, 1.0));
        let (dt, a, d) =
            (case.input(heads, 0.01, 1.0), case.numbers(heads, -2.0, -0.1), case.numbers(heads, -1.0, 1.0));
        check(case, "ssm", Recurrence::SsmScan(SsmScan { x, b, c, dt, a, d, groups }));
    }
}

#[test]
fn delta_net() {
    for (key_heads, heads, key_size, value_size) in [(2, 6, 32, 32), (3, 3, 17, 40), (1, 2, 128, 128)] {
        let mut case = Case::new(30);
        let bound = (key_size as f32).sqrt().recip();
        let [query, key] = [(); 2].map(|()| case.input(key_heads * key_size, -bound, bound));
        let value = case.input(heads * value_size, -1.0, 1.0);
        let (log_decay, beta) = (case.input(heads, -0.5, 0.0), case.input(heads, 0.0, 1.0));
        let op = DeltaNet { query, key, value, log_decay, beta, key_heads, scale: 0.3 };
        check(case, "delta net", Recurrence::DeltaNet(op));
    }
}

#[test]
fn wkv() {
    for (heads, head_size) in [(2, 64), (3, 20)] {
        let (mut case, width) = (Case::new(30), heads * head_size);
        let [receptance, key, value] = [(); 3].map(|()| case.input(width, -1.0, 1.0));
        let (decay, bonus) = (case.input(width, 0.3, 1.0), case.numbers(width, -1.0, 1.0));
        check(case, "wkv", Recurrence::Wkv(Wkv { receptance, key, value, decay, bonus, heads }));
    }
}
