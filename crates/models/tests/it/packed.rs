//! Quantised checkpoints, against float ones with the values that their formats define.

use std::collections::BTreeSet;

use guanaco_quant::WeightType;
use serde_json::{Map, Value as Json, json};

use crate::support::{Checkpoint, assert_refused, logits, relative_l2};

const FP4: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    ModelOpt,
    CompressedNvfp4,
    CompressedMxfp4,
    /// With a scale for each block of this many rows and columns, or for a whole side if 0.
    Fp8([usize; 2]),
    Mxfp8,
    /// With a scale for each group of this many.
    Int4(usize),
}

/// A copy of a fixture, whose tensors are being replaced.
struct Rewritten {
    checkpoint: Checkpoint,
    header: Map<String, Json>,
    data: Vec<u8>,
}

impl Rewritten {
    fn new(case: &str) -> Self {
        let checkpoint = Checkpoint::copy(case);
        let (header, data) = checkpoint.weights();
        Self {
            checkpoint,
            header,
            data,
        }
    }

    fn put(&mut self, name: &str, dtype: &str, shape: &[usize], bytes: &[u8]) {
        let offsets = [self.data.len(), self.data.len() + bytes.len()];
        self.header.insert(
            name.into(),
            json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }),
        );
        self.data.extend(bytes);
    }

    fn put_floats(&mut self, name: &str, shape: &[usize], values: &[f32]) {
        self.put(
            name,
            "F32",
            shape,
            &values
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect::<Vec<_>>(),
        );
    }

    fn finish(self) -> Checkpoint {
        self.checkpoint
            .write_weights("model.safetensors", &self.header, &self.data);
        self.checkpoint
    }

    /// Stores random codes as the weight `name`, and returns what they stand for.
    fn pack(&mut self, name: &str, shape: &[usize], format: Format) -> Vec<f32> {
        let mut state = self.data.len() as u32;
        let mut random = |count: usize, make: fn(u8) -> u8| -> Vec<u8> {
            let next = |_| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                make((state >> 24) as u8)
            };
            (0..count).map(next).collect()
        };
        let (count, (&cols, outer)) =
            (shape.iter().product::<usize>(), shape.split_last().unwrap());
        let with_cols = |cols| [outer, &[cols]].concat();
        let e4m3 =
            |code: u8| (1.0 + f32::from(code & 7) / 8.0) * (f32::from(code >> 3 & 15) - 7.0).exp2();
        let signed = |value: f32, is_negative| if is_negative { -value } else { value };

        if let Format::Fp8(_) | Format::Mxfp8 = format {
            let (codes, rows) = (
                random(count, |byte| byte & 0x8f | 0x30),
                outer[outer.len() - 1],
            );
            let block = match format {
                Format::Fp8([height, width]) => [(height, rows), (width, cols)]
                    .map(|(side, whole)| if side == 0 { whole } else { side }),
                _ => [1, 32],
            };
            let grid = [rows.div_ceil(block[0]), cols.div_ceil(block[1])];
            let grid_shape = [&outer[..outer.len() - 1], &grid].concat();
            let bytes = random(grid_shape.iter().product(), |byte| 121 + byte % 4);
            let powers = bytes.iter().map(|&byte| (f32::from(byte) - 127.0).exp2());
            let scales: Vec<_>;
            if format == Format::Mxfp8 {
                scales = powers.collect();
                self.put(&format!("{name}_scale"), "U8", &grid_shape, &bytes);
            } else {
                // No product of such a scale fits BF16.
                scales = powers.map(|power| power * 1.2345).collect();
                self.put_floats(&format!("{name}_scale_inv"), &grid_shape, &scales);
            }
            self.put(name, "F8_E4M3", shape, &codes);
            let stem = name.trim_end_matches(".weight");
            self.put_floats(&format!("{stem}.activation_scale"), &[], &[7.0]);
            let value = |(at, &code): (usize, &u8)| {
                let (row, col) = (at / cols, at % cols);
                let place =
                    (row / rows * grid[0] + row % rows / block[0]) * grid[1] + col / block[1];
                signed(e4m3(code), code > 127) * scales[place]
            };
            return codes.iter().enumerate().map(value).collect();
        }

        let codes = random(count / 2, |byte| byte);
        let stem = name.trim_end_matches(".weight");
        self.header.remove(name);
        if let Format::Int4(group) = format {
            let scales = random(count / group, |byte| byte | 0x80);
            let scales: Vec<_> = scales
                .iter()
                .map(|&scale| f32::from(scale) / 4096.0)
                .collect();
            self.put(
                &format!("{name}_packed"),
                "I32",
                &with_cols(cols / 8),
                &codes,
            );
            self.put_floats(&format!("{name}_scale"), &with_cols(cols / group), &scales);
            let value = |at: usize| {
                (f32::from(codes[at / 2] >> (at % 2 * 4) & 15) - 8.0) * scales[at / group]
            };
            return (0..count).map(value).collect();
        }
        let end = if format == Format::ModelOpt {
            ""
        } else {
            "_packed"
        };
        self.put(&format!("{name}{end}"), "U8", &with_cols(cols / 2), &codes);
        let scales: Vec<_> = if format == Format::CompressedMxfp4 {
            let exponents = random(count / 32, |byte| 121 + byte % 3);
            self.put(
                &format!("{name}_scale"),
                "U8",
                &with_cols(cols / 32),
                &exponents,
            );
            exponents
                .iter()
                .flat_map(|&exponent| [(f32::from(exponent) - 127.0).exp2(); 2])
                .collect()
        } else {
            let (scales, factor) = (
                random(count / 16, |byte| 0x60 + byte % 16),
                1e-3 + f32::from(codes[0]) * 4e-6,
            );
            self.put(
                &format!("{name}_scale"),
                "F8_E4M3",
                &with_cols(cols / 16),
                &scales,
            );
            let (second, input, stored) = match format {
                Format::ModelOpt => ("_scale_2", "input_scale", factor),
                _ => ("_global_scale", "input_global_scale", factor.recip()),
            };
            self.put_floats(&format!("{name}{second}"), &[], &[stored]);
            self.put_floats(&format!("{stem}.{input}"), &[], &[7.0]);
            scales.iter().map(|&scale| e4m3(scale) * factor).collect()
        };
        let nibbles = codes
            .iter()
            .flat_map(|byte| [byte & 15, byte >> 4])
            .enumerate();
        nibbles
            .map(|(at, code)| signed(FP4[usize::from(code & 7)], code > 7) * scales[at / 16])
            .collect()
    }
}

/// The fixture with every layer matrix that fits in `format`, and its float twin.
fn twins(case: &str, format: Format) -> [Checkpoint; 2] {
    let (mut packed, mut floats) = (Rewritten::new(case), Rewritten::new(case));
    let (multiple, method) = match format {
        Format::ModelOpt => (
            16,
            json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" }),
        ),
        Format::CompressedNvfp4 => (16, json!({ "quant_method": "compressed-tensors" })),
        Format::CompressedMxfp4 => (32, json!({ "format": "mxfp4-pack-quantized" })),
        Format::Fp8(_) => (1, json!({ "quant_method": "fp8" })),
        Format::Mxfp8 => (32, json!({ "quant_method": "mxfp8" })),
        Format::Int4(group) => (group, json!({ "format": "pack-quantized" })),
    };
    for (name, entry) in packed.header.clone() {
        let shape: Vec<usize> = serde_json::from_value(entry["shape"].clone()).unwrap();
        let is_linear = ["proj", "linear.", "output.", "value."]
            .iter()
            .any(|part| name.contains(part));
        if is_linear && shape.len() > 1 && shape[shape.len() - 1].is_multiple_of(multiple) {
            floats.put_floats(&name, &shape, &packed.pack(&name, &shape, format));
        }
    }
    packed
        .checkpoint
        .edit_config(|config| config["quantization_config"] = method);
    [packed.finish(), floats.finish()]
}

/// Returns the types that the packed tensors have, by name.
fn check_every_format(case: &str) -> BTreeSet<(String, WeightType)> {
    use Format::*;
    let mut types = BTreeSet::new();
    for format in [
        ModelOpt,
        CompressedNvfp4,
        CompressedMxfp4,
        Fp8([0, 0]),
        Fp8([1, 0]),
        Fp8([4, 4]),
        Fp8([16, 64]),
        Mxfp8,
    ] {
        let [packed, floats] = twins(case, format).map(|checkpoint| checkpoint.open().unwrap());
        types.extend(
            packed
                .tensors
                .iter()
                .map(|tensor| (tensor.name().into(), tensor.ty())),
        );
        let error = relative_l2(&logits(&packed), &logits(&floats));
        assert!(error < 1e-4, "{case} as {format:?} is off by {error}");
    }
    types
}

#[test]
fn every_format_gives_the_logits_of_the_values_it_stands_for() {
    let cases = [
        "llama",
        "glm4_moe_lite",
        "granitemoe",
        "gemma4_moe",
        "nemotron_bolt",
        "qwen35",
        "qwen35moe",
        "rwkv6",
        "deepseek_v3",
        "phi3",
        "qwen3next",
    ];
    let types: BTreeSet<_> = cases
        .into_iter()
        .flat_map(check_every_format)
        .map(|(_, ty)| ty)
        .collect();
    assert!(types.contains(&WeightType::NVFP4) && types.contains(&WeightType::MXFP4));
}

#[test]
fn fp8_stays_a_byte_for_each_weight() {
    for (block, ty) in [
        ([0, 0], WeightType::F8_E4M3),
        ([1, 0], WeightType::F8_SCALED),
        ([16, 64], WeightType::F8_SCALED),
    ] {
        let contents = twins("llama", Format::Fp8(block))[0].open().unwrap();
        assert_eq!(
            contents.tensor("blk.0.attn_output.weight").unwrap().ty(),
            ty
        );
    }
}

#[test]
#[ignore = "needs GUANACO_CONFORMANCE"]
fn wide_experts_and_reordered_heads_stay_packed() {
    let corpus = std::env::var("GUANACO_CONFORMANCE").unwrap();
    for (case, name, ty) in [
        ("qwen3moe", "blk.0.ffn_up_exps.weight", WeightType::NVFP4),
        ("qwen35", "blk.0.ssm_out.weight", WeightType::MXFP4),
    ] {
        assert!(
            check_every_format(&format!("{corpus}/models/{case}")).contains(&(name.into(), ty))
        );
    }
}

#[test]
fn a_weight_that_would_be_misread_is_refused() {
    const DOWN: &str = "model.layers.0.mlp.down_proj";
    let edited = |edit: &dyn Fn(&mut Map<String, Json>, &str)| {
        twins("llama", Format::ModelOpt)[0]
            .edit_header(|header| edit(header, &format!("{DOWN}.weight_scale")))
            .open()
    };
    assert_refused(
        edited(&|header, scale| drop(header.remove(scale))),
        &[DOWN, "U8"],
    );
    assert_refused(
        edited(&|header, scale| drop(header.remove(&format!("{scale}_2")))),
        &["scale_2", "missing"],
    );
    let transposed =
        edited(&|header, scale| header[scale]["shape"].as_array_mut().unwrap().reverse());
    assert_refused(transposed, &["weight_scale", "expected"]);
    let smoothed = edited(&|header, scale| {
        drop(header.insert("a.pre_quant_scale".into(), header[scale].clone()))
    });
    assert_refused(smoothed, &["pre_quant_scale"]);

    let rotated = json!({ "quant_method": "compressed-tensors", "transform_config": { "config_groups": {} } });
    for (method, words) in [
        (json!({ "quant_algo": "NVFP4_AWQ" }), "NVFP4_AWQ"),
        (rotated, "transform_config"),
    ] {
        assert_refused(
            Checkpoint::copy("llama")
                .set("quantization_config", method)
                .open(),
            &[words],
        );
    }
}

#[test]
fn symmetric_int4_becomes_q4_0() {
    for (case, group) in [("glm4_moe_lite", 32), ("llama", 64)] {
        let [packed, floats] =
            twins(case, Format::Int4(group)).map(|checkpoint| checkpoint.open().unwrap());
        assert!(
            packed
                .tensors
                .iter()
                .any(|tensor| tensor.ty() == WeightType::Q4_0),
            "{case}"
        );
        assert!(
            relative_l2(&logits(&packed), &logits(&floats)) < 1e-6,
            "{case}"
        );
    }
    for (key, value) in [
        ("num_bits", json!(8)),
        ("symmetric", json!(false)),
        ("group_size", json!(16)),
    ] {
        let method = json!({ "format": "pack-quantized", "config_groups": { "group_0": { "weights": { key: value } } } });
        assert_refused(
            Checkpoint::copy("llama")
                .set("quantization_config", method)
                .open(),
            &[key],
        );
    }
}
