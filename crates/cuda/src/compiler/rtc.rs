//! The compilers that are libraries.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use super::{Compiled, Compiler, Tool};
use crate::library::{Handle, Library, functions, text_of};
use crate::translate::HOPPER;
use crate::{Architecture, Vendor, python};

functions! {
    ProgramCalls {
        create = CreateProgram(
            *mut Handle, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char
        );
        compile = CompileProgram(Handle, c_int, *const *const c_char);
        log_size = GetProgramLogSize(Handle, *mut usize);
        log = GetProgramLog(Handle, *mut c_char);
        destroy = DestroyProgram(*mut Handle);
    }
}

functions! {
    NvrtcCalls {
        version = Version(*mut c_int, *mut c_int);
        level_count = GetNumSupportedArchs(*mut c_int);
        levels = GetSupportedArchs(*mut c_int);
        cubin_size = GetCUBINSize(Handle, *mut usize);
        cubin = GetCUBIN(Handle, *mut c_char);
        ptx_size = GetPTXSize(Handle, *mut usize);
        ptx = GetPTX(Handle, *mut c_char);
    }
}

functions! {
    FatBinCalls {
        size = GetFatBinSize(Handle, *mut usize);
        bytes = GetFatBin(Handle, *mut c_char);
    }
}

/// The pair of calls that gives one of a program's outputs.
struct Output {
    size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
    bytes: unsafe extern "C" fn(Handle, *mut c_char) -> c_int,
}

pub(super) struct Rtc {
    calls: ProgramCalls,
    image: Output,
}

const NVRTC_FILES: &[&str] = if cfg!(windows) {
    &[
        "nvrtc64_130_0.dll",
        "nvrtc64_120_0.dll",
        "nvrtc64_112_0.dll",
    ]
} else {
    &[
        "libnvrtc.so.13",
        "libnvrtc.so.12",
        "libnvrtc.so.11.2",
        "libnvrtc.so",
    ]
};

pub(super) fn nvrtc(
    architecture: Architecture,
    driver: Option<i32>,
    rejected: &mut Vec<String>,
) -> Option<Compiler> {
    let own = std::env::current_exe().map_or(vec![], |program| python::own_folders(&program));
    let of_python = std::iter::once_with(|| python::nvrtc_folders(|name| std::env::var_os(name)));
    Library::within(Library::folders(Vendor::Cuda, own), NVRTC_FILES)
        .chain(of_python.flat_map(|folders| Library::within(folders, NVRTC_FILES)))
        .find_map(|library| {
            open_nvrtc(&library, architecture, driver)
                .map_err(|why| rejected.push(why))
                .ok()
        })
}

/// NVRTC asks for its builtins by name alone, which on Windows does not look in NVRTC's own folder.
/// A library that is already loaded is found under its name everywhere.
fn load_builtins(nvrtc: &Library, major: c_int, minor: c_int) {
    Library::load(nvrtc.path.with_file_name(match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    }));
}

fn open_nvrtc(
    library: &Library,
    architecture: Architecture,
    driver: Option<i32>,
) -> Result<Compiler, String> {
    let (calls, own) = (
        ProgramCalls::load(library, "nvrtc")?,
        NvrtcCalls::load(library, "nvrtc")?,
    );
    let (mut major, mut minor, mut count) = (0, 0, 0);
    // SAFETY: each pointer is valid for what is written; the list is as long as NVRTC says.
    let levels = unsafe {
        (own.version)(&mut major, &mut minor);
        (own.level_count)(&mut count);
        let mut levels = vec![0; count.max(0) as usize];
        (own.levels)(levels.as_mut_ptr());
        levels
    };
    let name = format!("NVRTC {major}.{minor}");
    if driver.is_some_and(|driver| major > driver / 1000) {
        return Err(format!("{name} is newer than the driver"));
    }
    let (mut options, image) = match nearest_level(&levels, architecture.level) {
        Err(why) => return Err(format!("{name} {why} {architecture}")),
        Ok(level) if level == architecture.level => (
            vec![
                format!("--gpu-architecture={architecture}"),
                "--ptxas-options=-v".into(),
            ],
            Output {
                size: own.cubin_size,
                bytes: own.cubin,
            },
        ),
        // The card is newer than NVRTC, so its driver finishes the job.
        Ok(level) => (
            vec![format!("--gpu-architecture=compute_{level}")],
            Output {
                size: own.ptx_size,
                bytes: own.ptx,
            },
        ),
    };
    // NVRTC 11 would assume a dialect without `alignas`.
    options.push("--std=c++17".into());
    // With a driver present it would answer from a cache of its own, without running `ptxas` for
    // its report.
    if (major, minor) >= (12, 9) {
        options.push("--no-cache".into());
    }
    load_builtins(library, major, minor);
    let compiler = Compiler {
        name,
        options,
        tool: Tool::Library(Rtc { calls, image }),
    };
    // A broken install must not hide a working one later in the search path.
    match compiler.compile_code("// probe\nextern \"C\" __global__ void probe() {}") {
        Ok(_) => Ok(compiler),
        Err(error) => Err(format!(
            "{} compiles nothing: {error}",
            library.path.display()
        )),
    }
}

/// Of an NVRTC's levels, the one to compile for.
fn nearest_level(levels: &[c_int], card: u32) -> Result<u32, &'static str> {
    let levels = levels.iter().map(|&level| level as u32);
    match levels.filter(|&level| level <= card).max() {
        None => Err("no longer supports"),
        // Every kernel for such a card has `griddepcontrol`, which PTX for an older one cannot hold.
        Some(..HOPPER) if card >= HOPPER => Err("is too old for"),
        Some(level) => Ok(level),
    }
}

pub(super) fn mtrtc(architecture: Architecture, rejected: &mut Vec<String>) -> Option<Compiler> {
    let open = |library: Library| {
        let (calls, own) = (
            ProgramCalls::load(&library, "mtrtc")?,
            FatBinCalls::load(&library, "mtrtc")?,
        );
        let (mut major, mut minor) = (0, 0);
        // SAFETY: where MTRTC has this function it is NVRTC's, and both pointers are valid to
        // write.
        let has_version = unsafe {
            let version = library
                .function::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("mtrtcVersion");
            version.is_ok_and(|version| version(&mut major, &mut minor) == 0)
        };
        Ok(Compiler {
            name: if has_version {
                format!("MTRTC {major}.{minor}")
            } else {
                "MTRTC".into()
            },
            // It rejects -D, -I and --std.
            options: vec![format!("--gpu-architecture={architecture}")],
            tool: Tool::Library(Rtc {
                calls,
                image: Output {
                    size: own.size,
                    bytes: own.bytes,
                },
            }),
        })
    };
    Library::find(Vendor::Musa, &["libmtrtc.so"])
        .find_map(|library| open(library).map_err(|why| rejected.push(why)).ok())
}

impl Rtc {
    pub(super) fn compile(&self, code: &str, options: &[String]) -> Result<Compiled, String> {
        let c_string = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let code = c_string(code)?;
        let options = options
            .iter()
            .map(|option| c_string(option))
            .collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = Handle::NULL;
        // SAFETY: the strings outlive the calls, and the program is used only between its creation
        // and its end.
        unsafe {
            let status = (self.calls.create)(
                &mut program,
                code.as_ptr(),
                c"kernel.cu".as_ptr(),
                0,
                null(),
                null(),
            );
            if status != 0 {
                return Err(format!("error {status} on creating a program"));
            }
            let status = (self.calls.compile)(program, pointers.len() as c_int, pointers.as_ptr());
            let log = Output {
                size: self.calls.log_size,
                bytes: self.calls.log,
            }
            .of(program);
            let log = text_of(&log.unwrap_or_default());
            let image = (status == 0).then(|| self.image.of(program)).flatten();
            (self.calls.destroy)(&mut program);
            match image {
                Some(image) if !image.is_empty() => Ok(Compiled { image, log }),
                _ => Err(format!("error {status}\n{log}")),
            }
        }
    }
}

impl Output {
    /// # Safety
    ///
    /// `program` must be a live program of the same library.
    unsafe fn of(&self, program: Handle) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the buffer has the size that the library asks for, and room for a zero that it
        // may not count.
        unsafe {
            ((self.size)(program, &mut size) == 0).then_some(())?;
            let mut bytes = vec![0u8; size + 1];
            ((self.bytes)(program, bytes.as_mut_ptr().cast()) == 0).then_some(())?;
            bytes.truncate(size);
            Some(bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_nvrtc_serves_newer_cards_if_it_has_their_instructions() {
        let (old, recent) = ([61, 75, 80, 86], [75, 80, 86, 89, 90]);
        assert_eq!(nearest_level(&old, 89), Ok(86));
        assert_eq!(nearest_level(&old, 90), Err("is too old for"));
        assert_eq!(nearest_level(&old, 120), Err("is too old for"));
        assert_eq!(nearest_level(&recent, 120), Ok(90));
        assert_eq!(nearest_level(&recent, 61), Err("no longer supports"));
    }
}
