//! Reduces a sequence of placed shapes to the simplest form that holds it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::shape::{Entry, Form, Node, Overflow, Shape, sum};

/// Equal blocks are found by a division and unequal ones by a search, so joining neighbours
/// among equal blocks pays only if it shortens the list by this factor.
const WORTH_A_SEARCH: usize = 4;

impl Shape {
    /// The parts, one after the other in packed order.
    pub fn sequence(mut parts: Vec<Shape>) -> Result<Shape, Overflow> {
        parts.retain(|part| part.size() > 0);
        parts
            .iter()
            .try_fold(0, |size, part| sum(size, part.size() as isize))?;
        if let Some(joined) = join_runs(&parts)
            && (all_alike(&joined)
                || !all_alike(&parts)
                || joined.len() * WORTH_A_SEARCH <= parts.len())
        {
            parts = joined;
        }
        let Some(first) = parts.first() else {
            return Ok(Shape::run(0));
        };
        let offsets = parts
            .iter()
            .map(|part| part.offset.checked_sub(first.offset).ok_or(Overflow))
            .collect::<Result<Box<[isize]>, _>>()?;
        let alike = all_alike(&parts);
        let stride = offsets.get(1).copied().unwrap_or(0);
        let evenly_spaced = |pair: &[isize]| pair[1].checked_sub(pair[0]) == Some(stride);
        if alike && offsets.windows(2).all(evenly_spaced) {
            return first.repeated(parts.len(), stride);
        }

        let mut node = Node {
            size: 0,
            span: 0..0,
            runs: 0,
            bits: 0,
            form: Form::Run,
        };
        let mut entries = Vec::with_capacity(if alike { 0 } else { parts.len() });
        for (Shape { node: body, .. }, &offset) in parts.iter().zip(&offsets) {
            if !alike {
                entries.push(Entry {
                    start: node.size,
                    offset,
                    body: body.clone(),
                });
            }
            node.size += body.size;
            node.span.start = node.span.start.min(sum(offset, body.span.start)?);
            node.span.end = node.span.end.max(sum(offset, body.span.end)?);
            node.runs += body.runs;
            node.bits |= body.bits | offset as usize;
        }
        node.form = if alike {
            let body = first.node.clone();
            Form::Scatter { offsets, body }
        } else {
            Form::List(entries.into())
        };
        Ok(Shape {
            offset: first.offset,
            node: Arc::new(node),
        })
    }
}

fn all_alike(parts: &[Shape]) -> bool {
    parts.iter().all(|part| part.node.matches(&parts[0].node))
}

/// Joins each run with those that continue it. `None` if there are none.
fn join_runs(parts: &[Shape]) -> Option<Vec<Shape>> {
    let touch =
        |a: &Shape, b: &Shape| a.node.is_run() && b.node.is_run() && a.span().end == b.offset;
    if !parts.windows(2).any(|pair| touch(&pair[0], &pair[1])) {
        return None;
    }
    let mut runs = FxHashMap::default();
    let join = |group: &[Shape]| match group {
        [alone] => alone.clone(),
        _ => {
            let size = group.iter().map(Shape::size).sum();
            let node = runs.entry(size).or_insert_with(|| Node::run(size));
            Shape {
                offset: group[0].offset,
                node: node.clone(),
            }
        }
    };
    Some(parts.chunk_by(touch).map(join).collect())
}
