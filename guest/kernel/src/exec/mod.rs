//! Loading programs. A program is loaded into a new address space, so a failure loses nothing.

mod elf;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod script;
mod stack;

use abi::message::Failure;
pub use elf::has_several_segments;
use frame::space::Access;

use crate::arch::elf::GLIBC_LOADER;
use crate::mm::{Area, Backing, Memory, Placement};
use crate::prelude::*;
use crate::process::{MAX_NAME, Program};
use crate::vfs::{Caller, Follow, Path, fanotify};

/// How many scripts may name each other as interpreters.
const MAX_SCRIPTS: usize = 5;

/// What a program is started with.
pub struct Invocation {
    /// The path as it was given.
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    pub stack_limit: u64,
}

impl Invocation {
    /// The longest single argument or variable, with its zero.
    pub const MAX_STRING: usize = 32 * PAGE_SIZE;

    /// The room for arguments and environment, pointers included, under a limit on the stack.
    pub fn room(stack_limit: u64) -> usize {
        (stack_limit / 4).clamp(Self::MAX_STRING as u64, 6 << 20) as usize
    }
}

/// Why a program could not be loaded, in more detail than `execve` can give.
#[derive(Debug, PartialEq, Eq)]
pub enum LoadError {
    Plain(Errno),
    MissingInterpreter(Vec<u8>),
    ForeignCpu(u16),
}

impl From<Errno> for LoadError {
    fn from(errno: Errno) -> Self {
        Self::Plain(errno)
    }
}

impl From<LoadError> for Errno {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Plain(errno) => errno,
            LoadError::MissingInterpreter(_) => ENOENT,
            LoadError::ForeignCpu(_) => ENOEXEC,
        }
    }
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Plain(Errno(errno)) => Self::Program { errno },
            LoadError::MissingInterpreter(path) => Self::Interpreter { path },
            LoadError::ForeignCpu(machine) => Self::ForeignCpu { machine },
        }
    }
}

impl Program {
    /// Loads the ELF file or script `inode`.
    pub fn load(
        caller: &Caller,
        mut inode: Path,
        mut invocation: Invocation,
    ) -> Result<Self, LoadError> {
        let base_name = invocation.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let name = base_name[..base_name.len().min(MAX_NAME)].to_vec();
        if invocation.arguments.is_empty() {
            invocation.arguments.push(Vec::new());
        }
        ensure_executable(caller, &inode)?;
        let (mut path, mut scripts) = (invocation.path.clone(), 0);
        while let Some(line) = script::first_line(&inode)? {
            scripts += 1;
            ensure(scripts <= MAX_SCRIPTS, ELOOP)?;
            inode = interpreter(caller, &line.interpreter)?;
            let script = core::mem::replace(&mut path, line.interpreter.clone());
            invocation
                .arguments
                .splice(..1, [line.interpreter].into_iter().chain(line.argument).chain([script]));
        }

        let main = elf::Elf::parse(&inode)?;
        let loader = main.interpreter()?;
        let has_glibc_loader = loader.as_deref() == Some(GLIBC_LOADER);
        let loader = loader.map(|path| interpreter(caller, &path)).transpose()?;
        let loader =
            loader.map(|inode| elf::Elf::parse(&inode).map_err(|_| ELIBBAD)).transpose()?;
        let memory = Memory::for_program(&inode)?;
        memory.grow_stack(invocation.stack_limit.max(2 * Invocation::MAX_STRING as u64));
        let placed = main.load(&memory, true)?;
        let loader = loader.map(|loader| loader.load(&memory, false)).transpose()?;
        memory.heap.replace(placed.heap_start..placed.heap_start);

        let credentials = Rc::new(caller.credentials.after_exec(&inode)?);
        let values = stack::AuxiliaryValues {
            program: &placed,
            loader_base: loader.as_ref().map_or(0, |loader| loader.bias),
            vdso: map_vdso(&memory)?,
            credentials: &credentials,
        };
        let stack_pointer = stack::build(&memory, &invocation, &values)?;
        memory.sweep_loaded(has_glibc_loader);
        let entry = loader.unwrap_or(placed).entry;
        Ok(Self { memory, entry, stack_pointer, executable: inode, name, credentials })
    }
}

/// Makes glibc's loader quicker for every program to come, if there is one. That takes as long as a
/// few starts, so it is for a snapshot.
pub fn tune_loader() -> Option<()> {
    let inode = crate::process::init().caller.borrow().resolve(GLIBC_LOADER, Follow::Yes).ok()?;
    let memory = Memory::new().ok()?;
    let placed = elf::Elf::parse(&inode).ok()?.load(&memory, false).ok()?;
    memory.area_at(placed.entry).map(|area| crate::arch::rewrite::tune_loader(&area))
}

fn ensure_executable(caller: &Caller, inode: &Path) -> Result {
    ensure(inode.content().is_some() && !inode.mount.has(MS_NOEXEC), EACCES)?;
    inode.ensure_permitted(&caller.credentials, X_OK)?;
    inode.ensure_not_being_written()?;
    fanotify::note(&inode.mount, inode, IN_OPEN | fanotify::OPEN_EXEC);
    Ok(())
}

fn interpreter(caller: &Caller, path: &[u8]) -> Result<Path, LoadError> {
    match caller.reach(path, Follow::Yes) {
        Err(ENOENT) => Err(LoadError::MissingInterpreter(path.to_vec())),
        found => Ok(found.and_then(|inode| ensure_executable(caller, &inode).map(|()| inode))?),
    }
}

/// Maps the clocks' data with the vDSO after it, and returns the address of the vDSO.
fn map_vdso(memory: &Memory) -> Result<usize> {
    let (data, code) = frame::clock::vdso();
    let range = memory.place(Placement::Near(0), (1 + code.len()) * PAGE_SIZE)?;
    let split = range.start + PAGE_SIZE;
    for (range, protection, name) in [
        (range.start..split, PROT_READ, "[vvar]"),
        (split..range.end, PROT_READ | PROT_EXEC, "[vdso]"),
    ] {
        memory.reserve(Area {
            may_write: false,
            ..Area::new(range, protection, Backing::Kernel(name))
        });
    }
    for (at, page) in range.step_by(PAGE_SIZE).zip([data].into_iter().chain(code)) {
        memory.space.borrow_mut().map(
            at,
            page,
            Access { read: true, write: false, execute: at >= split },
        )?;
    }
    Ok(split)
}
