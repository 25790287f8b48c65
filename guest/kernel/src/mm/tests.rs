//! Address spaces, checked against a plain model.

use super::*;
use crate::testing::Random;

const READ_WRITE: u32 = PROT_READ | PROT_WRITE;
const BASE: usize = 0x7000_0000_0000;
const PAGES: usize = 96;

/// For each page: whether it is writable and its first byte, if it is mapped.
type Model = [Option<(bool, u8)>; PAGES];

fn first_byte(memory: &Memory, address: usize) -> Result<u8> {
    let mut byte = [0];
    memory.read_bytes(address, &mut byte).map(|()| byte[0])
}

fn anonymous(memory: &Memory, placement: Placement, length: usize) -> Range<usize> {
    let range = memory.place(placement, length).unwrap();
    memory.map(Area::new(range.clone(), READ_WRITE, Backing::Anonymous));
    range
}

fn change_at_random(random: &mut Random, memory: &Memory, model: &mut Model) {
    let first = random.below(PAGES);
    let pages = first..PAGES.min(first + 1 + random.below(20));
    let range = BASE + pages.start * PAGE_SIZE..BASE + pages.end * PAGE_SIZE;
    let pages = &mut model[pages];
    match random.below(7) {
        0 | 1 => {
            anonymous(memory, Placement::Replacing(range.start), range.len());
            pages.fill(Some((true, 0)));
        }
        2 => {
            memory.give_back(range);
            pages.fill(None);
        }
        3 => {
            let writable = random.below(2) == 0;
            let outcome = memory.protect(range, if writable { READ_WRITE } else { PROT_READ });
            assert_eq!(outcome.is_ok(), pages.iter().all(Option::is_some));
            pages
                .iter_mut()
                .flatten()
                .filter(|_| outcome.is_ok())
                .for_each(|page| page.0 = writable);
        }
        4 => {
            let _ = memory.discard(range);
            pages.iter_mut().flatten().for_each(|page| page.1 = 0);
        }
        _ => {
            for (at, page) in range.step_by(PAGE_SIZE).zip(pages) {
                let (byte, page) = (random.below(256) as u8, page.as_mut().filter(|page| page.0));
                assert_eq!(memory.write_bytes(at, &[byte]).is_ok(), page.is_some());
                page.into_iter().for_each(|page| page.1 = byte);
            }
        }
    }
}

#[test]
fn random_changes_and_forks_match_the_model() {
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let mut family = vec![(Memory::new().unwrap(), [None; PAGES])];
        for step in 1..200 {
            let chosen = random.below(family.len());
            let (memory, model) = &mut family[chosen];
            change_at_random(&mut random, memory, model);
            if step % 50 == 0 {
                let child = (memory.fork().unwrap(), *model);
                family.push(child);
            }
        }
        for (memory, model) in &family {
            for (index, page) in model.iter().enumerate() {
                assert_eq!(
                    first_byte(memory, BASE + index * PAGE_SIZE).ok(),
                    page.map(|page| page.1),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_large_fork_shares_pages_until_they_are_written() {
    let parent = Memory::new().unwrap();
    let range = anonymous(&parent, Placement::Near(0), 20 << 20);
    parent.write_bytes(range.start, &vec![1; range.len()]).unwrap();
    let child = parent.fork().unwrap();
    assert!(!parent.space.borrow().is_exclusive(range.start));
    child.write_bytes(range.start, &[2]).unwrap();
    parent.write_bytes(range.end - 1, &[3]).unwrap();
    assert_eq!([first_byte(&parent, range.start), first_byte(&child, range.start)], [Ok(1), Ok(2)]);
    assert_eq!(
        [first_byte(&parent, range.end - 1), first_byte(&child, range.end - 1)],
        [Ok(3), Ok(1)]
    );
}

#[test]
fn a_moved_area_keeps_its_content_and_frees_its_place() {
    let memory = Memory::new().unwrap();
    let above = anonymous(&memory, Placement::Near(0), PAGE_SIZE);
    memory.protect(above, PROT_NONE).unwrap();
    let old = anonymous(&memory, Placement::Near(0), 2 * PAGE_SIZE);
    memory.write_bytes(old.start, &[7]).unwrap();
    assert_eq!(memory.remap(old.clone(), 9 * PAGE_SIZE, None, false), Err(ENOMEM));
    let new = memory.remap(old.clone(), 9 * PAGE_SIZE, Some(Placement::Near(0)), false).unwrap();
    assert_eq!([first_byte(&memory, new), first_byte(&memory, old.start)], [Ok(7), Err(EFAULT)]);
    assert_eq!(memory.place(Placement::Near(0), 2 * PAGE_SIZE), Ok(old));
}

#[test]
fn a_sparse_reservation_costs_only_what_is_touched() {
    let memory = Memory::new().unwrap();
    let range = anonymous(&memory, Placement::Near(0), 1 << 40);
    range.step_by(1 << 35).for_each(|at| memory.write_bytes(at, &[1]).unwrap());
    assert_eq!(memory.footprint().in_ram, 32 * PAGE_SIZE);
}

#[test]
fn a_recycled_space_shows_nothing_of_the_last_and_leaks_nothing() {
    let program = crate::fs::tmpfs::unnamed_file(b"program");
    let (mut random, mut recycled, mut used) = (Random::new(5), 0, Vec::new());
    for _ in 0..4 {
        for _ in 0..15 {
            let (memory, mut model) = (Memory::for_program(&program).unwrap(), [None; PAGES]);
            recycled += usize::from(memory.space.borrow().is_recycled());
            memory.sweep_loaded(true);
            (0..30).for_each(|_| change_at_random(&mut random, &memory, &mut model));
            let child = memory.fork().unwrap();
            for (at, page) in (BASE..).step_by(PAGE_SIZE).zip(model) {
                let bytes = [&memory, &child].map(|memory| first_byte(memory, at).ok());
                assert_eq!(bytes, [page.map(|page| page.1); 2]);
            }
        }
        assert!(recycle::release());
        used.push(frame::memory::usage().used);
    }
    assert_eq!((recycled, used[3]), (56, used[0]));
}

#[test]
fn a_walk_gets_huge_pages_and_they_are_freed_by_the_page() {
    let memory = Memory::new().unwrap();
    let mut used = Vec::new();
    for _ in 0..3 {
        let range = anonymous(&memory, Placement::Near(0), 12 << 20);
        let pages = range.clone().step_by(PAGE_SIZE);
        for at in pages.clone() {
            memory.write_bytes(at + 1, &[1]).unwrap();
            assert_eq!(first_byte(&memory, at), Ok(0));
            memory.write_bytes(at, &[2]).unwrap();
        }
        assert!(memory.space.borrow().huge_pages().count() >= 5);
        assert_eq!(memory.footprint().in_ram, range.len());
        pages.for_each(|at| memory.unmap(at..at + PAGE_SIZE));
        used.push(frame::memory::usage().used);
    }
    assert_eq!((memory.footprint().in_ram, used[2]), (0, used[1]));
}

#[test]
fn guessed_huge_pages_give_back_what_was_never_written() {
    let memory = Memory::new().unwrap();
    let spots = anonymous(&memory, Placement::Near(0), 64 << 20).step_by(16 * PAGE_SIZE);
    spots.clone().for_each(|at| memory.write_bytes(at, &[1]).unwrap());
    assert!(memory.footprint().in_ram > 60 << 20);
    assert!(memory.release_zeros());
    assert!((4 << 20..6 << 20).contains(&memory.footprint().in_ram));
    assert!(spots.into_iter().all(|at| first_byte(&memory, at) == Ok(1)));
}

#[test]
fn a_debugger_writes_anywhere_private_and_changes_neither_the_file_nor_a_relative() {
    use crate::io::VecSink;

    const LENGTH: usize = 8 * PAGE_SIZE;
    let content = |memory: &Memory| {
        let mut sink = VecSink::new(LENGTH);
        assert_eq!(memory.peek(BASE, usize::MAX, &mut sink, Reach::AsDebugger), Ok(LENGTH));
        sink.bytes
    };
    let mut random = Random::new(7);
    let (inode, original) = (crate::fs::tmpfs::unnamed_file(b"code"), random.bytes(LENGTH));
    inode.write(0, &mut &original[..]).unwrap();
    let (first, backing) =
        (Memory::new().unwrap(), Backing::File { inode: inode.clone(), first_page: 0 });
    first.map(Area::new(BASE..BASE + LENGTH, PROT_READ | PROT_EXEC, backing));
    let mut family = vec![(first, original.clone())];
    for step in 1..300 {
        let chosen = random.below(family.len());
        let (memory, model) = &mut family[chosen];
        let page = BASE + random.below(LENGTH / PAGE_SIZE) * PAGE_SIZE;
        let protection = [PROT_NONE, PROT_READ, READ_WRITE][random.below(3)];
        memory.protect(page..page + PAGE_SIZE, protection).unwrap();
        let (offset, count) = (random.below(LENGTH), 1 + random.below(2 * PAGE_SIZE));
        let (bytes, fitting) = (random.bytes(count), count.min(LENGTH - offset));
        assert_eq!(
            memory.poke(BASE + offset, count, &mut &bytes[..], Reach::AsDebugger),
            Ok(fitting)
        );
        model[offset..][..fitting].copy_from_slice(&bytes[..fitting]);
        let own = memory.poke(page, 1, &mut &model[page - BASE..], Reach::AsOwner);
        assert_eq!(own.is_ok(), protection == READ_WRITE);
        if step % 50 == 0 {
            let child = (memory.fork().unwrap(), model.clone());
            family.push(child);
        }
        assert!(family.iter().all(|(memory, model)| content(memory) == *model));
    }
    assert!(inode.content().unwrap().read_vec(0, LENGTH) == original);
}
