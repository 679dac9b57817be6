//! `ov::Core` and `ov::CompiledModel`: the runtime's devices, and the models compiled for them.

use std::ffi::CString;
use std::fs::File;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use memmap2::Mmap;
use openvino_sys as ov;

use super::ffi::{Handle, check, slice, take_text, text};
use super::load::load;
use super::{Request, Tensor, find};
use crate::error::{Error, Result};

pub struct Core {
    version: String,
    handle: Handle<ov::ov_core_t>,
    /// Held while a device has the properties of one model.
    importing: Mutex<()>,
}

/// A remote context, which allocates host memory that the device can read.
pub struct Context(pub(super) Handle<ov::ov_remote_context_t>);

pub struct Compiled {
    handle: Handle<ov::ov_compiled_model_t>,
    /// What it was imported from, which the runtime may go on reading.
    _file: Option<Mmap>,
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn with_properties<T>(pairs: &[(&str, String)], call: impl FnOnce(&[ov::ov_property_t]) -> T) -> T {
    let owned: Vec<_> = pairs
        .iter()
        .map(|(key, value)| (c_string(key), c_string(value)))
        .collect();
    call(&Vec::from_iter(owned.iter().map(|(key, value)| {
        ov::ov_property_t {
            key: key.as_ptr(),
            value: value.as_ptr().cast(),
        }
    })))
}

static SHARED: Mutex<Option<Result<&'static Core>>> = Mutex::new(None);

impl Core {
    /// Uses the first library that loads and is new enough. Failing that, the error is about the
    /// first one found.
    pub fn shared() -> Result<&'static Self> {
        let start = || {
            let mut first_error = None;
            for path in find::libraries(|name| std::env::var_os(name)) {
                match load(&path) {
                    Ok(version) => return Ok(&*Box::leak(Box::new(Self::new(version)?))),
                    Err(error) => first_error.get_or_insert(error),
                };
            }
            Err(first_error.unwrap_or(Error::Missing))
        };
        SHARED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(start)
            .clone()
    }

    /// A core's plugins keep their devices' contexts for good, so a lost device is opened again in
    /// a new one.
    pub fn retire(&self) {
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        shared.take_if(|core| core.as_ref().is_ok_and(|&core| std::ptr::eq(core, self)));
    }

    fn new(version: String) -> Result<Self> {
        // SAFETY: the call only writes the new object's address.
        let handle = Handle::new("start", ov::ov_core_free, |out| unsafe {
            ov::ov_core_create(out)
        })?;
        Ok(Self {
            version,
            handle,
            importing: Mutex::new(()),
        })
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn devices(&self) -> Result<Vec<String>> {
        let mut list = ov::ov_available_devices_t {
            devices: null_mut(),
            size: 0,
        };
        // SAFETY: the list holds C strings from the first call until the second.
        unsafe {
            check(
                "list devices",
                ov::ov_core_get_available_devices(self.handle.get(), &mut list),
            )?;
            let names = slice(list.devices, list.size)
                .iter()
                .map(|&name| text(name))
                .collect();
            ov::ov_available_devices_free(&mut list);
            Ok(names)
        }
    }

    pub fn property(&self, device: &str, key: &str) -> Result<String> {
        let (device, key, mut value) = (c_string(device), c_string(key), null_mut());
        // SAFETY: the strings outlive the call, which gives one of its own to be freed.
        unsafe {
            let status = ov::ov_core_get_property(
                self.handle.get(),
                device.as_ptr(),
                key.as_ptr(),
                &mut value,
            );
            check("read a property", status).map(|()| take_text(value))
        }
    }

    pub fn context(&self, device: &str) -> Result<Context> {
        let device = c_string(device);
        // SAFETY: the name outlives the call.
        let create = |out| unsafe {
            ov::ov_core_get_default_context(self.handle.get(), device.as_ptr(), out)
        };
        Handle::new(
            "create the device's remote context",
            ov::ov_remote_context_free,
            create,
        )
        .map(Context)
    }

    /// The runtime keeps `constants` for as long as it needs them.
    pub fn compile(
        &'static self,
        xml: &str,
        constants: Tensor,
        device: &str,
        properties: &[(&str, String)],
    ) -> Result<Compiled> {
        let (core, device) = (self.handle.get(), c_string(device));
        // SAFETY: the text's length is given, and the model shares ownership of the tensor's
        // memory.
        let model = Handle::new("read the model", ov::ov_model_free, |out| unsafe {
            ov::ov_core_read_model_from_memory_buffer(
                core,
                xml.as_ptr().cast(),
                xml.len(),
                constants.object(),
                out,
            )
        })?;
        let handle = with_properties(properties, |list| {
            // SAFETY: the model, the name and the properties outlive the call.
            Handle::new(
                "compile the model",
                ov::ov_compiled_model_free,
                |out| unsafe {
                    ov::ov_core_compile_model_props(
                        core,
                        model.get(),
                        device.as_ptr(),
                        list.len(),
                        list.as_ptr(),
                        out,
                    )
                },
            )
        })?;
        Ok(Compiled {
            handle,
            _file: None,
        })
    }

    /// `model` picks the exported model out of the file's bytes, or refuses them.
    pub fn import(
        &'static self,
        file: &File,
        device: &str,
        properties: &[(&str, String)],
        model: impl FnOnce(&[u8]) -> Option<&[u8]>,
    ) -> Option<Compiled> {
        let (core, device) = (self.handle.get(), c_string(device));
        // SAFETY: the cache replaces its files, and never writes to one that has been put in place.
        let map = unsafe { Mmap::map(file) }.ok()?;
        let bytes = model(&map)?;
        // The C call takes no properties, so they are set on the device. Every compilation sets its
        // own.
        let _alone = self
            .importing
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the name and the properties outlive the call.
        let status = with_properties(properties, |list| unsafe {
            ov::ov_core_set_properties(core, device.as_ptr(), list.len(), list.as_ptr())
        });
        check("set properties", status).ok()?;
        // SAFETY: the mapping outlives the compiled model.
        let handle = Handle::new("import a model", ov::ov_compiled_model_free, |out| unsafe {
            ov::ov_core_import_model(
                core,
                bytes.as_ptr().cast(),
                bytes.len(),
                device.as_ptr(),
                out,
            )
        });
        Some(Compiled {
            handle: handle.ok()?,
            _file: Some(map),
        })
    }
}

impl Compiled {
    pub fn export(&self, path: &Path) -> Result {
        let path = c_string(path.to_str().unwrap_or_default());
        // SAFETY: the path outlives the call.
        check("export the model", unsafe {
            ov::ov_compiled_model_export_model(self.handle.get(), path.as_ptr())
        })
    }

    /// A request's variables start from their initial values.
    pub fn request(self: &std::sync::Arc<Self>) -> Result<Request> {
        // SAFETY: the call only writes the new object's address.
        let create =
            |out| unsafe { ov::ov_compiled_model_create_infer_request(self.handle.get(), out) };
        let handle = Handle::new("create a request", ov::ov_infer_request_free, create)?;
        Ok(Request {
            handle,
            _model: self.clone(),
        })
    }
}
