//! The driver's API, which is the same for CUDA and MUSA but for its prefix.

#![allow(unsafe_code)]

#[cfg(test)]
mod headers;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ops::Deref;
use std::sync::OnceLock;

use crate::Vendor;
use crate::library::{Handle, Library, functions, text_at};

functions! {
    Calls {
        init = Init(c_uint);
        version = DriverGetVersion(*mut c_int);
        error_text = GetErrorString(c_int, *mut *const c_char);
        device_count = DeviceGetCount(*mut c_int);
        device = DeviceGet(*mut c_int, c_int);
        device_name = DeviceGetName(*mut c_char, c_int, c_int);
        device_attribute = DeviceGetAttribute(*mut c_int, c_int, c_int);
        retain_context = DevicePrimaryCtxRetain(*mut Handle, c_int);
        release_context = DevicePrimaryCtxRelease_v2(c_int);
        set_context = CtxSetCurrent(Handle);
        memory = MemGetInfo_v2(*mut usize, *mut usize);
        allocate = MemAlloc_v2(*mut u64, usize);
        free = MemFree_v2(u64);
        allocate_pinned = MemHostAlloc(*mut Handle, usize, c_uint);
        free_pinned = MemFreeHost(Handle);
        fill = MemsetD32Async(u64, c_uint, usize, Handle);
        upload = MemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
        download = MemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
        copy = MemcpyDtoDAsync_v2(u64, u64, usize, Handle);
        create_stream = StreamCreate(*mut Handle, c_uint);
        destroy_stream = StreamDestroy_v2(Handle);
        wait = StreamSynchronize(Handle);
        load_module = ModuleLoadData(*mut Handle, *const c_void);
        unload_module = ModuleUnload(Handle);
        function = ModuleGetFunction(*mut Handle, Handle, *const c_char);
        set_function_attribute = FuncSetAttribute(Handle, c_int, c_int);
        launch = LaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle, *mut Handle
        );
    }
}

functions! {
    /// Older drivers lack these.
    GraphCalls {
        begin_capture = StreamBeginCapture_v2(Handle, c_int);
        end_capture = StreamEndCapture(Handle, *mut Handle);
        destroy_capture = GraphDestroy(Handle);
        instantiate = GraphInstantiateWithFlags(*mut Handle, Handle, u64);
        launch = GraphLaunch(Handle, Handle);
        destroy = GraphExecDestroy(Handle);
    }
}

functions! {
    /// CUDA has this from 11.8 on. It takes a `LaunchConfig`.
    OverlapCalls {
        launch = LaunchKernelEx(*const c_void, Handle, *mut Handle, *mut Handle);
    }
}

functions! {
    /// For when the primary context has a sticky error and something still holds it.
    OwnContextCalls {
        create = CtxCreate_v2(*mut Handle, c_uint, c_int);
        destroy = CtxDestroy_v2(Handle);
    }
}

functions! {
    /// MUSA's compilers make fat binaries, which programs for its cards load either with this or as
    /// plain data.
    FatBinaryCalls {
        load = ModuleLoadFatBinary(*mut Handle, *const c_void);
    }
}

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub(crate) const $name: c_int = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, c_int)] = &[$((stringify!($name), $value)),*];
    };
}

// The vendors' names, without CU_, MU_, CUDA_ or MUSA_.
constants! {
    ERROR_OUT_OF_MEMORY = 2,
    ERROR_NO_DEVICE = 100,
    DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    DEVICE_ATTRIBUTE_WARP_SIZE = 10,
    DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT = 17,
    DEVICE_ATTRIBUTE_INTEGRATED = 18,
    DEVICE_ATTRIBUTE_PCI_BUS_ID = 33,
    DEVICE_ATTRIBUTE_PCI_DEVICE_ID = 34,
    DEVICE_ATTRIBUTE_PCI_DOMAIN_ID = 50,
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    STREAM_NON_BLOCKING = 1,
    STREAM_CAPTURE_MODE_RELAXED = 2,
}

pub(crate) struct Driver {
    pub vendor: Vendor,
    pub graphs: Option<GraphCalls>,
    pub overlap: Option<OverlapCalls>,
    pub own_contexts: Option<OwnContextCalls>,
    pub fat_binaries: Option<FatBinaryCalls>,
    /// For CUDA, 1000 * major + 10 * minor.
    pub version: c_int,
    calls: Calls,
}

impl Deref for Driver {
    type Target = Calls;

    fn deref(&self) -> &Calls {
        &self.calls
    }
}

impl Driver {
    /// `None` if it is not installed or has no device. An error says why one that is installed does
    /// not start.
    pub fn get(vendor: Vendor) -> &'static Result<Option<Self>, String> {
        static DRIVERS: [OnceLock<Result<Option<Driver>, String>>; 2] =
            [const { OnceLock::new() }; 2];
        DRIVERS[vendor as usize].get_or_init(|| {
            Library::find(vendor, vendor.driver_files())
                .next()
                .map_or(Ok(None), |library| Self::start(vendor, &library))
        })
    }

    fn start(vendor: Vendor, library: &Library) -> Result<Option<Self>, String> {
        let (calls, graphs) = (
            Calls::load(library, vendor.prefix())?,
            GraphCalls::load(library, vendor.prefix()).ok(),
        );
        let own_contexts = OwnContextCalls::load(library, vendor.prefix()).ok();
        let fat_binaries = FatBinaryCalls::load(library, vendor.prefix())
            .ok()
            .filter(|_| vendor == Vendor::Musa);
        let mut driver = Self {
            vendor,
            graphs,
            overlap: OverlapCalls::load(library, vendor.prefix()).ok(),
            own_contexts,
            fat_binaries,
            version: 0,
            calls,
        };
        // SAFETY: `version` is valid to write.
        let status = unsafe {
            match (driver.init)(0) {
                0 => (driver.calls.version)(&mut driver.version),
                failure => failure,
            }
        };
        match status {
            0 => Ok(Some(driver)),
            ERROR_NO_DEVICE => Ok(None),
            _ => Err(driver.describe(status)),
        }
    }

    pub fn describe(&self, status: c_int) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves null or a static C string.
        let text = unsafe {
            (self.error_text)(status, &mut text);
            text_at(text)
        };
        format!(
            "{} ({} error {status})",
            text.as_deref().unwrap_or("unknown error"),
            self.vendor.name()
        )
    }
}
