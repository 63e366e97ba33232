//! Going on when MPI answers a device or pinned buffer with an error.
//!
//! A nonblocking send that fails gives no request, so nothing of it can be on its way. A receive
//! that fails may have consumed a message, so it is never repeated: the buffer is tried beforehand,
//! on a communicator where nothing can match.

use super::registration;
use crate::abi::{Envelope, Error, Handle, Message, Mpi, Result};
use crate::config::{self, Mode, Registration};
use crate::cuda::{Kind, Memory};
use crate::{real, report, request, sync};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// MPIs copy smaller host messages through their own buffers, and register nothing.
const GUARDED_FROM: usize = 8 << 10;
/// The receive that drives progress has tag 0.
const REHEARSAL_TAG: i32 = 1;

static DEVICE_REFUSED: AtomicBool = AtomicBool::new(false);

#[inline]
pub(super) fn has_refused_device() -> bool {
    DEVICE_REFUSED.load(Relaxed)
}

/// Whether a refusal of this buffer could be survived. A setting that forces the route leaves no
/// other to take.
#[inline]
pub fn has_other_route(memory: Memory, bytes: usize) -> bool {
    match memory.kind {
        Kind::Host => false,
        Kind::Pinned => bytes >= GUARDED_FROM && config::get().registration == Registration::Auto,
        _ => config::get().mode == Mode::Auto,
    }
}

/// Runs `start`, a real nonblocking send of `bytes` in `memory`. `None` means that MPI refused the
/// memory and no error handler has run: [`is_native`](super::is_native) or
/// [`pinned_is_safe`](super::pinned_is_safe) says no from now on, and the caller tries again.
#[inline]
pub fn offer_send(
    mpi: &Mpi,
    comm: Handle,
    memory: Memory,
    bytes: usize,
    start: impl FnOnce() -> Result<Handle>,
) -> Result<Option<Handle>> {
    if !has_other_route(memory, bytes) {
        return start().map(Some);
    }
    let returning = mpi.handles.errors_return;
    // SAFETY: a handle and a handle output.
    let own = mpi.new_handle(|out| unsafe { real!(Comm_get_errhandler(comm, out)) })?;
    // Another thread's error would miss its handler while ours stands in.
    let stands_in = own != returning && !sync::is_threaded();
    let set = |handler| {
        // SAFETY: two live handles.
        let _ = stands_in.then(|| unsafe { real!(Comm_set_errhandler(comm, handler)) });
    };
    set(returning);
    let result = start();
    set(own);
    // SAFETY: returns the reference taken above.
    let _ = unsafe { mpi.with_handle(own, |own| real!(Errhandler_free(own))) };
    match result {
        Err(error) if (stands_in || own == returning) && is_refusal(mpi, &error) => {
            note(memory, &error);
            Ok(None)
        }
        Err(Error::Raised(code)) if stands_in => {
            // SAFETY: a handle and MPI's own code.
            let _ = unsafe { real!(Comm_call_errhandler(comm, code)) };
            Err(Error::Raised(code))
        }
        result => result.map(Some),
    }
}

/// Whether MPI lets a receive be posted on this buffer of `bytes` in `memory`. It is asked each time
/// the size has doubled. After a no, the routes change as for [`offer_send`].
#[inline]
pub fn takes_receive(mpi: &Mpi, message: Message, memory: Memory, bytes: usize) -> bool {
    static TAKEN: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let taken = &TAKEN[usize::from(memory.on_device())];
    if !has_other_route(memory, bytes) || bytes / 2 < taken.load(Relaxed) {
        return true;
    }
    match rehearse_receive(mpi, message) {
        Err(error) if is_refusal(mpi, &error) => {
            note(memory, &error);
            false
        }
        _ => {
            taken.fetch_max(bytes.max(1), Relaxed);
            true
        }
    }
}

#[cold]
fn rehearse_receive(mpi: &Mpi, message: Message) -> Result<()> {
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    // A program that only uses sessions has none.
    let Some(comm) = request::own_comm() else {
        return Ok(());
    };
    let _turn = ONE_AT_A_TIME.lock();
    let (peer, tag) = (0, REHEARSAL_TAG);
    // SAFETY: handles, integers and outputs.
    unsafe {
        let _ = real!(Comm_set_errhandler(comm, mpi.handles.errors_return));
        let request = mpi.irecv(message, Envelope { peer, tag, comm })?;
        // An empty message ends it on every MPI, and writes nothing.
        let _ = real!(Send(0usize, 0, mpi.handles.byte, peer, tag, comm));
        let _ = mpi.with_handle(request, |it| real!(Wait(it, mpi.numbers.status_ignore)));
    }
    Ok(())
}

/// Other classes are about the arguments, and would come back on any route.
fn is_refusal(mpi: &Mpi, error: &Error) -> bool {
    let numbers = &mpi.numbers;
    // MPI_ERR_INTERN follows MPI_ERR_OTHER in all three ABIs.
    let classes = [numbers.err_other, numbers.err_other + 1, numbers.err_no_mem];
    matches!(error, Error::Raised(_)) && classes.iter().any(|&class| mpi.is_class(error, class))
}

fn note(memory: Memory, error: &Error) {
    let (cause, what) = if memory.on_device() {
        DEVICE_REFUSED.store(true, Relaxed);
        ("MPI refused device memory", "device")
    } else {
        registration::note_refusal();
        ("MPI refused pinned memory", "CUDA-pinned")
    };
    report::fallback(
        cause,
        format_args!(
            "the MPI refused a buffer in {what} memory ({error}); it gets no more of them. Run \
             `mpistage doctor` to record this."
        ),
    );
}
