//! One launch of one program, and what is expected of it.

use crate::{Family, Mpi, Outcome, Route, Source, paths, process};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

/// How the library takes part in a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Default settings; the simulated card is time-sliced.
    Auto,
    /// Default settings; the simulated card runs under MPS.
    Mps,
    /// `MPISTAGE_MODE=stage`.
    Stage,
    /// Odd ranks have no library and use host memory.
    Partial,
    /// No library, and host memory everywhere: this checks the test itself.
    Plain,
    /// No library, and the program's device buffers all the same.
    Without,
}

type Check = Arc<dyn Fn(&Outcome) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Job {
    program: Option<Source>,
    words: Vec<String>,
    ranks: usize,
    singleton: bool,
    pub(crate) variant: Variant,
    env: BTreeMap<String, String>,
    before: Vec<Source>,
    after: Vec<Source>,
    wrapper: Vec<String>,
    seconds: u64,
    pub(crate) sim_only: bool,
    must_pass: bool,
    pass_lines: bool,
    may_log: bool,
    routes: Vec<Route>,
    checks: Vec<Check>,
}

/// Describing the job.
impl Job {
    /// Two ranks of a program, named as for [`Source::new`], under default settings.
    pub fn new(file: &str) -> Job {
        Job::of(Source::new(file))
    }

    pub fn of(program: Source) -> Job {
        Job {
            program: Some(program),
            sim_only: false,
            ..Job::command(Vec::<String>::new())
        }
    }

    /// Two ranks of a command that needs no compiling.
    pub fn command(words: impl IntoIterator<Item = impl ToString>) -> Job {
        Job {
            program: None,
            words: strings(words),
            ranks: 2,
            singleton: false,
            variant: Variant::Auto,
            env: BTreeMap::new(),
            before: Vec::new(),
            after: Vec::new(),
            wrapper: Vec::new(),
            seconds: 120,
            sim_only: true,
            must_pass: true,
            pass_lines: true,
            may_log: false,
            routes: Vec::new(),
            checks: Vec::new(),
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Job {
        self.words.extend(strings(args));
        self
    }

    pub fn ranks(self, ranks: usize) -> Job {
        Job { ranks, ..self }
    }

    /// One rank and no launcher.
    pub fn singleton(self) -> Job {
        Job {
            ranks: 1,
            singleton: true,
            ..self
        }
        .sim_only()
    }

    pub fn variant(self, variant: Variant) -> Job {
        Job {
            variant,
            sim_only: self.sim_only || variant == Variant::Mps,
            ..self
        }
    }

    /// Sets a variable for the ranks, not for the launcher. It wins over the harness's own.
    pub fn env(mut self, name: &str, value: impl ToString) -> Job {
        self.env.insert(name.to_owned(), value.to_string());
        self.sim_only |= name.starts_with("CUDA_SIM");
        self
    }

    /// Preloads a shared object in front of the library, as a profiler is.
    pub fn preload_before(mut self, source: Source) -> Job {
        self.before.push(source);
        self
    }

    /// Preloads a shared object between the library and MPI.
    pub fn preload_after(mut self, source: Source) -> Job {
        self.after.push(source);
        self
    }

    /// Starts each rank through this command, such as `prlimit --nofile=64`.
    pub fn wrapper(self, words: impl IntoIterator<Item = impl ToString>) -> Job {
        Job {
            wrapper: strings(words),
            ..self
        }
    }

    pub fn timeout(self, seconds: u64) -> Job {
        Job { seconds, ..self }
    }

    /// Leaves the job out of test packs.
    pub fn sim_only(self) -> Job {
        Job {
            sim_only: true,
            ..self
        }
    }
}

/// What is expected. By default: exit status 0, `PASS` from every rank, and no line from the library.
impl Job {
    /// The job must end by itself, with an error.
    pub fn fails(self) -> Job {
        self.any_end().check(|outcome| {
            ensure!(
                !outcome.succeeded() && !outcome.timed_out(),
                "the job should end with an error"
            );
            Ok(())
        })
    }

    /// Leaves the verdict to [`Job::check`].
    pub fn any_end(self) -> Job {
        Job {
            must_pass: false,
            may_log: true,
            ..self
        }
    }

    /// For programs that do not end with `test_finish`.
    pub fn no_pass_lines(self) -> Job {
        Job {
            pass_lines: false,
            ..self
        }
    }

    pub fn may_log(self) -> Job {
        Job {
            may_log: true,
            ..self
        }
    }

    /// The library must log a line with this text.
    pub fn logs(self, text: &str) -> Job {
        let text = text.to_owned();
        self.may_log().check(move |outcome| {
            ensure!(
                outcome.log().iter().any(|line| line.contains(&text)),
                "the library did not log '{text}'"
            );
            Ok(())
        })
    }

    /// This text must be somewhere in the output.
    pub fn says(self, text: &str) -> Job {
        let text = text.to_owned();
        self.check(move |outcome| {
            ensure!(outcome.says(&text), "the output lacks '{text}'");
            Ok(())
        })
    }

    /// Some message must take this route. `Stage` and `Partial` want the staged route in its place.
    /// With a pack's `--verdicts`, the native route will do too.
    pub fn takes(mut self, route: Route) -> Job {
        self.routes.push(route);
        self
    }

    pub fn check(mut self, check: impl Fn(&Outcome) -> Result<()> + Send + Sync + 'static) -> Job {
        self.checks.push(Arc::new(check));
        self
    }
}

/// Running it.
impl Job {
    /// Runs the job and checks what is expected.
    pub fn run(&self, mpi: &Mpi) -> Result<Outcome> {
        let outcome = self.launch(mpi)?;
        match self.verify(mpi, &outcome) {
            Ok(()) => Ok(outcome),
            Err(error) => Err(anyhow::anyhow!("{error:#}\n{outcome}")),
        }
    }

    /// Runs the job and checks nothing.
    pub fn launch(&self, mpi: &Mpi) -> Result<Outcome> {
        let dir = process::scratch()?;
        let mut words = if self.singleton {
            Vec::new()
        } else {
            mpi.launcher(self.ranks)
        };
        // Launchers lose the last lines of a rank that exits, so ranks write to the files themselves.
        // The launcher's pipes stay open: it takes their end for the rank's.
        let to_files = r#"exec {out}>&1 {err}>&2 >>"$0/stdout" 2>>"$0/stderr"; exec "$@""#;
        words.extend(strings(["bash", "-c", to_files, &text(dir.path()), "env"]));
        words.extend(
            self.rank_environment(mpi, dir.path())?
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        if self.variant == Variant::Partial {
            let on_odd_ranks = r#"case ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} in *[13579])
                export LD_PRELOAD="$1" TEST_HOST_ONLY=1;; esac; shift; exec "$@""#;
            words.extend(strings([
                "sh",
                "-c",
                on_odd_ranks,
                "sh",
                &self.preloads(mpi, false)?,
            ]));
        }
        words.extend(self.wrapper.iter().cloned());
        if let Some(program) = &self.program {
            words.push(text(&program.build(mpi)?));
        }
        words.extend(self.words.iter().cloned());

        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&dir)
            .envs(mpi.environment())
            .env("TMPDIR", dir.path());
        // The user's own settings and verdicts must not reach the job; MPISTAGE_LOG helps to debug one.
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("XDG_") || name.starts_with("MPISTAGE_") && name != "MPISTAGE_LOG" {
                command.env_remove(name);
            }
        }
        let seconds = env::var("TEST_TIMEOUT").map_or(Ok(self.seconds), |seconds| seconds.parse());
        process::run_in(
            dir,
            &mut command,
            seconds.context("TEST_TIMEOUT is in seconds")?,
        )
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.program.iter().chain(&self.before).chain(&self.after)
    }

    fn has_library(&self) -> bool {
        !matches!(self.variant, Variant::Plain | Variant::Without)
    }

    fn preloads(&self, mpi: &Mpi, library: bool) -> Result<String> {
        let build = |sources: &[Source]| {
            sources
                .iter()
                .map(|source| source.build(mpi))
                .collect::<Result<Vec<PathBuf>>>()
        };
        let mut files = build(&self.before)?;
        files.extend(library.then(paths::library));
        files.extend(build(&self.after)?);
        if mpi.family == Family::Mpich && mpi.simulated() {
            files.push(Source::shared("yield.c").build(mpi)?);
        }
        Ok(files
            .iter()
            .map(|file| text(file))
            .collect::<Vec<_>>()
            .join(":"))
    }

    fn rank_environment(&self, mpi: &Mpi, dir: &Path) -> Result<BTreeMap<String, String>> {
        let mut settings = vec![
            ("HOME", text(dir)),
            ("MPISTAGE_SITE_CONFIG", "/dev/null".into()),
            ("LD_PRELOAD", self.preloads(mpi, self.has_library())?),
        ];
        if mpi.simulated() {
            settings.push(("LD_LIBRARY_PATH", text(&paths::sim())));
        }
        if let Some(folder) = &mpi.verdicts {
            settings.push(("MPISTAGE_VERDICTS", text(folder)));
            settings.push(("TEST_CUDA_AWARE", "1".into()));
        }
        if self.has_library() {
            settings.push(("MPISTAGE_SUMMARY", "json".into()));
            settings.push(("MPISTAGE_SUMMARY_FILE", text(&dir.join("summary-%p.json"))));
        }
        match self.variant {
            Variant::Mps => settings.push(("CUDA_SIM_MPS", "1".into())),
            Variant::Stage => settings.push(("MPISTAGE_MODE", "stage".into())),
            Variant::Plain => settings.push(("TEST_HOST_ONLY", "1".into())),
            Variant::Auto | Variant::Partial | Variant::Without => {}
        }
        Ok(settings
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .chain(self.env.clone())
            .collect())
    }

    fn verify(&self, mpi: &Mpi, outcome: &Outcome) -> Result<()> {
        if self.must_pass {
            ensure!(outcome.succeeded(), "the job failed");
            let passed = outcome.stdout.matches("PASS rank").count();
            ensure!(
                !self.pass_lines || passed >= self.ranks,
                "{passed} of {} ranks passed",
                self.ranks
            );
        }
        let follows_verdict = |line: &&str| mpi.verdicts.is_some() && line.contains("doctor found");
        ensure!(
            self.may_log || outcome.log().iter().all(follows_verdict),
            "the library should be silent"
        );
        if self.has_library() {
            self.verify_routes(mpi, outcome)?;
        }
        self.checks.iter().try_for_each(|check| check(outcome))
    }

    fn verify_routes(&self, mpi: &Mpi, outcome: &Outcome) -> Result<()> {
        let staged = matches!(self.variant, Variant::Stage | Variant::Partial);
        let may_go_native = mpi.verdicts.is_some() && self.variant != Variant::Stage;
        for &route in &self.routes {
            let route = if staged { Route::Staged } else { route };
            ensure!(
                outcome.messages(route)? > 0
                    || may_go_native && outcome.messages(Route::Native)? > 0,
                "no message took the route {route:?}"
            );
        }
        if self.variant == Variant::Stage && !self.routes.is_empty() {
            ensure!(
                outcome.messages(Route::Express)? == 0,
                "a message went express in stage mode"
            );
        }
        Ok(())
    }
}

fn strings(words: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    words.into_iter().map(|word| word.to_string()).collect()
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
