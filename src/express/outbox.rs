//! The payloads that this rank has sent and that others have yet to read.

use super::arena::{self, Arena, DeviceStore, HostStore, Space};
use super::board::{Board, ENVELOPES, PAGE};
use super::choice::Bursts;
use super::inbox::{Address, ON_DEVICE, SOLE_READER, WITHDRAWN};
use super::{BOARD, card, views};
use crate::abi::Result;
use crate::cuda::{Gpu, Segment};
use crate::layout::Region;
use crate::report::{self, Route};
use crate::transfer::{self, Place, Slot, Transfer};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

type Envelopes = SmallVec<usize, 2>;

struct Parcel {
    space: Space,
    on_device: bool,
    /// By index among this rank's. The first is the lead.
    envelopes: Envelopes,
    /// The readers that have not finished, and the writer.
    users: usize,
}

struct Outbox {
    host: Arena<HostStore>,
    device: Arena<DeviceStore>,
    /// By the index of the lead envelope.
    parcels: Vec<Option<Parcel>>,
    spare_envelopes: Vec<usize>,
    stamps: u64,
    segments_made: u32,
    bursts: Bursts,
}

static OUTBOX: Mutex<Outbox> = Mutex::new(Outbox {
    host: Arena::new(),
    device: Arena::new(),
    parcels: Vec::new(),
    spare_envelopes: Vec::new(),
    stamps: 0,
    segments_made: 0,
    bursts: Bursts::new(),
});

/// How far a payload may go in taking resources.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub host_bytes: usize,
    pub envelopes: usize,
}

/// Room for one payload, with an envelope for each reader.
pub struct Outgoing {
    board: &'static Board,
    slot: Slot,
    envelopes: Envelopes,
    store: (u64, u32),
    offset: usize,
}

impl Outbox {
    fn envelopes_in_use(&self) -> usize {
        self.parcels.len() - self.spare_envelopes.len()
    }

    fn collect_returns(&mut self, board: &Board) {
        for number in board.drain(&board.seat(board.own).returns.0) {
            self.release(board.envelope(number).lead.load(Relaxed) as usize % ENVELOPES);
        }
    }

    fn release(&mut self, lead: usize) {
        let last_user = |parcel: &mut Parcel| {
            parcel.users -= 1;
            parcel.users == 0
        };
        if let Some(parcel) = self
            .parcels
            .get_mut(lead)
            .and_then(|parcel| parcel.take_if(last_user))
        {
            self.spare_envelopes
                .extend(parcel.envelopes.into_iter().rev());
            if parcel.on_device {
                self.device.free(parcel.space)
            } else {
                self.host.free(parcel.space)
            }
        }
    }

    fn take_envelope(&mut self) -> usize {
        self.spare_envelopes.pop().unwrap_or_else(|| {
            self.parcels.push(None);
            self.parcels.len() - 1
        })
    }
}

/// Room in a segment that all readers have mapped.
fn device_space(
    outbox: &mut MutexGuard<Outbox>,
    board: &'static Board,
    gpu: &Arc<Gpu>,
    bytes: usize,
    readers: &[usize],
) -> Option<Space> {
    let Outbox {
        device,
        segments_made,
        ..
    } = &mut **outbox;
    let space = device.allocate(bytes, arena::device_limit(), |size| {
        *segments_made += 1;
        DeviceStore::create(board, gpu, size, *segments_made)
    })?;
    let answer = |&seat: &usize| views::has_mapped(board, seat, space.store as u32);
    let store = device.store(&space);
    let unanswered = readers.iter().filter(|seat| answer(seat).is_none());
    if unanswered.filter(|&&seat| store.offer(seat)).count() > 0 {
        // Worth as long as the other way would take, which is to pin that much host memory.
        let deadline = Instant::now() + Duration::from_micros(1000 + bytes as u64 / 2000);
        MutexGuard::unlocked(outbox, || {
            while readers.iter().any(|seat| answer(seat).is_none()) && Instant::now() < deadline {
                views::answer_offers(board);
                std::thread::yield_now();
            }
        });
    }
    if readers.iter().all(|seat| answer(seat) == Some(true)) {
        return Some(space);
    }
    outbox.device.free(space);
    None
}

impl Outgoing {
    /// Takes room for the bytes of `from`, in the memory that suits it and the readers' seats.
    /// `for_kernels` if the readers need a kernel wherever it lies.
    pub fn reserve(
        board: &'static Board,
        from: &Region,
        readers: &[usize],
        allowance: Allowance,
        for_kernels: bool,
    ) -> Result<Option<Self>> {
        let gpu = from
            .memory
            .on_device()
            .then(|| Gpu::of(from.memory))
            .transpose()?;
        let mut outbox = OUTBOX.lock();
        outbox.collect_returns(board);
        let in_use = outbox.envelopes_in_use();
        let takes_device = |&seat: &usize| {
            let seat = board.seat(seat);
            seat.takes_segments.load(Acquire) != 0 && seat.expects_device.load(Relaxed) != 0
        };
        let device_space = gpu
            .as_ref()
            .filter(|gpu| outbox.bursts.favours_device(gpu, from, in_use > 0) || for_kernels)
            .filter(|_| card::home().is_some_and(|home| home.holds(from.memory)))
            .filter(|_| readers.iter().all(takes_device))
            .and_then(|gpu| device_space(&mut outbox, board, gpu, from.bytes, readers));
        let on_device = device_space.is_some();
        let host_space = || {
            outbox
                .host
                .allocate(from.bytes, allowance.host_bytes, |size| {
                    HostStore::create(board, size)
                })
        };
        let Some(space) = device_space.or_else(host_space) else {
            report::detour("arena full", format_args!("the arenas are full; staging"));
            return Ok(None);
        };

        let offset = space.range.start;
        let (place, pages) = if on_device {
            (
                Place::Device(outbox.device.store(&space).segment.clone(), offset),
                0,
            )
        } else {
            let chunk = outbox.host.store(&space).view.region(gpu.as_ref());
            (
                Place::Host(chunk.slice(offset..offset + from.bytes)),
                (chunk.bytes / PAGE) as u32,
            )
        };
        let store = (space.store, pages);
        if outbox.envelopes_in_use() + readers.len() > allowance.envelopes {
            if on_device {
                outbox.device.free(space)
            } else {
                outbox.host.free(space)
            }
            report::detour(
                "too many in flight",
                format_args!("many messages are unread; staging"),
            );
            return Ok(None);
        }
        let envelopes: Envelopes = readers.iter().map(|_| outbox.take_envelope()).collect();
        outbox.parcels[envelopes[0]] = Some(Parcel {
            space,
            on_device,
            envelopes: envelopes.clone(),
            users: 1,
        });
        outbox.stamps += 1;
        let stamp = outbox.stamps;
        drop(outbox);

        let lead = board.own * ENVELOPES + envelopes[0];
        let progress = &board.envelope(lead).progress;
        progress.reset();
        let slot = Slot {
            place,
            bytes: from.bytes,
            progress,
            progress_pinned: views::pin_progress(board, lead, gpu.as_ref()),
            stamp,
            sole_reader: readers.len() == 1,
        };
        Ok(Some(Self {
            board,
            slot,
            envelopes,
            store,
            offset,
        }))
    }

    pub fn route(&self) -> Route {
        match self.slot.place {
            Place::Device(..) => Route::ExpressDevice,
            Place::Host(_) => Route::ExpressHost,
        }
    }

    fn number(&self, reader: usize) -> usize {
        self.board.own * ENVELOPES + self.envelopes[reader]
    }

    /// Tells the readers that were named to `reserve`.
    pub fn announce(&self, readers: &[usize], address: Address) {
        if let Some(parcel) = &mut OUTBOX.lock().parcels[self.envelopes[0]] {
            parcel.users += readers.len();
        }
        let on_device = if self.route() == Route::ExpressDevice {
            ON_DEVICE
        } else {
            0
        };
        let sole_reader = if self.slot.sole_reader {
            SOLE_READER
        } else {
            0
        };
        for (reader, &seat) in readers.iter().enumerate() {
            let envelope = self.board.envelope(self.number(reader));
            envelope.flags.store(on_device | sole_reader, Relaxed);
            envelope.source.store(address.source, Relaxed);
            envelope.tag.store(address.tag, Relaxed);
            envelope.channel.store(address.channel, Relaxed);
            envelope.bytes.store(self.slot.bytes as u64, Relaxed);
            envelope.store.store(self.store.0, Relaxed);
            envelope.store_pages.store(self.store.1, Relaxed);
            envelope.offset.store(self.offset as u64, Relaxed);
            envelope.stamp.store(self.slot.stamp, Relaxed);
            envelope.lead.store(self.number(0) as u32, Relaxed);
            self.board
                .push(&self.board.seat(seat).inbox.0, self.number(reader));
        }
    }

    /// For an announced payload whose notice could not be sent.
    pub fn withdraw(self) {
        self.board
            .envelope(self.number(0))
            .flags
            .fetch_or(WITHDRAWN, Release);
    }

    /// Gives the readers an error in place of the payload.
    pub fn fail(&self) {
        self.slot.progress.fail();
    }

    /// Writes the payload. If that fails, the readers get an error too.
    pub fn put(self, from: &Region) -> Result<Transfer> {
        Ok(transfer::put(from, &self.slot)?.keeping(self))
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        OUTBOX.lock().release(self.envelopes[0]);
    }
}

/// One of this rank's own segments.
pub fn own_segment(space: &Space) -> Arc<Segment> {
    OUTBOX.lock().device.store(space).segment.clone()
}

pub fn trim() {
    let Some(board) = BOARD.get() else { return };
    let mut outbox = OUTBOX.lock();
    outbox.collect_returns(board);
    outbox.host.trim();
    outbox.device.trim();
    drop(outbox);
    views::trim(board);
}
