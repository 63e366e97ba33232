use super::choice::Table;
use super::store::{self, Holding, Status, Stored};
use super::verdict::Unreadable;
use super::*;
use crate::cuda::Kind;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const ALL_SIZES: &[(u64, u64)] = &[(0, LARGEST_NATIVE)];

fn key() -> Key {
    Key {
        mpi: "/mpi/lib/libmpi.so.40".into(),
        version: "Open MPI v5.0.8".into(),
        driver: "CUDA 13.0 (libcuda.so.580.65)".into(),
        gpu: "H100".into(),
        settings: [("UCX_TLS".into(), "sm,cuda".into())].into(),
    }
}

fn proof(class: Class, faster: &[(u64, u64)]) -> Proof {
    Proof {
        class,
        memory: DeviceKind::Device,
        derived: false,
        faster: faster.into(),
    }
}

fn verdict(extent: Extent, proofs: &[Proof]) -> Verdict {
    Verdict {
        key: key(),
        files: Files::default(),
        extent,
        written: 1,
        faults: Vec::new(),
        allocated_pinned_fails: false,
        registered_pinned_fails: false,
        proofs: proofs.into(),
    }
}

fn sample() -> Verdict {
    verdict(Extent::Node, &[proof(Class::PointToPoint, ALL_SIZES)])
}

fn table(node: Option<&[Proof]>, network: Option<&[Proof]>) -> Table {
    let stored = |extent, proofs| Stored {
        verdict: verdict(extent, proofs),
        path: PathBuf::new(),
    };
    Table::of(&Holding {
        node: node.map(|proofs| stored(Extent::Node, proofs)),
        network: network.map(|proofs| stored(Extent::Network, proofs)),
        void: None,
    })
}

fn question(kind: Kind, bytes: usize, reach: Reach) -> Question {
    let mut memory = Memory::HOST;
    memory.kind = kind;
    Question {
        class: Class::PointToPoint,
        derived: false,
        memory,
        bytes,
        reach,
    }
}

fn find(place: &Path) -> Result<Option<Verdict>, String> {
    let holding = Holding::find(&key(), &[place.into()]).map_err(|it| it.to_string())?;
    Ok(holding.node.map(|stored| stored.verdict))
}

#[test]
fn a_proof_allows_its_own_calls_alone() {
    let table = table(Some(&sample().proofs), None);
    let proved = question(Kind::Device, 100, Reach::Node);
    assert!(table.allows(proved));
    let (class, derived) = (Class::Collective, true);
    for other in [
        Question { class, ..proved },
        Question { derived, ..proved },
        question(Kind::Managed, 100, Reach::Node),
        question(Kind::Pinned, 100, Reach::Node),
        question(Kind::Device, 100, Reach::Anywhere),
    ] {
        assert!(!table.allows(other), "{other:?}");
    }
}

#[test]
fn sizes_go_native_only_inside_a_range() {
    let ranges = [(0, 255), (3000, 20_000), (1 << 20, u64::MAX)];
    let table = table(Some(&[proof(Class::PointToPoint, &ranges)]), None);
    let allows = |bytes| table.allows(question(Kind::Device, bytes, Reach::Node));
    for bytes in [0, 255, 4096, 16_383, 1 << 20, LARGEST_NATIVE as usize] {
        assert!(allows(bytes), "{bytes}");
    }
    for bytes in [256, 2999, 20_001, (1 << 20) - 1, 1 << 31, usize::MAX] {
        assert!(!allows(bytes), "{bytes}");
    }
}

#[test]
fn the_network_needs_a_proof_from_the_node_too() {
    let (fast, slow) = (sample().proofs, [proof(Class::PointToPoint, &[])]);
    let allows = |node, reach| table(node, Some(&fast)).allows(question(Kind::Device, 8, reach));
    assert!(allows(Some(&slow), Reach::Anywhere));
    assert!(!allows(Some(&slow), Reach::Node));
    assert!(!allows(Some(&[]), Reach::Anywhere));
    assert!(!allows(None, Reach::Anywhere));
}

#[test]
fn no_cut_or_changed_bit_makes_another_verdict() {
    let text = sample().to_text().into_bytes();
    assert_eq!(Verdict::parse(&text), Ok(sample()));
    for place in 0..text.len() - 1 {
        assert_eq!(Verdict::parse(&text[..place]), Err(Unreadable::Damaged));
        let mut changed = text.clone();
        changed[place] ^= 1 << (place % 8);
        assert!(
            Verdict::parse(&changed)
                .ok()
                .is_none_or(|it| it == sample())
        );
    }
}

#[test]
fn line_endings_do_not_damage_a_verdict() {
    let text = sample().to_text().replace('\n', "\r\n");
    assert_eq!(Verdict::parse(text.as_bytes()), Ok(sample()));
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let newer = Verdict::parse(br#"{"mpistage_verdict": 2}"#);
    assert_eq!(newer, Err(Unreadable::Newer(2)));
}

#[test]
fn each_part_of_the_key_names_another_file() {
    let changes: [fn(&mut Key); 5] = [
        |key| key.mpi.push('1'),
        |key| key.version.push('1'),
        |key| key.driver.push('1'),
        |key| key.gpu.push('1'),
        |key| key.settings.clear(),
    ];
    for change in changes {
        let mut other = key();
        change(&mut other);
        assert_ne!(other.digest(), key().digest());
    }
}

#[test]
fn only_settings_that_choose_a_transport_are_in_the_key() {
    for name in ["UCX_TLS", "OMPI_MCA_pml", "MV2_USE_CUDA", "FI_PROVIDER"] {
        assert!(key::is_transport_setting(name), "{name}");
    }
    for name in [
        "PATH",
        "UCX_LOG_LEVEL",
        "MV2_COMM_WORLD_RANK",
        "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
        "OMPI_MCA_btl_base_verbose",
        "OMPI_MCA_btl_sm_backing_directory",
    ] {
        assert!(!key::is_transport_setting(name), "{name}");
    }
}

#[test]
fn files_that_cannot_be_trusted_are_ignored_with_their_cause() {
    let place = tempfile::tempdir().unwrap();
    let path = store::save(&sample(), place.path()).unwrap();
    let is_ignored = |cause| find(place.path()).is_err_and(|said| said.ends_with(cause));
    assert_eq!(find(place.path()), Ok(Some(sample())));

    fs::write(&path, verdict(Extent::Network, &[]).to_text()).unwrap();
    assert!(is_ignored("it is about something else"));
    fs::set_permissions(&path, Permissions::from_mode(0o664)).unwrap();
    assert!(is_ignored("other users can write to it"));
    fs::remove_file(&path).unwrap();
    assert_eq!(find(place.path()), Ok(None));
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o644.into()).unwrap();
    assert!(is_ignored("it is not a verdict"));
}

#[test]
fn the_newer_of_two_places_counts_and_a_bad_one_spoils_both() {
    let folder = tempfile::tempdir().unwrap();
    let mut places = ["site", "user"].map(|name| folder.path().join(name));
    let newer = Verdict {
        written: 2,
        ..verdict(Extent::Node, &[])
    };
    store::save(&sample(), &places[0]).unwrap();
    let path = store::save(&newer, &places[1]).unwrap();
    for _ in 0..2 {
        let holding = Holding::find(&key(), &places).unwrap();
        assert_eq!(holding.node.unwrap().verdict, newer);
        places.reverse();
    }
    fs::write(path, "").unwrap();
    assert!(Holding::find(&key(), &places).is_err());
}

#[test]
fn a_replaced_library_or_driver_voids_the_verdict() {
    let place = tempfile::tempdir().unwrap();
    let library = place.path().join("libucp.so.0");
    fs::write(&library, "old").unwrap();
    let stamp = (3, library.metadata().unwrap().mtime());
    let files = Files([(library.display().to_string(), stamp)].into());
    store::save(&Verdict { files, ..sample() }, place.path()).unwrap();
    let status = |change: fn(&mut Key)| {
        let mut key = key();
        change(&mut key);
        Status::of(&key, &[place.path().into()]).to_string()
    };

    assert!(status(|_| {}).starts_with("valid within a node"));
    assert!(status(|key| key.settings.clear()).ends_with("these settings: UCX_TLS=sm,cuda"));
    assert!(status(|key| key.driver.push('1')).starts_with("void: it is for CUDA 13.0"));
    assert_eq!(status(|key| key.mpi.push('1')), "missing");
    fs::write(&library, "newer").unwrap();
    assert!(status(|_| {}).contains("libucp.so.0 has changed"));
    assert_eq!(find(place.path()), Ok(None));
}

#[test]
fn readers_see_a_whole_verdict_while_two_write() {
    let place = tempfile::tempdir().unwrap();
    let (place, versions) = (place.path(), [sample(), verdict(Extent::Node, &[])]);
    store::save(&sample(), place).unwrap();
    std::thread::scope(|scope| {
        let writers = versions.each_ref().map(|version| {
            scope.spawn(move || (0..20).for_each(|_| drop(store::save(version, place).unwrap())))
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert!(versions.contains(&find(place).unwrap().unwrap()));
        }
    });
    assert_eq!(fs::read_dir(place).unwrap().count(), 1);
}
