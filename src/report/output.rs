//! Who is writing, and to which file.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use once_cell::sync::Lazy;

/// Slurm, PBS, LSF, Grid Engine.
const JOB_VARIABLES: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID"];

static RANK: AtomicI32 = AtomicI32::new(-1);

static HOST: Lazy<String> = Lazy::new(|| {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    name.split('.').next().unwrap_or_default().to_owned()
});

pub(super) fn set_rank(rank: i32) {
    RANK.store(rank, Relaxed);
}

pub(super) fn rank() -> Option<u32> {
    RANK.load(Relaxed).try_into().ok()
}

pub(super) fn host() -> &'static str {
    &HOST
}

fn rank_label() -> String {
    rank().map_or_else(|| format!("pid{}", std::process::id()), |r| r.to_string())
}

/// The start of every line that the library prints.
pub(super) fn prefix() -> String {
    format!("mpistage [{}:{}]", host(), rank_label())
}

/// A file name with `%` fields.
pub(super) struct Pattern {
    /// The working directory at the start, since programs change theirs.
    directory: PathBuf,
    name: PathBuf,
}

impl Pattern {
    pub fn new(name: &Path) -> Self {
        Self {
            directory: std::env::current_dir().unwrap_or_default(),
            name: name.into(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(expand(&self.name, field))
    }

    /// Whether no other rank of the job gets the same name.
    pub fn is_per_process(&self) -> bool {
        let mut found = false;
        expand(&self.name, |letter| {
            found |= matches!(letter, b'r' | b'p');
            None
        });
        found
    }
}

fn field(letter: u8) -> Option<String> {
    Some(match letter {
        b'h' => host().to_owned(),
        b'r' => rank_label(),
        b'p' => std::process::id().to_string(),
        b'j' => JOB_VARIABLES
            .iter()
            .find_map(|name| std::env::var(name).ok())
            .unwrap_or_else(|| "nojob".into()),
        b'%' => "%".into(),
        _ => return None,
    })
}

/// Replaces each `%x` that `field` knows, and leaves the others.
fn expand(pattern: &Path, mut field: impl FnMut(u8) -> Option<String>) -> PathBuf {
    let mut name = Vec::new();
    let mut bytes = pattern.as_os_str().as_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next()).flatten() {
            Some(letter) => name.extend(field(letter).map_or(vec![byte, letter], Vec::from)),
            None => name.push(byte),
        }
    }
    OsString::from_vec(name).into()
}

/// Opens `path` for writing, and makes its directory if need be.
pub(super) fn open(path: &Path, append: bool) -> io::Result<File> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    File::options()
        .create(true)
        .write(true)
        .append(append)
        .truncate(!append)
        .open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_replaced_and_other_text_is_kept() {
        let expected = format!("a b/{}-{}.%r.%x.100%", host(), std::process::id());
        let name = expand(Path::new("a b/%h-%p.%%r.%x.100%"), field);
        assert_eq!(name, Path::new(&expected));
    }

    #[test]
    fn only_rank_and_pid_make_a_name_private() {
        for (name, private) in [
            ("s.%r", true),
            ("%p", true),
            ("%h.%j", false),
            ("%%r", false),
        ] {
            assert_eq!(Pattern::new(Path::new(name)).is_per_process(), private);
        }
    }
}
