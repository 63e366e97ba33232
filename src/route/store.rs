//! Verdicts on disk: one file for each key and extent, so that no writer has to read.

use super::{Extent, Key, Proof, Verdict};
use crate::config;
use std::fmt;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const LARGEST_FILE: u64 = 1 << 20;

/// The directory that the setting names, then the user's own.
pub fn places() -> Vec<PathBuf> {
    let state = config::user_directory("XDG_STATE_HOME", ".local/state");
    let own = state.map(|state| state.join("verdicts"));
    let named = config::get().verdicts.clone();
    named.into_iter().chain(own).collect()
}

pub(super) fn file_name(key: &Key, extent: Extent) -> String {
    format!("{:016x}-{}.json", key.digest(), extent.word())
}

/// Replaces the file in one step: a reader sees the old verdict or the new.
pub fn save(verdict: &Verdict, directory: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(verdict.to_text().as_bytes())?;
    let readable = Permissions::from_mode(0o644);
    file.as_file().set_permissions(readable)?;
    file.as_file().sync_all()?;
    let path = directory.join(file_name(&verdict.key, verdict.extent));
    file.persist(&path)?;
    Ok(path)
}

/// A file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the verdict {} is ignored: {cause}", path.display())]
pub struct Ignored {
    path: PathBuf,
    cause: io::Error,
}

#[derive(Debug)]
pub struct Stored {
    pub verdict: Verdict,
    pub path: PathBuf,
}

fn read(path: &Path) -> io::Result<Verdict> {
    // Opening a pipe would wait.
    let mut options = File::options();
    let file = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > LARGEST_FILE {
        return Err(io::Error::other("it is not a verdict"));
    }
    // Whoever owns a site's directory speaks for the site.
    let keeper = path.parent().unwrap_or(path).metadata()?.uid();
    let trusted = [0, rustix::process::geteuid().as_raw(), keeper];
    if facts.mode() & 0o022 != 0 || !trusted.contains(&facts.uid()) {
        return Err(io::Error::other("other users can write to it"));
    }
    let mut text = Vec::new();
    file.take(LARGEST_FILE).read_to_end(&mut text)?;
    Verdict::parse(&text).map_err(io::Error::other)
}

/// The verdicts that hold for a process.
#[derive(Debug, Default)]
pub struct Holding {
    pub node: Option<Stored>,
    pub network: Option<Stored>,
    /// Why a verdict with this key no longer holds.
    pub void: Option<String>,
}

impl Holding {
    /// Of a site's verdict and a user's, the newer counts. One bad file spoils the search, since it
    /// may have been the one that told of a fault.
    pub fn find(key: &Key, places: &[PathBuf]) -> Result<Self, Ignored> {
        let mut holding = Self::default();
        let slots = [
            (Extent::Node, &mut holding.node),
            (Extent::Network, &mut holding.network),
        ];
        for (extent, slot) in slots {
            for place in places {
                let path = place.join(file_name(key, extent));
                let verdict = match read(&path) {
                    Ok(verdict) if verdict.key == *key && verdict.extent == extent => verdict,
                    Ok(_) => {
                        let cause = io::Error::other("it is about something else");
                        return Err(Ignored { path, cause });
                    }
                    Err(cause) if cause.kind() == ErrorKind::NotFound || !path.exists() => continue,
                    Err(cause) => return Err(Ignored { path, cause }),
                };
                if let Some(file) = verdict.files.changed() {
                    holding.void = Some(format!("{file} has changed"));
                } else if slot.as_ref().map(|old| old.verdict.written) < Some(verdict.written) {
                    *slot = Some(Stored { verdict, path });
                }
            }
        }
        Ok(holding)
    }

    pub fn stored(&self) -> impl Iterator<Item = &Stored> {
        self.node.iter().chain(&self.network)
    }

    /// What goes native. A call that may leave the node may also stay on it, so it needs both verdicts.
    pub fn native(&self) -> impl Iterator<Item = (Extent, &Proof)> {
        let node = self.node.as_ref().map(|stored| &stored.verdict);
        self.stored()
            .flat_map(|Stored { verdict, .. }| {
                verdict.proofs.iter().map(|proof| (verdict.extent, proof))
            })
            .filter(move |(_, proof)| node.is_some_and(|node| node.proves(proof)))
            .filter(|(_, proof)| !proof.faster.is_empty())
    }
}

/// For `mpistage info`.
pub enum Status {
    Valid(Box<Holding>),
    /// It may hold in a job: a launcher adds settings that a shell does not have.
    OtherSettings(Vec<String>),
    Void(String),
    Ignored(Ignored),
    Missing,
}

impl Status {
    pub fn of(key: &Key, places: &[PathBuf]) -> Self {
        let mut void = match Holding::find(key, places) {
            Err(ignored) => return Self::Ignored(ignored),
            Ok(holding) if holding.stored().next().is_some() => return Self::Valid(holding.into()),
            Ok(holding) => holding.void,
        };
        let entries = places.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut settings = Vec::new();
        for other in entries.flat_map(|entry| read(&entry.path())) {
            if other.key.mpi != key.mpi {
                continue;
            }
            let pairs = [
                (&other.key.version, &key.version),
                (&other.key.driver, &key.driver),
                (&other.key.gpu, &key.gpu),
            ];
            if let Some((then, now)) = pairs.iter().find(|(then, now)| then != now) {
                void = Some(format!("it is for {then}, and this is {now}"));
            } else if let Some(file) = other.files.changed() {
                void = Some(format!("{file} has changed"));
            } else {
                settings.push(other.key.listed_settings());
            }
        }
        settings.sort();
        settings.dedup();
        match void {
            _ if !settings.is_empty() => Self::OtherSettings(settings),
            Some(cause) => Self::Void(cause),
            None => Self::Missing,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Valid(holding) => {
                let place = |Stored { verdict, path }: &Stored| {
                    format!("{} ({})", verdict.extent, path.display())
                };
                let places = Vec::from_iter(holding.stored().map(place));
                write!(f, "valid {}", places.join(" and "))
            }
            Self::OtherSettings(lists) => {
                let lists = lists.join("; or ");
                write!(f, "valid only in a job with these settings: {lists}")
            }
            Self::Void(cause) => write!(f, "void: {cause}; run mpistage doctor again"),
            Self::Ignored(ignored) => write!(f, "{ignored}"),
            Self::Missing => f.write_str("missing"),
        }
    }
}
