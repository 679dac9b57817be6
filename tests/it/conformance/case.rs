//! A tiny model with expected logits, and the checks that the fixtures and the corpus share.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::logits::{EIGHT_BIT, F16_CACHE, Logits, Tolerance};
use crate::support::{guanaco, succeed};

pub const DEVICES: [&str; 2] = ["reference", "CPU"];

pub struct Case {
    /// The checkpoint, and beside it `expected.json` and `logits.f32`.
    pub folder: PathBuf,
    pub expected: Logits,
    summary: Value,
    pub vocab_size: usize,
    scratch: TempDir,
}

impl Case {
    pub fn open(folder: PathBuf) -> Self {
        let summary: Value =
            serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let vocab_size = summary["vocab_size"].as_u64().unwrap() as usize;
        let expected = Logits::read(&folder.join("logits.f32"), vocab_size, "the oracle".into());
        let scratch = TempDir::new().unwrap();
        fs::write(
            scratch.path().join("tokens.json"),
            summary["tokens"].to_string(),
        )
        .unwrap();
        Self {
            folder,
            expected,
            summary,
            vocab_size,
            scratch,
        }
    }

    /// Replaces the tokens that [`Self::logits`] runs.
    pub fn set_tokens(&self, tokens: &[usize]) {
        fs::write(
            self.scratch.path().join("tokens.json"),
            Value::from(tokens).to_string(),
        )
        .unwrap();
    }

    pub fn convert(&self, outtype: &str) -> PathBuf {
        let path = self.scratch.path().join(format!("{outtype}.gguf"));
        succeed(
            guanaco()
                .arg("convert")
                .arg(&self.folder)
                .arg("-o")
                .arg(&path)
                .args(["--outtype", outtype]),
        );
        path
    }

    pub fn logits(&self, model: &Path, device: &str, cache: &str, flags: &[&str]) -> Logits {
        let out = self.scratch.path().join("out.f32");
        let mut command = guanaco();
        command
            .args([
                "logits", "--strict", "-dev", device, "-ctk", cache, "-ctv", cache,
            ])
            .args(flags);
        command
            .arg("-m")
            .arg(model)
            .arg("--tokens")
            .arg(self.scratch.path().join("tokens.json"));
        succeed(command.arg("-o").arg(&out));
        let logits = Logits::read(
            &out,
            self.vocab_size,
            format!("{model:?} on {device}, {cache} cache, {flags:?}"),
        );
        fs::remove_file(out).unwrap();
        logits
    }

    /// `cpu` is the tolerance of the CPU, which rounds activations to int8 for quantised weights.
    pub fn assert_matches(&self, model: &Path, cpu: Tolerance) {
        self.logits(model, "reference", "f32", &[])
            .assert_near(&self.expected, Tolerance::Float32);
        self.logits(model, "CPU", "f32", &[])
            .assert_near(&self.expected, cpu);
    }

    /// Rounding the KV cache moves the logits away from the oracle's, so the strict comparison is
    /// between the CPU and `reference` with the same cache type. `same_type` has its tolerances for
    /// f16, q8_0 and q4_0. `cpu` is as in [`Self::assert_matches`].
    pub fn assert_kv_cache_types_match(
        &self,
        model: &Path,
        cpu: Tolerance,
        same_type: [Tolerance; 3],
    ) {
        let has_attention = !self.folder.ends_with("mamba2") && !self.folder.ends_with("rwkv6");
        let [on_reference, on_cpu] = DEVICES.map(|device| {
            ["f32", "f16", "q8_0", "q4_0"].map(|cache| self.logits(model, device, cache, &[]))
        });
        for ((actual, expected), tolerance) in
            on_cpu[1..].iter().zip(&on_reference[1..]).zip(same_type)
        {
            actual.assert_near_throughout(expected, tolerance);
        }

        let cpu_f16 = if cpu == EIGHT_BIT {
            EIGHT_BIT
        } else {
            F16_CACHE
        };
        for (logits, f16) in [(&on_reference, F16_CACHE), (&on_cpu, cpu_f16)] {
            logits[1].assert_near(&self.expected, f16);
            logits[2].assert_near(&self.expected, EIGHT_BIT);
            for (finer, coarser) in logits.iter().zip(&logits[1..]) {
                let took_effect = coarser.first_differing_row(finer).is_some();
                assert_eq!(took_effect, has_attention, "{}", coarser.origin);
            }
        }

        // This ties `reference`'s own q4_0 to the oracle. Its step is 1/8 of a block's largest
        // value and q8_0's is 1/127, so it must cost about 16 times as much.
        if has_attention {
            let [q8_0, q4_0] = [2, 3].map(|cache| on_reference[cache].median_error(&self.expected));
            assert!(
                (8.0..32.0).contains(&(q4_0 / q8_0)),
                "{model:?}: q4_0 costs {q4_0:.1e}, q8_0 {q8_0:.1e}"
            );
        }
    }

    pub fn assert_batching_and_threads_change_nothing(&self, model: &Path, cache: &str) {
        let run = |batch, threads| self.logits(model, "CPU", cache, &["-ub", batch, "-t", threads]);
        let whole = run("96", "1");
        for (batch, threads) in [("1", "1"), ("7", "2"), ("96", "3")] {
            run(batch, threads).assert_identical(&whole);
        }
    }

    pub fn assert_tokenizes(&self, model: impl AsRef<OsStr>) {
        let check = &self.summary["tokenizer_check"];
        let text = self.scratch.path().join("text");
        fs::write(&text, check["text"].as_str().unwrap()).unwrap();
        let ids = succeed(
            guanaco()
                .args(["tokenize", "--ids", "--no-bos", "-f"])
                .arg(text)
                .arg("-m")
                .arg(&model),
        );
        assert_eq!(
            serde_json::from_str::<Value>(&ids).unwrap(),
            check["ids"],
            "{:?}",
            model.as_ref()
        );
    }
}

/// Guards a list of tests against a case that was added without one.
pub fn assert_lists_every_case(folder: &Path, listed: &[&str]) {
    for entry in fs::read_dir(folder)
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_dir())
    {
        assert!(
            listed.iter().any(|name| entry.file_name() == *name),
            "no test covers {:?}",
            entry.path()
        );
    }
}
