//! Which sites get a detour, and that one changes nothing else. `tests/linux/rewriting` runs them.

use super::decode::{self, Kind};
use super::site::{Detour, Excerpt, MOST_MOVED};
use super::*;
use crate::testing::Random;

const START: usize = 0x40_1000;
const LOAD_NUMBER: &[u8] = &[0xb8, 39, 0, 0, 0];
const CLEAR_NUMBER: &[u8] = &[0x31, 0xc0];
const RETURN: &[u8] = &[0xc3];
const PADDING: &[u8] = &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];

/// Instructions of many lengths, some with the bytes of others inside them.
const ASSORTED: [&[u8]; 12] = [
    LOAD_NUMBER,
    CLEAR_NUMBER,
    RETURN,
    PADDING,
    &[0x48, 0x89, 0xfe],
    &[0x41, 0xb8, 0, 0, 0, 0],
    &[0xc7, 0x43, 0xb8, 39, 0, 0, 0],
    &[0x48, 0xb9, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    &[0x48, 0xba, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc],
    &[0x48, 0x8d, 0x35, 0xb8, 0, 0, 0],
    &[0xe8, 0xb8, 0x0f, 0x05, 0],
    &[0x74, 0xb8],
];

/// The registers after any of those: 39 in eax, and zeros.
fn witness() -> Witness {
    Witness::of(&Registers { rax: 39, ..Registers::default() })
}

/// The offsets from the site of the instruction that gives way, if any does.
fn room(before: &[&[u8]], after: &[&[u8]]) -> Option<Range<isize>> {
    let before = [&RETURN.repeat(40)[..], &before.concat()].concat();
    let site = START + before.len();
    let code = Excerpt { bytes: [&before, &SYSCALL[..], &after.concat()].concat(), start: START };
    let Detour { room, .. } = code.plan(site, witness(), |_| true)?;
    Some(room.start as isize - site as isize..room.end as isize - site as isize)
}

#[test]
fn the_nearest_long_instruction_of_a_straight_run_gives_way() {
    assert_eq!(room(&[LOAD_NUMBER], &[]), Some(-5..0));
    assert_eq!(room(&[LOAD_NUMBER, &[0x48, 0x89, 0xfe]], &[]), Some(-8..-3));
    // This ends with the bytes of `mov eax`, and is moved whole.
    assert_eq!(room(&[ASSORTED[5]], &[]), Some(-6..0));
    assert_eq!(room(&[LOAD_NUMBER, ASSORTED[6]], &[]), Some(-12..-7));
    assert_eq!(room(&[&[0x4c, 0x89, 0x5c, 0x24, 8]], &[]), Some(-5..0));
}

#[test]
fn data_among_the_code_is_not_taken_for_it() {
    // An odd number of zeros makes `mov eax` look like part of an `add`.
    for zeros in 1..16 {
        let room = room(&[&vec![0; zeros], LOAD_NUMBER], &[RETURN]);
        assert!(room.is_none(), "{zeros} zeros: {room:?}");
    }
    // After a byte of data, `mov r8d, 0` looks like a load of eax, which has another value.
    assert_eq!(room(&[&[0xb0], ASSORTED[5]], &[RETURN]), None);
    // The site is at 0x2a: tables of the bytes of breakpoints start at 0x30 and 0x38.
    assert_eq!(room(&[CLEAR_NUMBER], &[&RETURN.repeat(4), &[0xcc; 16]]), None);
    assert_eq!(room(&[CLEAR_NUMBER], &[RETURN, &[0x90; 11], &[0xcc; 8]]), None);
}

#[test]
fn code_that_can_be_read_in_two_ways_stays() {
    // Read from its last byte on, `mov rsi, rdi` repeated is other code, which takes `mov r8d` apart.
    let repeated = [0x48, 0x89, 0xfe].repeat(40);
    let code = Excerpt { bytes: [&repeated, ASSORTED[5], &SYSCALL].concat(), start: START };
    assert_eq!(code.plan(START + 126, witness(), |_| true), None);
}

#[test]
fn nothing_is_moved_that_depends_on_its_address() {
    for fixed in &ASSORTED[9..] {
        assert_eq!(room(&[LOAD_NUMBER, fixed], &[RETURN]), None, "{fixed:x?}");
    }
}

#[test]
fn padding_serves_if_it_is_long_and_near_enough() {
    assert_eq!(room(&[CLEAR_NUMBER], &[RETURN, PADDING]), Some(3..11));
    assert_eq!(room(&[PADDING, CLEAR_NUMBER], &[]), Some(-10..-2));
    assert_eq!(room(&[CLEAR_NUMBER], &[RETURN, &[0xcc; 19]]), Some(15..22));
    assert_eq!(room(&[CLEAR_NUMBER], &[RETURN, &[0xcc; 3]]), None);
    assert_eq!(room(&[CLEAR_NUMBER], &[RETURN, &[0x66, 0x0f, 0x1f, 0x44, 0, 0]]), None);
    assert_eq!(room(&[CLEAR_NUMBER], &[&RETURN.repeat(125), PADDING]), Some(127..135));
    assert_eq!(room(&[CLEAR_NUMBER], &[&RETURN.repeat(126), PADDING]), None);
    assert_eq!(room(&[CLEAR_NUMBER], &[ASSORTED[7], ASSORTED[8]]), None);
}

#[test]
fn a_detour_replaces_only_whole_instructions_of_any_code() {
    let (mut random, mut found) = (Random::new(3), [0; 2]);
    for _ in 0..300 {
        let mut instructions =
            Vec::from_iter((0..90).map(|_| ASSORTED[random.below(ASSORTED.len())]));
        instructions[60] = &SYSCALL;
        let start_of = |index| START + instructions[..index].concat().len();
        // The excerpt starts anywhere, not only where an instruction does.
        let skipped = random.below(30);
        let code =
            Excerpt { bytes: instructions.concat()[skipped..].into(), start: START + skipped };
        let Some(detour) = code.plan(start_of(60), witness(), |_| true) else { continue };
        found[usize::from(detour.is_in_padding)] += 1;

        let index = (0..90).find(|&index| start_of(index) == detour.room.start).unwrap();
        assert_eq!(instructions[index].len(), detour.room.len());
        assert_eq!(instructions[index] == PADDING, detour.is_in_padding);
        let moved = code.get(detour.moved()).unwrap();
        assert!(moved.len() <= MOST_MOVED);
        assert!(decode::forwards(moved, 0).all(|it| it.kind == Kind::Movable));
        for (at, bytes) in detour.changes(0x1f_0020) {
            let is_in_room = detour.room.start <= at && at + bytes.len() <= detour.room.end;
            assert!(is_in_room || (at, bytes.len()) == (detour.site, SITE_LENGTH));
        }
    }
    assert!(found.iter().all(|&count| count > 30), "{found:?}");
}

#[test]
fn bytes_that_are_no_code_get_a_plan_or_none() {
    let mut random = Random::new(4);
    let plans = (0..300).filter_map(|_| {
        let (bytes, site) = (random.bytes(400), random.below(400));
        Excerpt { bytes, start: START }.plan(START + site, witness(), |_| true)
    });
    assert!(plans.into_iter().all(|it| it.room.start >= START && it.room.end <= START + 400));
}
