use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;

use super::cost::{Costs, Engine, Path};
use super::{rectangles, table};
use crate::cuda::Memory;
use crate::layout::samples::Sample;
use crate::layout::{Layout, Region, Shape};

const BASE: usize = 1 << 40;

/// Random elements at `BASE`, cut short at random, and the address of each packed byte.
fn message(rng: &mut Rng) -> (Region, Vec<usize>) {
    let depth = rng.usize(1..5);
    let sample = Sample::random(rng, depth);
    let count = rng.usize(1..6);
    let whole = Region::of(BASE, count, &Arc::new(sample.layout.clone()), Memory::HOST).unwrap();
    let bytes = if rng.bool() {
        whole.bytes
    } else {
        rng.usize(0..=whole.bytes)
    };
    let addresses = sample.elements(BASE as isize, count).take(bytes);
    (
        whole.truncated(bytes),
        addresses.map(|address| address as usize).collect(),
    )
}

#[test]
fn rectangles_hold_each_byte_once() {
    for seed in 0..3000 {
        let (region, expected) = message(&mut Rng::with_seed(seed));
        let (origin, node) = region.map();
        let mut found = vec![0; region.bytes];
        let _ = rectangles::cover::<()>(origin, &node, region.bytes, &mut |part| {
            assert!(part.rows == 1 || part.width <= part.pitch.min(part.packed_pitch));
            for row in 0..part.rows {
                for byte in 0..part.width {
                    found[part.packed + row * part.packed_pitch + byte] +=
                        part.address + row * part.pitch + byte;
                }
            }
            ControlFlow::Continue(())
        });
        assert_eq!(found, expected, "seed {seed}");
    }
}

#[test]
fn the_cpu_writes_the_map_and_nothing_else() {
    let mut tried = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let ((from, sources), (to, targets)) = (message(rng), message(rng));
        let (from_span, to_span) = (from.span(), to.span());
        if from_span.len().max(to_span.len()) > 1 << 16 {
            continue;
        }
        let bytes = from.bytes.min(to.bytes);
        let source: Vec<u8> = from_span.clone().map(|_| rng.u8(1..)).collect();
        let mut target = vec![0u8; to_span.len()];
        let mut expected = target.clone();
        for (from, to) in sources.iter().zip(&targets) {
            expected[to - to_span.start] = source[from - from_span.start];
        }
        let placed = |region: &Region, memory: *const u8| Region {
            address: (memory as usize + region.address).wrapping_sub(region.span().start),
            ..region.truncated(bytes)
        };
        let (from, to) = (
            placed(&from, source.as_ptr()),
            placed(&to, target.as_mut_ptr()),
        );
        super::copy(&from, &to).unwrap().wait().unwrap();
        assert_eq!(target, expected, "seed {seed}");
        tried += usize::from(bytes > 0);
    }
    assert!(tried > 500, "{tried}");
}

fn scatter(count: usize, among: isize) -> Shape {
    let mut rng = Rng::with_seed(1);
    let place = |_| Shape::run(8).shifted(8 * rng.isize(0..among)).unwrap();
    Shape::sequence((0..count).map(place).collect()).unwrap()
}

#[test]
fn a_table_grows_with_the_definition() {
    let mut shape = scatter(5, 100);
    for _ in 0..30 {
        let other = shape.repeated(2, 1).unwrap();
        shape = Shape::sequence(vec![shape, other]).unwrap();
    }
    let whole = Layout::new(shape, 0).elements(1).unwrap();
    assert_eq!(whole.size(), 40 * 3usize.pow(30));
    assert!(table::encode(&whole.node).len() < 500);
}

#[test]
fn the_engine_is_the_one_that_was_measured_to_be_cheapest() {
    use Engine::{Kernel, Rectangles, Runs, Span};
    let rows = |width: usize, pitch| {
        Shape::run(width)
            .repeated((512 << 10) / width, pitch)
            .unwrap()
    };
    let face = Shape::run(8)
        .repeated(256, 2064)
        .unwrap()
        .repeated(256, 2064 * 258)
        .unwrap();
    let choose = |shape: &Shape, path, time_sliced, engines: &[Engine]| {
        let costs = Costs {
            node: &shape.node,
            bytes: shape.size(),
            path,
            time_sliced,
        };
        costs.cheapest(engines)
    };
    // Out and in, first side by side and then on a time-sliced card.
    for (shape, expected) in [
        (rows(8, 4096), [Kernel, Kernel, Rectangles, Kernel]),
        (rows(4096, 8192), [Rectangles; 4]),
        (face, [Kernel; 4]),
        (scatter(100_000, 10_000_000), [Kernel; 4]),
        (scatter(5000, 20_000), [Kernel, Kernel, Span, Kernel]),
        (scatter(100, 400), [Span, Kernel, Span, Kernel]),
    ] {
        let chosen = [false, true].map(|time_sliced| {
            [
                choose(
                    &shape,
                    Path::ToHost,
                    time_sliced,
                    &[Kernel, Rectangles, Span],
                ),
                choose(&shape, Path::FromHost, time_sliced, &[Kernel, Rectangles]),
            ]
        });
        assert_eq!(chosen.concat(), expected);
        assert_eq!(choose(&shape, Path::OnDevice, true, &[]), Runs);
    }
}
