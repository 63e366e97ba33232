use super::*;
use crate::doctor::catalogue::PROBES;
use mpistage::route::Class;
use mpistage::route::Extent::{Network, Node};

const MESSAGES: Subject = Subject {
    class: Class::PointToPoint,
    memory: DeviceKind::Device,
    derived: false,
};

fn finding(name: &str, extent: Extent) -> Finding {
    let probe = PROBES.iter().find(|probe| probe.name == name).unwrap();
    Finding::new(probe.name, probe.title, probe.veto, extent)
}

/// The findings of a job that has started, said `events`, and ended so.
fn judged<const N: usize>(
    name: &str,
    events: &[Event],
    end: End,
    extents: [Extent; N],
) -> [Finding; N] {
    let transcript = Transcript {
        events: [&[Event::Starting], events].concat(),
        output: Default::default(),
        end,
    };
    extents.map(|extent| finding(name, extent).after(&transcript, &extents))
}

fn step() -> Event {
    Event::Step("4 KiB".into())
}

/// Each row has the microseconds of one pattern at each size, against 10 through the library.
fn faster(subject: Subject, rows: &[&[f64]], own_sizes: usize) -> Vec<(u64, u64)> {
    let (mut native, mut own) = (Vec::new(), Vec::new());
    for (pattern, row) in rows.iter().enumerate() {
        let timing = |(bytes, microseconds): (usize, f64)| {
            let (pattern, bytes) = (pattern.to_string(), bytes as u64);
            (
                Node,
                Timing {
                    subject,
                    pattern,
                    bytes,
                    microseconds,
                },
            )
        };
        native.extend(SIZES.into_iter().zip(row.iter().copied()).map(timing));
        own.extend(SIZES.into_iter().zip(vec![10.0; own_sizes]).map(timing));
    }
    faster_ranges(&Vec::from_iter(&compare(&native, &own)))
}

#[test]
fn the_end_of_a_job_names_the_fault_and_its_step() {
    let told = [step(), Event::Fault("wrong data".into())];
    let unable = [Event::Unable("no memory".into())];
    let late = [Event::Passed(Node), Event::Step("MPI_Finalize".into())];
    for (events, end, state, detail) in [
        (&[Event::Passed(Node)][..], End::Success, State::Ok, ""),
        (&[step()], End::Silent, State::Broken, "hangs: 4 KiB"),
        (&[step()], End::Failure, State::Broken, "crashes: 4 KiB"),
        (&[step()], End::Success, State::Broken, "crashes: 4 KiB"),
        (&[], End::Failure, State::Broken, "crashes: MPI_Init"),
        (&late, End::Silent, State::Broken, "hangs: MPI_Finalize"),
        (&told, End::Told, State::Broken, "wrong data"),
        (&unable, End::Told, State::Untested, "no memory"),
        (
            &[step()],
            End::OutOfTime,
            State::Untested,
            "there was no time left",
        ),
    ] {
        let [found] = judged("sizes", events, end, [Node]);
        assert_eq!((found.state, &*found.detail), (state, detail));
        assert_eq!(found.vetoes(MESSAGES), state != State::Ok, "{detail}");
    }
}

#[test]
fn a_fault_belongs_to_the_extent_that_was_being_tested() {
    let states = |events| judged("sizes", events, End::Failure, [Node, Network]).map(|it| it.state);
    let passed = [Event::Passed(Node), Event::Passed(Network)];
    assert_eq!(states(&[]), [State::Broken, State::Untested]);
    assert_eq!(states(&passed[..1]), [State::Ok, State::Broken]);
    assert_eq!(states(&passed), [State::Broken, State::Broken]);
}

#[test]
fn not_waiting_for_the_stream_is_no_fault_but_a_crash_there_is() {
    let stale = [Event::Fault("wrong data: 292 B".into())];
    let [note] = judged("stream", &stale, End::Told, [Node]);
    assert_eq!((note.state, note.vetoes(MESSAGES)), (State::Note, false));
    let [crash] = judged("stream", &[step()], End::Failure, [Node]);
    assert_eq!((crash.state, crash.vetoes(MESSAGES)), (State::Broken, true));
}

#[test]
fn a_fault_vetoes_what_it_could_touch_and_no_more() {
    let is_vetoed = |name, subject| {
        let broken = finding(name, Node).with(State::Broken, "");
        !is_right(&[broken], Node, subject)
    };
    for subject in catalogue::subjects() {
        let is_collective = [Class::Collective, Class::Reduction].contains(&subject.class);
        assert!(is_vetoed("reuse", subject) && !is_vetoed("pinned", subject));
        assert_eq!(is_vetoed("vmm", subject), subject.memory == DeviceKind::Vmm);
        assert_eq!(is_vetoed("bottom", subject), subject.derived);
        assert_eq!(is_vetoed("nonblocking", subject), is_collective);
    }
}

#[test]
fn a_fault_in_the_node_vetoes_the_network_but_not_the_reverse() {
    let broken = |extent| [finding("ipc", extent).with(State::Broken, "")];
    assert_eq!(proofs(&broken(Node), &[], Network), []);
    assert_eq!(proofs(&broken(Network), &[], Network), []);
    let right = proofs(&broken(Network), &[], Node);
    assert_eq!(right.len(), catalogue::subjects().count());
    assert!(right.iter().all(|untimed| untimed.faster.is_empty()));
}

#[test]
fn ranges_end_between_the_timed_sizes() {
    assert_eq!(faster(MESSAGES, &[&[5.0; 6]], 6), [(0, LARGEST_NATIVE)]);
    assert_eq!(faster(MESSAGES, &[&[20.0; 6]], 6), []);
    assert_eq!(
        faster(MESSAGES, &[&[5.0, 5.0, 20.0, 5.0, 20.0, 20.0]], 6),
        [(0, (16 << 10) - 1), (256 << 10, (2 << 20) - 1)]
    );
}

#[test]
fn one_clearly_faster_pattern_is_enough_except_with_derived_types() {
    assert_eq!(faster(MESSAGES, &[&[5.0], &[50.0]], 6), [(0, 255)]);
    assert_eq!(faster(MESSAGES, &[&[9.5], &[50.0]], 6), []);
    let derived = Subject {
        derived: true,
        ..MESSAGES
    };
    assert_eq!(faster(derived, &[&[5.0], &[50.0]], 6), []);
    assert_eq!(faster(derived, &[&[5.0], &[9.5]], 6), [(0, 255)]);
}

#[test]
fn a_route_that_stopped_being_timed_does_not_begin_to_win() {
    assert_eq!(faster(MESSAGES, &[&[5.0; 6]], 2), [(0, LARGEST_NATIVE)]);
    assert_eq!(faster(MESSAGES, &[&[5.0; 6]], 0), []);
    assert_eq!(faster(MESSAGES, &[&[20.0; 6]], 2), []);
    assert_eq!(faster(MESSAGES, &[&[5.0; 2]], 6), [(0, (16 << 10) - 1)]);
}

#[test]
fn events_are_found_in_a_launchers_decorated_lines() {
    let line = r#"[1,0]<stdout>:@mpistage-doctor {"Passed":"node"} [rank 0]"#;
    assert!(matches!(Event::parse(line), Some(Event::Passed(Node))));
    assert!(Event::parse(&line[..40]).is_none());
}
