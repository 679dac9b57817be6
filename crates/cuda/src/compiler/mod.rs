//! Turning CUDA C into what a driver loads: with NVRTC, with MTRTC, or else with `mcc`.

mod mcc;
pub(crate) mod rtc;

use self::mcc::Mcc;
use self::rtc::Rtc;
use crate::{Architecture, Translation, Vendor, python};

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("{}", install_advice(*vendor, rejected))]
    Missing {
        vendor: Vendor,
        /// Why the compilers that were found do not serve.
        rejected: Vec<String>,
    },
    #[error("{compiler} failed: {log}")]
    Failed { compiler: String, log: String },
}

fn install_advice(vendor: Vendor, rejected: &[String]) -> String {
    let advice = match vendor {
        Vendor::Cuda => format!(
            "NVRTC was not found: the driver does not include it. Run `{}`, or set CUDA_HOME to a CUDA toolkit whose \
             major version is no newer than the driver's",
            python::install_command(std::env::current_exe().ok().as_deref())
        ),
        Vendor::Musa => {
            "neither MTRTC nor mcc was found: install the MUSA SDK, and set MUSA_HOME if it is not in /usr/local/musa"
                .into()
        }
    };
    rejected
        .iter()
        .fold(advice, |text, reason| format!("{text} ({reason})"))
}

pub struct Compiled {
    pub image: Vec<u8>,
    /// From NVRTC, this has each kernel's registers and spills.
    pub log: String,
}

impl Compiled {
    /// The number before `label` in the report of `ptxas`, such as ` registers`.
    pub fn ptxas_number(&self, label: &str) -> Option<u32> {
        self.log
            .split_once(label)?
            .0
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    }

    pub fn spilled_bytes(&self) -> Option<u32> {
        self.ptxas_number(" bytes spill stores")
    }
}

pub struct Compiler {
    /// With its version, such as `NVRTC 12.4`.
    name: String,
    options: Vec<String>,
    tool: Tool,
}

enum Tool {
    Library(Rtc),
    Program(Mcc),
}

impl Compiler {
    /// `driver` is the version of the driver that will load its output, if any will.
    pub fn find(architecture: Architecture, driver: Option<i32>) -> Result<Self, CompileError> {
        let mut rejected = vec![];
        let vendor = architecture.vendor;
        let found = match vendor {
            Vendor::Cuda => rtc::nvrtc(architecture, driver, &mut rejected),
            Vendor::Musa => {
                rtc::mtrtc(architecture, &mut rejected).or_else(|| mcc::find(architecture))
            }
        };
        rejected.dedup();
        found.ok_or(CompileError::Missing { vendor, rejected })
    }

    /// Another to try on a kernel that this one rejects. `mcc` has the SDK's headers, which MTRTC
    /// may lack.
    pub(crate) fn fallback(&self, architecture: Architecture) -> Option<Self> {
        let is_mtrtc = architecture.vendor == Vendor::Musa && matches!(self.tool, Tool::Library(_));
        is_mtrtc.then(|| mcc::find(architecture)).flatten()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// All that its output depends on besides the code.
    pub(crate) fn identity(&self) -> String {
        format!("{} {}", self.name, self.options.join(" "))
    }

    pub fn compile(&self, translation: &Translation) -> Result<Compiled, CompileError> {
        let compiled = self.compile_code(&translation.code)?;
        // `ptxas` will spill to fit more blocks on a multiprocessor.
        match compiled
            .spilled_bytes()
            .filter(|&bytes| bytes > 0)
            .and_then(|_| translation.with_max_registers())
        {
            Some(code) => self.compile_code(&code),
            None => Ok(compiled),
        }
    }

    fn compile_code(&self, code: &str) -> Result<Compiled, CompileError> {
        let compiled = match &self.tool {
            Tool::Library(rtc) => rtc.compile(code, &self.options),
            Tool::Program(mcc) => mcc.compile(code, &self.options),
        };
        compiled.map_err(|log| CompileError::Failed {
            compiler: self.name.clone(),
            log: first_errors(&log),
        })
    }
}

/// A failure's log can run to hundreds of lines, of which the first errors tell the cause.
fn first_errors(log: &str) -> String {
    let lines = log
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.contains("warning"));
    lines.take(8).collect::<Vec<_>>().join("\n")
}
