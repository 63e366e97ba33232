//! A buffer argument as a list of messages, so that the plain, `v` and `w` forms look alike.

use crate::abi::{Arg, Call, Handle, Message, Mpi, Slots};
use crate::cuda::{Kind, Memory};
use crate::{layout, real};

/// The arguments that describe a buffer. The first is its address.
#[derive(Clone, Copy, Debug)]
pub enum Buffer {
    /// Datatype.
    Element(Arg, Arg),
    /// Count and datatype. Several parts follow each other.
    Plain(Arg, Arg, Arg),
    /// Counts and datatype. The parts follow each other.
    Counted(Arg, Arg, Arg),
    /// Counts, displacements in elements, and datatype.
    V(Arg, Arg, Arg, Arg),
    /// Counts, displacements in bytes, and datatypes.
    W(Arg, Arg, Arg, Arg),
    /// The same, with displacements of type `MPI_Aint` in every form.
    AintW(Arg, Arg, Arg, Arg),
}

impl Buffer {
    #[inline]
    pub fn pointer(self) -> Arg {
        match self {
            Self::Element(pointer, ..)
            | Self::Plain(pointer, ..)
            | Self::Counted(pointer, ..)
            | Self::V(pointer, ..)
            | Self::W(pointer, ..)
            | Self::AintW(pointer, ..) => pointer,
        }
    }
}

/// An array of integers in the application's memory.
#[derive(Clone, Copy)]
pub struct List {
    pub arg: Arg,
    /// Whether they have 64 bits.
    pub wide: bool,
    slots: Slots,
}

impl List {
    #[inline]
    fn of(call: Call, arg: Arg, wide: bool) -> Option<List> {
        call.slots(arg).map(|slots| List { arg, wide, slots })
    }

    #[inline]
    fn get(&self, index: usize) -> i64 {
        if self.wide {
            self.slots.read(index)
        } else {
            self.slots.read::<i32>(index).into()
        }
    }
}

#[derive(Clone, Copy)]
enum Counts {
    Same(i64),
    Listed(List),
}

#[derive(Clone, Copy)]
pub enum Types {
    Bytes,
    Same(Arg, Handle),
    /// Displacements are then in bytes.
    Listed(Arg, Slots),
}

/// One message per peer, or a single one. It reads the application's arrays, so it is only valid
/// during the call.
#[derive(Clone, Copy)]
pub struct Parts {
    mpi: &'static Mpi,
    pub pointer: Arg,
    base: usize,
    len: usize,
    counts: Counts,
    /// `None`: the parts follow each other.
    pub displacements: Option<List>,
    pub types: Types,
}

impl Parts {
    /// With `len` zero no argument is looked at. A null array, which is MPI's to report, also
    /// gives no parts.
    #[inline]
    pub fn new(call: Call, buffer: Buffer, len: usize) -> Parts {
        let none = Parts {
            len: 0,
            ..Self::bytes(call, buffer.pointer(), 0, 0)
        };
        let list = |arg| List::of(call, arg, call.is_large());
        let listed = |arg| list(arg).map(Counts::Listed);
        let same = |arg| Types::Same(arg, call.handle(arg));
        let each = |arg| call.slots(arg).map(|slots| Types::Listed(arg, slots));
        let read = || {
            let (counts, displacements, types) = match buffer {
                Buffer::Element(_, datatype) => (Counts::Same(1), None, same(datatype)),
                Buffer::Plain(_, count, datatype) => {
                    (Counts::Same(call.count(count)), None, same(datatype))
                }
                Buffer::Counted(_, counts, datatype) => (listed(counts)?, None, same(datatype)),
                Buffer::V(_, counts, places, datatype) => {
                    (listed(counts)?, Some(list(places)?), same(datatype))
                }
                Buffer::W(_, counts, places, types) => {
                    (listed(counts)?, Some(list(places)?), each(types)?)
                }
                Buffer::AintW(_, counts, places, types) => {
                    let places = List::of(call, places, true)?;
                    (listed(counts)?, Some(places), each(types)?)
                }
            };
            Some(Parts {
                len,
                counts,
                displacements,
                types,
                ..none
            })
        };
        (len > 0).then(read).flatten().unwrap_or(none)
    }

    /// `count` bytes at `offset` from a pointer argument.
    #[inline]
    pub fn bytes(call: Call, pointer: Arg, offset: usize, count: i64) -> Parts {
        Parts {
            mpi: call.mpi,
            pointer,
            base: call.word(pointer).wrapping_add(offset),
            len: 1,
            counts: Counts::Same(count),
            displacements: None,
            types: Types::Bytes,
        }
    }

    /// The same parts, each of `count` elements.
    pub fn with_count(self, count: i64) -> Parts {
        Parts {
            counts: Counts::Same(count),
            ..self
        }
    }

    /// The same parts, behind another pointer argument.
    pub fn at(self, call: Call, pointer: Arg) -> Parts {
        Parts {
            pointer,
            base: call.word(pointer),
            ..self
        }
    }

    /// One part alone, where it lies.
    pub fn only(self, index: usize) -> Parts {
        let Some(message) = self.get(index) else {
            return Parts { len: 0, ..self };
        };
        Parts {
            base: message.address,
            len: 1,
            counts: Counts::Same(message.count),
            displacements: None,
            types: match self.types {
                Types::Listed(arg, _) => Types::Same(arg, message.datatype),
                types => types,
            },
            ..self
        }
    }

    /// Zero for a buffer that is not significant on this rank.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, index: usize) -> Option<Message> {
        if matches!((self.counts, self.displacements), (Counts::Listed(_), None)) {
            return self.iter().nth(index);
        }
        let before = (index as i64).wrapping_mul(self.count(0).filter(|_| index < self.len)?);
        Some(self.part(index, before, self.unit()))
    }

    pub fn iter(&self) -> impl Iterator<Item = Message> + use<> {
        let (parts, unit, mut before) = (*self, self.unit(), 0i64);
        (0..self.len).map(move |index| {
            let message = parts.part(index, before, unit);
            before = before.wrapping_add(message.count);
            message
        })
    }

    /// All parts as one message, if they follow each other by definition.
    #[inline]
    pub fn whole(&self) -> Option<Message> {
        let count = match self.counts {
            _ if self.is_empty() || self.displacements.is_some() => return None,
            Counts::Same(count) => count.saturating_mul(self.len as i64),
            Counts::Listed(list) => (0..self.len)
                .map(|index| list.get(index))
                .fold(0, i64::saturating_add),
        };
        Some(Message {
            count,
            ..self.part(0, 0, 0)
        })
    }

    /// The packed size of all parts. Invalid ones count as empty.
    pub fn packed_bytes(&self) -> usize {
        let bytes = |part: Message| {
            let count = usize::try_from(part.count)
                .ok()
                .filter(|&count| count > 0)?;
            count.checked_mul(layout::size(self.mpi, part.datatype)?)
        };
        match self.whole() {
            Some(whole) => bytes(whole).unwrap_or(0),
            None => self.iter().filter_map(bytes).fold(0, usize::saturating_add),
        }
    }

    pub fn has_derived_type(&self) -> bool {
        let is_derived =
            |part: Message| part.count > 0 && !layout::is_predefined(self.mpi, part.datatype);
        self.whole()
            .map_or_else(|| self.iter().any(is_derived), is_derived)
    }

    /// A device's memory if a part that `is_used` lies on one, else pinned memory if one is pinned.
    #[inline]
    pub fn memory(&self, is_used: impl Fn(usize) -> bool) -> Memory {
        if let Some(whole) = self.whole() {
            return locate(self.mpi, whole);
        }
        // Not an `Option`: the optimiser compares its unset half, which valgrind reports.
        let (mut found, mut last) = (Memory::HOST, (usize::MAX, self.mpi.handles.byte));
        for (index, part) in self.iter().enumerate() {
            let place = (part.address / layout::RESERVATION, part.datatype);
            if part.count <= 0 || !is_used(index) || place == last {
                continue;
            }
            last = place;
            match locate(self.mpi, part) {
                memory if memory.on_device() => return memory,
                memory if memory.kind == Kind::Pinned => found = memory,
                _ => {}
            }
        }
        found
    }

    #[inline]
    fn count(&self, index: usize) -> Option<i64> {
        (index < self.len).then(|| match self.counts {
            Counts::Same(count) => count,
            Counts::Listed(list) => list.get(index),
        })
    }

    /// The bytes that one step of a displacement stands for.
    fn unit(&self) -> isize {
        match self.types {
            Types::Same(_, datatype) if self.len > 1 || self.displacements.is_some() => {
                extent(self.mpi, datatype)
            }
            _ => 1,
        }
    }

    /// `before` is the sum of the earlier counts.
    #[inline]
    fn part(&self, index: usize, before: i64, unit: isize) -> Message {
        let place = self.displacements.map_or(before, |list| list.get(index));
        Message {
            address: self
                .base
                .wrapping_add_signed((place as isize).wrapping_mul(unit)),
            count: self.count(index).unwrap_or(0),
            datatype: match self.types {
                Types::Bytes => self.mpi.handles.byte,
                Types::Same(_, datatype) => datatype,
                Types::Listed(_, slots) => slots.handle(index),
            },
        }
    }
}

#[inline]
pub fn locate(mpi: &Mpi, message: Message) -> Memory {
    layout::locate(mpi, message.address, message.count, message.datatype)
}

/// Zero for an invalid type, which is MPI's to report.
pub fn extent(mpi: &Mpi, datatype: Handle) -> isize {
    let (mut lower, mut extent) = (0isize, 0isize);
    if layout::size(mpi, datatype).is_some() {
        // SAFETY: a valid type and two MPI_Aint outputs.
        let _ = unsafe { real!(Type_get_extent(datatype, &mut lower, &mut extent)) };
    }
    extent
}
