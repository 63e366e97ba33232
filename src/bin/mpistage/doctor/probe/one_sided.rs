//! Probes of one-sided calls.

use anyhow::Result;
use mpistage::abi::Handle;
use mpistage::report::size;

use super::cuda::{Buffer, Place};
use super::team::{BLANK, created, mpi, pattern};
use super::{Outcome, Team};

const ROOM: usize = 256 << 10;

pub fn origins(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let each = |&kind| in_created_window(pair, Place::On(kind), Place::Host);
        pair.kinds.iter().try_for_each(each)
    })
}

pub fn windows(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        pair.kinds.iter().try_for_each(|&kind| {
            in_created_window(pair, Place::Host, Place::On(kind))?;
            in_created_window(pair, Place::On(kind), Place::On(kind))?;
            strided(pair, Place::On(kind))?;
            in_dynamic_window(pair, Place::On(kind))
        })
    })
}

/// A window's route is chosen before anyone knows the datatypes that will meet it.
fn strided(pair: &Team, place: Place) -> Outcome {
    const BLOCKS: usize = 16;
    const HALF: usize = 2 * BLOCKS * size_of::<i32>();
    let (exposed, datatype) = (pair.gpu.buffer(place, 2 * HALF)?, pair.strided(BLOCKS, 1)?);
    let (peer, result, seed) = (pair.peer(), exposed.skip(HALF), pair.seed());
    pair.step(format_args!("MPI_Get with a vector type in {place} memory"))?;
    exposed.write(&pattern(seed + pair.rank as u32, 2 * BLOCKS))?;
    result.write(&[BLANK; 2 * BLOCKS])?;
    with_window(pair, exposed, 2 * HALF, |window| {
        mpi!(Win_fence(0, window))?;
        mpi!(Get(
            result.address,
            1,
            datatype,
            peer,
            0,
            1,
            datatype,
            window
        ))?;
        mpi!(Win_fence(0, window))
    })?;
    let mut wanted = pattern(seed + peer as u32, 2 * BLOCKS);
    wanted
        .iter_mut()
        .skip(1)
        .step_by(2)
        .for_each(|gap| *gap = BLANK);
    result.expect(&wanted)
}

/// Runs `work` with a window on the buffer.
pub fn with_window<T>(
    pair: &Team,
    buffer: Buffer,
    bytes: usize,
    work: impl FnOnce(Handle) -> Result<T>,
) -> Result<T> {
    let handles = &pair.mpi.handles;
    let window = created(pair.mpi, |out| {
        mpi!(Win_create(
            buffer.address,
            bytes,
            4,
            handles.info_null,
            pair.comm,
            out
        ))
    })?;
    mpi!(Win_set_errhandler(window, handles.errors_return))?;
    let result = work(window)?;
    mpi!(Win_free(&mut { window.0 })).map(|()| result)
}

fn in_created_window(pair: &Team, origin: Place, target: Place) -> Outcome {
    let exposed = pair.gpu.buffer(target, ROOM)?;
    pair.step(format_args!("MPI_Win_create on {target} memory"))?;
    with_window(pair, exposed, ROOM, |window| {
        accesses(pair, origin, exposed, window, 0)
    })
}

fn in_dynamic_window(pair: &Team, place: Place) -> Outcome {
    let (handles, exposed) = (&pair.mpi.handles, pair.gpu.buffer(place, ROOM)?);
    pair.step(format_args!("MPI_Win_attach of {place} memory"))?;
    let create = |out| mpi!(Win_create_dynamic(handles.info_null, pair.comm, out));
    // Some transports have no dynamic windows, and then no job can attach anything.
    let Ok(window) = created(pair.mpi, create) else {
        return Ok(());
    };
    mpi!(Win_set_errhandler(window, handles.errors_return))?;
    mpi!(Win_attach(window, exposed.address, ROOM))?;
    let (mut own, mut start) = (0usize, 0usize);
    mpi!(Get_address(exposed.address, &mut own))?;
    let request = pair.irecv(&raw mut start as usize, size_of::<usize>(), handles.byte)?;
    pair.wait(&[
        request,
        pair.isend(&raw const own as usize, size_of::<usize>(), handles.byte)?,
    ])?;
    accesses(pair, place, exposed, window, start)?;
    pair.barrier()?;
    mpi!(Win_detach(window, exposed.address))?;
    mpi!(Win_free(&mut { window.0 }))
}

/// Every operation on a window that holds `exposed`. `start` is the displacement of the peer's.
fn accesses(pair: &Team, origin: Place, exposed: Buffer, window: Handle, start: usize) -> Outcome {
    let (peer, int, sum, target) = (pair.peer(), pair.int(), pair.mpi.handles.sum, exposed.place);
    let outgoing = pair.gpu.buffer(origin, ROOM)?;
    let incoming = pair.gpu.buffer(origin, ROOM)?;
    let compared = pair.gpu.buffer(origin, size_of::<i32>())?;
    let (from, to) = (outgoing.address, incoming.address);
    for (count, locks) in [(1, false), (ROOM / 4, false), (1, true), (ROOM / 4, true)] {
        let epoch = |name: &str, access: &dyn Fn() -> Outcome| {
            let size = size(4 * count);
            pair.step(format_args!(
                "{name}, {size} from {origin} to {target} memory"
            ))?;
            if locks {
                mpi!(Win_lock(pair.mpi.numbers.lock_exclusive, peer, 0, window))?;
                access()?;
                mpi!(Win_unlock(peer, window))?;
                return pair.barrier();
            }
            mpi!(Win_fence(0, window))?;
            access()?;
            mpi!(Win_fence(0, window))
        };
        let seed = pair.seed();
        let times = |rank: i32, factor: i32| {
            let values = pattern(seed + rank as u32, count);
            Vec::from_iter(values.into_iter().map(|value| factor * value))
        };
        outgoing.write(&times(pair.rank, 1))?;
        epoch("MPI_Put", &|| {
            mpi!(Put(from, count, int, peer, start, count, int, window))
        })?;
        exposed.expect(&times(peer, 1))?;
        epoch("MPI_Get", &|| {
            mpi!(Get(to, count, int, peer, start, count, int, window))
        })?;
        incoming.expect(&times(pair.rank, 1))?;
        epoch("MPI_Accumulate", &|| {
            mpi!(Accumulate(
                from, count, int, peer, start, count, int, sum, window
            ))
        })?;
        exposed.expect(&times(peer, 2))?;
        epoch("MPI_Get_accumulate", &|| {
            mpi!(Get_accumulate(
                from, count, int, to, count, int, peer, start, count, int, sum, window
            ))
        })?;
        incoming.expect(&times(pair.rank, 2))?;
        epoch("MPI_Fetch_and_op", &|| {
            mpi!(Fetch_and_op(from, to, int, peer, start, sum, window))
        })?;
        incoming.expect(&times(pair.rank, 3)[..1])?;
        exposed.expect(&times(peer, 4)[..1])?;
        compared.write(&times(pair.rank, 4)[..1])?;
        epoch("MPI_Compare_and_swap", &|| {
            mpi!(Compare_and_swap(
                from,
                compared.address,
                to,
                int,
                peer,
                start,
                window
            ))
        })?;
        incoming.expect(&times(pair.rank, 4)[..1])?;
        exposed.expect(&times(peer, 1)[..1])?;
        if locks {
            let complete =
                |call: &dyn Fn(*mut usize) -> Outcome| pair.wait(&[created(pair.mpi, call)?]);
            epoch("MPI_Rput", &|| {
                complete(&|out| mpi!(Rput(from, count, int, peer, start, count, int, window, out)))
            })?;
            exposed.expect(&times(peer, 1))?;
            epoch("MPI_Rget", &|| {
                complete(&|out| mpi!(Rget(to, count, int, peer, start, count, int, window, out)))?;
                incoming.expect(&times(pair.rank, 1))
            })?;
        }
    }
    Ok(())
}
