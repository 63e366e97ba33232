//! The bytes of one message, wherever they lie.

use std::ops::Range;
use std::sync::Arc;

use super::{Form, Home, Layout, Node, Overflow, Shape};
use crate::cuda::Memory;

#[derive(Clone, Debug)]
pub struct Region {
    /// The first byte or, with a layout, the buffer argument from which its offsets count.
    pub address: usize,
    /// Packed bytes. They may end inside an element.
    pub bytes: usize,
    /// `None`: contiguous at `address`.
    pub layout: Option<Arc<Layout>>,
    /// A device's memory if any part lies on a device.
    pub memory: Memory,
}

/// Equal blocks at rising, evenly spaced addresses in one allocation, with gaps between them.
/// The region's `bytes` may cut the last block short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    pub address: usize,
    pub block: usize,
    pub stride: isize,
}

impl Region {
    pub fn contiguous(address: usize, bytes: usize, memory: Memory) -> Region {
        Region {
            address,
            bytes,
            layout: None,
            memory,
        }
    }

    /// `count` elements in one allocation: contiguous if they leave no gap.
    pub fn of(
        address: usize,
        count: usize,
        layout: &Arc<Layout>,
        memory: Memory,
    ) -> Result<Region, Overflow> {
        let all = layout.elements(count)?;
        if all.node.is_run() {
            let first = address.wrapping_add_signed(all.offset);
            return Ok(Region::contiguous(first, all.size(), memory));
        }
        Ok(Region {
            address,
            bytes: all.size(),
            layout: Some(layout.clone()),
            memory,
        })
    }

    /// A shape that lies in the device allocations `homes` and, with `on_host`, also outside them.
    /// It keeps its layout even if it has no gaps, since no copy may cross an allocation's end.
    pub fn scattered(address: usize, shape: Shape, homes: Vec<Home>, on_host: bool) -> Region {
        let memory = homes[0].memory;
        Region {
            address,
            bytes: shape.size(),
            layout: Some(Arc::new(Layout {
                mixed: on_host || homes.iter().any(|home| home.memory != memory),
                homes,
                ..Layout::new(shape, 0)
            })),
            memory,
        }
    }

    /// The first `bytes` packed bytes, or all if there are fewer.
    pub fn truncated(&self, bytes: usize) -> Region {
        Region {
            bytes: bytes.min(self.bytes),
            ..self.clone()
        }
    }

    /// A part of a contiguous region.
    pub fn slice(&self, range: Range<usize>) -> Region {
        assert!(self.layout.is_none() && range.start <= range.end && range.end <= self.bytes);
        Region::contiguous(self.address + range.start, range.len(), self.memory)
    }

    /// The addresses from the lowest byte to just past the highest, of every element begun.
    pub fn span(&self) -> Range<usize> {
        if self.layout.is_none() {
            return self.address..self.address + self.bytes;
        }
        let (origin, node) = self.map();
        origin.wrapping_add_signed(node.span.start)..origin.wrapping_add_signed(node.span.end)
    }

    /// The address of the first packed byte, and the map from there of every element begun.
    pub fn map(&self) -> (usize, Arc<Node>) {
        let Some(layout) = &self.layout else {
            return (self.address, Node::run(self.bytes));
        };
        let all = layout
            .elements(self.bytes.div_ceil(layout.size()))
            .expect("the bounds were checked when the region was made");
        (self.address.wrapping_add_signed(all.offset), all.node)
    }

    /// Calls `visit(address, length)` for each run of the packed bytes `range`, in packed order.
    pub fn walk(&self, range: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        assert!(range.end <= self.bytes);
        let (origin, node) = self.map();
        node.walk(origin, range, &mut visit);
    }

    /// Like [`Region::walk`] over all of it, but each run lies in one of the homes or in none.
    pub fn walk_homes(&self, mut visit: impl FnMut(usize, usize, Option<&Home>)) {
        let homes = self.homes();
        self.walk(0..self.bytes, |mut address, bytes| {
            let end = address + bytes;
            while address < end {
                let next = homes.get(homes.partition_point(|home| home.addresses.end <= address));
                let (stop, home) = match next {
                    Some(home) if home.addresses.start <= address => (home.addresses.end, next),
                    Some(home) => (home.addresses.start, None),
                    None => (end, None),
                };
                visit(address, stop.min(end) - address, home);
                address = stop;
            }
        });
    }

    pub fn strided(&self) -> Option<Strided> {
        if self.layout.is_none() || !self.homes().is_empty() {
            return None;
        }
        let (address, node) = self.map();
        match &node.form {
            Form::Repeat { stride, body, .. } if body.is_run() && *stride > body.size as isize => {
                Some(Strided {
                    address,
                    block: body.size,
                    stride: *stride,
                })
            }
            _ => None,
        }
    }

    /// The device allocations under the region, by rising address. Empty if it lies in only one,
    /// or only on the host.
    pub fn homes(&self) -> &[Home] {
        self.layout.as_ref().map_or(&[], |layout| &layout.homes)
    }

    /// Whether parts lie in other memory than `memory`: on the host, say, or on another GPU.
    pub fn is_mixed(&self) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.mixed)
    }
}
