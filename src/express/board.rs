//! The memory that all of a job's ranks on a node share: one sparse, nameless file.
//!
//! It starts with the records below, and the host arenas follow. Every field is atomic and valid
//! when zero, and each index that is read from it is checked before use.

use crate::pool::Mapping;
use crate::transfer::Progress;
use crate::turns::Token;
use rustix::fs::{self, FallocateFlags, MemfdFlags};
use rustix::process::{Resource, getrlimit};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

/// The largest page size of any target. Areas start at multiples of it, so each can be pinned.
pub const PAGE: usize = 64 << 10;
const MOST_SEATS: usize = 4096;
pub const ENVELOPES: usize = 8192;
/// A rank's first envelopes, whose progress flags the GPU may write.
pub const PINNED_ENVELOPES: usize = 1024;
pub const SEGMENTS: usize = 32;
const TAG_BUCKETS: usize = 16;
pub const BALLOTS: usize = 4096;
/// The most ranks in a communicator whose collectives can be express.
pub const MOST_VOTERS: usize = 64;
/// How many of a communicator's express collectives may be unfinished on some rank.
pub const LEAD: usize = 16;

const EMPTY: i32 = 0;
const VOID: i32 = -1;

/// Keeps a field that one side writes often off the cache line of its neighbours.
#[repr(C, align(64))]
pub struct Line<T>(pub T);

#[repr(C)]
pub struct Header {
    /// Names the sockets of this board's ranks.
    pub nonce: AtomicU64,
    /// Where the next piece of a host arena starts. Offsets are never used twice.
    end: AtomicU64,
    /// Rises when a rank names its card.
    pub cards_named: Line<AtomicU32>,
    pub ballot_lock: Line<AtomicU32>,
    /// Set for good once every ballot has been in use at once.
    pub ballots_ran_out: AtomicU32,
    pub ballots_used: AtomicU32,
    /// The communicator of each ballot, or 0.
    pub ballot_owners: [AtomicU64; BALLOTS],
}

#[repr(C)]
pub struct Seat {
    /// The world rank plus one, `EMPTY` or `VOID`.
    occupant: AtomicI32,
    /// Whether it can be sent notices.
    pub listens: AtomicU32,
    pub takes_segments: AtomicU32,
    pub expects_device: AtomicU32,
    /// Rises when a segment is offered to this rank.
    pub offers: AtomicU32,
    /// The UUID of its GPU.
    pub card: [AtomicU64; 2],
    /// Envelopes for this rank, and its own that have been read.
    pub inbox: Line<Stack>,
    pub returns: Line<Stack>,
    /// For its card, if no lower seat has the same.
    pub token: Line<Token>,
    /// The ids of its device segments.
    pub segments: [AtomicU32; SEGMENTS],
}

/// What one rank's messages to another need.
#[repr(C)]
pub struct Pair {
    /// Real empty messages, by a hash of their tag.
    empties_sent: Line<[AtomicU32; TAG_BUCKETS]>,
    empties_seen: Line<[AtomicU32; TAG_BUCKETS]>,
    /// The ids of the sender's segments that the receiver has mapped.
    pub mapped: [AtomicU32; SEGMENTS],
}

/// Tells one reader of a payload.
#[repr(C, align(64))]
pub struct Envelope {
    next: AtomicU32,
    pub flags: AtomicU32,
    pub source: AtomicI32,
    pub tag: AtomicI32,
    pub channel: AtomicU64,
    pub bytes: AtomicU64,
    /// A host chunk's place in the file, or a segment's id.
    pub store: AtomicU64,
    pub offset: AtomicU64,
    pub stamp: AtomicU64,
    /// A host chunk's length in units of `PAGE`.
    pub store_pages: AtomicU32,
    /// The envelope whose `progress` all readers of this payload follow.
    pub lead: AtomicU32,
    pub progress: Progress,
}

/// Where a communicator's ranks decide which of its collectives, by number, are express.
#[repr(C)]
pub struct Ballot {
    /// The first that is put to the vote, or 0 while no rank has had a device buffer.
    pub opens_at: Line<AtomicU64>,
    /// Twice the last that is decided, plus one while its `Pass` is being written.
    pub decided: Line<AtomicU64>,
    pub passes: [Line<Pass>; LEAD],
    pub departures: AtomicU32,
    /// By rank: twice the last that it has reached, plus one if it wants that express.
    pub votes: [Line<AtomicU64>; MOST_VOTERS],
}

/// An express collective.
#[repr(C)]
pub struct Pass {
    pub number: AtomicU64,
    pub unfinished: AtomicU32,
    /// Set by a rank that cannot give its part, so that the others do not wait for it.
    pub failed: AtomicU32,
}

/// Envelopes by number, which any rank pushes and the owner takes all at once.
pub struct Stack(AtomicU32);

impl Pair {
    fn bucket(tag: i32) -> usize {
        ((tag as u32).wrapping_mul(0x9e37_79b9) >> 16) as usize % TAG_BUCKETS
    }

    pub fn count_empty_sent(&self, tag: i32) {
        self.empties_sent.0[Self::bucket(tag)].fetch_add(1, AcqRel);
    }

    pub fn count_empty_seen(&self, tag: i32) {
        self.empties_seen.0[Self::bucket(tag)].fetch_add(1, AcqRel);
    }

    /// Whether a notice with this tag cannot overtake a real empty message.
    pub fn no_empty_in_flight(&self, tag: i32) -> bool {
        // In this order, another thread's empty message cannot make the two look equal.
        let seen = self.empties_seen.0[Self::bucket(tag)].load(Acquire);
        seen == self.empties_sent.0[Self::bucket(tag)].load(Acquire)
    }
}

/// Where each area starts.
struct Areas {
    seats: usize,
    pairs: usize,
    envelopes: usize,
    ballots: usize,
    end: usize,
}

impl Areas {
    fn of(count: usize) -> Self {
        let after = |start: usize, bytes: usize| start + bytes.next_multiple_of(PAGE);
        let seats = after(0, size_of::<Header>());
        let pairs = after(seats, count * size_of::<Seat>());
        let envelopes = after(pairs, count * count * size_of::<Pair>());
        let ballots = after(envelopes, count * ENVELOPES * size_of::<Envelope>());
        let end = after(ballots, BALLOTS * size_of::<Ballot>());
        Self {
            seats,
            pairs,
            envelopes,
            ballots,
            end,
        }
    }
}

pub struct Board {
    file: OwnedFd,
    mapping: Mapping,
    areas: Areas,
    pub seats: usize,
    /// This rank's seat.
    pub own: usize,
}

/// Growing a file past this limit raises a signal.
fn check_file_limit(bytes: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if bytes > limit => Err(io::Error::other("ulimit -f is too low")),
        _ => Ok(()),
    }
}

impl Board {
    /// Only ranks that lay the board out alike may meet.
    pub const FORMAT: &str = concat!(env!("CARGO_PKG_VERSION"), "-2");

    pub fn create(seats: usize) -> io::Result<Self> {
        let bytes = Areas::of(seats.min(MOST_SEATS)).end as u64;
        check_file_limit(bytes)?;
        let file = fs::memfd_create("mpistage", MemfdFlags::CLOEXEC)?;
        fs::ftruncate(&file, bytes)?;
        let board = Self::open(file, seats, 0)?;
        let mut nonce = [0; 8];
        rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
        board
            .header()
            .nonce
            .store(u64::from_ne_bytes(nonce), Relaxed);
        board.header().end.store(bytes, Release);
        Ok(board)
    }

    pub fn open(file: OwnedFd, seats: usize, own: usize) -> io::Result<Self> {
        let areas = Areas::of(seats.min(MOST_SEATS));
        if seats > MOST_SEATS || own >= seats || (fs::fstat(&file)?.st_size as usize) < areas.end {
            return Err(io::Error::other("the shared file has the wrong size"));
        }
        let mapping = Mapping::shared(file.as_fd(), 0, areas.end)?;
        Ok(Self {
            file,
            mapping,
            areas,
            seats,
            own,
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    #[inline]
    fn record<T>(&self, area: usize, index: usize, count: usize) -> &T {
        assert!(index < count);
        // SAFETY: inside the area, which is aligned; the records are atomics that any bits fit.
        unsafe { &*((self.mapping.address() + area) as *const T).add(index) }
    }

    #[inline]
    pub fn header(&self) -> &Header {
        self.record(0, 0, 1)
    }

    #[inline]
    pub fn seat(&self, seat: usize) -> &Seat {
        self.record(self.areas.seats, seat, self.seats)
    }

    #[inline]
    pub fn pair(&self, sender: usize, receiver: usize) -> &Pair {
        self.record(
            self.areas.pairs,
            receiver * self.seats + sender,
            self.seats * self.seats,
        )
    }

    /// Seat `s` owns the numbers from `s * ENVELOPES` on.
    #[inline]
    pub fn envelope(&self, number: usize) -> &Envelope {
        self.record(self.areas.envelopes, number, self.seats * ENVELOPES)
    }

    pub fn ballot(&self, index: usize) -> &Ballot {
        self.record(self.areas.ballots, index, BALLOTS)
    }

    pub fn pinnable_envelopes(&self, seat: usize) -> Range<usize> {
        let start = std::ptr::from_ref(self.envelope(seat * ENVELOPES)) as usize;
        start..start + PINNED_ENVELOPES * size_of::<Envelope>()
    }

    pub fn push(&self, stack: &Stack, number: usize) {
        let link = |top| {
            self.envelope(number).next.store(top, Relaxed);
            Some(number as u32 + 1)
        };
        let _ = stack.0.try_update(Release, Relaxed, link);
    }

    /// Empties the stack, the last pushed first.
    #[inline]
    pub fn drain(&self, stack: &Stack) -> impl Iterator<Item = usize> {
        let mut top = if stack.0.load(Acquire) == 0 {
            0
        } else {
            stack.0.swap(0, Acquire)
        };
        let pop = move || {
            let number = (top as usize).checked_sub(1)?;
            top = self.envelope(number).next.load(Relaxed);
            Some(number)
        };
        std::iter::from_fn(pop).take(self.seats * ENVELOPES)
    }

    pub fn take_seat(&self, rank: i32) {
        let _ = self
            .seat(self.own)
            .occupant
            .compare_exchange(EMPTY, rank + 1, AcqRel, Acquire);
    }

    pub fn is_settled(&self) -> bool {
        (0..self.seats).all(|seat| self.seat(seat).occupant.load(Acquire) != EMPTY)
    }

    pub fn void_empty_seats(&self) {
        for seat in 0..self.seats {
            let _ = self
                .seat(seat)
                .occupant
                .compare_exchange(EMPTY, VOID, AcqRel, Acquire);
        }
    }

    /// The seats that are taken, each with its world rank.
    pub fn members(&self) -> impl Iterator<Item = (usize, i32)> {
        let occupants =
            (0..self.seats).map(|seat| (seat, self.seat(seat).occupant.load(Acquire) - 1));
        occupants.filter(|&(_, rank)| rank >= 0)
    }

    /// Whether this rank is seated, and no rank twice, as it would be if two jobs had one name.
    pub fn is_sound(&self) -> bool {
        let mut ranks = std::collections::HashSet::new();
        self.members().all(|(_, rank)| ranks.insert(rank))
            && self.members().any(|(seat, _)| seat == self.own)
    }

    /// Adds memory to the file, and gives its offset. `bytes` is a multiple of `PAGE`.
    pub fn extend(&self, bytes: usize) -> io::Result<u64> {
        let offset = self.header().end.fetch_add(bytes as u64, AcqRel);
        check_file_limit(offset + bytes as u64)?;
        let allocate = || fs::fallocate(&self.file, FallocateFlags::empty(), offset, bytes as u64);
        rustix::io::retry_on_intr(allocate)?;
        Ok(offset)
    }

    pub fn release(&self, offset: u64, bytes: usize) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fs::fallocate(&self.file, hole, offset, bytes as u64);
    }

    /// Maps a piece that some rank has added.
    pub fn map(&self, offset: u64, bytes: usize) -> io::Result<Mapping> {
        let size = fs::fstat(&self.file)?.st_size as u64;
        if offset < self.areas.end as u64 || offset.saturating_add(bytes as u64) > size {
            return Err(io::Error::other("the piece lies outside the arenas"));
        }
        Mapping::shared(self.file(), offset, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_views() -> (Board, Board) {
        let host = Board::create(3).unwrap();
        let guest = Board::open(host.file().try_clone_to_owned().unwrap(), 3, 1).unwrap();
        (host, guest)
    }

    #[test]
    fn a_seat_that_was_voided_cannot_be_taken() {
        let (host, guest) = two_views();
        host.take_seat(4);
        host.void_empty_seats();
        guest.take_seat(5);
        assert_eq!(guest.members().collect::<Vec<_>>(), [(0, 4)]);
        assert!(host.is_sound() && !guest.is_sound());
    }

    #[test]
    fn one_rank_in_two_seats_spoils_the_board() {
        let (host, guest) = two_views();
        host.take_seat(0);
        guest.take_seat(0);
        assert!(!host.is_sound() && !guest.is_sound());
    }

    #[test]
    fn concurrent_pushes_lose_nothing_and_keep_each_senders_order() {
        let (host, guest) = two_views();
        let mut taken = Vec::new();
        std::thread::scope(|scope| {
            for seat in 0..2 {
                let numbers = seat * ENVELOPES..(seat + 1) * ENVELOPES;
                scope.spawn(|| {
                    numbers.for_each(|number| guest.push(&guest.seat(0).inbox.0, number))
                });
            }
            while taken.len() < 2 * ENVELOPES {
                let batch: Vec<_> = host.drain(&host.seat(0).inbox.0).collect();
                taken.extend(batch.into_iter().rev());
            }
        });
        taken.sort_by_key(|number| number / ENVELOPES);
        assert!(taken.into_iter().eq(0..2 * ENVELOPES));
    }

    #[test]
    fn only_pieces_that_were_added_can_be_mapped() {
        let (host, guest) = two_views();
        let offset = host.extend(PAGE).unwrap();
        assert!(guest.map(offset, PAGE).is_ok());
        assert!(guest.map(offset, 2 * PAGE).is_err() && guest.map(0, PAGE).is_err());
        assert!(Board::open(host.file().try_clone_to_owned().unwrap(), 64, 1).is_err());
    }
}
