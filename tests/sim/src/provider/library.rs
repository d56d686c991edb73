//! Finds the installed libibverbs and provider, and refuses a release that the model has not been
//! run against: the rings and the providers' habits are no stable interface.

use std::ffi::{CStr, CString, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::config::{Provider, config};

/// Releases of rdma-core.
const KNOWN: [u32; 2] = [44, 65];

pub(super) fn provider() -> Provider {
    config().host.provider.expect("only a provider's calls come here")
}

/// The address of one of the real libibverbs' functions.
pub(super) fn real(name: &CStr) -> usize {
    static LIBRARY: OnceLock<usize> = OnceLock::new();
    let library = *LIBRARY.get_or_init(|| {
        let name = provider().name();
        let function = if provider() == Provider::Efa { "query_device" } else { "init_obj" };
        let loaded = load("ibverbs", "ibv_open_device")
            .and_then(|verbs| load(name, &format!("{name}dv_{function}")).map(|_| verbs));
        loaded.unwrap_or_else(|why| crate::die(format!("cannot model lib{name}: {why}"))) as usize
    });
    // SAFETY: the library stays loaded, and the name is a C string.
    let function = unsafe { libc::dlsym(library as *mut c_void, name.as_ptr()) };
    if function.is_null() {
        crate::die(format!("libibverbs has no {}", name.to_string_lossy()));
    }
    function as usize
}

/// Loads a library, which is known by one of its functions, and checks its release.
fn load(name: &str, function: &str) -> Result<*mut c_void, String> {
    let file = format!("lib{name}.so.1");
    let [c_file, function] = [&file, function].map(|it| CString::new(it).expect("it has no NUL"));
    // SAFETY: the names are C strings, `found` is writable, and its name is one if it is filled.
    let (library, path) = unsafe {
        let library = libc::dlopen(c_file.as_ptr(), libc::RTLD_NOW);
        let mut found: libc::Dl_info = std::mem::zeroed();
        if library.is_null()
            || libc::dladdr(libc::dlsym(library, function.as_ptr()), &mut found) == 0
        {
            return Err(format!("{file} does not load; Debian has it in ibverbs-providers"));
        }
        (library, PathBuf::from(&*CStr::from_ptr(found.dli_fname).to_string_lossy()))
    };
    let path = path.canonicalize().unwrap_or(path);
    if release(&path).is_some_and(|release| KNOWN.contains(&release)) {
        return Ok(library);
    }
    let known = KNOWN.map(|release| release.to_string()).join(", ");
    Err(format!(
        "{} is not from a release of rdma-core that the model knows ({known})",
        path.display()
    ))
}

/// rdma-core names a library `libNAME.so.1.ABI.RELEASE.PATCH`.
fn release(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.split('.').nth(4)?.parse().ok()
}
