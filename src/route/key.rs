//! What a verdict is about.

use super::driver::Driver;
use super::loader;
use crate::abi::{self, Abi};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};
use xxhash_rust::xxh3::xxh3_64;

/// The beginnings of variables that choose or tune a transport. Open MPI passes `--mca` on as such.
const TRANSPORT: &str = "OMPI_MCA_pml OMPI_MCA_btl OMPI_MCA_mtl OMPI_MCA_osc OMPI_MCA_coll \
    OMPI_MCA_op_ OMPI_MCA_accelerator OMPI_MCA_smsc OMPI_MCA_rcache OMPI_MCA_mpool \
    OMPI_MCA_opal_cuda OMPI_MCA_opal_common OMPI_MCA_mpi_cuda OMPI_MCA_mpi_common \
    OMPI_MCA_mpi_leave_pinned OMPI_MCA_mca_base_param_file OMPI_MCA_mca_base_envar_file \
    UCX_ UCC_ HCOLL_ FI_ PSM2_ PSM3_ PSP_ MPIR_CVAR_ MPICH_ MV2_ MVP_ I_MPI_";

/// Parts of names among those that differ from job to job, or that only affect output or builds.
const INCIDENTAL: &str = "HOSTNAME UUID JOB_KEY COMM_WORLD NUM_NODES_IN_JOB NODE_ID \
    BACKING_DIRECTORY I_MPI_HYDRA I_MPI_INFO I_MPI_PIN I_MPI_MPIRUN I_MPI_RANK_CMD I_MPI_CMD \
    _LOG_ DEBUG VERBOSE WARN DISPLAY ERROR_SIGNALS HANDLE_ERRORS \
    MPICH_CC MPICH_CXX MPICH_FC MPICH_F77 MPICH_F90";

/// The beginnings of the file names of an MPI and of the libraries that move its data.
const STACK: &str = "libmpi. libmpi_abi libmpi_cray libmpi_gtl libmpich libopen-pal libucp. \
    libuct. libuct_cuda libucc. libhcoll libfabric libgdrapi libpsm2";

/// A verdict counts only in a process that has the same key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// The library's file.
    pub mpi: String,
    pub version: String,
    pub driver: String,
    pub gpu: String,
    pub settings: BTreeMap<String, String>,
}

impl Key {
    /// `None` without an MPI or an initialised driver.
    pub fn of_this_process(device: i32) -> Option<Self> {
        let (driver, mpi) = (Driver::loaded()?, mpi_file()?);
        let variables = env::vars_os().map(|(name, value)| (text(name), text(value)));
        let variables = variables.filter(|(name, _)| is_transport_setting(name));
        Some(Self {
            version: abi::library_name()?,
            driver: driver.release()?,
            gpu: driver.model(device)?,
            settings: variables.chain(setting_files(&mpi)).collect(),
            mpi: text(mpi),
        })
    }

    /// Stored files are named by it, so it must never change.
    pub(super) fn digest(&self) -> u64 {
        let fields = [&self.mpi, &self.version, &self.driver, &self.gpu];
        let settings = self.settings.iter().flat_map(|(name, value)| [name, value]);
        let parts = Vec::from_iter(fields.into_iter().chain(settings).map(String::as_str));
        xxh3_64(parts.join("\0").as_bytes())
    }

    /// The transport settings, as one would type them.
    pub fn listed_settings(&self) -> String {
        let pairs = self.settings.iter();
        match Vec::from_iter(pairs.map(|(name, value)| format!("{name}={value}"))) {
            pairs if pairs.is_empty() => "none".into(),
            pairs => pairs.join(" "),
        }
    }
}

pub(super) fn is_transport_setting(name: &str) -> bool {
    let is_incidental = |part| name.to_ascii_uppercase().contains(part);
    TRANSPORT.split(' ').any(|start| name.starts_with(start))
        && !INCIDENTAL.split(' ').any(is_incidental)
}

/// A hash of each file from which Open MPI or UCX takes settings.
fn setting_files(mpi: &Path) -> impl Iterator<Item = (String, String)> {
    let under = |base: Option<&Path>, name| base.map(|base| base.join(name));
    let (prefix, home) = (mpi.ancestors().nth(2), env::home_dir());
    let open_mpi = [
        under(prefix, "etc/openmpi-mca-params.conf"),
        under(home.as_deref(), ".openmpi/mca-params.conf"),
        Some("/etc/openmpi/openmpi-mca-params.conf".into()),
    ];
    let ucx = [
        under(prefix, "etc/ucx/ucx.conf"),
        under(home.as_deref(), "ucx.conf"),
        Some("/etc/ucx/ucx.conf".into()),
    ];
    let is_open_mpi = abi::mpi().is_some_and(|mpi| mpi.abi == Abi::OpenMpi);
    let files = open_mpi.into_iter().filter(move |_| is_open_mpi).chain(ucx);
    files.flatten().filter_map(|path| {
        let hash = xxh3_64(&fs::read(&path).ok()?);
        Some((text(path), format!("{hash:016x}")))
    })
}

fn mpi_file() -> Option<PathBuf> {
    // Python opens its MPI out of the global scope, so each object is asked.
    abi::loaded_objects()
        .iter()
        .find_map(|object| loader::file_defining(object, c"PMPI_Comm_rank"))
}

/// The size and the time of each library that was tested. Most are loaded only by `MPI_Init`, so
/// they are not part of the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files(pub BTreeMap<String, (u64, i64)>);

impl Files {
    pub fn of_this_process() -> Self {
        let stamped = |path: PathBuf| Some((text(&path), stamp(&path)?));
        Self(
            loaded_stack()
                .chain(mpi_file())
                .filter_map(stamped)
                .collect(),
        )
    }

    /// A library that has been replaced, or for which this process uses another.
    pub(super) fn changed(&self) -> Option<&str> {
        let family = |path: &Path| Some(text(path.file_name()?).split('.').next()?.to_owned());
        let untested = loaded_stack().filter(|path| !self.0.contains_key(&text(path)));
        let displaced = Vec::from_iter(untested.map(|path| family(&path)));
        let (path, _) = self.0.iter().find(|&(path, &tested)| {
            stamp(path.as_ref()) != Some(tested) || displaced.contains(&family(path.as_ref()))
        })?;
        Some(path)
    }
}

fn loaded_stack() -> impl Iterator<Item = PathBuf> {
    abi::loaded_objects().into_iter().filter_map(|object| {
        let path = Path::new(OsStr::from_bytes(object.as_bytes()));
        let name = path.file_name()?.to_str()?;
        let is_part = STACK.split(' ').any(|start| name.starts_with(start));
        is_part.then(|| path.canonicalize().ok())?
    })
}

fn stamp(path: &Path) -> Option<(u64, i64)> {
    path.metadata().ok().map(|file| (file.len(), file.mtime()))
}

fn text(text: impl AsRef<OsStr>) -> String {
    text.as_ref().to_string_lossy().into_owned()
}
