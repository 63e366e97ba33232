//! From findings and timings to stored verdicts.

use std::path::PathBuf;
use std::time::SystemTime;

use mpistage::route::{Extent, Verdict, store};

use super::catalogue::Veto;
use super::judge::{self, Comparison, Finding, State};
use super::protocol::Rank;

/// One for each key among the ranks that took part.
pub fn verdicts(
    ranks: &[Rank],
    findings: &[Finding],
    timings: &[Comparison],
    extent: Extent,
) -> Vec<Verdict> {
    let is_fault = |it: &&Finding| it.extent == extent && it.state == State::Broken;
    let faults = Vec::from_iter(findings.iter().filter(is_fault));
    let has = |veto| faults.iter().any(|finding| finding.veto == veto);
    let mut verdicts: Vec<Verdict> = Vec::new();
    for rank in ranks.iter().filter(|rank| rank.extents.contains(&extent)) {
        if verdicts.iter().all(|verdict| verdict.key != rank.key) {
            verdicts.push(Verdict {
                key: rank.key.clone(),
                files: rank.files.clone(),
                extent,
                written: SystemTime::UNIX_EPOCH
                    .elapsed()
                    .map_or(0, |time| time.as_secs()),
                faults: faults.iter().map(|finding| finding.probe.into()).collect(),
                allocated_pinned_fails: has(Veto::AllocatedPinned),
                registered_pinned_fails: has(Veto::RegisteredPinned),
                proofs: judge::proofs(findings, timings, extent),
            });
        }
    }
    verdicts
}

/// In the first place that can be written: a site's is closed to its users.
pub fn save(verdict: &Verdict) -> Result<PathBuf, String> {
    let mut cause = "there is no home directory".to_owned();
    for place in store::places() {
        match store::save(verdict, &place) {
            Ok(path) => return Ok(path),
            Err(error) => cause = format!("cannot write to {} ({error})", place.display()),
        }
    }
    Err(format!(
        "{cause}. Set MPISTAGE_VERDICTS to a directory that the nodes can read."
    ))
}
