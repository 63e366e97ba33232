//! A message whose absolute addresses name several kinds of memory, such as the host's and a GPU's.
//!
//! Each device memory's share is moved as a message of its own, and the CPU interleaves them.

use std::sync::Arc;

use super::device::Direction;
use super::{Bounce, host};
use crate::cuda::{Memory, Result};
use crate::layout::{Layout, Region, Shape};
use crate::transfer::{self, Transfer};

/// The runs that lie in one memory, and room for them on the host.
struct Share {
    region: Region,
    packed: Bounce,
}

/// `linear` is contiguous host memory.
pub fn gather(region: &Region, linear: &Region) -> Result<Transfer> {
    let shares = shares(region);
    let copies = shares
        .iter()
        .map(|s| transfer::copy(&s.region, &s.packed.region));
    let copies = all(copies)?;
    let (region, linear) = (region.clone(), linear.address);
    Ok(copies.then(move || {
        interleave(Direction::Pack, &region, &shares, linear);
        Ok(Transfer::done())
    }))
}

/// `linear` is contiguous host memory.
pub fn scatter(linear: &Region, region: &Region) -> Result<Transfer> {
    let shares = shares(region);
    interleave(Direction::Unpack, region, &shares, linear.address);
    let copies = shares
        .iter()
        .map(|s| transfer::copy(&s.packed.region, &s.region));
    Ok(all(copies)?.keeping(shares))
}

fn all(transfers: impl Iterator<Item = Result<Transfer>>) -> Result<Transfer> {
    let mut transfers = transfers.collect::<Result<Vec<_>>>()?;
    Ok(Transfer::new(move || {
        let mut each = transfers.iter_mut();
        each.try_fold(true, |done, transfer| Ok(transfer.poll()? && done))
    }))
}

fn shares(region: &Region) -> Vec<Share> {
    let mut runs: Vec<(Memory, Vec<Shape>)> = Vec::new();
    let mut run = Shape::run(0);
    region.walk_homes(|address, bytes, home| {
        let Some(home) = home else { return };
        if run.size() != bytes {
            run = Shape::run(bytes);
        }
        run.offset = address as isize;
        match runs.iter_mut().find(|(memory, _)| *memory == home.memory) {
            Some((_, runs)) => runs.push(run.clone()),
            None => runs.push((home.memory, vec![run.clone()])),
        }
    });
    let share = |(memory, runs): (Memory, Vec<Shape>)| {
        const FITS: &str = "part of a region is no larger than the region";
        let shape = Shape::sequence(runs).expect(FITS);
        let homes = region.homes().iter().filter(|home| home.memory == memory);
        let homes: Vec<_> = homes.cloned().collect();
        let region = match homes.len() {
            1 => Region::of(0, 1, &Arc::new(Layout::new(shape, 0)), memory).expect(FITS),
            _ => Region::scattered(0, shape, homes, false),
        };
        let packed = Bounce::pageable(region.bytes);
        Share { region, packed }
    };
    runs.into_iter().map(share).collect()
}

/// Moves each run between `linear` and its place on the host: its own, or in its share.
fn interleave(direction: Direction, region: &Region, shares: &[Share], mut linear: usize) {
    let start = |share: &Share| (share.region.memory, share.packed.region.address);
    let mut cursors: Vec<_> = shares.iter().map(start).collect();
    region.walk_homes(|mut place, bytes, home| {
        let memory = home.map(|home| home.memory);
        if let Some((_, next)) = cursors.iter_mut().find(|(m, _)| Some(*m) == memory) {
            place = std::mem::replace(next, *next + bytes);
        }
        let (to, from) = direction.order(place, linear);
        host::copy_run(to, from, bytes);
        linear += bytes;
    });
}
