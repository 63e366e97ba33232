//! The functions generated from `table.txt`, and the names that its handlers may use.
#![allow(non_snake_case, non_upper_case_globals, dead_code)]

use super::entry::enter;
use super::{collectives, comms, completion, lifetime, p2p, requests};
use crate::abi::SendMode::{Buffered, Ready, Standard, Synchronous};
use crate::abi::{Arg, Call, Form, Function, Result, Scope, Symbol, Wide};
use crate::collective::Pattern;
use crate::parts::Buffer::{AintW, Counted, Plain, V, W};
use crate::request::Collect::{Consume, Peek};
use std::ffi::c_int;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
