//! The pack kernel's tables: made from a layout once, and kept on the GPU while they are used.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cuda::kernels::pack::{NodeKind, RUN};
use crate::cuda::{Buffer, Gpu, Result};
use crate::layout::{Form, Node};

/// Device memory for all tables together: 32 million scattered blocks. The table in use may be larger.
const MOST_BYTES: usize = 256 << 20;
const MOST_TABLES: usize = 4096;

static TABLES: Mutex<Tables> = Mutex::new(Tables {
    by_node_and_gpu: FxHashMap::with_hasher(FxBuildHasher),
    clock: 0,
});

struct Tables {
    by_node_and_gpu: FxHashMap<(usize, u64), Table>,
    clock: u64,
}

struct Table {
    /// Also keeps the node's address, which is the key, from being reused.
    node: Weak<Node>,
    buffer: Arc<Buffer>,
    bytes: usize,
    last_use: u64,
}

/// The table whose root is `node`. A GPU has another identity after a reset, and so new tables.
pub fn on_device(gpu: &Arc<Gpu>, node: &Arc<Node>) -> Result<Arc<Buffer>> {
    let key = (Arc::as_ptr(node) as usize, gpu.id());
    if let Some(buffer) = TABLES.lock().touch(key) {
        return Ok(buffer);
    }
    let bytes: Vec<u8> = encode(node)
        .into_iter()
        .flat_map(u64::to_ne_bytes)
        .collect();
    // Freeing device memory may wait for the device, so it happens outside the lock.
    let evicted = TABLES.lock().make_room(bytes.len());
    drop(evicted);
    let buffer = Arc::new(gpu.upload(&bytes)?);
    let mut tables = TABLES.lock();
    let table = Table {
        node: Arc::downgrade(node),
        buffer: buffer.clone(),
        bytes: bytes.len().next_power_of_two(),
        last_use: tables.clock,
    };
    let _raced = tables.by_node_and_gpu.insert(key, table);
    drop(tables);
    Ok(buffer)
}

/// Gives the tables' device memory back, when MPI is finalised.
pub fn forget_tables() {
    let tables = std::mem::take(&mut TABLES.lock().by_node_and_gpu);
    drop(tables);
}

impl Tables {
    fn touch(&mut self, key: (usize, u64)) -> Option<Arc<Buffer>> {
        self.clock += 1;
        let table = self.by_node_and_gpu.get_mut(&key)?;
        table.last_use = self.clock;
        Some(table.buffer.clone())
    }

    /// Takes out the tables of freed types and reset GPUs, and then the least recently used.
    fn make_room(&mut self, bytes: usize) -> Vec<Table> {
        let tables = &mut self.by_node_and_gpu;
        let freed = tables
            .extract_if(|_, table| table.node.strong_count() == 0 || !table.buffer.gpu().is_live());
        let mut evicted: Vec<Table> = freed.map(|(_, table)| table).collect();
        let mut held = bytes + tables.values().map(|table| table.bytes).sum::<usize>();
        while held > MOST_BYTES || tables.len() >= MOST_TABLES {
            let oldest = tables.iter().min_by_key(|(_, table)| table.last_use);
            let Some(table) = oldest
                .map(|(&key, _)| key)
                .and_then(|key| tables.remove(&key))
            else {
                break;
            };
            held -= table.bytes;
            evicted.push(table);
        }
        evicted
    }
}

pub(super) fn encode(root: &Node) -> Vec<u64> {
    let mut encoder = Encoder::default();
    encoder.link(root);
    encoder.words
}

#[derive(Default)]
struct Encoder {
    words: Vec<u64>,
    links: FxHashMap<*const Node, u64>,
}

impl Encoder {
    /// Appends the node unless it is there already.
    fn link(&mut self, node: &Node) -> u64 {
        if node.is_run() {
            return RUN;
        }
        let at = self.words.len();
        let own = (at * size_of::<u64>()) as u64;
        let link = *self.links.entry(node).or_insert(own);
        if link != own {
            return link;
        }
        match &node.form {
            Form::Run => {}
            Form::Repeat { stride, body, .. } => self.copies(NodeKind::Repeat, body, &[*stride]),
            Form::Scatter { offsets, body } => self.copies(NodeKind::Scatter, body, offsets),
            Form::List(entries) => {
                self.words
                    .extend([NodeKind::List as u64, entries.len() as u64]);
                self.words
                    .extend(entries.iter().map(|entry| entry.start as u64));
                let pairs = self.words.len();
                self.words
                    .extend(entries.iter().flat_map(|entry| [entry.offset as u64, RUN]));
                for (index, entry) in entries.iter().enumerate() {
                    self.words[pairs + 2 * index + 1] = self.link(&entry.body);
                }
            }
        }
        link
    }

    fn copies(&mut self, kind: NodeKind, body: &Node, steps: &[isize]) {
        let at = self.words.len();
        self.words.extend([kind as u64, body.size as u64, RUN]);
        self.words.extend(steps.iter().map(|&step| step as u64));
        self.words[at + 2] = self.link(body);
    }
}
