//! Probes of the kinds of memory, and of memory that goes away.

use anyhow::{Result, ensure};
use mpistage::report::size;
use mpistage::route::DeviceKind;

use super::cuda::{DEVICE, Place};
use super::p2p::{ROOM, SIZES};
use super::team::{mpi, pattern};
use super::{Outcome, Team};

pub fn pool(team: &Team) -> Outcome {
    meets_all(team, DeviceKind::Pool)
}

pub fn vmm(team: &Team) -> Outcome {
    meets_all(team, DeviceKind::Vmm)
}

pub fn managed(team: &Team) -> Outcome {
    meets_all(team, DeviceKind::Managed)
}

fn meets_all(team: &Team, kind: DeviceKind) -> Outcome {
    team.in_pair(|pair| {
        let own = pair.gpu.buffer(Place::On(kind), ROOM)?;
        for other in [own.place, Place::Host, DEVICE] {
            pair.transfers(own, pair.gpu.buffer(other, ROOM)?, &SIZES)?;
        }
        Ok(())
    })
}

pub fn allocated_pinned(team: &Team) -> Outcome {
    pinned(team, Place::AllocatedPinned)
}

pub fn registered_pinned(team: &Team) -> Outcome {
    pinned(team, Place::RegisteredPinned)
}

fn pinned(team: &Team, place: Place) -> Outcome {
    let buffer = team.gpu.buffer(place, ROOM)?;
    team.in_pair(|pair| pair.transfers(buffer, buffer, &[292, 48 << 10, 780_864, 4 << 20]))?;
    team.step("MPI_Bcast")?;
    let values = pattern(team.seed(), 1 << 18);
    if team.rank == 0 {
        buffer.write(&values)?;
    }
    mpi!(Bcast(
        buffer.address,
        values.len(),
        team.int(),
        0,
        team.comm
    ))?;
    buffer.expect(&values)
}

/// The driver gives a freed address out again at once.
pub fn reuse(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let kept = pair.gpu.buffer(DEVICE, ROOM)?;
        for (freeing, who) in [(0, "sender"), (1, "receiver")] {
            for bytes in [4 << 10, 64 << 10, 4 << 20] {
                pair.step(format_args!(
                    "{} after the {who} freed its buffer",
                    size(bytes)
                ))?;
                for _ in 0..4 {
                    if pair.rank == freeing {
                        let buffer = pair.gpu.buffer(DEVICE, bytes + 4)?;
                        pair.transfer(0, buffer, bytes / 4)?;
                        buffer.free()?;
                    } else {
                        pair.transfer(0, kept, bytes / 4)?;
                    }
                    pair.barrier()?;
                }
            }
        }
        Ok(())
    })
}

/// Many buffers at once, since an MPI notices a free when it meets the same address again.
pub fn leak(team: &Team) -> Outcome {
    const BUFFERS: usize = 8;
    const BYTES: usize = 64 << 20;
    team.in_pair(|pair| {
        // What the MPI allocates for good at its first large message is no leak.
        let kept = pair.gpu.buffer(DEVICE, ROOM)?;
        pair.transfers(kept, kept, &[4 << 20])?;
        pair.step(format_args!("{BUFFERS} freed buffers of {}", size(BYTES)))?;
        let before = pair.gpu.free_bytes()?;
        pair.barrier()?;
        let buffers = (0..BUFFERS).map(|_| pair.gpu.buffer(DEVICE, BYTES));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        for &buffer in &buffers {
            pair.transfer(0, buffer, 1 << 18)?;
        }
        pair.barrier()?;
        buffers.into_iter().try_for_each(|buffer| buffer.free())?;
        pair.barrier()?;
        pair.transfer(0, kept, 1 << 20)?;
        pair.barrier()?;
        let lost = before.saturating_sub(pair.gpu.free_bytes()?);
        ensure!(lost < BUFFERS * BYTES / 2, "a leak of {}", size(lost));
        Ok(())
    })
}

pub fn reset(team: &Team) -> Outcome {
    let exchange = |what: &str| {
        team.in_pair(|pair| {
            let buffer = pair.gpu.buffer(DEVICE, ROOM)?;
            SIZES.into_iter().try_for_each(|bytes| {
                pair.step(format_args!("{} {what} the reset", size(bytes)))?;
                pair.transfer(0, buffer, bytes / 4)?;
                pair.transfer(1, buffer, bytes / 4)
            })
        })
    };
    exchange("before")?;
    team.step("the reset")?;
    team.gpu.reset()?;
    exchange("after")
}
