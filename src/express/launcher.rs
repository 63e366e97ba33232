//! Which job this process belongs to, from what its launcher has left in the environment.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use xxhash_rust::xxh3::Xxh3;

/// For each launcher: the variable that shows it was used, and the one that holds the rank.
const LAUNCHERS: [(&str, &str); 5] = [
    ("PMIX_NAMESPACE", "PMIX_RANK"),
    ("PMI_FD", "PMI_RANK"),
    ("PMI_PORT", "PMI_ID"),
    ("PALS_APID", "PALS_RANKID"),
    ("SLURM_STEP_ID", "SLURM_PROCID"),
];

/// All are hashed, since a nested launcher inherits the outer one's.
const IDENTIFIERS: [&str; 9] = [
    "PMIX_NAMESPACE",
    "PMIX_SERVER_URI21",
    "OMPI_MCA_orte_precondition_transports",
    "PMI_PORT",
    "PMI_JOBID",
    "I_MPI_HYDRA_UUID",
    "PALS_APID",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

pub struct Launch {
    /// The same for the ranks of one job on one node, and for no others.
    pub job: u128,
    ranks: Vec<i32>,
}

impl Launch {
    pub fn of_this_process() -> Option<Self> {
        Self::read(|name| std::env::var_os(name))
    }

    fn read(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let number = |name| variable(name)?.to_str()?.parse::<i32>().ok();
        // Hydra starts a spawned job from its parent's proxy, so the two look alike.
        if number("PMI_SPAWNED").is_some_and(|spawned| spawned != 0) {
            return None;
        }
        let used = LAUNCHERS
            .iter()
            .filter(|(mark, _)| variable(mark).is_some());
        let ranks: Vec<_> = used.filter_map(|(_, rank)| number(rank)).collect();
        let mut hash = Xxh3::new();
        for name in IDENTIFIERS {
            hash.update(variable(name).unwrap_or_default().as_bytes());
            hash.update(&[0]);
        }
        if variable("PMI_FD").is_some() {
            hash.update(process_behind(number("PMI_FD")?)?.as_bytes());
        }
        (!ranks.is_empty()).then(|| Self {
            job: hash.digest128(),
            ranks,
        })
    }

    /// False where the variables were inherited from a launcher that did not start this job.
    pub fn gave_rank(&self, rank: i32) -> bool {
        self.ranks.contains(&rank)
    }
}

/// Hydra names no job. Its proxy stands for it: a process id, its start time and its namespace.
fn process_behind(socket: i32) -> Option<String> {
    // SAFETY: only asked for its peer, which fails if it is closed or not a socket.
    let socket = (socket >= 0).then(|| unsafe { BorrowedFd::borrow_raw(socket) })?;
    let pid = super::socket::peer(socket).ok()?.pid;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let started = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    Some(format!("{pid} {started} {}", namespace.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &[(&str, &str)]) -> Option<Launch> {
        Launch::read(|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.into()))
    }

    #[test]
    fn ranks_of_a_job_agree_and_nested_jobs_do_not() {
        let job = |inner, rank| {
            let outer = [
                ("SLURM_JOB_ID", "7"),
                ("SLURM_STEP_ID", "0"),
                ("SLURM_PROCID", "0"),
            ];
            launch(
                &[
                    &outer[..],
                    &[("PMIX_NAMESPACE", inner), ("PMIX_RANK", rank)],
                ]
                .concat(),
            )
            .unwrap()
        };
        assert_eq!(job("a", "0").job, job("a", "1").job);
        assert_ne!(job("a", "1").job, job("b", "1").job);
        assert!(job("a", "1").gave_rank(1) && !job("a", "1").gave_rank(2));
    }

    #[test]
    fn singletons_and_spawned_jobs_have_no_identity() {
        assert!(launch(&[("SLURM_JOB_ID", "7"), ("SLURM_PROCID", "0")]).is_none());
        assert!(launch(&[("PMI_PORT", "h:1"), ("PMI_ID", "0"), ("PMI_SPAWNED", "1")]).is_none());
        assert!(launch(&[("PMI_FD", "-1"), ("PMI_RANK", "0")]).is_none());
    }
}
