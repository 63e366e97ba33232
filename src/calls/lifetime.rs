//! Starting and ending MPI (MPI 4.1, chapter 11). A program that only uses sessions gets no express
//! route; all else is set up on first use.

use crate::abi::{Call, Mpi, Result};
use crate::config::{self, Mode};
use crate::express::{self, Invitation};
use crate::pool::janitor;
use crate::{cuda, layout, report, request, sync, transfer};
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};

/// The open sessions, and the world model as one more.
static USERS: AtomicUsize = AtomicUsize::new(0);

pub fn init(call: Call) -> Result<()> {
    static CALLED: AtomicUsize = AtomicUsize::new(0);
    // Some MPIs' MPI_Init calls MPI_Init_thread.
    if CALLED.fetch_add(1, AcqRel) > 0 {
        return call.forward();
    }
    let mpi = call.mpi;
    let invitation = (config::get().mode == Mode::Auto)
        .then(Invitation::before_init)
        .flatten();
    call.forward()?;
    if USERS.fetch_add(1, AcqRel) == 0 {
        sync::set_threaded(mpi.is_threaded());
    }
    report::set_rank(mpi.rank(mpi.handles.comm_world)?);
    report::set_world_size(mpi.size(mpi.handles.comm_world)?);
    request::start_driving(mpi);
    if let Some(invitation) = invitation {
        express::join(mpi, invitation);
    }
    Ok(())
}

pub fn open_session(call: Call) -> Result<()> {
    // Each session has a thread level of its own.
    sync::set_threaded(true);
    call.forward()?;
    USERS.fetch_add(1, AcqRel);
    Ok(())
}

pub fn close_session(call: Call) -> Result<()> {
    end(call, || {})
}

pub fn finalize(call: Call) -> Result<()> {
    end(call, || {
        express::leave();
        janitor::dismiss();
    })
}

fn end(call: Call, after: impl FnOnce()) -> Result<()> {
    let is_last = USERS.load(Acquire) == 1;
    if is_last {
        give_back(call.mpi);
    }
    call.forward()?;
    let _ = USERS.try_update(AcqRel, Acquire, |users| users.checked_sub(1));
    after();
    // Not sooner, since the callbacks on MPI_COMM_SELF may still communicate.
    if is_last {
        transfer::forget_tables();
        cuda::shutdown();
        report::finish();
    }
    Ok(())
}

fn give_back(mpi: &'static Mpi) {
    request::wind_up(mpi);
    layout::forget_all(mpi);
}
