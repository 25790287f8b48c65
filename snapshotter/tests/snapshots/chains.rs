//! Random writes through random lines of layers, checked against a plain array of bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;
use thawbox_snapshotter::{Draft, Mode, PAGE_SIZE, Snapshot, tidy};

use crate::fixture::{contents, noise, restored};

/// Just short of the pages that one map covers, so that runs cross into the next.
const FAR: u32 = 4080;

#[derive(Clone, Debug)]
struct Step {
    parent: Option<Index>,
    donors: Vec<Index>,
    growth: u32,
    /// Runs of pages: where, how many, and the first of their contents.
    writes: Vec<(u32, u32, u32)>,
    working_set: Option<Vec<u32>>,
    compresses: bool,
    ending: Ending,
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Unnamed,
    /// There are few folders and one name, so it often replaces its parent or a donor.
    InFolder(usize),
    Repacked(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let page = || prop_oneof![4 => 0..100_u32, 1 => FAR..FAR + 30];
    let ending = prop_oneof![
        Just(Ending::Unnamed),
        (0..3_usize).prop_map(Ending::InFolder),
        (0..3_usize).prop_map(Ending::Repacked),
    ];
    let parent = proptest::option::weighted(0.8, any::<Index>());
    let growth = prop_oneof![3 => 0..60_u32, 1 => Just(FAR)];
    let writes = vec((page(), 1..50_u32, 0..120_u32), 0..5);
    let working_set = proptest::option::of(vec(page(), 0..40));
    (parent, vec(any::<Index>(), 0..3), growth, writes, working_set, any::<bool>(), ending)
        .prop_map(|(parent, donors, growth, writes, working_set, compresses, ending)| Step {
            parent,
            donors,
            growth,
            writes,
            working_set,
            compresses,
            ending,
        })
}

/// So few that they recur: zero pages, pages that compress, and pages that do not.
fn content(number: u32) -> [u8; PAGE_SIZE] {
    match number {
        0..20 => [0; PAGE_SIZE],
        20..80 => [number as u8; PAGE_SIZE],
        _ => noise(number),
    }
}

/// Makes one more snapshot, and the memory that it should have.
fn take(step: &Step, earlier: &[(Snapshot, Vec<u8>)], folders: &[TempDir]) -> (Snapshot, Vec<u8>) {
    let pick = |index: &Index| (!earlier.is_empty()).then(|| index.get(earlier));
    let parent = step.parent.as_ref().and_then(pick);
    let inherited = parent.map_or(&[][..], |(_, memory)| memory);
    let least = (inherited.len() / PAGE_SIZE) as u32;
    let pages = (least + step.growth).clamp(40, least.max(FAR + 60));
    let mut memory = vec![0; pages as usize * PAGE_SIZE];
    memory[..inherited.len()].copy_from_slice(inherited);

    let mut given = Vec::new();
    for &(first, count, number) in &step.writes {
        for (page, number) in (first..first + count).map(|page| page % pages).zip(number..) {
            memory[page as usize * PAGE_SIZE..][..PAGE_SIZE].copy_from_slice(&content(number));
            // Its neighbour is given too, changed or not.
            given.extend([page, (page + 1) % pages]);
        }
    }
    let working_set = Vec::from_iter(step.working_set.iter().flatten().map(|page| page % pages));

    let mut draft = Draft::new(memory.len())
        .compress(step.compresses)
        .share_with(step.donors.iter().filter_map(pick).map(|(donor, _)| donor))
        .pages(given, |page, data| {
            data.copy_from_slice(&memory[page as usize * PAGE_SIZE..][..PAGE_SIZE]);
            Ok(())
        });
    if let Some((parent, _)) = parent {
        draft = draft.parent(parent);
    }
    let path = |folder: usize| folders[folder].path().join("it.snap");
    let snapshot = match step.ending {
        Ending::Repacked(folder) => {
            draft
                .finish(path(folder))
                .unwrap()
                .with_working_set(path(folder), &working_set)
                .unwrap();
            tidy(&folders[folder]).unwrap();
            Snapshot::open(path(folder))
        }
        ending => {
            if step.working_set.is_some() {
                draft = draft.working_set(&working_set);
            }
            match ending {
                Ending::InFolder(folder) => draft.finish(path(folder)),
                _ => draft.finish_unnamed(),
            }
        }
    };
    (snapshot.unwrap(), memory)
}

pub fn random_chains_read_back(mode: Mode) {
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(Mode::ALL.iter().position(|&it| it == mode).unwrap() as u64),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&vec(step(), 1..8), |steps| {
        let folders = [(); 3].map(|()| TempDir::new().unwrap());
        let mut made = Vec::new();
        for step in &steps {
            let (snapshot, memory) = take(step, &made, &folders);
            prop_assert!(restored(&snapshot, mode) == memory);
            snapshot.verify()?;
            let alone = Draft::flattened(&snapshot).finish_unnamed()?;
            prop_assert_eq!(
                (alone.files().len(), alone.working_set()),
                (1, snapshot.working_set())
            );
            prop_assert!(restored(&alone, Mode::Eager) == memory);
            let zero_pages =
                memory.chunks(PAGE_SIZE).filter(|page| *page == [0; PAGE_SIZE]).count();
            prop_assert_eq!(snapshot.summary()?.zero_pages, zero_pages);
            made.push((snapshot, memory));
        }
        drop(folders);
        let (last, memory) = made.pop().unwrap();
        for maps in [false, true] {
            let lent = Snapshot::from_lent(last.lend(maps)?)?;
            for mode in [Mode::Auto, Mode::Eager] {
                prop_assert!(contents(&lent.restore(mode)?) == memory);
            }
            // The first ones are over the base's flat copy, and the later ones may have their own.
            for _ in 0..4 {
                prop_assert!(contents(&lent.restore_shared()?) == memory);
            }
        }
        prop_assert!(contents(&last.restore_shared()?) == memory);
        prop_assert!(contents(&last.flat()?.restore()?) == memory);
        Ok(())
    });
    outcome.unwrap();
}
