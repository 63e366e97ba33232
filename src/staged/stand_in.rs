//! The host memory that MPI is given in a buffer's place, and the arguments that go with it.
//!
//! It is either an image of the buffer, for which only the pointer changes, or the parts packed
//! side by side, with datatypes and displacements to match.

use super::pieces::{self, Piece, Pieces};
use super::{Transfers, Use};
use crate::abi::{Arg, Call, Handle, HandleArray, Mpi, Result, Scope};
use crate::cuda::Memory;
use crate::layout::{self, Layout, Region, Shape, Twin};
use crate::parts::{List, Types};
use crate::pool::Block;
use crate::{real, route, transfer};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// The alignment that an image shares with the buffer.
const ALIGNMENT: usize = 16;
/// An operation may assign whole structs, with the padding after the last member.
const PADDING: usize = 64;
/// Gaps of this much are never worth packing for.
const SMALL_GAPS: usize = 64 << 10;
/// A pool block takes at least a page.
const MUCH_LESS_THAN_A_PAGE: usize = 1024;

pub type Changes = SmallVec<(Arg, usize), 6>;

enum Room {
    Block(Block),
    Heap(Vec<u128>),
}

pub struct StandIn {
    pieces: Pieces,
    /// Where each piece lies in the room.
    places: SmallVec<Region, 2>,
    room: Room,
    bytes: usize,
    memory: Memory,
    is_partitioned: bool,
    /// MPI may read the arguments until the operation ends.
    kept: Option<Box<Arguments>>,
}

impl StandIn {
    pub fn new(call: Call, usage: &Use, changes: &mut Changes) -> Result<StandIn> {
        let pieces = pieces::of(call.mpi, usage)?;
        let packed = pieces.iter().map(|piece| piece.region.bytes).sum::<usize>();
        let spans = pieces.iter().map(|piece| piece.region.span());
        let span = spans
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or_default();
        let is_dense = span.len() <= packed.saturating_mul(2).saturating_add(SMALL_GAPS);
        let has_layout = pieces.iter().any(|piece| piece.region.layout.is_some());
        if usage.keeps_layout || is_dense && !has_layout {
            let padding = if has_layout { PADDING } else { 0 };
            let span = span.start - span.start % ALIGNMENT..span.end + padding;
            Self::image(call, usage, pieces, span, is_dense, changes)
        } else {
            Self::packed(call, usage, pieces, packed, changes)
        }
    }

    fn with_room(usage: &Use, pieces: Pieces, bytes: usize, is_dense: bool) -> Result<StandIn> {
        let memory = usage.memory;
        let room = if usage.is_one_of_many && bytes <= MUCH_LESS_THAN_A_PAGE {
            Room::Heap(vec![0; bytes.div_ceil(size_of::<u128>())])
        } else {
            let may_pin = is_dense && memory.on_device() && route::pinned_is_safe(memory);
            Room::Block(Block::take(bytes, may_pin)?)
        };
        Ok(StandIn {
            pieces,
            places: SmallVec::new(),
            room,
            bytes,
            memory,
            is_partitioned: usage.is_partitioned,
            kept: None,
        })
    }

    fn address(&mut self) -> usize {
        match &mut self.room {
            Room::Block(block) => block.address(),
            Room::Heap(words) => words.as_mut_ptr() as usize,
        }
    }

    fn image(
        call: Call,
        usage: &Use,
        pieces: Pieces,
        span: Range<usize>,
        is_dense: bool,
        changes: &mut Changes,
    ) -> Result<StandIn> {
        let mut this = Self::with_room(usage, pieces, span.len(), is_dense)?;
        let shift = this.address().wrapping_sub(span.start);
        for piece in &this.pieces {
            this.places.push(moved(&piece.region, shift)?);
        }
        let pointer = usage.parts.pointer;
        changes.push((pointer, call.word(pointer).wrapping_add(shift)));
        Ok(this)
    }

    fn packed(
        call: Call,
        usage: &Use,
        pieces: Pieces,
        bytes: usize,
        changes: &mut Changes,
    ) -> Result<StandIn> {
        let mut this = Self::with_room(usage, pieces, bytes, true)?;
        let mut next = this.address();
        changes.push((usage.parts.pointer, next));
        for Piece { region, .. } in &this.pieces {
            this.places
                .push(Region::contiguous(next, region.bytes, Memory::HOST));
            next += region.bytes;
        }
        this.kept = Some(Box::new(Arguments::packed(call, usage, changes)?));
        Ok(this)
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Starts copying to the room those of the pieces that the call reads.
    pub fn fill(&mut self, pieces: Range<usize>, transfers: &mut Transfers) -> Result<()> {
        self.copy(pieces, true, transfers)
    }

    /// Starts copying to the buffer the pieces that the call has written. A partition that has
    /// landed is the application's to change, so it lands again only if MPI has written to it since:
    /// Open MPI 5.0's `MPI_Parrived` answers too early if the receiver has fewer partitions.
    pub fn land(&mut self, transfers: &mut Transfers) -> Result<()> {
        for (piece, place) in self.pieces.iter_mut().zip(&self.places) {
            piece.landed.take_if(|held| *held != hash(place));
        }
        self.copy(0..self.pieces.len(), false, transfers)
    }

    /// Starts copying to the buffer those of the partitions that have not landed in this round.
    pub fn land_early(&mut self, pieces: Range<usize>, transfers: &mut Transfers) -> Result<()> {
        // Hashed first, so that whatever the copy misses counts as a change.
        let chosen = self.pieces.iter().zip(&self.places).enumerate();
        let hashes: SmallVec<_, 1> = (chosen.take(pieces.end).skip(pieces.start))
            .filter(|(_, (piece, _))| piece.landed.is_none())
            .map(|(index, (_, place))| (index, hash(place)))
            .collect();
        self.copy(pieces, false, transfers)?;
        for (index, held) in hashes {
            self.pieces[index].landed = Some(held);
        }
        Ok(())
    }

    pub fn expect_all(&mut self) {
        for piece in &mut self.pieces {
            piece.landed = None;
        }
    }

    fn copy(&mut self, pieces: Range<usize>, fills: bool, transfers: &mut Transfers) -> Result<()> {
        let is_due = |piece: &Piece| match fills {
            true => piece.is_read,
            false => piece.is_written && piece.landed.is_none(),
        };
        let all = self.pieces.iter().zip(&self.places);
        let chosen = all.take(pieces.end).skip(pieces.start);
        let mut due = chosen.filter(|(piece, _)| is_due(piece)).peekable();
        let memory = match &mut self.room {
            Room::Block(block) if due.peek().is_some() => {
                block.region(self.bytes, self.memory)?.memory
            }
            _ => Memory::HOST,
        };
        while let Some((piece, place)) = due.next() {
            let (mut own, mut place) = (piece.region.clone(), place.clone());
            place.memory = memory;
            while let Some((next, _)) = due.next_if(|(next, at)| {
                self.is_partitioned && touch(&own, &next.region) && touch(&place, at)
            }) {
                own.bytes += next.region.bytes;
                place.bytes = own.bytes;
            }
            let (from, to) = if fills { (own, place) } else { (place, own) };
            transfers.push(transfer::copy(&from, &to)?);
        }
        Ok(())
    }
}

fn hash(place: &Region) -> u64 {
    let span = place.span();
    // SAFETY: a place lies in its stand-in's room, which is host memory.
    xxh3_64(unsafe { std::slice::from_raw_parts(span.start as *const u8, span.len()) })
}

fn touch(first: &Region, second: &Region) -> bool {
    first.layout.is_none() && second.layout.is_none() && first.span().end == second.address
}

/// The same bytes in host memory, `shift` further on.
fn moved(region: &Region, shift: usize) -> Result<Region> {
    if region.homes().is_empty() {
        return Ok(Region {
            address: region.address.wrapping_add(shift),
            memory: Memory::HOST,
            ..region.clone()
        });
    }
    let (origin, node) = region.map();
    let layout = Arc::new(Layout::new(Shape { offset: 0, node }, 0));
    let origin = origin.wrapping_add(shift);
    Ok(Region::of(origin, 1, &layout, Memory::HOST)?)
}

/// The datatypes and displacements of packed parts. The counts stay, since MPI cuts a collective's
/// data into segments by them.
#[derive(Default)]
struct Arguments {
    twins: SmallVec<Twin, 1>,
    displaced: Vec<Displaced>,
    types: Option<HandleArray>,
    narrow: Vec<i32>,
    wide: Vec<i64>,
}

impl Arguments {
    fn packed(call: Call, usage: &Use, changes: &mut Changes) -> Result<Arguments> {
        let (mpi, parts, mut this) = (call.mpi, usage.parts, Arguments::default());
        match (parts.types, parts.displacements) {
            (Types::Listed(arg, _), Some(list)) => {
                let (mut types, mut next) = (mpi.handle_array(parts.len()), 0);
                for (index, part) in parts.iter().enumerate() {
                    let (mut datatype, mut place) = (part.datatype, 0);
                    if part.count > 0 {
                        (datatype, place) = (this.twin(call, datatype)?, next);
                        next += part.count * layout::size(mpi, part.datatype).unwrap_or(0) as i64;
                    }
                    if !list.wide && i32::try_from(place).is_err() {
                        let displaced = Displaced::new(mpi, datatype, place)?;
                        (datatype, place) = (displaced.1, 0);
                        this.displaced.push(displaced);
                    }
                    types.set(index, datatype);
                    this.wide.push(place);
                }
                changes.push((arg, this.types.insert(types).address()));
            }
            (Types::Same(arg, datatype), list) => {
                changes.push((arg, this.twin(call, datatype)?.0));
                let mut next = 0;
                for part in list.iter().flat_map(|_| parts.iter()) {
                    this.wide.push(if part.count > 0 { next } else { 0 });
                    next += part.count;
                }
            }
            _ => {}
        }
        if let Some(list) = parts.displacements {
            changes.push((list.arg, this.displacements(mpi, list)?));
        }
        Ok(this)
    }

    fn twin(&mut self, call: Call, datatype: Handle) -> Result<Handle> {
        // MPI will not see the application's type, so it has to check it now.
        if let Scope::Comm(comm) = call.scope() {
            let message = crate::abi::Message {
                address: std::ptr::from_ref(self) as usize,
                count: 1,
                datatype,
            };
            call.mpi.validate(message, comm)?;
        }
        let twin = layout::packed_twin(call.mpi, datatype)?;
        let handle = twin.handle();
        self.twins.push(twin);
        Ok(handle)
    }

    fn displacements(&mut self, mpi: &Mpi, list: List) -> Result<usize> {
        if list.wide {
            return Ok(self.wide.as_ptr() as usize);
        }
        let fit = |&place: &i64| i32::try_from(place).map_err(|_| mpi.count_too_large(place));
        self.narrow = self.wide.iter().map(fit).collect::<Result<_>>()?;
        Ok(self.narrow.as_ptr() as usize)
    }
}

/// A datatype that carries a displacement which is too large for an `int`.
struct Displaced(&'static Mpi, Handle);

impl Displaced {
    fn new(mpi: &'static Mpi, datatype: Handle, mut bytes: i64) -> Result<Displaced> {
        // SAFETY: one MPI_Aint, a valid type and a handle output.
        let made = mpi.new_handle(|out| unsafe {
            real!(Type_create_hindexed_block(1, 1, &mut bytes, datatype, out))
        })?;
        let this = Displaced(mpi, made);
        // SAFETY: a pointer to a handle.
        mpi.with_handle(made, |made| unsafe { real!(Type_commit(made)) })?;
        Ok(this)
    }
}

impl Drop for Displaced {
    fn drop(&mut self) {
        let _ = self.0.free_datatype(self.1);
    }
}
