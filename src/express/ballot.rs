//! How the ranks of a communicator agree whether a collective is express, with no message and,
//! as a rule, no waiting.
//!
//! The first rank to arrive decides, and the others follow whatever memory they hold. That lets a
//! root run ahead and the nonblocking forms be express. Where the route can change the result's
//! bits, timing must not choose it, so a device rank waits until all have wanted express or one has
//! not. Until some rank has had a device buffer, each only notes how far it has come.

use super::board::{BALLOTS, Ballot, Board, LEAD, MOST_VOTERS, Pass};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

const OPENING: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    No,
    /// Express if that needs no waiting.
    IfReady,
    Yes,
    /// Express only if every rank wishes it.
    IfUnanimous,
}

/// One rank's part in a ballot.
pub struct Voter {
    board: &'static Board,
    index: usize,
    ballot: &'static Ballot,
    rank: usize,
    size: usize,
    reached: AtomicU64,
    last_nonblocking: AtomicU64,
}

fn locked<R>(board: &Board, action: impl FnOnce() -> R) -> R {
    let lock = &board.header().ballot_lock.0;
    while lock.swap(1, Acquire) != 0 {
        std::thread::yield_now();
    }
    let result = action();
    lock.store(0, Release);
    result
}

/// A communicator's ballot. Once they have run out no new one is ever made, since a rank that came
/// later could otherwise find room where an earlier one found none.
fn find_ballot(board: &Board, comm: u64) -> Option<usize> {
    let header = board.header();
    let used = (header.ballots_used.load(Relaxed) as usize).min(BALLOTS);
    let owned_by = |comm| {
        header.ballot_owners[..used]
            .iter()
            .position(|owner| owner.load(Relaxed) == comm)
    };
    owned_by(comm).or_else(|| {
        let index = owned_by(0).unwrap_or(used);
        if index == BALLOTS || header.ballots_ran_out.load(Relaxed) != 0 {
            header.ballots_ran_out.store(1, Relaxed);
            return None;
        }
        header.ballot_owners[index].store(comm, Relaxed);
        header
            .ballots_used
            .store(used.max(index + 1) as u32, Relaxed);
        Some(index)
    })
}

impl Voter {
    /// All the communicator's ranks get one, or none does.
    pub fn enrol(board: &'static Board, comm: u64, rank: usize, size: usize) -> Option<Self> {
        let index = (2..=MOST_VOTERS)
            .contains(&size)
            .then(|| locked(board, || find_ballot(board, comm | 1)))??;
        Some(Self {
            board,
            index,
            ballot: board.ballot(index),
            rank,
            size,
            reached: AtomicU64::new(0),
            last_nonblocking: AtomicU64::new(0),
        })
    }

    /// Arrives at the next collective. Gives its number if it is put to the vote.
    #[inline]
    pub fn arrive(&self, wish: Wish) -> Option<u64> {
        let number = self.reached.load(Relaxed) + 1;
        self.reached.store(number, Relaxed);
        if wish != Wish::No {
            self.open();
        }
        // Either a rank that opens the ballot sees this, or this rank sees it open.
        self.ballot.votes[self.rank]
            .0
            .store(number << 1 | u64::from(wish != Wish::No), SeqCst);
        (1..=number).contains(&self.opens_at()).then_some(number)
    }

    #[inline]
    fn opens_at(&self) -> u64 {
        loop {
            match self.ballot.opens_at.0.load(SeqCst) {
                OPENING => std::thread::yield_now(),
                number => return number,
            }
        }
    }

    fn votes(&self) -> impl Iterator<Item = u64> {
        self.ballot.votes[..self.size]
            .iter()
            .map(|vote| vote.0.load(SeqCst))
    }

    /// What any rank has reached by now, it has reached with host memory and given to MPI.
    fn open(&self) {
        let opens_at = &self.ballot.opens_at.0;
        if self.opens_at() == 0
            && opens_at
                .compare_exchange(0, OPENING, SeqCst, SeqCst)
                .is_ok()
        {
            let reached = self.votes().max().unwrap_or(0) >> 1;
            self.ballot.decided.0.store(reached << 1, Relaxed);
            opens_at.store(reached + 1, SeqCst);
        }
        self.opens_at();
    }

    /// Whether that collective is express, or `None` while this rank has to wait.
    pub fn decide(&self, number: u64, wish: Wish) -> Option<bool> {
        let (decided, pass) = (&self.ballot.decided.0, self.pass(number));
        let (before, writing, after) = ((number - 1) << 1, number << 1 | 1, number << 1);
        match decided.load(Acquire) {
            state if state == writing => return None,
            state if state >= after => return Some(pass.number.load(Acquire) == number),
            _ => {}
        }
        let has_room = || pass.unfinished.load(Acquire) == 0;
        let express = match wish {
            Wish::No => false,
            Wish::IfReady => has_room(),
            Wish::Yes => has_room().then_some(true)?,
            Wish::IfUnanimous => {
                (has_room() && self.votes().all(|vote| vote == number << 1 | 1)).then_some(true)?
            }
        };
        decided
            .compare_exchange(
                before,
                if express { writing } else { after },
                AcqRel,
                Acquire,
            )
            .ok()?;
        if express {
            pass.failed.store(0, Relaxed);
            pass.unfinished.store(self.size as u32, Relaxed);
            pass.number.store(number, Release);
            decided.store(after, Release);
        }
        Some(express)
    }

    /// Whether this rank may start an express collective, being at most `lead` ahead of the others. It
    /// never waits for a nonblocking one, which a rank may leave unfinished while it waits for us.
    pub fn may_start(&self, number: u64, blocks: bool, lead: usize) -> bool {
        if !blocks {
            self.last_nonblocking.store(number, Relaxed);
        }
        let earlier = number.saturating_sub(lead as u64);
        let pass = self.pass(earlier);
        earlier <= self.last_nonblocking.load(Relaxed)
            || pass.number.load(Acquire) != earlier
            || pass.unfinished.load(Acquire) == 0
    }

    pub fn pass(&self, number: u64) -> &'static Pass {
        &self.ballot.passes[number as usize % LEAD].0
    }
}

impl Drop for Voter {
    fn drop(&mut self) {
        let ballot = self.ballot;
        if ballot.departures.fetch_add(1, AcqRel) as usize + 1 < self.size {
            return;
        }
        let counters = ballot.votes[..self.size]
            .iter()
            .chain([&ballot.opens_at, &ballot.decided]);
        counters.for_each(|counter| counter.0.store(0, Relaxed));
        ballot
            .passes
            .iter()
            .for_each(|pass| pass.0.number.store(0, Relaxed));
        ballot.departures.store(0, Relaxed);
        locked(self.board, || {
            self.board.header().ballot_owners[self.index].store(0, Relaxed)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANKS: usize = 4;
    const COLLECTIVES: usize = 3000;

    fn outcomes(
        board: &'static Board,
        comm: u64,
        rank: usize,
        wishes: &[[Wish; RANKS]],
    ) -> Vec<bool> {
        let voter = Voter::enrol(board, comm, rank, RANKS).unwrap();
        let outcome = |wishes: &[Wish; RANKS]| {
            let Some(number) = voter.arrive(wishes[rank]) else {
                return false;
            };
            let express = loop {
                match voter.decide(number, wishes[rank]) {
                    Some(express) => break express,
                    None => std::thread::yield_now(),
                }
            };
            if express {
                voter.pass(number).unfinished.fetch_sub(1, AcqRel);
            }
            express
        };
        wishes.iter().map(outcome).collect()
    }

    #[test]
    fn ranks_agree_and_unanimity_does_not_depend_on_timing() {
        let board = &*Box::leak(Box::new(Board::create(1).unwrap()));
        let mut random = fastrand::Rng::with_seed(7);
        for comm in [2, 4, 6] {
            let draw = |number| {
                let wish = [Wish::IfReady, Wish::Yes, Wish::IfUnanimous][random.usize(..3)];
                [(); RANKS].map(|()| {
                    if number < 50 || random.u8(..8) == 0 {
                        Wish::No
                    } else {
                        wish
                    }
                })
            };
            let wishes: Vec<_> = (0..COLLECTIVES).map(draw).collect();
            let all = std::thread::scope(|scope| {
                let wishes = &wishes;
                [0, 1, 2, 3]
                    .map(|rank| scope.spawn(move || outcomes(board, comm, rank, wishes)))
                    .map(|rank| rank.join().unwrap())
            });
            assert!(all.iter().all(|outcomes| *outcomes == all[0]));
            for (wishes, &express) in wishes.iter().zip(&all[0]) {
                if wishes.contains(&Wish::IfUnanimous)
                    || !wishes.contains(&Wish::No) && wishes[0] == Wish::Yes
                {
                    assert_eq!(express, !wishes.contains(&Wish::No));
                }
            }
        }
        assert_eq!(
            board.header().ballots_used.load(Relaxed),
            1,
            "a ballot is used again"
        );
    }

    #[test]
    fn a_rank_that_runs_ahead_waits_only_for_blocking_collectives() {
        let board = &*Box::leak(Box::new(Board::create(1).unwrap()));
        let voter = Voter::enrol(board, 2, 0, 2).unwrap();
        let may_start = |blocks| {
            let number = voter.arrive(Wish::Yes).unwrap();
            assert_eq!(voter.decide(number, Wish::Yes), Some(true));
            voter.may_start(number, blocks, 1)
        };
        assert_eq!([false, true, true].map(may_start), [true, true, false]);
        voter.pass(2).unfinished.store(0, Release);
        assert!(voter.may_start(3, true, 1));
    }

    #[test]
    fn no_ballot_is_made_after_they_have_run_out() {
        let board = &*Box::leak(Box::new(Board::create(1).unwrap()));
        let enrol = |comm: usize, rank| Voter::enrol(board, 2 * comm as u64, rank, 2);
        let mut first: Vec<_> = (0..BALLOTS).map(|comm| enrol(comm, 0).unwrap()).collect();
        assert!(enrol(BALLOTS, 0).is_none());
        drop((first.pop(), enrol(BALLOTS - 1, 1).unwrap()));
        assert!(enrol(BALLOTS, 1).is_none() && enrol(0, 1).is_some());
    }
}
