//! Probes of point-to-point calls and datatypes.

use std::ffi::c_void;
use std::thread::sleep;
use std::time::Duration;

use mpistage::abi::Handle;
use mpistage::report::size;

use super::cuda::{Buffer, DEVICE, Place};
use super::team::{BLANK, created, mpi, pattern};
use super::{Outcome, Team};
use crate::driver::cu;

/// Room for the largest message of these probes, and a little more.
pub const ROOM: usize = (4 << 20) + 64;
/// One size for each of the usual protocols: eager, in fragments, and by reference.
pub const SIZES: [usize; 3] = [292, 48 << 10, 4 << 20];

/// Forgives a receive that returns early, which has a probe of its own.
pub fn small(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let (buffer, values) = (pair.gpu.buffer(DEVICE, 256)?, pattern(pair.seed(), 64));
        pair.step("256 B")?;
        if pair.rank == 0 {
            buffer.write(&values)?;
            return pair.wait(&[pair.isend(buffer.address, values.len(), pair.int())?]);
        }
        pair.wait(&[pair.irecv(buffer.address, values.len(), pair.int())?])?;
        cu!(cuCtxSynchronize(0))?;
        buffer.expect(&values)
    })
}

/// With host memory on one side too, since that is what a rank that stages looks like.
pub fn sizes(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let device = pair.gpu.buffer(DEVICE, ROOM)?;
        let host = pair.gpu.buffer(Place::Host, ROOM)?;
        let around = |bytes: usize| [bytes - 4, bytes, bytes + 4, bytes + bytes / 2];
        let powers = (3..=20).map(|power| 1 << power);
        let sizes = Vec::from_iter(powers.flat_map(around).chain([4 << 20]));
        pair.transfers(device, device, &sizes)?;
        let fewer = Vec::from_iter((1..=11).map(|power| (1 << (2 * power)) + 4));
        pair.transfers(device.skip(4), host, &fewer)?;

        for bytes in SIZES {
            pair.step(format_args!(
                "{} to a derived type on the host",
                size(bytes)
            ))?;
            let (count, whole) = (bytes / 8, pair.int());
            let (buffer, places, shape) = match pair.rank {
                0 => (device, Vec::from_iter(0..count), (count, whole)),
                _ => (host, every_other(count, 1), (1, pair.strided(count, 1)?)),
            };
            shaped_both_ways(pair, buffer, buffer.address, shape, &places)?;
        }
        Ok(())
    })
}

pub fn large(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let buffer = pair.gpu.buffer(DEVICE, (32 << 20) + 4)?;
        pair.transfers(buffer, buffer, &[1 << 20, 32 << 20])
    })
}

/// Repeats a message between one rank's `device` buffer and the other's host or device buffer.
/// `message` gets those two, the values to send and the number of the round.
fn race(
    team: &Team,
    direction: &str,
    rounds_by_size: [u64; 3],
    message: impl Fn(&Team, Buffer, Buffer, &[i32], u64) -> Outcome,
) -> Outcome {
    team.in_pair(|pair| {
        let device = pair.gpu.buffer(DEVICE, ROOM)?;
        for other in [pair.gpu.buffer(Place::Host, ROOM)?, device] {
            for (bytes, rounds) in SIZES.into_iter().zip(rounds_by_size) {
                pair.step(format_args!(
                    "{} {direction} {} memory",
                    size(bytes),
                    other.place
                ))?;
                for round in 0..rounds {
                    message(pair, device, other, &pattern(pair.seed(), bytes / 4), round)?;
                }
            }
        }
        Ok(())
    })
}

pub fn early_receive(team: &Team) -> Outcome {
    race(
        team,
        "from",
        [50, 10, 3],
        |pair, device, source, values, _| {
            let (count, int) = (values.len(), pair.int());
            if pair.rank == 0 {
                source.write(values)?;
                return pair.wait(&[pair.isend(source.address, count, int)?]);
            }
            mpi!(Recv(
                device.address,
                count,
                int,
                0,
                0,
                pair.comm,
                pair.ignored()
            ))?;
            // The end lands last, and is quick to read.
            device.skip(4 * (count - 1)).expect(&values[count - 1..])?;
            device.expect(values)
        },
    )
}

pub fn early_send(team: &Team) -> Outcome {
    race(
        team,
        "to",
        [20, 10, 3],
        |pair, device, target, values, round| {
            let (count, int) = (values.len(), pair.int());
            if pair.rank == 0 {
                device.write(values)?;
                mpi!(Send(device.address, count, int, 1, 0, pair.comm))?;
                device.skip(4 * (count - 1)).write(&[BLANK])?;
                device.write(&[BLANK])?;
            } else {
                sleep(Duration::from_millis(round % 2 * 2));
                pair.wait(&[pair.irecv(target.address, count, int)?])?;
                cu!(cuCtxSynchronize(0))?;
                target.expect(values)?;
            }
            pair.barrier()
        },
    )
}

pub fn windows(team: &Team) -> Outcome {
    const WINDOW: usize = 64;
    team.in_pair(|pair| {
        let outgoing = pair.gpu.buffer(DEVICE, ROOM)?;
        let incoming = pair.gpu.buffer(DEVICE, ROOM)?;
        for bytes in [4, 256, 4 << 10, 16 << 10, 64 << 10] {
            for _ in 0..2 {
                pair.step(format_args!(
                    "{WINDOW} messages of {} each way",
                    size(bytes)
                ))?;
                let (seed, count) = (pair.seed(), bytes / 4);
                outgoing.write(&pattern(seed + pair.rank as u32, WINDOW * count))?;
                let mut requests = Vec::new();
                for offset in (0..WINDOW).map(|index| index * bytes) {
                    requests.push(pair.irecv(incoming.address + offset, count, pair.int())?);
                }
                for offset in (0..WINDOW).map(|index| index * bytes) {
                    requests.push(pair.isend(outgoing.address + offset, count, pair.int())?);
                }
                pair.wait(&requests)?;
                incoming.expect(&pattern(seed + pair.peer() as u32, WINDOW * count))?;
            }
        }
        Ok(())
    })
}

pub fn modes(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let (comm, int, peer, ignored) = (pair.comm, pair.int(), pair.peer(), pair.ignored());
        let outgoing = pair.gpu.buffer(DEVICE, ROOM)?;
        let incoming = pair.gpu.buffer(DEVICE, ROOM)?;
        let (from, to) = (outgoing.address, incoming.address);
        let attached = pair.gpu.buffer(Place::Host, 3 * ROOM)?.address;
        mpi!(Buffer_attach(attached, 3 * ROOM))?;
        for bytes in SIZES {
            let count = bytes / 4;
            let swap = |what: &str, source: i32, work: &dyn Fn() -> Outcome| {
                pair.step(format_args!("{what}, {}", size(bytes)))?;
                let seed = pair.seed();
                outgoing.write(&pattern(seed + pair.rank as u32, count))?;
                work()?;
                incoming.expect(&pattern(seed + source as u32, count))
            };
            let posted = |send: &dyn Fn() -> Outcome| {
                let request = pair.irecv(to, count, int)?;
                pair.barrier()?;
                send()?;
                pair.wait(&[request])
            };
            let send_and_receive = |other: i32| {
                mpi!(Sendrecv(
                    from, count, int, other, 0, to, count, int, other, 0, comm, ignored
                ))
            };
            swap("MPI_Ssend", peer, &|| {
                posted(&|| mpi!(Ssend(from, count, int, peer, 0, comm)))
            })?;
            swap("MPI_Rsend", peer, &|| {
                posted(&|| mpi!(Rsend(from, count, int, peer, 0, comm)))
            })?;
            swap("MPI_Bsend", peer, &|| {
                posted(&|| mpi!(Bsend(from, count, int, peer, 0, comm)))
            })?;
            swap("MPI_Sendrecv", peer, &|| send_and_receive(peer))?;
            swap("a message to oneself", pair.rank, &|| {
                send_and_receive(pair.rank)
            })?;
            swap("MPI_Sendrecv_replace", peer, &|| {
                mpi!(Sendrecv_replace(
                    from, count, int, peer, 0, peer, 0, comm, ignored
                ))?;
                cu!(cuMemcpyAsync(to, from, bytes, 0))?;
                cu!(cuStreamSynchronize(0))
            })?;
            swap("MPI_Mrecv", peer, &|| {
                let (request, any) = (pair.isend(from, count, int)?, pair.mpi.numbers.any_source);
                let found = created(pair.mpi, |out| mpi!(Mprobe(any, 0, comm, out, ignored)))?;
                mpi!(Mrecv(to, count, int, &mut { found.0 }, ignored))?;
                pair.wait(&[request])
            })?;
            swap("a thread without a context", peer, &|| {
                pair.gpu.without_context(|| send_and_receive(peer))
            })?;
        }
        mpi!(Buffer_detach(&mut 0usize, &mut 0usize))
    })
}

pub fn default_stream(team: &Team) -> Outcome {
    extern "C" fn dawdle(_: *mut c_void) {
        sleep(Duration::from_millis(100));
    }
    team.in_pair(|pair| {
        let buffer = pair.gpu.buffer(DEVICE, ROOM)?;
        let source = pair.gpu.buffer(DEVICE, ROOM)?;
        for bytes in SIZES {
            pair.step(format_args!(
                "{} that the stream has yet to write",
                size(bytes)
            ))?;
            let (values, count) = (pattern(pair.seed(), bytes / 4), bytes / 4);
            // The first message makes the connection, which can outlast the delay.
            pair.transfer(0, buffer, count)?;
            if pair.rank == 0 {
                source.write(&values)?;
                cu!(cuLaunchHostFunc(0, dawdle as *const (), 0))?;
                cu!(cuMemcpyAsync(buffer.address, source.address, bytes, 0))?;
                pair.wait(&[pair.isend(buffer.address, count, pair.int())?])?;
                cu!(cuStreamSynchronize(0))?;
            } else {
                pair.wait(&[pair.irecv(buffer.address, count, pair.int())?])?;
                buffer.expect(&values)?;
            }
        }
        Ok(())
    })
}

/// The places of the ints of [`Team::strided`].
fn every_other(blocks: usize, length: usize) -> Vec<usize> {
    let place = |index| index / length * 2 * length + index % length;
    (0..blocks * length).map(place).collect()
}

/// `values` at `places`, and blanks between.
fn spread(values: &[i32], places: &[usize]) -> Vec<i32> {
    let mut image = vec![BLANK; places.iter().max().map_or(0, |last| last + 2)];
    for (&place, &value) in places.iter().zip(values) {
        image[place] = value;
    }
    image
}

/// A message each way, whose count and type put its ints at `places` in the buffer.
fn shaped_both_ways(
    pair: &Team,
    buffer: Buffer,
    base: usize,
    (count, datatype): (usize, Handle),
    places: &[usize],
) -> Outcome {
    for from in 0..2 {
        let image = spread(&pattern(pair.seed(), places.len()), places);
        if pair.rank == from {
            buffer.write(&image)?;
            pair.wait(&[pair.isend(base, count, datatype)?])?;
        } else {
            buffer.write(&vec![BLANK; image.len()])?;
            pair.wait(&[pair.irecv(base, count, datatype)?])?;
            buffer.expect(&image)?;
        }
    }
    Ok(())
}

/// With few blocks, since an MPI that copies each by itself is slow, not broken.
pub fn datatypes(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let device = pair.gpu.buffer(DEVICE, ROOM)?;
        let host = pair.gpu.buffer(Place::Host, ROOM)?;
        let mut shapes = Vec::new();
        for (blocks, length) in [(64, 2), (32, 8192)] {
            let datatype = pair.strided(blocks, length)?;
            shapes.push(("a vector", datatype, every_other(blocks, length)));
        }
        let scattered = Vec::from_iter((0..100).map(|index| index * 7919 % 100_003));
        let (places, int) = (scattered.as_ptr(), pair.int());
        let datatype =
            pair.datatype(|out| mpi!(Type_create_indexed_block(100, 1, places, int, out)))?;
        let places = scattered
            .iter()
            .map(|&place: &i32| place as usize)
            .collect();
        shapes.push(("scattered entries", datatype, places));

        for (name, datatype, places) in shapes {
            pair.step(format_args!("{name} of {}", size(4 * places.len())))?;
            shaped_both_ways(pair, device, device.address, (1, datatype), &places)?;
            let (count, packed) = (places.len(), Vec::from_iter(0..places.len()));
            for other in [device, host] {
                match pair.rank {
                    0 => shaped_both_ways(pair, device, device.address, (1, datatype), &places)?,
                    _ => shaped_both_ways(pair, other, other.address, (count, int), &packed)?,
                }
            }
        }
        Ok(())
    })
}

pub fn bottom(team: &Team) -> Outcome {
    team.in_pair(|pair| {
        let buffer = pair.gpu.buffer(DEVICE, ROOM)?;
        for length in [16, 1 << 16] {
            pair.step(format_args!("two blocks of {}", size(4 * length)))?;
            let addresses = [buffer.address, buffer.address + 8 * length];
            let (addresses, int) = (addresses.as_ptr(), pair.int());
            let datatype = pair
                .datatype(|out| mpi!(Type_create_hindexed_block(2, length, addresses, int, out)))?;
            shaped_both_ways(pair, buffer, 0, (1, datatype), &every_other(2, length))?;
        }
        Ok(())
    })
}

pub fn pack(team: &Team) -> Outcome {
    let device = || team.gpu.buffer(DEVICE, ROOM);
    let host = || team.gpu.buffer(Place::Host, ROOM);
    for (loose, packed) in [
        (device()?, host()?),
        (device()?, device()?),
        (host()?, device()?),
    ] {
        for (blocks, length) in [(1, 100), (32, 1024)] {
            team.step(format_args!(
                "from {} to {} memory",
                loose.place, packed.place
            ))?;
            let (datatype, comm) = (team.strided(blocks, length)?, team.comm);
            let values = pattern(team.seed(), blocks * length);
            let image = spread(&values, &every_other(blocks, length));
            loose.write(&image)?;
            mpi!(Pack(
                loose.address,
                1,
                datatype,
                packed.address,
                ROOM,
                &mut 0i32,
                comm
            ))?;
            packed.expect(&values)?;
            loose.write(&vec![BLANK; image.len()])?;
            mpi!(Unpack(
                packed.address,
                ROOM,
                &mut 0i32,
                loose.address,
                1,
                datatype,
                comm
            ))?;
            loose.expect(&image)?;
        }
    }
    Ok(())
}
