//! Taking turns on a time-sliced card.
//!
//! Ranks that launch short kernels at the same time pay a context switch for each kernel. So a rank
//! may wait, before it returns from MPI, until the rank that is computing has to wait for a message.
//! Then the card switches once for each exchange. Turns hold back only the return to the program,
//! never a transfer, and only for a bounded time.

mod judge;

use crate::config;
use crate::sync::{self, Guarded};
use judge::Judge;
use rustix::time::{ClockId, clock_gettime};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

// All times are in microseconds.
/// How long a rank keeps its turn in MPI with none of its own data moving.
const WAITING: u64 = 15;
/// How long it keeps its turn in the program. Beside this, one more switch does not matter.
const COMPUTING: u64 = 1500;
const LONGEST_WAIT: u64 = 10_000;
/// How long turns go on after the judge's last call.
const LEASE: u64 = 20_000;
const SEAT_BITS: u32 = 12;

/// Lives in memory that the card's ranks share, and is valid when zero.
#[repr(C)]
pub struct Token {
    /// When the turn ends, and in the low bits whose it is.
    turn: AtomicU64,
    /// Until when the ranks take turns, or zero.
    in_force_until: AtomicU64,
}

struct Player {
    token: &'static Token,
    seat: u64,
    /// One rank decides for the card.
    judge: Option<Judge>,
}

static SHARES_CARD: AtomicBool = AtomicBool::new(false);
static HAS_TURN: AtomicBool = AtomicBool::new(false);
static PLAYER: Guarded<Option<Player>> = Guarded::new(None);

/// Unlike an `Instant`, it means the same in every process.
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

impl Token {
    fn is_in_force(&self, now: impl FnOnce() -> u64) -> bool {
        let until = self.in_force_until.load(Relaxed);
        until != 0 && now() < until
    }

    /// Takes or keeps the turn until `end`, unless another rank's lasts beyond `now`.
    fn claim(&self, seat: u64, now: u64, end: u64) -> bool {
        let is_free = |turn: u64| turn % (1 << SEAT_BITS) == seat || turn >> SEAT_BITS < now;
        let claim = |turn| is_free(turn).then_some(end << SEAT_BITS | seat);
        self.turn.try_update(Relaxed, Relaxed, claim).is_ok()
    }
}

/// Says that this rank shares a time-sliced card with those that name the same token.
pub fn join(token: &'static Token, seat: usize, judges: bool) {
    if config::get().take_turns && !sync::is_threaded() {
        let (seat, judge) = (seat as u64, judges.then(|| Judge::new(now())));
        PLAYER.with(|player| *player = Some(Player { token, seat, judge }));
        SHARES_CARD.store(true, Relaxed);
    }
}

#[inline]
pub fn apply() -> bool {
    SHARES_CARD.load(Relaxed)
}

/// Keeps the turn a little longer, since this rank waits for its own work on the card.
#[inline]
pub fn note_busy() {
    if HAS_TURN.load(Relaxed) {
        keep_briefly();
    }
}

#[cold]
fn keep_briefly() {
    let now = now();
    let keep = |player: &mut Player| player.token.claim(player.seat, now, now + WAITING);
    let kept = PLAYER.with(|player| player.as_mut().is_some_and(keep));
    HAS_TURN.store(kept, Relaxed);
}

/// Before a call that may wait for other ranks. It `counts` if it shows that the program gets on,
/// which one that is polled does not.
pub fn enter(counts: bool) {
    note_busy();
    with_judge(|judge, token| {
        let now = now();
        let was_in_force = judge.takes_turns();
        judge.enter(now, counts);
        if judge.takes_turns() {
            token.in_force_until.store(now + LEASE, Relaxed);
        } else if was_in_force {
            token.in_force_until.store(0, Relaxed);
        }
    });
}

/// After such a call. `spin` polls until there is an answer.
pub fn leave(spin: impl FnOnce(&mut dyn FnMut() -> Option<bool>) -> bool) {
    let player = PLAYER.with(|player| player.as_ref().map(|player| (player.token, player.seat)));
    let has_turn =
        player.is_some_and(|(token, seat)| token.is_in_force(now) && spin(&mut wish(token, seat)));
    HAS_TURN.store(has_turn, Relaxed);
    with_judge(|judge, _| judge.leave(now()));
}

fn with_judge(action: impl FnOnce(&mut Judge, &Token)) {
    PLAYER.with(|player| {
        if let Some(Player {
            token,
            judge: Some(judge),
            ..
        }) = player
        {
            action(judge, token);
        }
    });
}

/// Answers true with the turn, and false if that has not come in time.
fn wish(token: &Token, seat: u64) -> impl FnMut() -> Option<bool> {
    static TOLD: Once = Once::new();
    TOLD.call_once(|| log::info!("trying whether the ranks on this card gain from taking turns"));
    let deadline = now() + LONGEST_WAIT;
    move || {
        let now = now();
        let has_turn = token.claim(seat, now, now + COMPUTING);
        (has_turn || now > deadline).then_some(has_turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_one_ranks_until_it_runs_out() {
        let (turn, in_force_until) = Default::default();
        let token = Token {
            turn,
            in_force_until,
        };
        assert!(token.claim(4095, 100, 200));
        assert!(!token.claim(0, 150, 300));
        assert!(token.claim(4095, 150, 160));
        assert!(token.claim(0, 161, 300));
        assert!(!token.claim(4095, 162, 400));
    }
}
