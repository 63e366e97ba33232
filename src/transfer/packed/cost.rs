//! What each engine costs, in nanoseconds beyond one plain copy of the packed bytes.
//!
//! The constants fit times measured on an H100 with PCIe 5.

use std::ops::ControlFlow;

use super::rectangles;
use crate::cuda::tuning;
use crate::layout::Node;

const CONTEXT_SWITCH: f64 = 145_000.0;
const KERNEL: f64 = 3_000.0;
const FURTHER_CALL: f64 = 1_800.0;
const ROW_TO_HOST: f64 = 1.1;
const ROW_TO_DEVICE: f64 = 3.2;
const FIRST_ROWS_TO_DEVICE: f64 = 2_200.0;
const BYTE_ON_BUS: f64 = 1.0 / 52.0;
const BYTE_ON_CPU: f64 = 1.0 / 9.0;
/// An estimate: a load, a store and a share of a cache miss.
const RUN_ON_CPU: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Kernel,
    /// 2D copies.
    Rectangles,
    /// One copy with the gaps, which the CPU then packs. Only for reading.
    Span,
    /// A plain copy of each run, for when all else has failed.
    Runs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    ToHost,
    FromHost,
    OnDevice,
}

pub struct Costs<'a> {
    pub node: &'a Node,
    pub bytes: usize,
    pub path: Path,
    pub time_sliced: bool,
}

impl Costs<'_> {
    pub fn cheapest(&self, engines: &[Engine]) -> Engine {
        let mut best = (Engine::Runs, f64::INFINITY);
        // Rectangles come last, so that counting them can stop at the best cost so far.
        for engine in [Engine::Kernel, Engine::Span, Engine::Rectangles] {
            if engines.contains(&engine) {
                let cost = self.of(engine, best.1);
                if cost < best.1 {
                    best = (engine, cost);
                }
            }
        }
        best.0
    }

    fn of(&self, engine: Engine, enough: f64) -> f64 {
        let switch = if self.time_sliced {
            CONTEXT_SWITCH
        } else {
            0.0
        };
        let bytes = self.bytes as f64;
        match engine {
            Engine::Kernel => KERNEL + switch,
            Engine::Span => {
                let runs = self.node.runs as f64 * bytes / self.node.size as f64;
                let gaps = self.node.span.len() as f64 - bytes;
                gaps * BYTE_ON_BUS + bytes * BYTE_ON_CPU + runs * RUN_ON_CPU
            }
            Engine::Rectangles => self.of_rectangles(switch, enough),
            Engine::Runs => f64::INFINITY,
        }
    }

    fn of_rectangles(&self, mut switch: f64, enough: f64) -> f64 {
        let (mut cost, per_row) = match self.path {
            Path::ToHost => (-FURTHER_CALL, ROW_TO_HOST),
            _ => (FIRST_ROWS_TO_DEVICE - FURTHER_CALL, ROW_TO_DEVICE),
        };
        let _ = rectangles::cover(0, self.node, self.bytes, &mut |rectangle| {
            cost += FURTHER_CALL + rectangle.rows as f64 * per_row;
            let inline = rectangle.rows == 1 && rectangle.width <= tuning().two_row_bytes;
            if self.path == Path::OnDevice || (self.path == Path::FromHost && inline) {
                cost += std::mem::take(&mut switch);
            }
            match cost < enough {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        cost
    }
}
