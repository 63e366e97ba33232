//! Finds the `libmpistage.so` that belongs to this command.
//!
//! `cargo install` copies only executables, so the command also carries the library, and unpacks it
//! if there is none beside it.

use std::borrow::Cow;
use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memchr::memmem;
use mpistage::config;
use mpistage::report::identity;

pub const NAME: &str = "libmpistage.so";

/// An absolute path: beside the command as in a build, or in its prefix as after an install.
pub fn path() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find this command's own file")?;
    let directory = command.parent().unwrap_or(&command);
    let lib = directory.with_file_name("lib");
    let installed = [directory.join(NAME), lib.join(NAME)]
        .into_iter()
        .find(|path| path.is_file());
    installed.map_or_else(unpack, Ok).with_context(|| {
        format!(
            "{NAME} is not in {} or {}",
            directory.display(),
            lib.display()
        )
    })
}

/// A debug build only notes where the file is, which keeps it quick to link.
#[allow(unused_macros, reason = "`cargo check` links no library to carry")]
macro_rules! carry {
    ($relative_path:literal, $absolute_path:literal) => {
        Carried(|| {
            #[cfg(debug_assertions)]
            return fs::read($absolute_path).ok().map(Cow::from);
            #[cfg(not(debug_assertions))]
            return Some(Cow::from(include_bytes!($absolute_path)));
        })
    };
}

/// Cargo links the library before it compiles the command, so nothing is built twice. It does not
/// say where: the name may have a hash in it, and the second pattern is its newer layout.
#[iftree::include_file_tree(
    "
root_folder_variable = 'OUT_DIR'
base_folder = '../../..'
paths = '''
/deps/libmpistage*.so
/mpistage/*/*/libmpistage*.so
'''
template.initializer = 'carry'
template.identifiers = false
"
)]
struct Carried(fn() -> Option<Cow<'static, [u8]>>);

fn unpack() -> Result<PathBuf> {
    // A target directory may also hold other builds.
    let marks = identity::marks();
    let bytes = ASSETS
        .iter()
        .filter_map(|Carried(read)| read())
        .find(|bytes| marks.iter().all(|mark| memmem::find(bytes, mark).is_some()))
        .context("this command carries no copy; install mpistage again")?;
    let cache = config::user_directory("XDG_CACHE_HOME", ".cache")
        .context("there is no home directory to unpack it in; set XDG_CACHE_HOME")?;
    // Named for its content, so that an upgrade leaves running jobs their file.
    let hash = xxhash_rust::xxh3::xxh3_64(&bytes);
    let directory = cache.join(format!("{}-{hash:016x}", env!("CARGO_PKG_VERSION")));
    let path = directory.join(NAME);
    if !path.exists() {
        write_whole(&directory, &path, &bytes).with_context(|| {
            format!(
                "cannot unpack it in {} (XDG_CACHE_HOME sets the place)",
                cache.display()
            )
        })?;
    }
    Ok(path)
}

/// All the ranks of a job may get here at once. The first file stays: on NFS, replacing one that
/// another node has mapped would crash that node's ranks.
fn write_whole(directory: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o755))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
