use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::definition::{self, Axis, Definition};
use super::homes::{RESERVATION, probes, survey};
use super::samples::Sample;
use super::*;

const BASE: usize = 1 << 40;

fn region(layout: &Layout, count: usize) -> Region {
    Region::of(BASE, count, &Arc::new(layout.clone()), Memory::HOST).unwrap()
}

fn offsets(region: &Region, range: Range<usize>) -> Vec<isize> {
    let mut offsets = Vec::new();
    region.walk(range, |address, length| {
        offsets.extend((address..address + length).map(|byte| byte.wrapping_sub(BASE) as isize));
    });
    offsets
}

fn build(definition: Definition, old: &Layout) -> Layout {
    let shape = definition.shape(&[old]).unwrap();
    let extent = shape.span().len() as isize;
    Layout::new(shape, extent)
}

fn double() -> Layout {
    Sample::basic(8).layout
}

fn blocks(length: usize, displacements: Vec<isize>, in_bytes: bool) -> Definition {
    Definition::Blocks {
        lengths: vec![length],
        displacements,
        in_bytes,
    }
}

#[test]
fn random_types_agree_with_their_type_maps() {
    let (mut gapped, mut strided) = (0, 0);
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let sample = Sample::random(rng, 1 + seed as usize % 4);
        let count = rng.usize(1..4);
        let expected: Vec<isize> = sample.elements(0, count).collect();
        let region = region(&sample.layout, count);
        assert_eq!(offsets(&region, 0..region.bytes), expected, "seed {seed}");
        if expected.is_empty() {
            continue;
        }

        let dense = expected.windows(2).all(|pair| pair[1] == pair[0] + 1);
        assert_eq!(region.layout.is_none(), dense, "seed {seed}");
        gapped += usize::from(!dense);
        let at = |offset: Option<&isize>| BASE.wrapping_add_signed(*offset.unwrap());
        let span = at(expected.iter().min())..at(expected.iter().max()) + 1;
        assert_eq!(region.span(), span, "seed {seed}");

        let (origin, node) = region.map();
        let (word, mut runs) = (1 << (origin | node.bits).trailing_zeros(), 0);
        region.walk(0..region.bytes, |address, length| {
            assert!(address % word == 0 && length % word == 0, "seed {seed}");
            runs += 1;
        });
        assert_eq!(node.runs, runs, "seed {seed}");

        let end = rng.usize(0..=region.bytes);
        let start = rng.usize(0..=end);
        let cut = region.truncated(end);
        assert_eq!(
            offsets(&cut, start..end),
            expected[start..end],
            "seed {seed}"
        );
        if let Some(rows) = cut.strided() {
            let place = |byte: usize| {
                (rows.address + byte % rows.block).wrapping_sub(BASE) as isize
                    + (byte / rows.block) as isize * rows.stride
            };
            assert!(
                (0..end).map(place).eq(expected[..end].iter().copied()),
                "seed {seed}"
            );
            strided += 1;
        }
    }
    assert!(gapped > 2000 && strided > 100, "{gapped} {strided}");
}

#[test]
fn every_spelling_of_a_face_is_one_strided_level() {
    let vector = Definition::Vector {
        count: 64 * 32,
        length: 2,
        stride: 16,
        in_bytes: false,
    };
    let face = Definition::Array(vec![
        Axis::subarray(16, 0, 2),
        Axis::subarray(32, 0, 32),
        Axis::subarray(64, 0, 64),
    ]);
    let pairs = (0..64 * 32).flat_map(|row| [16 * row, 16 * row + 1]);
    let expected = Strided {
        address: BASE,
        block: 16,
        stride: 128,
    };
    for definition in [vector, face, blocks(1, pairs.collect(), false)] {
        assert_eq!(
            region(&build(definition, &double()), 1).strided(),
            Some(expected)
        );
    }
}

#[test]
fn a_few_neighbours_do_not_spoil_a_scatter() {
    let layout = build(blocks(1, vec![9, 3, 4, 20, 7, 0], false), &double());
    assert!(matches!(layout.shape.node.form, Form::Scatter { .. }));
}

#[test]
fn shared_subtypes_stay_shared() {
    let mut layout = Sample::basic(1).layout;
    for _ in 0..30 {
        layout = build(blocks(1, vec![0, 3, 1], false), &layout);
    }
    let region = region(&layout, 1);
    assert_eq!(region.bytes, 3usize.pow(30));
    let last: isize = (0..30).map(|level| 4isize.pow(level)).sum();
    assert_eq!(offsets(&region, region.bytes - 1..region.bytes), [last]);
}

#[test]
fn sizes_and_bounds_past_an_address_are_refused() {
    assert!(Shape::run(8).repeated(1 << 61, 8).is_err());
    assert!(Shape::run(8).repeated(4, isize::MAX / 2).is_err());
    let apart = blocks(1, vec![isize::MIN, 0, isize::MAX - 8], true);
    assert!(apart.shape(&[&double()]).is_err());
}

#[test]
fn a_pair_has_its_hole_before_the_index() {
    let short_int = Layout::new(definition::predefined(6, 8).unwrap(), 8);
    assert_eq!(offsets(&region(&short_int, 1), 0..6), [0, 1, 4, 5, 6, 7]);
}

/// Scatters fields over blocks of addresses, of which every third is a device allocation.
#[test]
fn every_allocation_under_a_message_is_found() {
    let allocation = |address: usize| {
        let block = address / RESERVATION;
        block
            .is_multiple_of(3)
            .then_some(block * RESERVATION..(block + 1) * RESERVATION)
    };
    let mut sandwiches = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let field = Sample::random(rng, seed as usize % 3).layout;
        let places = (0..rng.usize(1..6)).map(|_| rng.isize(0..40) * RESERVATION as isize / 4);
        let layout = build(blocks(1, places.collect(), true), &field);
        let region = region(&layout, 1);
        let bytes = offsets(&region, 0..region.bytes);
        let home = |&offset: &isize| allocation(BASE.wrapping_add_signed(offset)).map(|r| r.start);
        let expected: BTreeSet<_> = bytes.iter().map(home).collect();

        let (found, on_host) = survey(&layout.shape, BASE, allocation);
        let mut found: BTreeSet<_> = found.iter().map(|range| Some(range.start)).collect();
        found.extend(on_host.then_some(None));
        assert_eq!(found, expected, "seed {seed}");

        let on_device = expected.iter().any(Option::is_some);
        let probed = probes(&layout.shape)
            .iter()
            .any(|probe| home(probe).is_some());
        assert_eq!(probed, on_device, "seed {seed}");
        let ends = [bytes.iter().min(), bytes.iter().max()];
        sandwiches +=
            usize::from(on_device && ends.iter().flatten().all(|end| home(end).is_none()));
    }
    assert!(sandwiches > 50, "{sandwiches}");
}

#[test]
fn a_long_message_in_two_arrays_takes_two_lookups() {
    let far = 1 << 30;
    let fields = build(blocks(1, vec![0, far], true), &double());
    let shape = Layout::new(fields.shape, 8).elements(1 << 20).unwrap();
    let lookups = std::cell::Cell::new(0);
    let (found, on_host) = survey(&shape, BASE, |address| {
        lookups.set(lookups.get() + 1);
        Some(address..address + (8 << 20))
    });
    assert_eq!((found.len(), on_host, lookups.get()), (2, false, 2));
}
