//! A library that is opened at run time, and the errors of its calls.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;

/// The failures that are explained apart from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GpuErrorKind {
    NoLibrary,
    NoFunction,
    NoDevice,
    OutOfMemory,
    /// The library is one for linking, with no driver behind it.
    Stub,
    /// Another process has the GPU to itself.
    Busy,
    NotReady,
    /// The library and the kernel module are of different releases.
    Mismatch,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct GpuError {
    pub(crate) kind: GpuErrorKind,
    pub(super) text: String,
}

impl GpuError {
    /// `name` is the library's own for `code`, and may be null. HIP has CUDA's numbers.
    ///
    /// # Safety
    /// `name` is null or a C string.
    pub(super) unsafe fn of_call(call: &str, code: c_int, name: *const c_char) -> Self {
        let kind = match code {
            2 => GpuErrorKind::OutOfMemory,
            34 => GpuErrorKind::Stub,
            46 => GpuErrorKind::Busy,
            100 => GpuErrorKind::NoDevice,
            802 => GpuErrorKind::NotReady,
            803 => GpuErrorKind::Mismatch,
            _ => GpuErrorKind::Other,
        };
        let mut text = format!("{call} failed with error {code}");
        if !name.is_null() {
            // SAFETY: the caller's promise.
            text += &format!(" ({})", unsafe { CStr::from_ptr(name) }.to_string_lossy());
        }
        Self { kind, text }
    }
}

impl fmt::Display for GpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) type Result<T> = std::result::Result<T, GpuError>;

/// It is never closed, since a driver leaves threads running.
#[derive(Clone, Copy)]
pub(super) struct Library {
    handle: usize,
    name: &'static CStr,
}

impl Library {
    /// Opens the first of `names` that loads. The error is the loader's for the last.
    pub(super) fn open(names: &[&'static CStr]) -> Result<Self> {
        let mut text = String::new();
        for &name in names {
            // SAFETY: the name is a C string, and a vendor's library may be loaded at any time.
            let open = || unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
            let handle = crate::verbs::call::marked("dlopen", open) as usize;
            if handle != 0 {
                return Ok(Self { handle, name });
            }
            // SAFETY: after a failure, dlerror gives a C string that is this thread's own.
            text = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned();
        }
        Err(GpuError { kind: GpuErrorKind::NoLibrary, text })
    }

    /// `name` ends in a NUL. A lookup costs far less than any call of a driver.
    pub(super) fn function(self, name: &str) -> Result<*mut c_void> {
        let bare = name.strip_suffix('\0').expect("the name ends in a NUL");
        // SAFETY: the library is open, and the name is a C string.
        let function = unsafe { libc::dlsym(self.handle as *mut c_void, name.as_ptr().cast()) };
        if function.is_null() {
            let text = format!("{} has no {bare}", self.name.to_string_lossy());
            return Err(GpuError { kind: GpuErrorKind::NoFunction, text });
        }
        Ok(function)
    }
}

/// Gives a type a method for each of a library's functions, all of which return 0 or an error's
/// number. The type has the `library`, and a method `error` that explains such a number.
///
/// A test compares these declarations, and the constants beside them, with the vendors' headers.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($argument:ident: $kind:ty),*);)+ }) => {
        #[allow(non_snake_case)]
        impl $table {$(
            unsafe fn $name(&self, $($argument: $kind),*) -> $crate::verbs::gpu::library::Result<()> {
                type Function = unsafe extern "C" fn($($kind),*) -> std::ffi::c_int;
                let function = self.library.function(concat!(stringify!($name), "\0"))?;
                // SAFETY: the header gives the function this type, and the caller answers for the
                // arguments.
                let call = || unsafe {
                    std::mem::transmute::<*mut std::ffi::c_void, Function>(function)($($argument),*)
                };
                match $crate::verbs::call::marked(stringify!($name), call) {
                    0 => Ok(()),
                    code => Err(self.error(stringify!($name), code)),
                }
            }
        )+}
    };
}
pub(super) use functions;

/// The text that `fill` writes, given a place and its length.
pub(super) fn text_from(fill: &dyn Fn(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut text = [0u8; 256];
    fill(text.as_mut_ptr().cast(), text.len() as c_int - 1)?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
}
