use std::os::unix::fs::MetadataExt;

use abi::window::SIZE;
use thawbox_snapshotter::Draft;

use super::*;

const PAGES: u32 = 200;

fn plan(folder: &Path, pages: u32) -> DiskPlan {
    DiskPlan { limit: u64::from(pages) * PAGE, folder: Some(folder.into()), base: None }
}

fn ask(disk: &mut Disk, operation: Operation, pages: Range<u32>, window: &mut [u8]) -> Answer {
    disk.serve(Request { operation, pages, place: 0 }.encode(), window).unwrap()
}

/// A layer over `parent` with the changes since.
fn save(disk: &mut Disk, parent: Option<&Snapshot>) -> Snapshot {
    let read = |page, into: &mut [u8]| disk.read(page as usize, into).map_err(io::Error::other);
    let changed = disk.changes().runs.into_iter().flatten();
    let draft = Draft::new(PAGES as usize * PAGE_SIZE).pages(changed, read);
    let saved = parent.into_iter().fold(draft, Draft::parent).finish_unnamed().unwrap();
    disk.track_changes();
    saved
}

#[test]
fn a_disk_and_its_snapshots_match_a_vector() {
    let (folder, mut window) = (tempfile::tempdir().unwrap(), vec![0; SIZE]);
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, mut parent) = (Disk::new(plan(folder.path(), PAGES)), None);
        let mut model = vec![0; PAGES as usize * PAGE_SIZE];
        for _ in 0..60 {
            let first = random.u32(..PAGES);
            let pages = first..random.u32(first + 1..=PAGES.min(first + 30));
            let part = &mut model[first as usize * PAGE_SIZE..][..pages.len() * PAGE_SIZE];
            match random.u8(..10) {
                0..4 => {
                    part.chunks_mut(PAGE_SIZE).for_each(|page| page.fill(random.u8(..)));
                    window[..part.len()].copy_from_slice(part);
                    assert_eq!(
                        ask(&mut disk, Operation::Write, pages, &mut window),
                        Answer::Done(0)
                    );
                }
                4..7 => {
                    part.fill(0);
                    ask(&mut disk, Operation::Trim, pages, &mut window);
                }
                7 => _ = ask(&mut disk, Operation::Reserve, pages, &mut window),
                8 => parent = Some(save(&mut disk, parent.as_ref())),
                _ => {
                    parent = Some(save(&mut disk, parent.as_ref()));
                    disk = Disk::new(DiskPlan { base: parent.clone(), ..disk.plan });
                }
            }
            ask(&mut disk, Operation::Read, 0..PAGES, &mut window);
            assert!(window.starts_with(&model), "seed {seed}");
        }
    }
}

#[test]
fn no_request_takes_more_than_the_limit_or_reaches_past_the_window() {
    let (folder, mut window) = (tempfile::tempdir().unwrap(), vec![1; SIZE]);
    let (mut disk, mut random) = (Disk::new(plan(folder.path(), 64)), fastrand::Rng::with_seed(1));
    let mut answers = Vec::new();
    for _ in 0..3000 {
        // Each field is small half of the time.
        let small =
            [0x7f, 0x3f << 28, 0x3ff << 51, 7 << 61].map(|low| random.bool().then_some(low));
        let fields = [(1 << 28) - 1, ((1 << 23) - 1) << 28, 0x3ff << 51, 7 << 61];
        let mask = small.into_iter().zip(fields).fold(0, |all, (low, it)| all | low.unwrap_or(it));
        answers.push(disk.serve(random.u64(..) & mask, &mut window).ok());
        let taken = disk.file.as_ref().map_or(0, |file| file.metadata().unwrap().blocks() * 512);
        // The host's file system may spend a page on its list of extents.
        assert!(disk.used() <= disk.limit() && taken <= disk.used() + PAGE);
    }
    assert!(
        [None, Some(Answer::Full), Some(Answer::Done(0))].iter().all(|it| answers.contains(it))
    );
}

#[test]
fn a_disk_that_is_reset_holds_nothing() {
    let (folder, mut window) = (tempfile::tempdir().unwrap(), vec![1; SIZE]);
    let mut disk = Disk::new(plan(folder.path(), 8));
    assert_eq!(ask(&mut disk, Operation::Write, 0..8, &mut window), Answer::Done(0));
    assert_eq!((disk.used(), folder.path().read_dir().unwrap().count()), (8 * PAGE, 0));
    disk.reset();
    ask(&mut disk, Operation::Read, 0..8, &mut window);
    assert!(disk.file.is_none() && window[..8 * PAGE_SIZE].iter().all(|&byte| byte == 0));
}

#[test]
fn a_folder_that_takes_no_file_means_no_disk() {
    let mut disk = Disk::new(plan("/proc".as_ref(), 8));
    assert_eq!(ask(&mut disk, Operation::Write, 0..1, &mut [1; PAGE_SIZE]), Answer::Absent);
    assert_eq!(disk.used(), 0);
}
