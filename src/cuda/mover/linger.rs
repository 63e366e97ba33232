//! Whether a launch should wait a little for the next job.
//!
//! A job that finds the kernel running saves a launch. But an application that synchronises the device
//! waits for a lingering kernel, so one lingers only in a quick succession of jobs, and ever more rarely
//! while that does not pay.

use std::time::{Duration, Instant};

use crate::cuda::tuning;

const LONGEST_PAUSE: u32 = 64;

#[derive(Default)]
pub(super) struct Linger {
    last_activity: Option<Instant>,
    /// The last launch lingered, and no job has yet found it idle.
    in_vain: bool,
    /// Chances to pass up after a launch that lingered in vain, and how many of them are left.
    pause: u32,
    paused_for: u32,
}

impl Linger {
    pub fn note_activity(&mut self, now: Instant) {
        self.last_activity = Some(now);
    }

    /// A job has found the kernel running with nothing to do.
    pub fn paid_off(&mut self) {
        self.in_vain = false;
        self.pause = 0;
    }

    /// For a job that finds no kernel running. A launch must follow a yes.
    pub fn decide(&mut self, now: Instant) -> bool {
        if self.in_vain {
            self.pause = (self.pause * 2).clamp(1, LONGEST_PAUSE);
            self.paused_for = self.pause;
        }
        let busy_gap = Duration::from_nanos(tuning().busy_gap_ns);
        let busy = self
            .last_activity
            .is_some_and(|last| now.duration_since(last) < busy_gap);
        self.in_vain = busy && self.paused_for == 0;
        self.paused_for = self.paused_for.saturating_sub(1);
        self.in_vain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1000 launches, `gap` apart, linger.
    fn lingering(gap: Duration, pays_off: bool) -> usize {
        let (mut linger, start) = (Linger::default(), Instant::now());
        let lingers = |launch: &u32| {
            let now = start + gap * *launch;
            let decision = linger.decide(now);
            linger.note_activity(now);
            if decision && pays_off {
                linger.paid_off();
            }
            decision
        };
        (0..1000).filter(lingers).count()
    }

    #[test]
    fn lingers_only_in_quick_succession_and_while_it_pays() {
        assert_eq!(lingering(Duration::from_millis(1), true), 0);
        assert_eq!(lingering(Duration::from_micros(5), true), 999);
        assert!((10..25).contains(&lingering(Duration::from_micros(5), false)));
    }
}
