//! The shapes of the MPI benchmark, without MPI.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mpistage::cuda::{Memory, Segment};
use mpistage::layout::Region;
use mpistage::transfer::{self, Element, Op, Operand, Reduction};

use crate::memory::{self, Buffer, random_bytes};
use crate::rank::{Message, Rank, Via, wait_all};

pub const ARENA_BYTES: usize = 256 << 20;
const WINDOW: usize = 32;
const BATCHES: usize = 5;
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SUM: Reduction = Reduction {
    op: Op::Sum,
    element: Element::U32,
};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    PingPong,
    /// The receiver's buffer is only 8-byte aligned.
    Unaligned,
    /// The second rank's buffers are in host memory.
    HostRank,
    /// To the rank's own pinned memory and back, as the staged route does.
    Staged,
    Window,
    Swap,
    /// A swap between kernels: 50 microseconds pass, and the device is synchronised. Less those 50.
    LoneSwap,
    Strided {
        block: usize,
    },
    Combine,
}

const ROWS: &[(&str, Shape, &[usize])] = &[
    (
        "ping-pong",
        Shape::PingPong,
        &[
            8,
            4 * KIB,
            64 * KIB,
            256 * KIB,
            MIB,
            2 * MIB,
            4 * MIB,
            8 * MIB,
            16 * MIB,
            100_000_000,
        ],
    ),
    ("unaligned", Shape::Unaligned, &[64 * KIB, 16 * MIB]),
    (
        "host-rank",
        Shape::HostRank,
        &[292, 64 * KIB, 256 * KIB, MIB, 100_000_000],
    ),
    ("staged", Shape::Staged, &[8, 64 * KIB, 256 * KIB, MIB]),
    (
        "window",
        Shape::Window,
        &[8, 64 * KIB, 256 * KIB, MIB, 8 * MIB],
    ),
    ("swap", Shape::Swap, &[24_000, 780_864, 4 * MIB]),
    ("lone", Shape::LoneSwap, &[24_000, 780_864]),
    ("strided-8", Shape::Strided { block: 8 }, &[512 * KIB]),
    (
        "strided-2k",
        Shape::Strided { block: 2 * KIB },
        &[512 * KIB],
    ),
    (
        "combine",
        Shape::Combine,
        &[8, 64 * KIB, 256 * KIB, MIB, 64 * MIB],
    ),
];

pub fn run(rank: &mut Rank, only: &[String]) -> Result<()> {
    let buffers = |on_device| {
        Ok::<_, anyhow::Error>([
            Buffer::new(ARENA_BYTES, on_device)?,
            Buffer::new(ARENA_BYTES, on_device)?,
        ])
    };
    let (on_host, on_device) = (buffers(false)?, buffers(true)?);
    let payloads = [0, 1].map(|rank| random_bytes(rank, ARENA_BYTES));
    for &(name, shape, sizes) in ROWS {
        let [from, to] = if shape == Shape::HostRank && rank.index == 1 {
            &on_host
        } else {
            &on_device
        };
        let one_user = matches!(shape, Shape::HostRank);
        let users = rank.gpu.users();
        rank.gpu.set_users(if one_user { 1 } else { users });
        for &bytes in sizes {
            for via in [Via::Host, Via::Device] {
                let label = format!("{name} {bytes} {via:?}");
                let possible = via == Via::Host
                    || (rank.has_device_places() && !one_user && shape != Shape::Staged);
                if possible && (only.is_empty() || only.iter().any(|part| label.contains(part))) {
                    let time = Row {
                        rank,
                        shape,
                        bytes,
                        via,
                        from,
                        to,
                        turn: 0,
                    }
                    .measure(&payloads)?;
                    if rank.index == 0 {
                        println!("{label:<30}{:>10.1}", time.as_secs_f64() * 1e6);
                    }
                }
            }
        }
        rank.gpu.set_users(users);
    }
    Ok(())
}

struct Row<'a> {
    rank: &'a mut Rank,
    shape: Shape,
    bytes: usize,
    via: Via,
    from: &'a Buffer,
    to: &'a Buffer,
    turn: usize,
}

impl Row<'_> {
    fn measure(mut self, payloads: &[Vec<u8>; 2]) -> Result<Duration> {
        let messages = match self.shape {
            Shape::Window => WINDOW,
            Shape::PingPong | Shape::Unaligned | Shape::HostRank | Shape::Staged => 2,
            _ => 1,
        };
        let reach = match self.shape {
            Shape::Window => self.bytes * WINDOW,
            Shape::Strided { .. } => self.bytes * 2,
            _ => self.bytes,
        };
        self.from.write(0, &payloads[self.rank.index][..reach])?;
        self.to.write(0, &vec![0; reach])?;
        let budget = if self.via == Via::Host {
            32 * MIB
        } else {
            512 * MIB
        };
        let rounds = (budget / (self.bytes * messages)).clamp(1, 100 / messages);
        let mut batches = Vec::new();
        for _ in 0..=BATCHES {
            self.rank.barrier()?;
            let start = Instant::now();
            (0..rounds).try_for_each(|_| self.round())?;
            batches.push(start.elapsed() / (rounds * messages) as u32);
        }
        self.rank.barrier()?;
        self.verify(payloads, reach)?;
        // The first batch warms up.
        batches[1..].sort();
        Ok(batches[1 + BATCHES / 2] - self.pause())
    }

    fn verify(&self, payloads: &[Vec<u8>; 2], reach: usize) -> Result<()> {
        let own = &payloads[self.rank.index][..reach];
        let mut expected = payloads[self.rank.peer()][..reach].to_vec();
        match self.shape {
            Shape::Staged => expected.copy_from_slice(own),
            Shape::Window if self.rank.index == 0 => expected.fill(0),
            Shape::Strided { block } => expected
                .chunks_mut(block)
                .skip(1)
                .step_by(2)
                .for_each(|gap| gap.fill(0)),
            Shape::Combine => SUM.fold(&mut expected, own),
            _ => {}
        }
        ensure!(
            self.to.read(self.to_offset(), reach)? == expected,
            "wrong data for {} bytes",
            self.bytes
        );
        Ok(())
    }

    fn pause(&self) -> Duration {
        Duration::from_micros(if self.shape == Shape::LoneSwap { 50 } else { 0 })
    }

    fn to_offset(&self) -> usize {
        if self.shape == Shape::Unaligned { 8 } else { 0 }
    }

    fn message(&self, index: usize) -> Message {
        let offset = index * self.bytes.next_multiple_of(Segment::GRAIN);
        Message {
            via: self.via,
            offset,
            bytes: self.bytes,
            sole_reader: true,
        }
    }

    fn regions(&self, index: usize) -> [Region; 2] {
        [(self.from, 0), (self.to, self.to_offset())].map(|(buffer, offset)| match self.shape {
            Shape::Strided { block } => buffer.strided(0, self.bytes, block, 2 * block),
            _ => buffer.region(offset + index * self.bytes, self.bytes),
        })
    }

    fn round(&mut self) -> Result<()> {
        // The other rank may still be reading the last round's slot.
        self.turn = 1 - self.turn;
        let (message, [from, to]) = (self.message(self.turn), self.regions(0));
        match self.shape {
            Shape::PingPong | Shape::Unaligned | Shape::HostRank => {
                for sender in 0..2 {
                    let sends = sender == self.rank.index;
                    if sends {
                        self.rank.send(message, &from)
                    } else {
                        self.rank.receive(message, &to)
                    }?
                    .wait()?;
                }
                Ok(())
            }
            Shape::Staged => {
                let buffer = self.rank.gpu.pinned(self.bytes)?;
                let between = Region::contiguous(buffer.address(), self.bytes, Memory::PINNED);
                transfer::copy(&from, &between)?.wait()?;
                Ok(transfer::copy(&between, &to)?.wait()?)
            }
            Shape::Window => {
                let transfers = (0..WINDOW).map(|index| {
                    let (message, [from, to]) = (self.message(index), self.regions(index));
                    if self.rank.index == 0 {
                        self.rank.send(message, &from)
                    } else {
                        self.rank.receive(message, &to)
                    }
                });
                wait_all(transfers.collect::<Result<Vec<_>>>()?)?;
                self.rank.barrier()
            }
            Shape::Swap | Shape::Strided { .. } => wait_all([
                self.rank.send(message, &from)?,
                self.rank.receive(message, &to)?,
            ]),
            Shape::LoneSwap => {
                let start = Instant::now();
                while start.elapsed() < self.pause() {}
                wait_all([
                    self.rank.send(message, &from)?,
                    self.rank.receive(message, &to)?,
                ])?;
                memory::synchronize()
            }
            Shape::Combine => {
                let own = self.rank.announce(message);
                let put = transfer::put(&from, &own)?;
                let own = if self.via == Via::Host && self.rank.gpu.time_sliced() {
                    Operand::Slot(own, 0)
                } else {
                    Operand::Local(from)
                };
                let operands = [own, Operand::Slot(self.rank.expect(message)?, 0)];
                wait_all([put, transfer::combine(&operands, SUM, &to)?])
            }
        }
    }
}
