//! All that differs between the two vendors, apart from their compilers.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Musa,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Musa];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::Musa => "MUSA",
        }
    }

    pub fn pci_id(self) -> u32 {
        match self {
            Self::Cuda => 0x10de,
            Self::Musa => 0x1ed5,
        }
    }

    /// What the driver's functions begin with.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Cuda => "cu",
            Self::Musa => "mu",
        }
    }

    pub(crate) fn driver_files(self) -> &'static [&'static str] {
        match self {
            Self::Cuda if cfg!(windows) => &["nvcuda.dll"],
            // The unversioned name is the toolkit's stub.
            Self::Cuda => &["libcuda.so.1"],
            Self::Musa => &["libmusa.so.1", "libmusa.so"],
        }
    }

    /// Where the environment says that its toolkit is.
    pub(crate) fn named_homes(self) -> Vec<PathBuf> {
        let named =
            ["HOME", "PATH"].map(|suffix| std::env::var_os(format!("{}_{suffix}", self.name())));
        named
            .into_iter()
            .flatten()
            .filter(|home| !home.is_empty())
            .map(Into::into)
            .collect()
    }

    /// Those, or else the usual place.
    pub(crate) fn homes(self) -> Vec<PathBuf> {
        let mut homes = self.named_homes();
        if homes.is_empty() && cfg!(unix) {
            homes.push(format!("/usr/local/{}", self.name().to_ascii_lowercase()).into());
        }
        homes
    }
}

/// A compiler's name for a generation of devices, such as `sm_90` or `mp_31`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    pub vendor: Vendor,
    /// Ten times the compute capability.
    pub level: u32,
}

impl Architecture {
    /// The MTT S5000's, for a MUSA driver that names none.
    pub const DEFAULT_MUSA: Self = Self {
        vendor: Vendor::Musa,
        level: 31,
    };

    pub fn parse(name: &str) -> Option<Self> {
        let (vendor, level) = match name.split_once('_')? {
            ("sm", level) => (Vendor::Cuda, level),
            ("mp", level) => (Vendor::Musa, level),
            _ => return None,
        };
        Some(Self {
            vendor,
            level: level.parse().ok()?,
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}_{}",
            if self.vendor == Vendor::Cuda {
                "sm"
            } else {
                "mp"
            },
            self.level
        )
    }
}
