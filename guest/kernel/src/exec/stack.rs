//! The stack that a program starts with: its arguments, its environment and the auxiliary vector.

use linux_raw_sys::auxvec::*;

use super::Invocation;
use super::elf::{Placed, Segment};
use crate::arch;
use crate::mm::{Intent, Layout, Memory, STACK_TOP, page_floor};
use crate::prelude::*;
use crate::process::{Credentials, IdKind};
use crate::time::{SECOND, TICK};

/// How much stack the dynamic loader and a small program get through.
const FIRST_USE: usize = 12 * PAGE_SIZE;

/// What the auxiliary vector tells.
pub struct AuxiliaryValues<'a> {
    pub program: &'a Placed,
    pub loader_base: usize,
    pub vdso: usize,
    pub credentials: &'a Credentials,
}

/// Fills the top of the stack, and returns the stack pointer.
pub fn build(memory: &Memory, invocation: &Invocation, values: &AuxiliaryValues) -> Result<usize> {
    let Invocation { path, arguments, environment, stack_limit } = invocation;
    let size_of_all =
        |strings: &[Vec<u8>]| strings.iter().map(|string| string.len() + 1).sum::<usize>();
    let (arguments_size, environment_size) = (size_of_all(arguments), size_of_all(environment));
    let pointers_size = size_of::<usize>() * (arguments.len() + environment.len());
    ensure(
        arguments_size + environment_size + pointers_size <= Invocation::room(*stack_limit),
        E2BIG,
    )?;

    // From the bottom up: random bytes, the platform's name, arguments, environment, path.
    let mut text = [&[0; 16][..], arch::MACHINE, b"\0"].concat();
    crate::random::fill(&mut text[..16]);
    let start = STACK_TOP
        - (text.len() + arguments_size + environment_size + path.len() + 1 + size_of::<usize>());
    let arguments_start = start + text.len();
    let mut place = |string: &Vec<u8>| {
        let address = start + text.len();
        text.extend_from_slice(string);
        text.push(0);
        address
    };
    let mut words = vec![arguments.len()];
    words.extend(arguments.iter().map(&mut place).chain([0]));
    words.extend(environment.iter().map(&mut place).chain([0]));
    let auxiliary = auxiliary_vector(values, start, place(path));
    words.extend(auxiliary.iter().flat_map(|&(key, value)| [key as usize, value]));

    let stack_pointer = (start - words.as_bytes().len()) & !15;
    memory.populate(page_floor(stack_pointer) - FIRST_USE..STACK_TOP, Intent::Write);
    memory
        .write_bytes(start, &text)
        .and_then(|()| memory.write_bytes(stack_pointer, words.as_bytes()))
        .map_err(|_| ENOMEM)?;
    let (environment_start, words_end) =
        (arguments_start + arguments_size, stack_pointer + words.as_bytes().len());
    memory.layout.replace(Layout {
        arguments: arguments_start..environment_start,
        environment: environment_start..environment_start + environment_size,
        auxiliary: words_end - auxiliary.len() * 2 * size_of::<usize>()..words_end,
    });
    Ok(stack_pointer)
}

fn auxiliary_vector(values: &AuxiliaryValues, random: usize, path: usize) -> [(u32, usize); 21] {
    let Credentials { user, group, .. } = values.credentials;
    let shown = |kind, id| values.credentials.id_shown(kind, id) as usize;
    let [capabilities, more_capabilities] = arch::elf::hardware_capabilities();
    [
        (AT_SYSINFO_EHDR, values.vdso),
        (AT_MINSIGSTKSZ, arch::elf::min_signal_stack()),
        (AT_HWCAP, capabilities),
        (AT_PAGESZ, PAGE_SIZE),
        (AT_CLKTCK, (SECOND / TICK) as usize),
        (AT_PHDR, values.program.segments),
        (AT_PHENT, size_of::<Segment>()),
        (AT_PHNUM, values.program.segment_count),
        (AT_BASE, values.loader_base),
        (AT_FLAGS, 0),
        (AT_ENTRY, values.program.entry),
        (AT_UID, shown(IdKind::User, user.real)),
        (AT_EUID, shown(IdKind::User, user.effective)),
        (AT_GID, shown(IdKind::Group, group.real)),
        (AT_EGID, shown(IdKind::Group, group.effective)),
        (AT_SECURE, values.credentials.is_elevated().into()),
        (AT_RANDOM, random),
        (AT_HWCAP2, more_capabilities),
        (AT_EXECFN, path),
        (AT_PLATFORM, random + 16),
        (AT_NULL, 0),
    ]
}
