//! Two processes that share arenas, and tell each other of messages through counters.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use mpistage::cuda::{self, Gpu, Memory, Segment};
use mpistage::layout::Region;
use mpistage::transfer::{self, Place, Progress, Slot, Transfer};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{self, Signal, WaitOptions};

use crate::memory::{self, Buffer};

/// Messages of one rank that may be in flight.
pub const WINDOW: usize = 64;
const BOARD_BYTES: usize = size_of::<[Board; 2]>().next_multiple_of(1 << 16);

/// What one rank writes and the other reads.
#[repr(C, align(128))]
struct Board {
    progress: [Progress; WINDOW],
    sent: AtomicU64,
    barriers: AtomicU64,
    failed: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Host,
    /// A host place that neither rank has registered.
    Pageable,
    Device,
}

/// Both ranks describe a message alike. The `offset` is in the sender's arena.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub via: Via,
    pub offset: usize,
    pub bytes: usize,
    pub sole_reader: bool,
}

pub struct Rank {
    pub index: usize,
    pub gpu: Arc<Gpu>,
    boards: &'static [Board; 2],
    arenas: usize,
    arena_bytes: usize,
    /// Absent where the GPU cannot open the other's.
    segments: [Option<Arc<Segment>>; 2],
    messages: [u64; 2],
}

pub fn in_two_processes(
    arena_bytes: usize,
    second_gpu: i32,
    body: impl FnOnce(&mut Rank) -> Result<()>,
) -> Result<()> {
    let (pinned_bytes, bytes) = (BOARD_BYTES + 2 * arena_bytes, BOARD_BYTES + 4 * arena_bytes);
    let sockets = <[UnixStream; 2]>::from(UnixStream::pair()?);
    // SAFETY: a new mapping, in which zero is a valid board. The process has one thread and no CUDA yet.
    let (shared, boards, child) = unsafe {
        let shared = mm::mmap_anonymous(
            std::ptr::null_mut(),
            bytes,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED,
        )?;
        (shared as usize, &*shared.cast::<[Board; 2]>(), libc::fork())
    };
    ensure!(child >= 0, "cannot fork");
    let index = usize::from(child == 0);
    let socket = sockets.into_iter().nth(index).expect("there are two");
    let outcome = (|| {
        if index == 1 {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
        }
        memory::use_device(second_gpu * index as i32)?;
        let gpu = Gpu::of(Buffer::new(1, true)?.region(0, 1).memory)?;
        let _pin = gpu.pin(shared..shared + pinned_bytes)?;
        let own = Segment::create(&gpu, arena_bytes)?;
        let (fd, uuid) = exchange(&socket, own.export()?, gpu.uuid())?;
        let other = Segment::open(&gpu, fd.as_fd(), arena_bytes, uuid).ok();
        let mut segments = [Some(Arc::new(own)), other.map(Arc::new)];
        segments.rotate_left(index);
        let mut rank = Rank {
            index,
            gpu,
            boards,
            arenas: shared + BOARD_BYTES,
            arena_bytes,
            segments,
            messages: [0; 2],
        };
        body(&mut rank)?;
        rank.barrier()
    })();
    boards[index]
        .failed
        .store(outcome.is_err(), Ordering::Release);
    drop(socket);
    cuda::shutdown();
    if index == 0 {
        let (_, status) =
            process::wait(WaitOptions::empty())?.context("the second process is lost")?;
        ensure!(
            outcome.is_err() || status.exit_status() == Some(0),
            "the second process failed"
        );
    }
    outcome.with_context(|| format!("rank {index}"))
}

fn exchange(socket: &UnixStream, fd: OwnedFd, mut uuid: [u8; 16]) -> Result<(OwnedFd, [u8; 16])> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let fds = [fd.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    net::sendmsg(
        socket,
        &[IoSlice::new(&uuid)],
        &mut control,
        SendFlags::empty(),
    )?;
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut uuid)],
        &mut control,
        RecvFlags::empty(),
    )?;
    let received = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok((received.context("the other rank sent no segment")?, uuid))
}

impl Rank {
    pub fn peer(&self) -> usize {
        1 - self.index
    }

    pub fn has_device_places(&self) -> bool {
        self.segments[self.peer()].is_some()
    }

    fn next_slot(&mut self, sender: usize, message: Message) -> Slot {
        let host = |arena: usize, memory: Memory| {
            Place::Host(Region::contiguous(
                self.arenas + arena * self.arena_bytes + message.offset,
                message.bytes,
                memory,
            ))
        };
        let place = match message.via {
            Via::Host => host(sender, Memory::PINNED),
            Via::Pageable => host(2 + sender, Memory::HOST),
            Via::Device => Place::Device(
                self.segments[sender]
                    .clone()
                    .expect("there are device places"),
                message.offset,
            ),
        };
        self.messages[sender] += 1;
        let stamp = self.messages[sender];
        Slot {
            place,
            bytes: message.bytes,
            progress: &self.boards[sender].progress[stamp as usize % WINDOW],
            progress_pinned: message.via != Via::Pageable,
            stamp,
            sole_reader: message.sole_reader,
        }
    }

    /// Tells the other rank of the next message, before any of it is written.
    pub fn announce(&mut self, message: Message) -> Slot {
        let slot = self.next_slot(self.index, message);
        slot.progress.reset();
        self.boards[self.index]
            .sent
            .store(slot.stamp, Ordering::Release);
        slot
    }

    pub fn send(&mut self, message: Message, from: &Region) -> Result<Transfer> {
        Ok(transfer::put(from, &self.announce(message))?)
    }

    /// Waits until the other rank has announced its next message.
    pub fn expect(&mut self, message: Message) -> Result<Slot> {
        let slot = self.next_slot(self.peer(), message);
        self.await_count(&self.boards[self.peer()].sent, slot.stamp)?;
        Ok(slot)
    }

    pub fn receive(&mut self, message: Message, to: &Region) -> Result<Transfer> {
        Ok(transfer::take(&self.expect(message)?, 0, to)?)
    }

    pub fn barrier(&self) -> Result<()> {
        let count = self.boards[self.index]
            .barriers
            .fetch_add(1, Ordering::AcqRel)
            + 1;
        self.await_count(&self.boards[self.peer()].barriers, count)
    }

    fn await_count(&self, counter: &AtomicU64, count: u64) -> Result<()> {
        let reached = || counter.load(Ordering::Acquire) >= count;
        cuda::spin_until(|| {
            Ok(reached() || self.boards[self.peer()].failed.load(Ordering::Acquire))
        })?;
        ensure!(reached(), "the other rank failed");
        Ok(())
    }
}

pub fn wait_all(transfers: impl IntoIterator<Item = Transfer>) -> Result<()> {
    let mut transfers: Vec<_> = transfers.into_iter().collect();
    Ok(cuda::spin_until(|| {
        transfers
            .iter_mut()
            .try_fold(true, |all, transfer| Ok(transfer.poll()? && all))
    })?)
}
