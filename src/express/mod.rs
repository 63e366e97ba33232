//! The express route: between ranks of one node, MPI carries only an empty notice, and the payload
//! goes through memory that both map.
//!
//! Neither side ever needs the other to be inside the library. The sender takes room for the whole
//! message and enqueues all of its copy before it returns.

mod arena;
mod ballot;
mod board;
mod card;
mod choice;
mod comm;
mod gathering;
pub mod hearing;
mod inbox;
mod launcher;
mod matching;
mod outbox;
mod plan;
mod rounds;
mod send;
mod socket;
mod views;

pub use card::introduce;
pub use choice::HOST_SEND_FROM;
pub use comm::{Comm, forget};
pub use gathering::Invitation;
pub use matching::{Arrival, Watched};
pub use plan::collective;
pub use send::{lands_on_device, note_empty, send};

use crate::abi::Mpi;
use board::Board;
use once_cell::sync::OnceCell;

static BOARD: OnceCell<Board> = OnceCell::new();

/// Meets the other ranks of this node, once `MPI_Init` has returned.
pub fn join(mpi: &Mpi, invitation: Invitation) {
    let (world, own) = (mpi.handles.comm_world, mpi.handles.comm_self);
    let (Ok(rank), Ok(size)) = (mpi.rank(world), mpi.size(world)) else {
        return;
    };
    let Some(board) = invitation.gather(rank, size) else {
        return;
    };
    let board = BOARD.get_or_init(|| board);
    log::debug!(
        "{} ranks of this node carry the library",
        board.members().count()
    );
    comm::register(mpi, board, world, 1);
    comm::register(mpi, board, own, 2);
    hearing::review();
    hearing::announce();
    crate::pool::janitor::employ(outbox::trim);
}

/// Lets go of what other ranks no longer need from this one. What it has sent stays readable.
pub fn leave() {
    if let Some(board) = BOARD.get() {
        card::retire(board);
    }
}
