//! Whether taking turns pays. Turns also serialise the ranks' work on the CPU, so only a trial can tell.
//!
//! The measure is the time per MPI call. After a trial, the slower way is left alone for many times
//! as long as the trial has lost. Times are in microseconds.

use std::ops::Range;

/// A measurement takes at least this long, and this many calls.
const SHORTEST: u64 = 4000;
const FEWEST_CALLS: u64 = 12;
/// The program's time between two calls for which turns are tried. In less, it has not waited for a
/// switch. With more, switches are not what takes the time.
const PROMISING: Range<u64> = 40..3000;
/// Turns must save this part of the time, which is more than chance.
const LEAST_GAIN: f64 = 0.1;
const PATIENCE: Range<f64> = 8.0..256.0;

pub struct Judge {
    takes_turns: bool,
    measurement: Measurement,
    left_at: u64,
    /// During a trial, the time per call just before it.
    to_beat: Option<f64>,
    next_trial: u64,
    patience: f64,
}

#[derive(Default)]
struct Measurement {
    since: u64,
    calls: u64,
    in_program: u64,
}

impl Judge {
    pub fn new(now: u64) -> Judge {
        Judge {
            takes_turns: false,
            measurement: Measurement {
                since: now,
                ..Measurement::default()
            },
            left_at: now,
            to_beat: None,
            next_trial: now,
            patience: PATIENCE.start,
        }
    }

    pub fn takes_turns(&self) -> bool {
        self.takes_turns
    }

    pub fn leave(&mut self, now: u64) {
        self.left_at = now;
    }

    pub fn enter(&mut self, now: u64, counts: bool) {
        let Measurement {
            since,
            calls,
            in_program,
        } = &mut self.measurement;
        *in_program += now - self.left_at;
        self.left_at = now;
        *calls += u64::from(counts);
        let (time, calls, in_program) = (now - *since, *calls, *in_program);
        if time < SHORTEST || calls < FEWEST_CALLS {
            return;
        }
        self.measurement = Measurement {
            since: now,
            ..Measurement::default()
        };
        let pace = time as f64 / calls as f64;
        if let Some(to_beat) = self.to_beat.take() {
            let loss = ((pace - to_beat).abs() * calls as f64).max(time as f64 / 4.0);
            self.conclude(pace, to_beat);
            self.next_trial = now + (loss * self.patience) as u64;
        } else if self.takes_turns && in_program / calls < PROMISING.start / 4 {
            // The program has moved on to something else.
            (self.takes_turns, self.next_trial) = (false, now);
        } else if now >= self.next_trial
            && (self.takes_turns || PROMISING.contains(&(in_program / calls)))
        {
            self.takes_turns = !self.takes_turns;
            self.to_beat = Some(pace);
        }
    }

    fn conclude(&mut self, tried: f64, usual: f64) {
        let (with, without) = if self.takes_turns {
            (tried, usual)
        } else {
            (usual, tried)
        };
        let turns_pay = with < without * (1.0 - LEAST_GAIN);
        self.patience = if turns_pay == self.takes_turns {
            PATIENCE.start
        } else {
            (self.patience * 4.0).min(PATIENCE.end)
        };
        self.takes_turns = turns_pay;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time in the program and in MPI for one call: without turns, and with them.
    type Phase = [(u64, u64); 2];
    const SHORT_KERNELS: Phase = [(700, 50), (120, 180)];
    const CPU_BOUND: Phase = [(500, 20), (500, 3500)];
    const PING_PONG: Phase = [(1, 20), (1, 40)];
    const CALLS: u64 = 100_000;

    /// The time of the last phase, over that of its better way. Calls vary by up to a half.
    fn slowdown(phases: &[Phase]) -> f64 {
        let (mut judge, mut now, mut random) = (Judge::new(0), 0, fastrand::Rng::with_seed(7));
        let slowdowns = phases.iter().map(|phase| {
            let start = now;
            for _ in 0..CALLS {
                let (in_program, in_mpi) = phase[usize::from(judge.takes_turns())];
                now += random.u64(in_program - in_program / 2..=in_program + in_program / 2);
                judge.enter(now, true);
                now += in_mpi;
                judge.leave(now);
            }
            let best = phase.iter().map(|(a, b)| a + b).min().unwrap();
            (now - start) as f64 / (best * CALLS) as f64
        });
        slowdowns.fold(0.0, |_, last| last)
    }

    #[test]
    fn a_steady_program_loses_under_a_percent_to_the_better_way() {
        assert!(slowdown(&[SHORT_KERNELS]) < 1.01);
        assert!(slowdown(&[CPU_BOUND]) < 1.01);
    }

    #[test]
    fn a_loop_of_messages_is_never_tried() {
        assert_eq!(slowdown(&[PING_PONG]), 1.0);
    }

    #[test]
    fn it_follows_a_program_that_changes() {
        assert!(slowdown(&[SHORT_KERNELS, CPU_BOUND]) < 1.05);
        assert!(slowdown(&[SHORT_KERNELS, PING_PONG]) < 1.01);
        assert!(slowdown(&[CPU_BOUND, SHORT_KERNELS]) < 1.3);
    }
}
