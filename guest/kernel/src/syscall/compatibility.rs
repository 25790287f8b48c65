//! Writes `docs/compatibility.md` from the table, and checks that the two agree.

use core::fmt::Write;
use std::{env, fs};

use super::table::{MISSING, SERVED};
use crate::prelude::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
/// What stands before this line is written by hand.
const MARKER: &str =
    "<!-- The rest is generated from guest/kernel/src/syscall/table.rs by `make docs`. -->\n";

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn generated() -> Result<String, core::fmt::Error> {
    let missing: usize = MISSING.iter().map(|(_, calls)| calls.len()).sum();
    let mut text = String::new();
    writeln!(text, "\n## Missing system calls\n")?;
    writeln!(
        text,
        "These {missing} calls, and any that are not on this page, fail with `ENOSYS`.\n"
    )?;
    writeln!(text, "| What is missing | Calls |\n|---|---|")?;
    for (what, calls) in MISSING {
        writeln!(text, "| {what} | {} |", list(calls.iter().map(|call| call.1)))?;
    }
    writeln!(text, "\n## System calls with a caveat\n\n| Call | Caveat |\n|---|---|")?;
    for (name, caveat) in SERVED.iter().filter_map(|call| Some((call.name, call.caveat?))) {
        writeln!(text, "| `{name}` | {caveat} |")?;
    }
    let mut plain: Vec<_> =
        SERVED.iter().filter(|call| call.caveat.is_none()).map(|call| call.name).collect();
    plain.sort_unstable();
    writeln!(text, "\n## The other {} system calls\n", plain.len())?;
    writeln!(
        text,
        "These behave as on Linux, but for the differences above.\n\n{}",
        list(plain.into_iter())
    )?;
    Ok(text)
}

#[test]
fn the_page_matches_the_table() {
    let page = fs::read_to_string(PAGE).unwrap();
    let current =
        [page.split_once(MARKER).expect("the marker").0, MARKER, &generated().unwrap()].concat();
    if env::var_os("REWRITE_DOCS").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == current,
        "docs/compatibility.md is out of date: run `make docs`"
    );
}

#[test]
fn every_call_of_linux_is_in_the_table_once_under_its_own_number() {
    let header = ["x86_64-linux-gnu/asm", "asm"]
        .map(|folder| fs::read_to_string(format!("/usr/include/{folder}/unistd_64.h")));
    let header =
        header.into_iter().flatten().next().expect("Linux's headers, which a C compiler brings");
    let definitions =
        header.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '));
    let linux: BTreeMap<u64, &str> =
        definitions.map(|(name, number)| (number.parse().unwrap(), name)).collect();

    let served = SERVED.iter().map(|call| (call.number, call.name));
    let mut ours: Vec<_> =
        served.chain(MISSING.iter().flat_map(|(_, calls)| calls.iter().copied())).collect();
    ours.sort_unstable();
    // Headers differ in how many of the newest calls they have.
    let is_in_linux_6_1 = |&(number, _): &(u64, &str)| matches!(number, 0..=334 | 424..=450);
    let linux: Vec<_> = linux.into_iter().filter(is_in_linux_6_1).collect();
    assert_eq!(ours.into_iter().filter(is_in_linux_6_1).collect::<Vec<_>>(), linux);
}
