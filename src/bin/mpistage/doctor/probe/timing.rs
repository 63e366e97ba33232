//! The same calls timed on the MPI alone and through the library.

use std::time::{Duration, Instant};

use anyhow::Result;
use mpistage::report::size;
use mpistage::route::{Class, DeviceKind};

use super::cuda::{Buffer, Place};
use super::one_sided::with_window;
use super::team::mpi;
use super::{Outcome, Team};
use crate::doctor::protocol::{Event, Subject, Timing};

pub const SIZES: [usize; 6] = [8, 4 << 10, 64 << 10, 512 << 10, 4 << 20, 32 << 20];
const ROOM: usize = 64 << 20;
const BATCH: Duration = Duration::from_millis(3);
const BATCHES: usize = 5;
/// Larger sizes are not timed once one call takes this long.
const CRAWL: Duration = Duration::from_millis(30);

struct Bench<'a> {
    team: &'a Team<'a>,
    subject: Subject,
}

pub fn time(team: &Team, subjects: &[Subject]) -> Outcome {
    let host = team.gpu.buffer(Place::Host, ROOM)?;
    for kind in DeviceKind::ALL {
        let subjects = Vec::from_iter(subjects.iter().filter(|subject| subject.memory == kind));
        if subjects.is_empty() {
            continue;
        }
        let buffer = || team.gpu.buffer(Place::On(kind), ROOM);
        let (outgoing, incoming) = (buffer()?, buffer()?);
        for &subject in subjects {
            match subject.class {
                Class::Collective | Class::Reduction => {
                    Bench { team, subject }.collectives(outgoing.address, incoming.address)?
                }
                _ => team.in_pair(|team| Bench { team, subject }.pair(outgoing, incoming, host))?,
            }
        }
    }
    Ok(())
}

impl Bench<'_> {
    fn collectives(&self, from: usize, to: usize) -> Outcome {
        let Team {
            mpi, comm, size, ..
        } = *self.team;
        let (int, sum) = (mpi.handles.int, mpi.handles.sum);
        if self.subject.class == Class::Reduction {
            return self.series("MPI_Allreduce", |bytes| {
                self.measure(1, || mpi!(Allreduce(from, to, bytes / 4, int, sum, comm)))
            });
        }
        self.series("MPI_Bcast", |bytes| {
            self.measure(1, || mpi!(Bcast(from, bytes / 4, int, 0, comm)))
        })?;
        self.series("MPI_Alltoall", |bytes| {
            let count = (bytes / 4).div_ceil(size as usize);
            self.measure(1, || mpi!(Alltoall(from, count, int, to, count, int, comm)))
        })
    }

    fn pair(&self, outgoing: Buffer, incoming: Buffer, host: Buffer) -> Outcome {
        let (pair, from, to) = (self.team, outgoing.address, incoming.address);
        let (comm, int, peer) = (pair.comm, pair.int(), pair.peer());
        let rally = |count: usize, datatype| {
            self.measure(2, || {
                (0..2).try_for_each(|sender| match pair.rank == sender {
                    true => mpi!(Send(from, count, datatype, peer, 0, comm)),
                    false => mpi!(Recv(to, count, datatype, peer, 0, comm, pair.ignored())),
                })
            })
        };
        let put = |exposed| {
            self.series("MPI_Put", |bytes| {
                with_window(pair, exposed, bytes, |window| {
                    mpi!(Win_fence(0, window))?;
                    self.measure(1, || {
                        mpi!(Put(from, bytes / 4, int, peer, 0, bytes / 4, int, window))?;
                        mpi!(Win_fence(0, window))
                    })
                })
            })
        };
        match self.subject.class {
            Class::OneSided => put(host),
            Class::Window => put(incoming),
            class if self.subject.derived => {
                let lengths = [("short blocks", 2), ("long blocks", 512)];
                lengths.into_iter().try_for_each(|(pattern, length)| {
                    self.series(pattern, |bytes| {
                        let length = (bytes / 4).min(length);
                        let datatype = pair.strided(bytes / 4 / length, length)?;
                        let pack = || mpi!(Pack(from, 1, datatype, to, ROOM, &mut 0i32, comm));
                        match class {
                            Class::Pack => self.measure(1, pack),
                            _ => rally(1, datatype),
                        }
                    })
                })
            }
            Class::Pack => self.series("MPI_Pack", |bytes| {
                self.measure(1, || {
                    mpi!(Pack(from, bytes / 4, int, to, ROOM, &mut 0i32, comm))
                })
            }),
            _ => {
                self.series("latency", |bytes| rally(bytes / 4, int))?;
                self.series("stream", |bytes| self.stream(from, to, bytes))
            }
        }
    }

    fn stream(&self, from: usize, to: usize, bytes: usize) -> Result<Duration> {
        let (pair, window) = (self.team, (ROOM / bytes).min(16));
        let start = |index| match pair.rank {
            0 => pair.isend(from + index * bytes, bytes / 4, pair.int()),
            _ => pair.irecv(to + index * bytes, bytes / 4, pair.int()),
        };
        self.measure(window as u32, || {
            pair.wait(&(0..window).map(start).collect::<Result<Vec<_>>>()?)?;
            pair.barrier()
        })
    }

    fn series(&self, pattern: &str, time: impl Fn(usize) -> Result<Duration>) -> Outcome {
        let (team, subject) = (self.team, self.subject);
        for bytes in SIZES {
            team.step(format_args!(
                "{pattern}, {} in {} memory",
                size(bytes),
                subject.memory
            ))?;
            let each = time(bytes)?;
            if team.rank == 0 {
                let timing = Timing {
                    subject,
                    pattern: pattern.into(),
                    bytes: bytes as u64,
                    microseconds: each.as_secs_f64() * 1e6,
                };
                Event::Timed(team.extent, timing).send();
            }
            if each > CRAWL {
                break;
            }
        }
        Ok(())
    }

    /// The time of each of the `messages` in `round`: the median batch of the slowest rank.
    fn measure(&self, messages: u32, round: impl Fn() -> Outcome) -> Result<Duration> {
        let Team { mpi, comm, .. } = *self.team;
        let batch = |rounds: u32| -> Result<Duration> {
            self.team.barrier()?;
            let since = Instant::now();
            (0..rounds).try_for_each(|_| round())?;
            let (mut own, mut slowest) = (since.elapsed().as_secs_f64(), 0f64);
            mpi!(Allreduce(
                &mut own,
                &mut slowest,
                1,
                mpi.handles.double,
                mpi.handles.max,
                comm
            ))?;
            Ok(Duration::from_secs_f64(slowest) / rounds)
        };
        // The first rounds map and pin memory.
        batch(2)?;
        let guess = batch(1)?;
        if guess > CRAWL {
            return Ok(guess.min(batch(1)?) / messages);
        }
        let rounds = (BATCH.div_duration_f64(guess) as u32).clamp(1, 1000);
        let mut times = (0..BATCHES)
            .map(|_| batch(rounds))
            .collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[BATCHES / 2] / messages)
    }
}
