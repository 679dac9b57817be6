use std::fs;

use guanaco_gguf::Contents;
use guanaco_quant::{Tensor, WeightType};

use super::{Bench, figure};
use crate::support::{fixture, succeed};

#[test]
fn a_checkpoint_and_its_gguf_give_the_same_file() {
    let bench = Bench::new("llama");
    bench.run("quantize model.gguf q5_0 2");
    succeed(
        bench
            .command("quantize")
            .arg(fixture("llama"))
            .args(["direct.gguf", "8"]),
    );
    assert!(bench.read("ggml-model-Q5_0.gguf") == bench.read("direct.gguf"));
}

#[test]
fn every_architecture_still_runs_when_quantised() {
    for entry in fs::read_dir(fixture("")).unwrap() {
        let bench = Bench::new(entry.unwrap().file_name().to_str().unwrap());
        bench.run("imatrix -m model.gguf -f text.txt -c 32 --chunks 2");
        bench.run("quantize --imatrix imatrix.gguf --allow-requantize model.gguf small.gguf Q6_K");
        let report = bench
            .run("perplexity -m small.gguf --base-model model.gguf -f text.txt -c 32 --chunks 2");
        assert!(figure(&report, "Median  KLD") < 0.01, "{report}");
    }
}

#[test]
fn a_dry_run_shows_the_sizes_and_writes_nothing() {
    let bench = Bench::new("llama");
    let before = bench.files();
    let report = bench.run("quantize --dry-run model.gguf Q4_0");
    assert!(bench.files() == before);
    bench.run("quantize model.gguf out.gguf Q4_0");
    let tensors = bench.open("out.gguf").tensors;
    assert!(report.contains(&format!(
        "({} bytes)",
        tensors.iter().map(Tensor::size).sum::<usize>()
    )));
    for (line, tensor) in report.lines().zip(&tensors) {
        assert!(
            line.starts_with(tensor.name()) && line.contains(&format!("-> {}", tensor.ty())),
            "{line}"
        );
    }
}

#[test]
fn flags_set_types_and_metadata() {
    let bench = Bench::new("llama");
    bench.write("types.txt", "\u{feff}attn_q=q5_1\r\nffn_down=nvfp4\r\n");
    bench.run(
        "quantize --tensor-type-file types.txt --tensor-type blk.0.attn_q=f16 --token-embedding-type q8_0 \
         --output-tensor-type iq4_nl --override-kv general.name=str:a=b --override-kv n=int:-3 \
         model.gguf out.gguf Q4_0",
    );
    let contents = bench.open("out.gguf");
    let stems = [
        "blk.0.attn_q",
        "blk.1.attn_q",
        "blk.0.ffn_down",
        "blk.0.ffn_up",
        "token_embd",
        "output",
    ];
    let types = stems.map(|stem| {
        contents
            .tensor(&format!("{stem}.weight"))
            .unwrap()
            .ty()
            .name()
    });
    assert_eq!(types, ["F16", "Q5_1", "NVFP4", "Q4_0", "Q8_0", "IQ4_NL"]);
    assert_eq!(contents.metadata.required("general.name"), Ok("a=b"));
    assert_eq!(contents.metadata.required("n"), Ok(-3));

    let error = figure(
        &bench.run("quantize out.gguf wide.gguf --retype NVFP4=Q8_0"),
        "worst relative error",
    );
    assert!((0.1..0.45).contains(&error), "{error}");
    assert_eq!(bench.open("wide.gguf").metadata, contents.metadata);
}

#[test]
fn a_split_is_made_kept_and_joined() {
    let bench = Bench::new("llama");
    bench.run("quantize --split-max-size 60K model.gguf a.gguf COPY");
    bench.run("quantize --keep-split a-00001-of-00002.gguf b.gguf Q8_0");
    bench.run("quantize b-00002-of-00002.gguf joined.gguf COPY");
    bench.run("quantize model.gguf whole.gguf Q8_0");
    assert!(bench.read("joined.gguf") == bench.read("whole.gguf"));
    bench.assert_fails(
        "quantize --keep-split a-00001-of-00002.gguf a.gguf Q8_0",
        2,
        "is an input",
    );
    bench.assert_fails(
        "quantize a-00001-of-00002.gguf a-00002-of-00002.gguf Q8_0",
        2,
        "is an input",
    );
}

#[test]
fn mistakes_are_named_and_harm_no_file() {
    let bench = Bench::new("llama");
    for entry in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), bench.0.path().join(entry.file_name())).unwrap();
    }
    let mut damaged = bench.open("model.gguf");
    damaged
        .tensors
        .push(Tensor::from_f32("last.weight", vec![32, 2], &[f32::INFINITY; 64]).unwrap());
    damaged.write(bench.path("damaged.gguf")).unwrap();
    succeed(
        bench
            .command("imatrix -f text.txt -c 32 -o other.gguf -m")
            .arg(fixture("granite")),
    );
    bench.run("quantize model.gguf out.gguf Q8_0");
    bench.write("empty.dat", "");
    bench.write("none.dat", [0; 4]);

    for (line, code, words) in [
        ("model.gguf ./model.gguf Q8_0", 2, "is an input"),
        (". model.safetensors Q8_0", 2, "is an input"),
        ("model.safetensors config.json Q8_0", 2, "is an input"),
        ("model.gguf out.gguf", 2, "choose from"),
        ("model.gguf out.gguf IQ1_S", 2, "cannot convert to IQ1_S"),
        ("model.gguf out.gguf Q8_0 many", 2, "number of threads"),
        (
            "model.gguf out.gguf Q8_0 --prune-layers 1",
            2,
            "--prune-layers is not supported",
        ),
        (
            "out.gguf again.gguf Q4_0 --retype Q8_0=F16",
            2,
            "takes the place of TYPE",
        ),
        (
            "out.gguf Q4_0 --retype Q8_0=F16",
            2,
            "takes the place of TYPE",
        ),
        ("model.gguf absent/out.gguf Q8_0", 1, "does not exist"),
        ("out.gguf again.gguf Q4_0", 1, "--allow-requantize"),
        (
            "damaged.gguf out.gguf Q4_0",
            1,
            "last.weight has the non-finite value inf",
        ),
        (
            "model.gguf out.gguf Q4_0 --imatrix other.gguf",
            1,
            "is from another model",
        ),
        (
            "model.gguf out.gguf Q4_0 --imatrix out.gguf",
            1,
            "not a usable importance matrix",
        ),
        (
            "model.gguf out.gguf Q4_0 --imatrix damaged.gguf",
            1,
            "is it a model?",
        ),
        (
            "model.gguf out.gguf Q4_0 --imatrix empty.dat",
            1,
            "it is empty; make one with `guanaco imatrix",
        ),
        (
            "model.gguf out.gguf Q4_0 --imatrix none.dat",
            1,
            "it is empty; make one with `guanaco imatrix",
        ),
    ] {
        bench.assert_fails(&format!("quantize {line}"), code, words);
    }
}

#[cfg(unix)]
#[test]
fn a_full_disk_or_ctrl_c_leaves_the_earlier_output() {
    let bench = Bench::new("llama");
    bench.write("out.gguf", "earlier");
    bench.assert_fails_on_a_full_disk("quantize model.gguf out.gguf Q4_0", "cannot write out.gguf");

    // Far more work than can be done before the signal arrives, in a small file.
    let (ty, dims) = (WeightType::Q1_0, [4096, 2048]);
    let bytes: Vec<_> = (0..ty.bytes_for(dims[0] * dims[1]).unwrap())
        .map(|at| (at % 59) as u8)
        .collect();
    let tensor =
        |at| Tensor::from_bytes(format!("{at}.weight"), ty, dims.into(), bytes.clone()).unwrap();
    Contents {
        tensors: (0..24).map(tensor).collect(),
        ..Contents::default()
    }
    .write(bench.path("big.gguf"))
    .unwrap();
    bench.assert_stops_on_ctrl_c(
        "quantize --allow-requantize big.gguf out.gguf IQ3_S 1",
        "converting",
    );
}

#[test]
fn a_templates_name_is_written_as_its_source() {
    let bench = Bench::new("llama");
    let named = "--override-kv tokenizer.chat_template=str:qwen3.5";
    bench.run(&format!("quantize {named} model.gguf named.gguf COPY"));
    bench.run("quantize named.gguf quantised.gguf Q8_0");
    bench.run("convert named.gguf -o converted.gguf");
    for file in ["quantised.gguf", "converted.gguf"] {
        let metadata = bench.open(file).metadata;
        let source: Option<&str> = metadata.optional("tokenizer.chat_template").unwrap();
        assert!(source.unwrap().contains("<function="), "{file}");
    }
}
