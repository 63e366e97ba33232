//! The intercepted functions. `table.txt` lists them; the modules here read their arguments and
//! write their results.

mod buffers;
mod collectives;
mod comms;
mod completion;
mod entry;
mod exports;
mod lifetime;
mod p2p;
mod queries;
mod requests;
