//! Checks of translations, the allocators and the string functions.

use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;

use frame::cpu::Stop;
use frame::memory::{self, Page};
use frame::space::AddressSpace;

use crate::programs::{DATA, NONE, Program, READ, WRITE, page_of, space};
use crate::running::run;

fn load(space: &mut AddressSpace, at: usize) -> Option<u64> {
    let mut context = Program::Load.start(at, 0);
    (run(&mut context, space) == Stop::Syscall).then(|| context.registers().rax)
}

fn store(space: &mut AddressSpace, at: usize, value: u64) -> bool {
    // The first fault may be spurious.
    (0..2).any(|_| run(&mut Program::Store.start(at, value), space) == Stop::Syscall)
}

/// No change to a space may be hidden by a translation that the CPU or the host has cached.
pub fn translations() {
    for round in 0..100 {
        let (mut one, mut other) = (space(), space());
        let at = (1 + round % 50) << 36;
        assert_eq!(load(&mut one, at), None);
        one.map(at, page_of(&[1]), WRITE).unwrap();
        other.map(at, page_of(&[2]), WRITE).unwrap();
        assert_eq!([load(&mut other, at), load(&mut one, at)], [Some(2), Some(1)]);
        one.map(at, page_of(&[3]), WRITE).unwrap();
        assert_eq!(load(&mut one, at), Some(3));
        assert!(store(&mut one, at, 4));

        for retries_first in [true, false] {
            let (shared, _) = one.get(at).unwrap();
            one.update(at..at + 1, |_, _, _| READ);
            let before = load(&mut one, at);
            let mut writer = Program::Store.start(at, 5 + u64::from(retries_first));
            assert!(matches!(run(&mut writer, &mut one), Stop::PageFault { write: true, .. }));
            one.map(at, shared.duplicate().unwrap(), WRITE).unwrap();
            shared.write(0, &[99]);
            if !retries_first {
                assert_eq!(load(&mut one, at), before);
            }
            assert_eq!(run(&mut writer, &mut one), Stop::Syscall);
            assert_eq!(load(&mut one, at), Some(5 + u64::from(retries_first)));
        }

        one.update(at..at + 1, |_, _, _| NONE);
        assert_eq!(load(&mut one, at), None);
        one.update(at..at + 1, |_, _, _| READ);
        assert!(load(&mut one, at) == Some(5) && !store(&mut one, at, 0));
        one.update(at..at + 1, |_, _, _| WRITE);
        assert!(store(&mut one, at, 0));
        for far in (1..round).map(|index| at + (index << 30)) {
            one.map(far, page_of(&[7]), READ).unwrap();
            assert_eq!(load(&mut one, far), Some(7));
        }
        one.unmap(DATA..usize::MAX);
        assert_eq!([load(&mut one, at), load(&mut one, at + (1 << 30))], [None; 2]);

        other.map(at, Page::of_image(0).unwrap(), WRITE).unwrap();
        let magic = u32::from_le_bytes(*memory::image()[1024..].first_chunk().unwrap());
        assert_eq!(load(&mut other, at + 1024).map(|word| word as u32), Some(magic));
        assert!(!store(&mut other, at, 0));
    }
}

/// RAM grows to its limit, and the heap then lives off the reserve and off scattered frames.
pub fn exhaustion() {
    let limit = memory::usage().limit;
    let mut pages = Vec::with_capacity(limit as usize / 4096);
    while let Ok(page) = Page::zeroed() {
        if pages.len() % 256 == 0 {
            page.write(0, &page.id().to_le_bytes());
        }
        pages.push(page);
    }
    assert!(!memory::is_low() && pages.len() as u64 * 4096 > limit * 98 / 100 - (12 << 20));
    for page in pages.iter().step_by(256) {
        let mut id = [0; 8];
        page.read(0, &mut id);
        assert_eq!(u64::from_le_bytes(id), page.id());
    }

    let mut reserve = Vec::new();
    while !memory::is_low() {
        reserve.push(vec![1_u8; 100_000]);
    }
    drop(reserve);
    assert!(Vec::<u8>::new().try_reserve(limit as usize).is_err());

    pages.retain(|page| page.id() % 64 == 0);
    let before = memory::usage().used;
    for fill in 1..4 {
        let scattered = black_box(vec![fill; 12 << 20]);
        assert!(scattered.iter().all(|&byte: &u8| byte == fill));
    }
    assert!(memory::usage().used < before + (7 << 20));
    drop(pages);
    assert!(black_box(vec![9_u8; 16 << 20]).iter().all(|&byte| byte == 9));
}

pub fn strings() {
    let pattern = |index: usize| (index % 251) as u8;
    for len in (0..140).chain([255, 256, 511, 512, 513, 900]).map(black_box) {
        for (from, to) in [(0, 1), (1, 0), (3, 20), (70, 5), (0, 1000), (1000, 7), (9, 9)] {
            let mut bytes: Vec<u8> = (0..2000).map(pattern).collect();
            bytes.copy_within(black_box(from)..from + len, black_box(to));
            let source =
                |index| if (to..to + len).contains(&index) { index + from - to } else { index };
            assert!((0..2000).all(|index| bytes[index] == pattern(source(index))), "{len} {from}");

            let mut copy = black_box(bytes[to..to + len].to_vec());
            assert!(copy == bytes[to..to + len]);
            for index in [0, len / 2, len.wrapping_sub(1)].into_iter().filter(|&index| index < len)
            {
                copy[index] += 1;
                let (greater, less) = (&copy[..], &bytes[to..to + len]);
                assert!(greater.cmp(less).is_gt() && less.cmp(greater).is_lt());
                copy[index] -= 1;
            }

            bytes[to..to + len].fill(255);
            assert!(
                (0..2000).all(|index| (bytes[index] == 255) == (to..to + len).contains(&index))
            );
        }
    }
}
