//! The list of cases. Each is named `group/case/mpi`.

use crate::{ALL, DEBIAN, Job, Mpi, On, Variant};
use anyhow::Result;
use libtest_mimic::Trial;
use std::sync::Arc;

type Body = Arc<dyn Fn(&Mpi) -> Result<()> + Send + Sync>;

struct Case {
    name: String,
    on: On,
    body: Body,
    /// The job, if a test pack can run it.
    portable: Option<Job>,
    long: bool,
}

#[derive(Default)]
pub struct Suite {
    group: &'static str,
    adding_long: bool,
    cases: Vec<Case>,
}

impl Suite {
    pub(crate) fn group(&mut self, name: &'static str, add_cases: fn(&mut Suite)) {
        self.group = name;
        add_cases(self);
    }

    /// One job on each of these MPIs.
    pub fn add(&mut self, name: &str, on: On, job: Job) {
        let portable = (!job.sim_only).then(|| job.clone());
        self.push(
            name,
            on,
            portable,
            Arc::new(move |mpi| job.run(mpi).map(drop)),
        );
    }

    /// One job in each of these variants, on each of these MPIs.
    pub fn variants(&mut self, name: &str, on: On, variants: &[Variant], job: Job) {
        for &variant in variants {
            let name = format!("{name}/{}", format!("{variant:?}").to_lowercase());
            self.add(&name, on, job.clone().variant(variant));
        }
    }

    /// Auto, stage and partial on every MPI, and MPS on one of each family: 17 launches.
    pub fn everywhere(&mut self, name: &str, job: Job) {
        self.variants(
            name,
            ALL,
            &[Variant::Auto, Variant::Stage, Variant::Partial],
            job.clone(),
        );
        self.variants(name, DEBIAN, &[Variant::Mps], job.clone());
        self.long(|suite| suite.variants(name, ALL, &[Variant::Plain], job));
    }

    /// Any code, once for each of these MPIs. Test packs leave it out.
    pub fn custom(
        &mut self,
        name: &str,
        on: On,
        body: impl Fn(&Mpi) -> Result<()> + Send + Sync + 'static,
    ) {
        self.push(name, on, None, Arc::new(body));
    }

    /// Any code that needs no MPI. Test packs leave it out.
    pub fn once(&mut self, name: &str, body: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.push(name, &[], None, Arc::new(move |_| body()));
    }

    /// Cases added inside run only with `--long`.
    pub fn long(&mut self, add_cases: impl FnOnce(&mut Suite)) {
        let before = std::mem::replace(&mut self.adding_long, true);
        add_cases(self);
        self.adding_long = before;
    }

    fn push(&mut self, name: &str, on: On, portable: Option<Job>, body: Body) {
        let name = format!("{}/{name}", self.group);
        self.cases.push(Case {
            name,
            on,
            body,
            portable,
            long: self.adding_long,
        });
    }

    /// The tests on the installed MPIs and the simulated driver.
    pub fn trials(&self, long: bool) -> Vec<Trial> {
        let mut trials = Vec::new();
        for case in self.cases.iter().filter(|case| case.long == long) {
            if case.on.is_empty() {
                trials.push(case.trial(case.name.clone(), Mpi::named(ALL[0])));
            }
            trials.extend(
                case.on
                    .iter()
                    .map(|&name| case.trial(format!("{}/{name}", case.name), Mpi::named(name))),
            );
        }
        trials
    }

    /// The tests of a pack, on launchers given by the user.
    pub fn pack_trials(&self, long: bool, given: &[(String, Mpi)]) -> Vec<Trial> {
        let mut trials = Vec::new();
        for case in self.cases.iter().filter(|case| case.long == long) {
            for (label, mpi) in given.iter().filter(|(_, mpi)| case.job_for(mpi).is_some()) {
                trials.push(case.trial(format!("{}/{label}", case.name), mpi.clone()));
            }
        }
        trials
    }

    pub(crate) fn portable_jobs<'a>(&'a self, mpi: &'a Mpi) -> impl Iterator<Item = &'a Job> {
        self.cases.iter().filter_map(|case| case.job_for(mpi))
    }
}

impl Case {
    /// A pack runs a case on every launcher of a family that the case names.
    fn job_for(&self, mpi: &Mpi) -> Option<&Job> {
        let same_family =
            |&name: &&'static str| name != "abi" && Mpi::named(name).family == mpi.family;
        self.portable
            .as_ref()
            .filter(|_| self.on.iter().any(same_family))
    }

    fn trial(&self, name: String, mpi: Mpi) -> Trial {
        let body = self.body.clone();
        Trial::test(name, move || {
            body(&mpi).map_err(|error| format!("{error:#}").into())
        })
    }
}
