//! Moves words between a datatype's places and a contiguous buffer, in either direction.
//!
//! Each thread finds the place of its own word, so the contiguous side is always coalesced. The
//! outer strided levels come as parameters. Whatever lies below them is in a table of 64-bit words,
//! which a thread descends from the node at its start.

use crate::cuda::Kernel;
use crate::cuda::ptx::{Class, Ptx, Reg, emit, op, vector};

pub static PACK: Kernel = Kernel::new("mpistage_pack", body);

pub const THREADS: usize = 256;
pub const WIDEST_WORD: usize = 16;
/// Strided levels that need no table: enough for several elements of a five-dimensional subarray.
pub const LEVELS: usize = 5;

/// A table node starts with its kind. A link is a node's byte offset in the table, or [`RUN`].
#[derive(Clone, Copy)]
pub enum NodeKind {
    /// Then the body's size, its link, and the stride.
    Repeat,
    /// Then the body's size, its link, and the offsets.
    Scatter,
    /// Then the count, each entry's packed start, and each entry's offset and link.
    List,
}

/// The link of adjacent bytes. Nothing links to the root, whose offset this is.
pub const RUN: u64 = 0;

#[derive(Clone, Copy, Default)]
pub struct Level {
    /// Packed bytes from one step to the next; zero for a level that is not used.
    pub size: usize,
    pub stride: isize,
}

pub struct Arguments {
    /// The place of the first packed byte of the whole message.
    pub origin: usize,
    /// Where the contiguous buffer holds the packed byte `start`.
    pub linear: usize,
    pub start: usize,
    pub end: usize,
    /// A power of two that divides every address and length.
    pub word: usize,
    pub unpack: bool,
    /// Zero if the levels end in a run.
    pub table: usize,
    /// Outermost first.
    pub levels: [Level; LEVELS],
}

impl Arguments {
    pub fn words(&self) -> [u64; 7 + 2 * LEVELS] {
        let linear = self.linear.wrapping_sub(self.start);
        let unpack = self.unpack.into();
        let head = [
            self.origin,
            linear,
            self.start,
            self.end,
            self.word,
            unpack,
            self.table,
        ];
        let levels = self.levels.iter().flat_map(|l| [l.size, l.stride as usize]);
        let mut all = head.into_iter().chain(levels);
        std::array::from_fn(|_| all.next().unwrap_or(0) as u64)
    }
}

/// A thread's way down the layout: the place reached, and the packed bytes still to pass from there.
#[derive(Clone, Copy)]
struct Cursor {
    place: Reg,
    rest: Reg,
}

impl Cursor {
    /// Passes whole bodies of `size` bytes, and returns how many.
    fn pass(self, k: &mut Ptx, size: Reg) -> Reg {
        let index = op!(k, "div.u64", self.rest, size);
        let passed = op!(k, "mul.lo.u64", index, size);
        emit!(k, "sub.u64", self.rest, self.rest, passed);
        index
    }

    fn advance(self, k: &mut Ptx, bytes: Reg) {
        emit!(k, "add.u64", self.place, self.place, bytes);
    }
}

fn body(k: &mut Ptx) {
    let [origin, linear, start, end, word, unpack, table] = [(); 7].map(|()| k.parameter());
    let levels = [(); LEVELS].map(|()| (k.parameter(), k.parameter()));
    let unpack = op!(k, "setp.ne.u64", unpack, 0);

    let [thread, block, blocks] = ["%tid.x", "%ctaid.x", "%nctaid.x"].map(|s| op!(k, "mov.u32", s));
    let thread = op!(k, "mad.lo.u32", block, THREADS, thread);
    let thread = op!(k, "cvt.u64.u32", thread);
    let position = op!(k, "mad.lo.u64", thread, word, start);
    let threads = op!(k, "mul.wide.u32", blocks, THREADS);

    k.repeat(|k, done| {
        let past_end = op!(k, "setp.ge.u64", position, end);
        k.jump_if(past_end, done);
        let cursor = Cursor {
            place: op!(k, "mov.u64", origin),
            rest: op!(k, "mov.u64", position),
        };
        descend_levels(k, cursor, &levels);
        let has_table = op!(k, "setp.ne.u64", table, 0);
        k.when(has_table, |k| descend_table(k, cursor, table));
        cursor.advance(k, cursor.rest);

        let packed = op!(k, "add.u64", linear, position);
        let from = op!(k, "selp.b64", packed, cursor.place, unpack);
        let to = op!(k, "selp.b64", cursor.place, packed, unpack);
        move_word(k, to, from, word);
        emit!(k, "mad.lo.u64", position, threads, word, position);
    });
}

fn descend_levels(k: &mut Ptx, cursor: Cursor, levels: &[(Reg, Reg)]) {
    let done = k.label();
    for &(size, stride) in levels {
        let unused = op!(k, "setp.eq.u64", size, 0);
        k.jump_if(unused, done);
        let index = cursor.pass(k, size);
        emit!(k, "mad.lo.u64", cursor.place, index, stride, cursor.place);
    }
    k.place(done);
}

fn descend_table(k: &mut Ptx, cursor: Cursor, table: Reg) {
    let link = op!(k, "mov.u64", 0);
    k.repeat(|k, done| {
        let node = op!(k, "add.u64", table, link);
        let kind = op!(k, "ld.global.u64", node.at(0));
        let number = op!(k, "ld.global.u64", node.at(8));
        let offset = k.reg(Class::B64);
        let (list, found) = (k.label(), k.label());
        let is_list = op!(k, "setp.eq.u64", kind, NodeKind::List as u64);
        k.jump_if(is_list, list);

        emit!(k, "ld.global.u64", link, node.at(16));
        let index = cursor.pass(k, number);
        let is_repeat = op!(k, "setp.eq.u64", kind, NodeKind::Repeat as u64);
        let slot = op!(k, "selp.b64", 0, index, is_repeat);
        let factor = op!(k, "selp.b64", index, 1, is_repeat);
        let slot = op!(k, "mad.lo.u64", slot, 8, node);
        let step = op!(k, "ld.global.u64", slot.at(24));
        emit!(k, "mul.lo.u64", offset, step, factor);
        k.jump(found);

        k.place(list);
        let index = search(k, cursor, node, number);
        let pairs = op!(k, "mad.lo.u64", number, 8, node);
        let pair = op!(k, "mad.lo.u64", index, 16, pairs);
        emit!(k, "ld.global.u64", offset, pair.at(16));
        emit!(k, "ld.global.u64", link, pair.at(24));

        k.place(found);
        cursor.advance(k, offset);
        let is_run = op!(k, "setp.eq.u64", link, RUN);
        k.jump_if(is_run, done);
    });
}

/// Passes the entries of a list that end before the cursor, and returns how many.
fn search(k: &mut Ptx, cursor: Cursor, node: Reg, count: Reg) -> Reg {
    let (low, high) = (op!(k, "mov.u64", 0), op!(k, "mov.u64", count));
    let passed = op!(k, "mov.u64", 0);
    k.repeat(|k, done| {
        let middle = op!(k, "add.u64", low, high);
        let middle = op!(k, "shr.u64", middle, 1);
        let narrowed = op!(k, "setp.eq.u64", middle, low);
        k.jump_if(narrowed, done);
        let slot = op!(k, "mad.lo.u64", middle, 8, node);
        let start = op!(k, "ld.global.u64", slot.at(16));
        let reached = op!(k, "setp.le.u64", start, cursor.rest);
        emit!(k, "selp.b64", low, middle, low, reached);
        emit!(k, "selp.b64", passed, start, passed, reached);
        emit!(k, "selp.b64", high, high, middle, reached);
    });
    emit!(k, "sub.u64", cursor.rest, cursor.rest, passed);
    low
}

fn move_word(k: &mut Ptx, to: Reg, from: Reg, word: Reg) {
    let (narrow, wide) = (k.reg(Class::B32), [Class::B64; 2].map(|class| k.reg(class)));
    let moved = k.label();
    for (bytes, suffix, value) in [
        (WIDEST_WORD, "v2.u64", vector(&wide)),
        (8, "u64", wide[0].to_string()),
        (4, "u32", narrow.to_string()),
        (2, "u16", narrow.to_string()),
        (1, "u8", narrow.to_string()),
    ] {
        let chosen = op!(k, "setp.eq.u64", word, bytes);
        k.when(chosen, |k| {
            emit!(k, format!("ld.global.{suffix}"), value, from.at(0));
            emit!(k, format!("st.global.{suffix}"), to.at(0), value);
            k.jump(moved);
        });
    }
    k.place(moved);
}
