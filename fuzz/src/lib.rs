//! Joins a target of `guanaco-hostile` to libFuzzer.

use std::path::PathBuf;
use std::{env, fs};

use guanaco_hostile::Mutator;

/// Writes the target's seeds into the folder that `GUANACO_FUZZ_CORPUS` names.
pub fn sow(mutator: &Mutator) {
    let Some(folder) = env::var_os("GUANACO_FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (number, seed) in mutator.seeds().iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

#[macro_export]
macro_rules! target {
    ($target:ident) => {
        static MUTATOR: std::sync::LazyLock<guanaco_hostile::Mutator> = std::sync::LazyLock::new(|| {
            guanaco_hostile::Mutator::new(&guanaco_hostile::$target).with_parser_dictionary()
        });

        libfuzzer_sys::fuzz_target!(init: $crate::sow(&MUTATOR), |input: &[u8]| {
            let _ = (guanaco_hostile::$target.run)(input);
        });

        // libFuzzer's own changes rarely leave JSON or a header whole, so most come from the
        // target.
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
            if seed.is_multiple_of(4) {
                return libfuzzer_sys::fuzzer_mutate(buffer, size, most);
            }
            let changed = MUTATOR.mutate(&buffer[..size], seed.into());
            let size = changed.len().min(most);
            buffer[..size].copy_from_slice(&changed[..size]);
            size
        });
    };
}
