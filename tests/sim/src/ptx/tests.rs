use super::parse::Module;
use super::thread::Fault;
use super::*;
use crate::memory::{self, Allocation, Kind, MEMORY, View};
use crate::work::Step;
use std::sync::Arc;

/// A kernel with the address of 64 pinned words in `%d0`, `%tid.x` in `%r0` and `%ctaid.x` in `%r1`.
struct Run {
    grid: Grid,
    words: *mut [u64; 64],
}

fn module(body: &str) -> Result<Module, String> {
    parse(&format!(
        ".version 7.0\n.target sm_70\n.address_size 64
        .visible .entry test(.param .u32 unused, .param .u64 words) .maxntid 64, 1, 1 {{
        .reg .pred %p<4>; .reg .b32 %r<8>; .reg .b64 %d<8>; // registers
        .shared .align 8 .b8 shared[256];
        ld.param.u64 %d0, [words]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x;
        {body} }}"
    ))
}

impl Run {
    fn new(blocks: u32, threads: u32, body: &str) -> Run {
        let range = memory::map_host(512).unwrap();
        MEMORY
            .write()
            .insert(Allocation::new(Kind::Pinned, range.clone(), 0, 0));
        let launch = Launch {
            kernel: Arc::new(module(body).unwrap().kernels.remove(0)),
            blocks: [blocks, 1, 1],
            threads: [threads, 1, 1],
            parameters: [[0; 8], range.start.to_ne_bytes()].concat(),
            view: View {
                device: 0,
                contexts: Vec::new(),
            },
        };
        Run {
            grid: Grid::new(launch),
            words: range.start as _,
        }
    }

    fn words(&mut self) -> &mut [u64; 64] {
        // SAFETY: the mapping is never freed, and the kernel runs only inside `settle`.
        unsafe { &mut *self.words }
    }

    /// True if the kernel has finished, false if it waits for memory to change.
    fn settle(&mut self) -> Result<bool, Fault> {
        loop {
            match self.grid.try_step()? {
                Step::Advanced => {}
                step => return Ok(matches!(step, Step::Finished)),
            }
        }
    }
}

fn result(blocks: u32, threads: u32, body: &str) -> [u64; 64] {
    let mut run = Run::new(blocks, threads, body);
    assert!(run.settle().unwrap());
    *run.words()
}

fn fault(body: &str) -> String {
    format!("{:?}", Run::new(1, 2, body).settle().unwrap_err())
}

#[test]
fn instructions_compute_what_the_manual_says() {
    for (instruction, expected) in [
        ("mul.wide.s32 %d1, -3, 5", -15i64 as u64),
        ("mul.wide.u32 %d1, -1, 2", 0x1_ffff_fffe),
        ("mul.hi.u64 %d1, -1, 16", 15),
        ("mad.lo.s64 %d1, 7, -2, 20", 6),
        ("mad.wide.u32 %d1, 65536, 65536, 1", 0x1_0000_0001),
        ("div.s64 %d1, -7, 2", -3i64 as u64),
        ("rem.u64 %d1, 7, 4", 3),
        ("shl.b64 %d1, 1, 64", 0),
        ("shr.s64 %d1, -8, 70", u64::MAX),
        ("min.s64 %d1, -1, 1", u64::MAX),
        ("min.u64 %d1, -1, 1", 1),
        ("cvt.s64.s8 %d1, 0x180", -128i64 as u64),
        ("cvt.u64.u32 %d1, -1", 0xffff_ffff),
        ("cvt.rn.f64.s32 %d1, -2", (-2f64).to_bits()),
        (
            "add.rn.f64 %d1, 0d3FF0000000000000, 0d4000000000000000",
            3f64.to_bits(),
        ),
        (
            "min.f64 %d1, 0d0000000000000000, 0d8000000000000000",
            1 << 63,
        ),
        (
            "setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.b64 %d1, 1, 2, %p0",
            2,
        ),
        (
            "setp.lt.s32 %p0, -1, 0; mov.u64 %d1, 1; @!%p0 mov.u64 %d1, 2",
            1,
        ),
        (
            "mov.b64 {%r2,%r3}, 0x100000002; mov.b64 %d1, {%r3, %r2}",
            0x2_0000_0001,
        ),
        (
            "st.global.u8 [%d0+9], 0x1fe; ld.global.s8 %d1, [%d0+9]",
            -2i64 as u64,
        ),
        (
            "st.global.v4.u32 [%d0+16], {1,2,3,4}; ld.global.v2.u64 {%d2,%d1}, [%d0+16]",
            4 << 32 | 3,
        ),
    ] {
        let body = format!("{instruction}; st.global.u64 [%d0], %d1;");
        assert_eq!(result(1, 1, &body)[0], expected, "{instruction}");
    }
}

#[test]
fn every_thread_of_every_block_runs_once() {
    let body = "mad.lo.u32 %r2, %r1, 64, %r0; cvt.u64.u32 %d1, %r2; red.global.add.u64 [%d0], %d1;";
    assert_eq!(result(200, 64, body)[0], (0..200 * 64).sum());
}

#[test]
fn only_a_barrier_makes_shared_memory_safe() {
    let reverse = |barrier| {
        format!(
            "mov.u32 %r2, shared; mad.lo.u32 %r3, %r0, 4, %r2; st.shared.u32 [%r3], %r0; {barrier}
            mad.lo.u32 %r3, %r0, -4, %r2; ld.shared.u32 %d1, [%r3+252];
            mad.wide.u32 %d2, %r0, 8, %d0; st.global.u64 [%d2], %d1;"
        )
    };
    let reversed: [u64; 64] = std::array::from_fn(|index| 63 - index as u64);
    assert_eq!(result(1, 64, &reverse("bar.sync 0;")), reversed);
    assert_ne!(result(1, 64, &reverse("")), reversed);
}

#[test]
fn barriers_count_votes() {
    let body = "setp.lt.u32 %p0, %r0, 5; bar.red.popc.u32 %r2, 0, !%p0; st.global.u32 [%d0], %r2;
        bar.red.and.pred %p1, 0, %p0; @%p1 st.global.u32 [%d0+8], 1;
        bar.red.or.pred %p1, 0, %p0; @%p1 st.global.u32 [%d0+16], 1;";
    assert_eq!(result(1, 64, body)[..3], [59, 0, 1]);
}

#[test]
fn spinning_blocks_give_way_to_each_other_and_to_the_host() {
    // Block n waits for word n + 1 and then sets word n.
    let body = "mad.wide.u32 %d1, %r1, 8, %d0;
        again: ld.acquire.sys.global.u64 %d2, [%d1+8]; setp.eq.u64 %p0, %d2, 0;
        bar.red.or.pred %p1, 0, %p0; @%p1 bra again;
        st.volatile.global.u64 [%d1], %d2;";
    let mut run = Run::new(4, 32, body);
    assert!(!run.settle().unwrap());
    run.words()[4] = 7;
    assert!((0..4).any(|_| run.settle().unwrap()));
    assert_eq!(run.words()[..5], [7; 5]);
}

#[test]
fn registers_keep_their_values_across_loops_and_guards() {
    let body = "mov.u64 %d1, 0; mov.u64 %d2, 10; mov.u64 %d3, 1;
        again: add.u64 %d1, %d1, %d2; setp.eq.u64 %p0, %d3, 1; @%p0 mov.u64 %d4, 7;
        add.u64 %d1, %d1, %d4; mul.lo.u64 %d5, %d3, 2; mul.lo.u64 %d6, %d3, 3; sub.u64 %d7, %d6, %d5;
        add.u64 %d3, %d7, 1; setp.le.u64 %p1, %d3, 3; @%p1 bra again; st.global.u64 [%d0], %d1;";
    assert_eq!(result(1, 1, body)[0], 3 * (10 + 7));
}

#[test]
fn discarded_lines_hold_garbage() {
    let words = result(1, 1, "discard.global.L2 [%d0+128], 128;");
    let spoiled: Vec<_> = (0..64).filter(|&index| words[index] != 0).collect();
    assert_eq!(spoiled, Vec::from_iter(16..32));
}

#[test]
fn stray_accesses_are_faults() {
    assert!(fault("ld.global.u32 %r2, [%d0+2];").contains("misaligned"));
    assert!(fault("st.global.v2.u64 [%d0+8], {0, 0};").contains("misaligned"));
    assert!(fault("st.global.u8 [%d0+512], 0;").contains("not memory that it may use"));
    assert!(fault("ld.shared.u8 %r2, [shared+256];").contains("not memory that it may use"));
    let pageable = Box::new(0u64);
    assert!(fault(&format!("ld.global.u64 %d1, [{pageable:p}];")).contains("not memory"));
    let diverged = "setp.eq.u32 %p0, %r0, 0; @%p0 bar.sync 0; @!%p0 bar.sync 0;";
    assert!(fault(diverged).contains("different barriers"));
}

#[test]
fn an_unknown_instruction_is_named() {
    for statement in [
        "wgmma.fence.sync.aligned",
        "add.sat.s32 %r0, 1, 2",
        "add.u32 %r9, 1, 2",
        "add.u32 %r0, 1",
        "bra nowhere",
    ] {
        let message = module(&format!("{statement};")).err().unwrap();
        assert!(message.contains(statement), "{message}");
    }
}
