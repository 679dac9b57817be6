//! The command line, after the path of `guanaco` that `tools/check-card` puts first.

use std::path::PathBuf;

pub const USAGE: &str = "\
usage: check-card [DEVICE] [--peer LLAMA_BENCH]... [--only WORDS]... [--seconds N] [--models FOLDER] [--tiny]

  --peer     a llama-bench to compare with; give one for CUDA and one for Vulkan if they are two builds
  --only     run only the parts whose names have all these words, such as 'Vulkan0 speed'
  --seconds  the time for the whole run (580)
  --models   small models with known logits
  --tiny     make everything small, to try this where there is no card";

pub struct Options {
    pub guanaco: PathBuf,
    pub device: Option<String>,
    pub peers: Vec<PathBuf>,
    pub is_tiny: bool,
    pub seconds: u64,
    pub models: Option<PathBuf>,
    only: Vec<String>,
}

impl Options {
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Option<Self> {
        let mut options = Self {
            guanaco: arguments.next()?.into(),
            device: None,
            peers: vec![],
            is_tiny: false,
            seconds: 580,
            models: None,
            only: vec![],
        };
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--peer" => options.peers.push(arguments.next()?.into()),
                "--only" => options.only.push(arguments.next()?),
                "--tiny" => options.is_tiny = true,
                "--seconds" => options.seconds = arguments.next()?.parse::<u32>().ok()?.into(),
                "--models" => options.models = Some(arguments.next()?.into()),
                flag if flag.starts_with('-') => return None,
                _ => options.device = Some(argument),
            }
        }
        Some(options)
    }

    pub fn selects(&self, part: &str) -> bool {
        let has = |word: &str| part.split(' ').any(|own| own.eq_ignore_ascii_case(word));
        let has_all = |words: &String| words.split_whitespace().all(has);
        self.only.is_empty() || self.only.iter().any(has_all)
    }
}
