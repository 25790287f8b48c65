//! Loads a program as `execve` would, for the targets in `fuzz/`.

use frame::space::USER_END;

use super::Invocation;
use crate::fs::fuzzing::forget;
use crate::fs::tmpfs;
use crate::mm::LOWEST_ADDRESS;
use crate::prelude::*;
use crate::process::Program;
use crate::vfs::Caller;

/// Loads the first of `files`, which are called `/0`, `/1` and so on. Says whether it could.
///
/// # Panics
/// If the address space is not sound, or the files' RAM is not given back.
pub fn load_program(files: &[&[u8]]) -> bool {
    crate::random::reseed_if_resumed();
    let root = tmpfs::directory(&tmpfs::SHARED_MEMORY, 0o755);
    for (number, bytes) in files.iter().enumerate() {
        let file = tmpfs::unnamed_file(b"");
        file.write(0, &mut &**bytes).expect("the files fit in RAM");
        tmpfs::add(&root, format!("{number}").as_bytes(), &file).expect("the root is writable");
    }
    let caller = Caller::within(root.clone());
    let invocation = Invocation {
        path: b"/0".into(),
        arguments: vec![b"name".into()],
        environment: vec![b"NAME=value".into()],
        stack_limit: 8 << 20,
    };
    let load = |file| Program::load(&caller, file, invocation).ok();
    let is_loaded = caller.root.enter(b"0").ok().and_then(load).inspect(check).is_some();
    drop(caller);
    forget(root);
    assert_eq!(crate::vfs::usage::pinned_bytes(), 0);
    is_loaded
}

fn check(Program { memory, stack_pointer, .. }: &Program) {
    let mut free = LOWEST_ADDRESS;
    for area in memory.areas() {
        let Range { start, end } = area.range;
        assert!(free <= start && start < end && end <= USER_END, "{start:#x}..{end:#x}");
        assert!((start | end).is_multiple_of(PAGE_SIZE), "{start:#x}..{end:#x}");
        free = end;
        for address in [start, end - 1].into_iter().filter(|_| area.protection & PROT_READ != 0) {
            assert_eq!(memory.read_bytes(address, &mut [0]), Ok(()), "at {address:#x}");
        }
    }
    let top = memory.read_array::<usize>(*stack_pointer, 2).expect("the stack is mapped");
    let last = memory.read_array::<usize>(stack_pointer + 8 * top[0], 2).expect("so is argv");
    let argument = memory.read_string(last[0], Invocation::MAX_STRING);
    assert!(matches!(argument.as_deref(), Ok(b"name" | b"/0")) && last[1] == 0);
}
