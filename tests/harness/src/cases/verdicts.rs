//! What jobs make of stored verdicts.
//!
//! Which route is faster is a matter of timing, so these cases take the file that doctor writes for
//! an MPI without CUDA support and put proofs in it, by the format in `docs/doctor.md`.

use super::doctor::{PATIENT, doctor, exits_with, report};
use super::doubles::over_broken_mpi;
use crate::{DEBIAN, Family, Job, Mpi, Route, Suite, Variant, paths};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;
use tempfile::TempDir;

const ALL_SIZES: [u64; 2] = [0, i32::MAX as u64];
const NO_HOME: &str = "/dev/null/home";

/// A directory with one verdict, and with the copy of `libmpi` that it is about.
struct Site<'a> {
    mpi: &'a Mpi,
    dir: TempDir,
    file: PathBuf,
    verdict: Value,
}

impl<'a> Site<'a> {
    /// Two doctors write it at once.
    fn new(mpi: &'a Mpi) -> Result<Self> {
        let (dir, file, verdict) = (tempfile::tempdir()?, PathBuf::new(), Value::Null);
        let mut site = Site {
            mpi,
            dir,
            file,
            verdict,
        };
        fs::copy(mpi.library(), site.library())?;
        let options = format!("{PATIENT} --json --program {}", site.library().display());
        let job =
            exits_with(site.with_settings(doctor(mpi, &options)), 0).says("is not CUDA-aware");
        let (one, other) = thread::scope(|scope| {
            let other = scope.spawn(|| job.run(mpi));
            (
                job.run(mpi),
                other.join().expect("the harness does not panic"),
            )
        });
        let files = fs::read_dir(site.dir.path().join("verdicts"))?;
        let files = Vec::from_iter(files.flatten().map(|entry| entry.path()));
        for outcome in [one?, other?] {
            ensure!(
                report(&outcome)?["stored"] == json!(files),
                "{files:?}\n{outcome}"
            );
        }
        site.file = files.first().context("nothing is stored")?.clone();
        site.verdict = serde_json::from_slice::<Value>(&fs::read(&site.file)?)?["verdict"].take();
        ensure!(site.verdict["proofs"] == json!([]), "{:#}", site.verdict);
        Ok(site)
    }

    fn library(&self) -> PathBuf {
        self.dir
            .path()
            .join(self.mpi.library().file_name().unwrap_or_default())
    }

    fn with_settings(&self, job: Job) -> Job {
        let search = format!("{}:{}", self.dir.path().display(), paths::sim().display());
        job.env(
            "MPISTAGE_VERDICTS",
            self.dir.path().join("verdicts").display(),
        )
        .env("LD_LIBRARY_PATH", search)
        .env("HOME", NO_HOME)
    }

    /// Stores the verdict with these fields changed, and gives the file's text.
    fn store(&self, changes: Value) -> Result<String> {
        let mut verdict = self.verdict.clone();
        for (name, value) in changes.as_object().into_iter().flatten() {
            verdict[name] = value.clone();
        }
        let hash = xxhash_rust::xxh3::xxh3_64(verdict.to_string().as_bytes());
        let checksum = format!("{hash:016x}");
        let text =
            json!({"mpistage_verdict": 1, "checksum": checksum, "verdict": verdict}).to_string();
        fs::write(&self.file, &text)?;
        Ok(text)
    }

    fn prove(&self, classes: &[&str], faster: [u64; 2]) -> Result<String> {
        let mut proofs = Vec::new();
        for &class in classes {
            for memory in ["device", "managed"] {
                proofs.push((class, memory, false));
            }
        }
        proofs.push(("point_to_point", "device", true));
        let proofs = proofs.into_iter().map(|(class, memory, derived)| {
            json!({"class": class, "memory": memory, "derived": derived, "faster": [faster]})
        });
        self.store(json!({"proofs": Vec::from_iter(proofs)}))
    }

    fn job(&self, program: &str, faults: &str) -> Job {
        self.with_settings(over_broken_mpi(Job::new(program), faults))
    }

    /// The job must pass, with this many messages on the native route and this many log lines.
    fn expect(&self, job: Job, native: u64, lines: usize) -> Result<()> {
        let job = job.may_log().check(move |outcome| {
            let found = (outcome.messages(Route::Native)?, outcome.log().len());
            ensure!(
                found == (native, lines),
                "{found:?} native messages and log lines, not {:?}",
                (native, lines)
            );
            Ok(())
        });
        job.run(self.mpi).map(drop)
    }
}

/// Each of two ranks sends and receives eight messages.
const RING_MESSAGES: u64 = 32;

fn steers(site: &Site) -> Result<()> {
    let ring = |kind, bytes| site.job("ring.c", "").args([kind, bytes]);
    site.prove(&["point_to_point"], [1 << 16, (1 << 20) - 1])?;
    site.expect(ring("device", "65536"), RING_MESSAGES, 0)?;
    site.expect(ring("device", "65535"), 0, 0)?;
    site.expect(ring("pool", "65536"), 0, 0)?;
    site.expect(ring("device", "65536").variant(Variant::Stage), 0, 0)?;

    // Native calls beside the library's own routes.
    site.prove(
        &["point_to_point", "collective", "reduction"],
        [1 << 12, (1 << 18) - 1],
    )?;
    let mixed = site
        .job("survive.c", "")
        .takes(Route::Native)
        .takes(Route::Express);
    mixed.run(site.mpi)?;
    site.job("random.c", "")
        .args([0, 20])
        .takes(Route::Native)
        .run(site.mpi)?;
    // The double crashes on device memory in Open MPI 4's persistent collectives, which no probe makes.
    let collectives = site.job("collective_random.c", "").args([0, 44]);
    collectives.takes(Route::Native).run(site.mpi)?;
    let one_sided = || {
        site.job("one_sided.c", "")
            .env("TEST_PART", "result_inside_a_window")
    };
    // Each rank has a window and two results. The one that lands in the window is never staged.
    site.prove(&["window"], ALL_SIZES)?;
    let staged = one_sided().run(site.mpi)?.messages(Route::Staged)?;
    ensure!(staged == 2, "{staged} results were staged");
    site.prove(&["window", "one_sided"], ALL_SIZES)?;
    site.expect(one_sided(), 4, 0)?;
    site.prove(&["point_to_point"], ALL_SIZES)?;
    let unsynchronised = site
        .job("trackers.c", "")
        .env("TEST_PART", "memory_changes_kind");
    unsynchronised.takes(Route::Native).run(site.mpi).map(drop)
}

/// Sizes and kinds of memory take different routes, also on the two sides of a message.
fn keeps_programs_right(mpi: &Mpi) -> Result<()> {
    let site = Site::new(mpi)?;
    let classes = [
        "point_to_point",
        "collective",
        "reduction",
        "one_sided",
        "window",
        "pack",
    ];
    // `one_sided.c` expects the attributes of a shadow on its smallest window.
    site.prove(&classes, [1 << 10, (1 << 18) - 1])?;
    let run = |(program, ranks, args): (&str, usize, &[usize])| {
        let job = site.job(program, "").ranks(ranks).args(args).may_log();
        job.takes(Route::Native).run(mpi).map(drop)
    };
    let programs: [(_, _, &[_]); _] = [
        ("send.c", 2, &[]),
        ("completion.c", 2, &[]),
        ("threads.c", 2, &[]),
        ("cuda.c", 2, &[]),
        ("matching.c", 3, &[]),
        ("datatype_random.c", 2, &[40, 0]),
        ("collective_random.c", 3, &[0, 176]),
        ("one_sided.c", 2, &[]),
        ("packing.c", 1, &[]),
    ];
    // Open MPI itself writes past the end of a truncated receive.
    let errors = (mpi.family == Family::Mpich).then_some(("errors.c", 2, &[][..]));
    programs.into_iter().chain(errors).try_for_each(run)
}

fn keeps_unprobed_calls_away(site: &Site) -> Result<()> {
    let proofs = [
        ("one_sided", false),
        ("collective", false),
        ("pack", true),
        ("point_to_point", true),
    ];
    let proofs = proofs.map(|(class, derived)| {
        json!({"class": class, "memory": "device", "derived": derived, "faster": [ALL_SIZES]})
    });
    site.store(json!({"proofs": proofs}))?;
    site.expect(site.job("unprobed.c", ""), 2, 0)
}

fn survives_a_refusal(site: &Site) -> Result<()> {
    site.prove(&["point_to_point"], ALL_SIZES)?;
    for fault in ["refuse-sends", "refuse-receives"] {
        let job = site
            .job("ring.c", fault)
            .logs("the MPI refused a buffer in device memory");
        job.run(site.mpi)?;
    }
    Ok(())
}

fn keeps_pinned_memory_away(site: &Site) -> Result<()> {
    site.store(json!({"allocated_pinned_fails": true, "registered_pinned_fails": true}))?;
    let job = site
        .job("failures.c", "pinned-abort")
        .args(["registration"]);
    site.expect(job.logs("doctor found that the MPI fails on it"), 0, 1)
}

fn ignores_bad_files(site: &Site) -> Result<()> {
    let whole = site.prove(&["point_to_point"], ALL_SIZES)?;
    let newer = whole.replace(r#""mpistage_verdict":1"#, r#""mpistage_verdict":2"#);
    for (text, mode, cause) in [
        (&*whole.replace("device", "pool"), 0o644, "it is damaged"),
        (&whole[..whole.len() / 2], 0o644, "it is damaged"),
        (&newer, 0o644, "from a newer release"),
        (&whole, 0o666, "other users can write to it"),
    ] {
        fs::write(&site.file, text)?;
        fs::set_permissions(&site.file, Permissions::from_mode(mode))?;
        site.expect(site.job("ring.c", "").logs(cause), 0, 1)?;
    }
    Ok(fs::set_permissions(
        &site.file,
        Permissions::from_mode(0o644),
    )?)
}

fn is_voided(site: &Site) -> Result<()> {
    site.prove(&["point_to_point"], ALL_SIZES)?;
    let ring = || site.job("ring.c", "");
    site.expect(ring(), RING_MESSAGES, 0)?;
    for (name, value) in [
        ("CUDA_SIM_VERSION", "12080"),
        ("CUDA_SIM_MPS", "1"),
        ("OMPI_MCA_btl", "self,tcp"),
    ] {
        site.expect(ring().env(name, value).logs("there is no verdict"), 0, 1)?;
    }
    File::open(site.library())?.set_modified(SystemTime::UNIX_EPOCH)?;
    site.expect(ring().logs("libmpi.so.40 has changed"), 0, 1)
}

fn has_nowhere_to_store(mpi: &Mpi) -> Result<()> {
    let job = doctor(mpi, PATIENT).env("HOME", NO_HOME);
    let place = Path::new(NO_HOME).join(".local/state/mpistage/verdicts");
    let said = format!("No verdict is stored: cannot write to {}", place.display());
    exits_with(job, 0).says(&said).run(mpi)?;
    Job::new("ring.c").env("HOME", NO_HOME).run(mpi).map(drop)
}

pub fn cases(suite: &mut Suite) {
    suite.custom("in-jobs", &["openmpi4"], |mpi| {
        let site = Site::new(mpi)?;
        steers(&site)?;
        survives_a_refusal(&site)?;
        keeps_pinned_memory_away(&site)?;
        ignores_bad_files(&site)?;
        is_voided(&site)
    });
    suite.custom("in-jobs", &["mpich4"], |mpi| {
        let site = Site::new(mpi)?;
        steers(&site)?;
        survives_a_refusal(&site)?;
        // A rank without the library may be on another node, of which this verdict says nothing.
        site.expect(site.job("ring.c", "").variant(Variant::Partial), 0, 0)
    });
    suite.custom("unprobed", &["mpich4"], |mpi| {
        keeps_unprobed_calls_away(&Site::new(mpi)?)
    });
    suite.long(|suite| suite.custom("programs", DEBIAN, keeps_programs_right));
    suite.custom("no-home", &["mpich4"], has_nowhere_to_store);
}
