//! This rank's GPU, and whether other ranks use it too.
//!
//! The device arena lives on the first GPU that a rank uses. Buffers on others go through the host.

use super::BOARD;
use super::board::Board;
use super::socket::Listener;
use crate::cuda::{Gpu, Memory};
use crate::turns;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub struct Home {
    memory: Memory,
    /// Where other ranks offer their segments.
    pub offers: Option<Listener>,
    cards_seen: AtomicU32,
}

static HOME: OnceCell<Home> = OnceCell::new();

pub fn home() -> Option<&'static Home> {
    HOME.get()
}

pub fn socket_name(board: &Board, seat: usize) -> String {
    format!("{:016x}/{seat}", board.header().nonce.load(Relaxed))
}

pub fn uuid_of(board: &Board, seat: usize) -> [u8; 16] {
    let [low, high] = board
        .seat(seat)
        .card
        .each_ref()
        .map(|half| u128::from(half.load(Acquire)));
    (high << 64 | low).to_le_bytes()
}

impl Home {
    fn settle(board: &Board, gpu: &Gpu) -> Self {
        let (seat, uuid) = (board.seat(board.own), u128::from_le_bytes(gpu.uuid()));
        seat.card[0].store(uuid as u64, Release);
        seat.card[1].store((uuid >> 64) as u64, Release);
        board.header().cards_named.0.fetch_add(1, AcqRel);
        let offers = Listener::bind(&socket_name(board, board.own)).ok();
        seat.takes_segments.store(offers.is_some().into(), Release);
        Self {
            memory: gpu.memory(),
            offers,
            cards_seen: AtomicU32::new(0),
        }
    }

    pub fn holds(&self, memory: Memory) -> bool {
        memory.device() == self.memory.device()
    }

    pub fn gpu(&self) -> crate::cuda::Result<Arc<Gpu>> {
        Gpu::of(self.memory)
    }
}

/// Called for each device buffer: tells the other ranks of our card, and the GPU layer of theirs.
#[inline]
pub fn introduce(memory: Memory) {
    let Some(board) = BOARD.get() else { return };
    let Ok(home) = HOME.get_or_try_init(|| Gpu::of(memory).map(|gpu| Home::settle(board, &gpu)))
    else {
        return;
    };
    let named = board.header().cards_named.0.load(Acquire);
    if home.cards_seen.load(Relaxed) != named
        && let Ok(gpu) = home.gpu()
    {
        home.cards_seen.store(named, Relaxed);
        let mut users = (0..board.seats).filter(|&seat| uuid_of(board, seat) == gpu.uuid());
        gpu.set_users(users.clone().count());
        if let Some(first) = users.next().filter(|_| gpu.time_sliced()) {
            turns::join(&board.seat(first).token.0, board.own, first == board.own);
        }
    }
}

pub fn retire(board: &Board) {
    board.seat(board.own).takes_segments.store(0, Release);
}
