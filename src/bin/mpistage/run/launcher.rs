//! Gets the variables past launchers that do not pass the whole environment on.
//!
//! Hydra (MPICH, MVAPICH, Intel MPI) and PALS pass on everything and need nothing.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Variables;
use super::preload::{self, PRELOAD};
use crate::program::{self, file_name};

/// Programs that run the rest of their command line.
const WRAPPERS: [&str; 7] = ["env", "time", "timeout", "nice", "nohup", "stdbuf", "nsys"];
const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];

/// Open MPI 4 refuses `-x` when this list is in use.
const OPEN_MPI_LIST: &str = "mca_base_env_list";
const OPEN_MPI_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";
/// `sbatch --export=NONE` sets it, and `srun` obeys it.
const SLURM_LIST: &str = "SLURM_EXPORT_ENV";

/// Changes the command line and the variables so that every rank gets the library and the settings.
pub fn forward(library: &Path, words: &mut Vec<OsString>, variables: &mut Variables) {
    enter_container(library, words, variables);
    let settings = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let names: BTreeSet<String> = settings
        .filter(|name| name.starts_with("MPISTAGE_"))
        .chain(variables.keys().map(|&name| name.into()))
        .collect();
    let listed = |separator: &str| Vec::from_iter(names.iter().map(String::as_str)).join(separator);

    let separator = env::var(format!("{OPEN_MPI_VARIABLE}_delimiter")).unwrap_or(";".into());
    let extended = |list: &OsStr| joined(list, &separator, listed(&separator));
    let in_environment = env::var_os(OPEN_MPI_VARIABLE);
    variables.extend(
        in_environment
            .as_deref()
            .map(|list| (OPEN_MPI_VARIABLE, extended(list))),
    );
    if let Some(launcher) = open_mpi_launcher(words) {
        let mut after_parameter = words.iter_mut().skip_while(|word| *word != OPEN_MPI_LIST);
        if let Some(list) = after_parameter.nth(1) {
            *list = extended(list);
        } else if in_environment.is_none() {
            let arguments = words.split_off(launcher + 1);
            words.extend(with_exports(&arguments, &names, library));
        }
    }
    if let Ok(list) = env::var(SLURM_LIST) {
        let has = |word| list.split(',').any(|item| item.eq_ignore_ascii_case(word));
        if !has("ALL") {
            let kept = if has("NONE") { "" } else { &list };
            variables.insert(SLURM_LIST, joined(kept, ",", listed(",")));
        }
    }
}

fn joined(list: impl Into<OsString>, separator: &str, more: impl AsRef<OsStr>) -> OsString {
    let mut list = list.into();
    if !list.is_empty() {
        list.push(separator);
    }
    list.push(more);
    list
}

/// The place of Open MPI's launcher in `words`, if that is what they start.
fn open_mpi_launcher(words: &[OsString]) -> Option<usize> {
    let wrapped = WRAPPERS.contains(&file_name(&words[0]));
    let candidates = if wrapped { words } else { &words[..1] };
    let place = candidates.iter().position(|word| {
        let name = file_name(word);
        LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
    })?;
    let real = program::find(&words[place]).ok()?.canonicalize().ok()?;
    match file_name(real.as_os_str()) {
        "orterun" | "prterun" | "prte" => Some(place),
        "mpirun" | "mpiexec" => real.with_file_name("ompi_info").exists().then_some(place),
        _ => None,
    }
}

/// Adds `-x NAME` to each of the programs that `:` separates, unless it is there.
fn with_exports(arguments: &[OsString], names: &BTreeSet<String>, library: &Path) -> Vec<OsString> {
    let programs = arguments.split(|word| word == ":").map(|program| {
        let mut program = program.to_vec();
        let mut names = names.clone();
        for place in 1..program.len() {
            if program[place - 1] != "-x" {
                continue;
            }
            let mut parts = program[place].as_bytes().splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
            names.remove(&*name);
            if let (PRELOAD, Some(list), Ok(entry)) =
                (&*name, parts.next(), preload::entry(library))
            {
                let list = preload::with_library(OsStr::from_bytes(list), entry);
                program[place] = joined(PRELOAD, "=", list);
            }
        }
        let exports = names
            .into_iter()
            .flat_map(|name| ["-x".into(), name.into()]);
        exports.chain(program).collect::<Vec<OsString>>()
    });
    programs.collect::<Vec<_>>().join(&OsString::from(":"))
}

/// Apptainer passes on the environment without the loader's variables, and hides the host's files.
fn enter_container(library: &Path, words: &[OsString], variables: &mut Variables) {
    let runtime = words.iter().find_map(|word| match file_name(word) {
        "apptainer" => Some(("APPTAINERENV_LD_PRELOAD", "APPTAINER_CONTAINLIBS")),
        "singularity" => Some(("SINGULARITYENV_LD_PRELOAD", "SINGULARITY_CONTAINLIBS")),
        _ => None,
    });
    if let Some((preload, libraries)) = runtime {
        let existing = |name| env::var_os(name).unwrap_or_default();
        // Where Apptainer puts the libraries of that list.
        let inside = OsStr::new("/.singularity.d/libs/libmpistage.so");
        variables.insert(preload, preload::with_library(&existing(preload), inside));
        variables.insert(libraries, joined(existing(libraries), ",", library));
    }
}
