//! Random transfers, compared byte for byte, gaps and guards included. Both ranks draw the same numbers.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use mpistage::cuda::Segment;
use mpistage::layout::Region;
use mpistage::transfer::{self, Element, Op, Operand, Reduction};

use crate::memory::{Buffer, random_bytes};
use crate::rank::{Message, Rank, Via, wait_all};

/// Messages that each rank has in flight in one case.
const AT_ONCE: usize = 3;
const GUARD: usize = 64;
const MOST_OPERANDS: usize = 11;

fn slot_bytes(largest: usize) -> usize {
    largest.next_multiple_of(Segment::GRAIN)
}

pub fn arena_bytes(largest: usize) -> usize {
    AT_ONCE * slot_bytes(largest)
}

pub fn run(rank: &mut Rank, cases: usize, largest: usize, seed: u64) -> Result<()> {
    let room = 6 * largest + 4096;
    let bytes = room * MOST_OPERANDS.max(2 * AT_ONCE);
    let buffers = [Buffer::new(bytes, false)?, Buffer::new(bytes, true)?];
    let mut checks = Checks {
        rank,
        rng: Rng::with_seed(seed),
        largest,
        room: room.next_multiple_of(256) - 256,
        buffers,
    };
    for case in 0..cases {
        checks.swap().with_context(|| format!("swap {case}"))?;
        checks.copy().with_context(|| format!("copy {case}"))?;
    }
    let reductions = Op::ALL.into_iter().flat_map(|op| {
        Element::ALL
            .into_iter()
            .filter_map(move |element| Reduction::new(op, element))
    });
    for how in reductions {
        for _ in 0..cases.div_ceil(100) {
            checks.combine(how).with_context(|| format!("{how:?}"))?;
        }
    }
    checks.flood()?;
    if checks.rank.index == 0 {
        println!("all transfers are right");
    }
    Ok(())
}

struct Checks<'a> {
    rank: &'a mut Rank,
    rng: Rng,
    largest: usize,
    /// Each buffer is divided into rooms of this size, one for each region of a case.
    room: usize,
    buffers: [Buffer; 2],
}

/// A region, and what the memory in and around it should hold.
struct Watched {
    region: Region,
    buffer: Buffer,
    start: usize,
    expected: Vec<u8>,
}

impl Watched {
    fn should_hold(&mut self, mut packed: &[u8]) {
        let base = self.buffer.region(self.start, 0).address;
        self.region.walk(0..packed.len(), |address, bytes| {
            let run = packed
                .split_off(..bytes)
                .expect("the walk ends with the bytes");
            self.expected[address - base..][..bytes].copy_from_slice(run);
        });
    }

    fn holding(mut self, packed: &[u8]) -> Result<Watched> {
        self.should_hold(packed);
        self.buffer.write(self.start, &self.expected)?;
        Ok(self)
    }

    fn verify(&self) -> Result<()> {
        let held = self.buffer.read(self.start, self.expected.len())?;
        let wrong = || held.iter().zip(&self.expected).position(|(a, b)| a != b);
        ensure!(
            held == self.expected,
            "byte {:?} is wrong around {:?}",
            wrong(),
            self.region
        );
        Ok(())
    }
}

impl Checks<'_> {
    fn size(&mut self) -> usize {
        let scale = self.largest
            >> self
                .rng
                .u32(..self.largest.ilog2())
                .min(self.rng.u32(..self.largest.ilog2()));
        self.rng.usize(..=scale) & !self.misalignment()
    }

    /// A mask of the low bits that are to be clear.
    fn misalignment(&mut self) -> usize {
        [0, 1, 3, 7, 15, 15, 15, 15][self.rng.usize(..8)]
    }

    fn message(&mut self, index: usize, bytes: usize) -> Message {
        let device = if self.rank.has_device_places() {
            Via::Device
        } else {
            Via::Host
        };
        let via =
            [Via::Pageable, Via::Host, Via::Host, device, device, device][self.rng.usize(..6)];
        Message {
            via,
            offset: index * slot_bytes(self.largest),
            bytes,
            sole_reader: self.rng.bool(),
        }
    }

    fn watched(
        &mut self,
        room: usize,
        bytes: usize,
        alignment: usize,
        may_stride: bool,
    ) -> Result<Watched> {
        let buffer = self.buffers[usize::from(self.rng.usize(..8) > 0)].clone();
        let (start, mask) = (room * self.room, self.misalignment() | (alignment - 1));
        let offset = start + GUARD + (self.rng.usize(..GUARD) & !mask);
        let region = if may_stride && self.rng.usize(..4) == 0 {
            let most = 1 << self.rng.u32(..8);
            let block = (self.rng.usize(..most) | mask) + 1;
            buffer.strided(offset, bytes, block, block * self.rng.usize(2..=4))
        } else {
            buffer.region(offset, bytes)
        };
        let reach = if bytes == 0 { 0 } else { region.span().len() };
        let expected = random_bytes(self.rng.u64(..), offset - start + reach + GUARD);
        Watched {
            region,
            buffer,
            start,
            expected,
        }
        .holding(&[])
    }

    /// What the two ranks send.
    fn payloads(&mut self, bytes: usize) -> [Vec<u8>; 2] {
        [(); 2].map(|()| random_bytes(self.rng.u64(..), bytes))
    }

    fn swap(&mut self) -> Result<()> {
        let mut swaps = Vec::new();
        for index in 0..self.rng.usize(1..=AT_ONCE) {
            let bytes = self.size();
            let (message, payloads) = (self.message(index, bytes), self.payloads(bytes));
            let in_part = self.rng.usize(..4) == 0;
            let skip = if in_part {
                self.rng.usize(..=bytes) & !self.misalignment()
            } else {
                0
            };
            let end = if in_part {
                self.rng.usize(skip..=bytes)
            } else {
                bytes
            };
            let from = self
                .watched(2 * index, bytes, 1, true)?
                .holding(&payloads[self.rank.index])?;
            let mut to = self.watched(2 * index + 1, end - skip, 1, true)?;
            to.should_hold(&payloads[self.rank.peer()][skip..end]);
            swaps.push((message, skip, from, to));
        }
        let takes_first = self.rng.usize(..4) == self.rank.index;
        self.rank.barrier()?;
        let mut transfers = Vec::new();
        for (message, skip, from, to) in &swaps {
            let own = self.rank.announce(*message);
            transfers.push(transfer::take(
                &self.rank.expect(*message)?,
                *skip,
                &to.region,
            )?);
            if takes_first {
                std::thread::yield_now();
                transfers
                    .iter_mut()
                    .try_for_each(|transfer| transfer.poll().map(drop))?;
            }
            transfers.push(transfer::put(&from.region, &own)?);
        }
        wait_all(transfers)?;
        swaps.iter().try_for_each(|(message, skip, from, to)| {
            from.verify()
                .and_then(|()| to.verify())
                .with_context(|| format!("{message:?} from byte {skip} of {:?}", from.region))
        })
    }

    fn copy(&mut self) -> Result<()> {
        let bytes = self.size();
        let payload = random_bytes(self.rng.u64(..), bytes);
        let from = self.watched(0, bytes, 1, true)?.holding(&payload)?;
        let mut to = self.watched(1, bytes, 1, true)?;
        to.should_hold(&payload);
        transfer::copy(&from.region, &to.region)?.wait()?;
        to.verify()
            .with_context(|| format!("from {:?}", from.region))
    }

    /// Random bits hold NaNs, infinities and subnormals; zeros are added for the logical operations.
    fn operand(&mut self, bytes: usize, width: usize) -> Vec<u8> {
        let mut values = random_bytes(self.rng.u64(..), bytes);
        values
            .chunks_mut(width)
            .filter(|_| self.rng.usize(..8) == 0)
            .for_each(|value| value.fill(0));
        values
    }

    /// The other rank's slot and local operands, the first of which this rank sends meanwhile.
    fn combine(&mut self, how: Reduction) -> Result<()> {
        let width = how.element.bytes();
        let bytes = self.size() / 4 / width * width;
        let message = self.message(0, bytes);
        let sent = [(); 2].map(|()| self.operand(bytes, width));
        let mut expected = sent[self.rank.peer()].clone();
        let mut locals = Vec::new();
        let most = [2, 3, MOST_OPERANDS][self.rng.usize(..3)];
        for room in 1..self.rng.usize(2..=most) {
            let values = if room == 1 {
                sent[self.rank.index].clone()
            } else {
                self.operand(bytes, width)
            };
            how.fold(&mut expected, &values);
            let alignment = [width, 16, 16][self.rng.usize(..3)];
            locals.push(
                self.watched(room, bytes, alignment, false)?
                    .holding(&values)?,
            );
        }
        let regions: Vec<_> = locals.iter().map(|local| local.region.clone()).collect();
        let mut to = match self.rng.usize(..3) {
            0 => locals.swap_remove(self.rng.usize(..locals.len())),
            _ => self.watched(0, bytes, 16, false)?,
        };
        to.should_hold(&expected);
        self.rank.barrier()?;
        let put = self.rank.send(message, &regions[0])?;
        let slot = Operand::Slot(self.rank.expect(message)?, 0);
        let operands: Vec<_> = [slot]
            .into_iter()
            .chain(regions.into_iter().map(Operand::Local))
            .collect();
        wait_all([put, transfer::combine(&operands, how, &to.region)?])?;
        to.verify()
            .with_context(|| format!("{} operands, {message:?}", operands.len()))
    }

    /// More copies at once than the mover's ring holds.
    fn flood(&mut self) -> Result<()> {
        const COPIES: usize = 2500;
        let (buffer, payload) = (&self.buffers[1], random_bytes(self.rng.u64(..), COPIES));
        buffer.write(0, &[&payload[..], &[0; COPIES]].concat())?;
        let copies = (0..COPIES)
            .map(|byte| transfer::copy(&buffer.region(byte, 1), &buffer.region(COPIES + byte, 1)));
        wait_all(copies.collect::<Result<Vec<_>, _>>()?)?;
        ensure!(
            buffer.read(COPIES, COPIES)? == payload,
            "one of many small copies is lost"
        );
        Ok(())
    }
}
