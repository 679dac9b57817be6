use guanaco_graph::{CausalConv, DeltaNet, Recurrence, SsmScan, Wkv};

use crate::check;

const TOLERANCE: f32 = 1e-5;

#[test]
fn causal_conv() {
    for (width, taps) in [(5, 1), (16, 2), (300, 4), (40, 10)] {
        check("conv", 30, TOLERANCE, |case| {
            let (x, weight) = (
                case.input(width, -1.0, 1.0),
                case.vector(width * taps, -1.0, 1.0),
            );
            let bias = (taps > 2).then(|| case.vector(width, -1.0, 1.0));
            case.graph.recurrent(Recurrence::CausalConv(CausalConv {
                x,
                taps,
                weight,
                bias,
            }))
        });
    }
}

#[test]
fn ssm_scan() {
    for (heads, head_size, groups, state) in [(6, 16, 2, 32), (3, 80, 3, 17), (2, 64, 1, 128)] {
        check("ssm", 30, TOLERANCE, |case| {
            let [x, b, c] = [heads * head_size, groups * state, groups * state]
                .map(|width| case.input(width, -1.0, 1.0));
            let (dt, a, d) = (
                case.input(heads, 0.01, 1.0),
                case.vector(heads, -2.0, -0.1),
                case.vector(heads, -1.0, 1.0),
            );
            case.graph.recurrent(Recurrence::SsmScan(SsmScan {
                x,
                b,
                c,
                dt,
                a,
                d,
                groups,
            }))
        });
    }
}

#[test]
fn delta_net() {
    for (key_heads, heads, key_size, value_size, decays) in [
        (2, 6, 32, 32, 1),
        (3, 3, 17, 40, 1),
        (1, 2, 128, 128, 1),
        (2, 4, 17, 40, 17),
        (2, 2, 64, 64, 64),
    ] {
        check("delta net", 30, TOLERANCE, |case| {
            let bound = (key_size as f32).sqrt().recip();
            let [query, key] = [(); 2].map(|()| case.input(key_heads * key_size, -bound, bound));
            let value = case.input(heads * value_size, -1.0, 1.0);
            let (log_decay, beta) = (
                case.input(heads * decays, -0.5, 0.0),
                case.input(heads, 0.0, 1.0),
            );
            let op = DeltaNet {
                query,
                key,
                value,
                log_decay,
                beta,
                key_heads,
                scale: 0.3,
            };
            case.graph.recurrent(Recurrence::DeltaNet(op))
        });
    }
}

#[test]
fn wkv() {
    for (heads, head_size) in [(2, 64), (3, 20)] {
        let width = heads * head_size;
        check("wkv", 30, TOLERANCE, |case| {
            let [receptance, key, value] = [(); 3].map(|()| case.input(width, -1.0, 1.0));
            let (decay, bonus) = (case.input(width, 0.3, 1.0), case.vector(width, -1.0, 1.0));
            case.graph.recurrent(Recurrence::Wkv(Wkv {
                receptance,
                key,
                value,
                decay,
                bonus,
                heads,
            }))
        });
    }
}
