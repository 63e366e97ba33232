//! How the ranks of a node that carry the library find each other, with no MPI message.
//!
//! Before `MPI_Init` each tries to bind the job's socket, and connects to it if another has. After
//! it, the one that bound hands the board to all who wait. Every seat ends up taken or void before
//! anyone goes on, so all agree on who is there. A latecomer starts a board of its own.

use super::board::Board;
use super::launcher::Launch;
use super::socket::{Connection, Listener};
use crate::report;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// Ranks leave `MPI_Init` at about the same time, so this only ends the wait for one that is stuck.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_micros(100);

enum Role {
    Host(Listener),
    Guest(Connection),
}

pub struct Invitation {
    launch: Launch,
    role: Role,
}

fn or_staged<T>(result: io::Result<T>) -> Option<T> {
    let report = |error: &io::Error| {
        let message = format_args!("cannot share memory with this node's ranks ({error}); staging");
        report::detour("no shared memory", message);
    };
    result.inspect_err(report).ok()
}

impl Invitation {
    /// `None` under an unknown launcher.
    pub fn before_init() -> Option<Self> {
        let launch = Launch::of_this_process()?;
        let name = format!("{}/{:032x}", Board::FORMAT, launch.job);
        let attempt = || match Listener::bind(&name) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                Connection::to(&name).map(Role::Guest)
            }
            bound => bound.map(Role::Host),
        };
        let mut role = attempt();
        // The host may be between bind and listen.
        for _ in 0..1000 {
            if !role
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
            {
                break;
            }
            std::thread::sleep(PAUSE);
            role = attempt();
        }
        or_staged(role).map(|role| Self { launch, role })
    }

    pub(super) fn gather(self, rank: i32, size: i32) -> Option<Board> {
        if !self.launch.gave_rank(rank) {
            return None;
        }
        let deadline = Instant::now() + PATIENCE;
        let board = or_staged(match self.role {
            Role::Host(listener) => host(listener, rank, size, deadline),
            Role::Guest(connection) => attend(connection, rank, size, deadline),
        })?;
        while !board.is_settled() && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
        }
        board.void_empty_seats();
        board.is_sound().then_some(board)
    }
}

fn host(listener: Listener, rank: i32, size: i32, deadline: Instant) -> io::Result<Board> {
    let guests: Vec<_> = listener.waiting().collect();
    drop(listener);
    let seats = guests.len() + 1;
    let board = Board::create(seats)?;
    board.take_seat(rank);
    let invite = |(seat, guest): &(u64, Connection)| {
        guest
            .send([seats as u64, *seat, size as u64, 0], board.file())
            .is_ok()
    };
    let invited: Vec<_> = (1..).zip(guests).filter(invite).collect();
    // A guest closes its end once it is seated or has failed.
    for (_, guest) in invited {
        let _ = guest.await_other_side(deadline);
    }
    board.void_empty_seats();
    Ok(board)
}

fn attend(connection: Connection, rank: i32, size: i32, deadline: Instant) -> io::Result<Board> {
    let ([seats, seat, hosts_size, _], file) = connection.receive(deadline)?;
    if hosts_size != size as u64 {
        return Err(io::Error::other("another job has this one's name"));
    }
    let board = Board::open(file, seats as usize, seat as usize)?;
    board.take_seat(rank);
    Ok(board)
}
