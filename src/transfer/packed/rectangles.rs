//! Covers a layout with as few 2D copies as its strides allow.

use std::ops::ControlFlow;

use crate::layout::{Form, Node};

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` of every card that the supported drivers serve.
const LARGEST_PITCH: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug)]
pub struct Rectangle {
    pub address: usize,
    /// The offset of the first row among the packed bytes.
    pub packed: usize,
    pub width: usize,
    pub rows: usize,
    pub pitch: usize,
    pub packed_pitch: usize,
}

impl Rectangle {
    fn moved(self, offset: isize, packed: usize) -> Rectangle {
        Rectangle {
            address: self.address.wrapping_add_signed(offset),
            packed: self.packed + packed,
            ..self
        }
    }

    fn each_row(self) -> impl Iterator<Item = Rectangle> {
        let row = Rectangle { rows: 1, ..self };
        (0..self.rows).map(move |n| row.moved((n * self.pitch) as isize, n * self.packed_pitch))
    }
}

/// Visits rectangles that hold the first `bytes` of the node, each byte once, in no set order.
pub fn cover<B>(
    origin: usize,
    node: &Node,
    bytes: usize,
    visit: &mut impl FnMut(Rectangle) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let whole = Rectangle {
        address: origin,
        packed: 0,
        width: bytes,
        rows: 1,
        pitch: 0,
        packed_pitch: 0,
    };
    divide(node, whole, visit)
}

/// Each row of `all` is the first `all.width` packed bytes of a copy of the node.
fn divide<B>(
    node: &Node,
    all: Rectangle,
    visit: &mut impl FnMut(Rectangle) -> ControlFlow<B>,
) -> ControlFlow<B> {
    if all.width == 0 {
        return ControlFlow::Continue(());
    }
    let part = |body: &Node, offset: isize, start: usize| Rectangle {
        width: body.size.min(all.width - start),
        ..all.moved(offset, start)
    };
    match &node.form {
        Form::Run if all.width <= all.pitch => visit(all),
        Form::Run => all.each_row().try_for_each(visit),
        Form::Repeat { stride, body, .. } => {
            let (copies, pitch) = (all.width / body.size, *stride as usize);
            let copy = |index: usize| part(body, index as isize * stride, index * body.size);
            // The level with the most copies makes the rows, and every other level a loop.
            if copies > all.rows && pitch <= LARGEST_PITCH && body.size <= LARGEST_PITCH {
                for row in all.each_row() {
                    let turned = Rectangle {
                        width: body.size,
                        rows: copies,
                        pitch,
                        packed_pitch: body.size,
                        ..row
                    };
                    divide(body, turned, visit)?;
                }
            } else {
                (0..copies).try_for_each(|index| divide(body, copy(index), visit))?;
            }
            divide(body, copy(copies), visit)
        }
        Form::Scatter { offsets, body } => {
            let starts = (0..all.width).step_by(body.size);
            let mut parts = offsets.iter().zip(starts);
            parts.try_for_each(|(&offset, start)| divide(body, part(body, offset, start), visit))
        }
        Form::List(entries) => entries
            .iter()
            .take_while(|entry| entry.start < all.width)
            .try_for_each(|e| divide(&e.body, part(&e.body, e.offset, e.start), visit)),
    }
}
