//! What can be told about a program without running it: whether the loader would preload into it,
//! and which MPI it uses.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use elf::abi::{PT_DYNAMIC, PT_INTERP};
use elf::endian::AnyEndian;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use rustix::process::{getgid, getuid};

use crate::library;

/// Every real MPI defines it, and no profiler does.
const MPI_SYMBOL: &str = "PMPI_Init";

/// Loads mpi4py's MPI without starting it, and lists the files that are then mapped.
const ASK_MPI4PY: &str = "\
import mpi4py
mpi4py.rc.initialize = False
import mpi4py.MPI
print(open('/proc/self/maps').read())";

type Elf = elf::ElfStream<AnyEndian, File>;

/// Why the loader would not put the library into a program.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is statically linked, so LD_PRELOAD has no effect; link it dynamically")]
    Static,
    #[error(
        "it gains privileges when it starts (setuid, setgid or file capabilities), so the loader \
         ignores LD_PRELOAD; run a copy that does not"
    )]
    Privileged,
    #[error("it is built for another architecture than mpistage")]
    Architecture,
}

/// Where a program gets its MPI from.
#[derive(Debug, PartialEq)]
pub enum MpiUse {
    /// The shared library that it, or its mpi4py, loads.
    Shared(PathBuf),
    /// The MPI is part of the program, so its calls cannot be intercepted.
    BuiltIn,
    /// None is linked. It may still open one, or start a program that does.
    NotSeen,
}

/// The file that `execvp` would run.
pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return std::fs::metadata(name).map(|_| name.into());
    }
    which::which(name).map_err(|_| io::ErrorKind::NotFound.into())
}

/// As [`find`], for a name that the user has typed.
pub fn require(name: &OsStr) -> Result<PathBuf> {
    find(name).map_err(|error| anyhow!("cannot find {name:?}: {}", why_not_started(name, &error)))
}

/// Why `name` could not be started, in words that say what to do.
pub fn why_not_started(name: &OsStr, error: &io::Error) -> String {
    if error.kind() != io::ErrorKind::NotFound {
        error.to_string()
    } else if find(name).is_ok() {
        "its interpreter is missing; check a script's first line and its line endings".into()
    } else if name.as_encoded_bytes().contains(&b'/') {
        "no such file".into()
    } else if Path::new(name).is_file() {
        format!("it is not on PATH; did you mean ./{}?", name.display())
    } else {
        "it is not on PATH".into()
    }
}

/// `None` also for a script, or a file that cannot be read.
pub fn obstacle(program: &Path) -> Option<Obstacle> {
    let (elf, own) = (open(program)?, open(Path::new("/proc/self/exe"))?);
    let has = |kind| elf.segments().iter().any(|segment| segment.p_type == kind);
    if (elf.ehdr.class, elf.ehdr.e_machine) != (own.ehdr.class, own.ehdr.e_machine) {
        Some(Obstacle::Architecture)
    } else if gains_privileges(program) {
        Some(Obstacle::Privileged)
    } else if !has(PT_INTERP) && (!has(PT_DYNAMIC) || !is_shared_library(elf)) {
        Some(Obstacle::Static)
    } else {
        None
    }
}

/// A static position-independent program also has a dynamic section, but says that it is a program.
fn is_shared_library(mut elf: Elf) -> bool {
    let is_program = |entry: elf::dynamic::Dyn| {
        entry.d_tag == elf::abi::DT_FLAGS_1 && entry.d_val() & elf::abi::DF_1_PIE as u64 != 0
    };
    matches!(elf.dynamic(), Ok(Some(entries)) if !entries.iter().any(is_program))
}

/// Whether the kernel would tell the loader to be in secure-execution mode (`ld.so(8)`).
fn gains_privileges(program: &Path) -> bool {
    let Ok(file) = program.metadata() else {
        return false;
    };
    let capabilities = rustix::fs::getxattr(program, "security.capability", &mut [0; 64][..]);
    (file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw())
        || (file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw())
        || (capabilities.is_ok() && !getuid().is_root())
}

/// Finds the MPI of a program, a shared library, a Python interpreter or a Python script, with the
/// search paths of this environment.
pub fn mpi_of(program: &Path) -> Result<MpiUse> {
    if let Some(python) = python_of(program) {
        let maps = output_of(Command::new(python).args(["-c", ASK_MPI4PY]))?;
        let files = maps
            .lines()
            .filter_map(|line| Some(&line[line.find('/')?..]));
        return Ok(mpi_among(files));
    }
    // `$ORIGIN` is the directory of the real file.
    let program = program.canonicalize()?;
    let Some(elf) = open(&program) else {
        return Ok(MpiUse::NotSeen);
    };
    if defines_mpi(&program) {
        return Ok(if is_shared_library(elf) && is_named_as_library(&program) {
            MpiUse::Shared(program)
        } else {
            MpiUse::BuiltIn
        });
    }
    let listing = output_of(Command::new("ldd").arg(&program))?;
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for line in listing.lines().map(str::trim) {
        if let Some(name) = line.strip_suffix(" => not found") {
            missing.push(name);
        } else if let Some((entry, _address)) = line.rsplit_once(" (0x") {
            found.push(entry.split_once(" => ").map_or(entry, |(_, path)| path));
        }
    }
    let mpi = mpi_among(found);
    ensure!(
        mpi != MpiUse::NotSeen || missing.is_empty(),
        "the loader cannot find {}; load the program's modules",
        missing.join(", ")
    );
    Ok(mpi)
}

/// Loads an MPI into this process for good, as the loader would for a program.
pub fn load_mpi(path: &Path) -> Result<()> {
    // SAFETY: it is the user's MPI, and is never unloaded.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
    std::mem::forget(library.with_context(|| format!("cannot load {}", path.display()))?);
    Ok(())
}

fn is_named_as_library(path: &Path) -> bool {
    file_name(path.as_os_str()).contains(".so")
}

fn mpi_among<'a>(files: impl IntoIterator<Item = &'a str>) -> MpiUse {
    let mut files: Vec<_> = files.into_iter().map(Path::new).collect();
    files.dedup();
    files
        .into_iter()
        .find(|file| !file.ends_with(library::NAME) && defines_mpi(file))
        .map_or(MpiUse::NotSeen, |file| MpiUse::Shared(file.into()))
}

/// The interpreter, if `program` is Python or a script for it.
fn python_of(program: &Path) -> Option<PathBuf> {
    let is_python = |word: &&str| file_name(word.as_ref()).starts_with("python");
    let name = file_name(program.as_os_str());
    if name.starts_with("python") && !name.ends_with(".py") {
        return Some(program.into());
    }
    let mut first_line = String::new();
    let _ = BufReader::new(open_file(program)?.take(256)).read_line(&mut first_line);
    let named = first_line
        .strip_prefix("#!")
        .and_then(|line| line.split_whitespace().find(is_python));
    named
        .or(name.ends_with(".py").then_some("python3"))
        .map(PathBuf::from)
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command
        .env_remove("LD_PRELOAD")
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn open_file(path: &Path) -> Option<File> {
    // Opening a pipe would wait.
    path.is_file().then(|| File::open(path).ok())?
}

fn open(path: &Path) -> Option<Elf> {
    Elf::open_stream(open_file(path)?).ok()
}

fn defines_mpi(path: &Path) -> bool {
    let Some(mut elf) = open(path) else {
        return false;
    };
    let defines =
        |(symbols, names): (elf::symbol::SymbolTable<_>, elf::string_table::StringTable)| {
            symbols.iter().any(|symbol| {
                !symbol.is_undefined()
                    && names
                        .get(symbol.st_name as usize)
                        .is_ok_and(|name| name == MPI_SYMBOL)
            })
        };
    elf.dynamic_symbol_table()
        .ok()
        .flatten()
        .is_some_and(defines)
        || elf.symbol_table().ok().flatten().is_some_and(defines)
}

/// Whether a library's constant data has `text`, as it must to read a variable of that name.
pub fn mentions(library: &Path, text: &str) -> Option<bool> {
    let mut elf = open(library)?;
    let section = *elf.section_header_by_name(".rodata").ok()??;
    let (data, _) = elf.section_data(&section).ok()?;
    Some(memchr::memmem::find(data, text.as_bytes()).is_some())
}

/// The last component of a path; empty if it is not UTF-8.
pub fn file_name(path: &OsStr) -> &str {
    let name = Path::new(path).file_name();
    name.and_then(OsStr::to_str).unwrap_or_default()
}
