//! Sparing glibc's loader most of its `cpuid` instructions.
//!
//! Each is an exit to the host, and the loader asks the same few questions dozens of times in every
//! program that it starts. They never trap to this kernel, so they are found by their bytes. One is
//! rewritten only if decoding confirms it, and the instruction before it fixes the question.

use super::site::{Excerpt, JUMP_LENGTH, Witness};
use super::stubs::{LOADS, Work};
use super::text::Text;
use crate::mm::Area;

const CPUID: [u8; 2] = [0x0f, 0xa2];
/// The questions whose answers depend neither on ecx nor on which CPU is asked.
const FIXED: core::ops::RangeInclusive<u32> = 0x8000_0000..=0x8000_0007;
/// Any larger code is not the loader that this is for.
const MOST_CODE: usize = 1 << 20;

/// Rewrites the loader whose code `area` maps.
pub fn tune_loader(area: &Area) {
    let Some(text) = Text::of(area).filter(|_| area.range.len() <= MOST_CODE) else { return };
    text.claim(|_| ());
    let code = text.excerpt(area.range.clone());
    let sites = (code.start..).zip(code.bytes.windows(2)).filter(|(_, bytes)| *bytes == CPUID);
    for (site, question) in sites.filter_map(|(site, _)| Some((site, question(&code, site)?))) {
        let mut witness = Witness::default();
        witness.0[0] = question;
        text.rewrite(site, witness, |_, detour| {
            let is_direct = detour.moved() == (site - JUMP_LENGTH..site);
            is_direct.then(|| Work::Identify(frame::arch::x86_64::cpuid(question)))
        });
    }
}

/// What eax is at `site`, if the five bytes before it are an instruction.
fn question(code: &Excerpt, site: usize) -> Option<u32> {
    let (&load, number) = code.get(site - JUMP_LENGTH..site)?.split_first()?;
    Some(u32::from_le_bytes(number.try_into().ok()?))
        .filter(|it| load == LOADS[0] && FIXED.contains(it))
}
