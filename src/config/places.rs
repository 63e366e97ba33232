//! Where settings come from.

use std::env;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Names the site's file.
pub const SITE_VARIABLE: &str = "MPISTAGE_SITE_CONFIG";
/// Names the user's file.
pub const USER_VARIABLE: &str = "MPISTAGE_CONFIG";

#[derive(Clone, Debug)]
pub struct FileSource {
    pub path: PathBuf,
    /// A variable names it, so its absence is a fault.
    pub named: bool,
}

/// Everything that settings are read from. Later fields win.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub site: Option<FileSource>,
    pub user: Option<FileSource>,
    pub environment: Vec<(OsString, OsString)>,
}

impl Sources {
    pub fn of_this_process() -> Self {
        Self {
            site: file(SITE_VARIABLE, || Some(site_file())),
            user: file(USER_VARIABLE, user_file),
            environment: env::vars_os().collect(),
        }
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn file(variable: &str, usual: fn() -> Option<PathBuf>) -> Option<FileSource> {
    match path_in(variable) {
        Some(path) => Some(FileSource { path, named: true }),
        None => usual().map(|path| FileSource { path, named: false }),
    }
}

/// Clusters install to a shared prefix and leave the nodes' `/etc` alone, so the prefix goes first.
fn site_file() -> PathBuf {
    own_file()
        .and_then(|own| Some(own.parent()?.parent()?.join("etc/mpistage.toml")))
        .filter(|path| path.exists())
        .unwrap_or_else(|| "/etc/mpistage.toml".into())
}

fn user_file() -> Option<PathBuf> {
    let base = path_in("XDG_CONFIG_HOME").or_else(|| Some(path_in("HOME")?.join(".config")))?;
    Some(base.join("mpistage/config.toml"))
}

/// Where the user keeps state or caches: what the XDG `variable` names, or `in_home`.
pub fn user_directory(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = path_in(variable).filter(|path| path.is_absolute());
    Some(
        named
            .or_else(|| Some(env::home_dir()?.join(in_home)))?
            .join("mpistage"),
    )
}

/// The library or the command, whichever holds this code.
fn own_file() -> Option<PathBuf> {
    let (own_base, own_name) = object_at(own_file as *const libc::c_void)?;
    // SAFETY: `getauxval` has no preconditions.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) } as *const libc::c_void;
    // For the program itself the loader knows only `argv[0]`.
    if object_at(program).is_some_and(|(base, _)| base == own_base) {
        env::current_exe().ok()
    } else {
        own_name.canonicalize().ok()
    }
}

fn object_at(address: *const libc::c_void) -> Option<(usize, &'static Path)> {
    // SAFETY: `Dl_info` is valid when zero, and `dladdr` takes any address. The name lives as long
    // as the object, and neither the program nor this code is unloaded while it runs.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null()).then(|| {
            let name = OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes());
            (info.dli_fbase as usize, Path::new(name))
        })
    }
}
