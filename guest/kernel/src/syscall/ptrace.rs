//! The requests of `ptrace`.

use linux_raw_sys::ptrace::*;

use crate::arch::{self, RegisterSet, SyscallContext};
use crate::io::VecSink;
use crate::mm::Reach;
use crate::prelude::*;
use crate::process::ptrace::{Resumption, Tracee};
use crate::process::{self, Thread};
use crate::signal::{Info, LAST, SignalSet};

/// `struct ptrace_syscall_info`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct CallInfo {
    kind: u32,
    architecture: u32,
    instruction_pointer: usize,
    stack_pointer: usize,
    /// The number and the arguments, or the result and whether that is an error.
    details: [u64; 8],
}

pub fn ptrace(
    thread: &Rc<Thread>,
    request: u64,
    tid: i32,
    address: usize,
    data: usize,
) -> Result<usize> {
    let request = u32::try_from(request).unwrap_or(u32::MAX);
    if request == PTRACE_TRACEME {
        return thread.ask_to_be_traced().map(|()| 0);
    }
    let tid = thread.process.pid_meant(tid as u32);
    let Some(target) = process::find_thread(tid) else {
        // Process 1 and zombies have no thread to trace.
        let exists = process::find(tid).is_some();
        return Err(if exists && matches!(request, PTRACE_ATTACH | PTRACE_SEIZE) {
            EPERM
        } else {
            ESRCH
        });
    };
    let is_ours = |it: &Rc<Tracee>| it.tracer().is_some_and(|it| it.pid == thread.process.pid);
    match (request, target.tracee().filter(is_ours)) {
        (PTRACE_ATTACH, _) => {
            thread.process.trace(&target, None)?;
            target.signal(Info::from_kernel(SIGSTOP));
        }
        (PTRACE_SEIZE, _) => {
            ensure(address == 0, EIO)?;
            thread.process.trace(&target, Some(options(data).or(Err(EIO))?))?;
        }
        (PTRACE_KILL, Some(_)) => target.signal(Info::from_kernel(SIGKILL)),
        (PTRACE_INTERRUPT, Some(tracee)) => tracee.interrupt()?,
        (PTRACE_GET_SYSCALL_INFO, Some(tracee)) if tracee.is_at_disposal() => {
            let (info, size) = describe_call(&target, &tracee);
            return thread.write(data, &info.as_bytes()[..size.min(address)]).map(|()| size);
        }
        (PTRACE_PEEKSIGINFO, Some(tracee)) if tracee.is_at_disposal() => {
            return peek_signals(thread, &target, address, data);
        }
        (_, Some(tracee)) if tracee.is_at_disposal() => {
            serve_stopped(thread, &target, &tracee, request, address, data)?;
        }
        _ => return Err(ESRCH),
    }
    Ok(0)
}

/// No seccomp filter is ever suspended.
fn options(bits: usize) -> Result<u32> {
    ensure(bits & !((PTRACE_O_MASK & !PTRACE_O_SUSPEND_SECCOMP) as usize) == 0, EINVAL)?;
    Ok(bits as u32)
}

fn serve_stopped(
    thread: &Thread,
    target: &Thread,
    tracee: &Tracee,
    request: u32,
    address: usize,
    data: usize,
) -> Result {
    const WORD: usize = size_of::<usize>();
    let signal = || ensure(data <= LAST as usize, EIO).map(|()| data as u32);
    let whole_word = |count: Result<usize>| ensure(count == Ok(WORD), EIO);
    let set = match request {
        PTRACE_GETREGS | PTRACE_SETREGS => RegisterSet::General,
        _ => RegisterSet::FloatingPoint,
    };
    match request {
        PTRACE_PEEKTEXT | PTRACE_PEEKDATA => {
            let mut word = VecSink::new(WORD);
            whole_word(target.memory().peek(address, WORD, &mut word, Reach::AsDebugger))?;
            thread.write(data, &word.bytes[..])
        }
        PTRACE_POKETEXT | PTRACE_POKEDATA => {
            whole_word(target.memory().poke(address, WORD, &mut data.as_bytes(), Reach::AsDebugger))
        }
        PTRACE_PEEKUSR => thread.write(data, &arch::peek_user(target, address)?),
        PTRACE_POKEUSR => arch::poke_user(target, address, data as u64),
        PTRACE_GETREGS | PTRACE_GETFPREGS => thread.write(data, &set.read(target)[..]),
        PTRACE_SETREGS | PTRACE_SETFPREGS => {
            set.write(target, &thread.memory().read_array(data, set.read(target).len())?)
        }
        PTRACE_GETREGSET | PTRACE_SETREGSET => {
            let set =
                RegisterSet::ALL.into_iter().find(|&it| it as usize == address).ok_or(EINVAL)?;
            let ([buffer, room], bytes) = (thread.read::<[usize; 2]>(data)?, set.read(target));
            ensure(room.is_multiple_of(WORD), EINVAL)?;
            let size = room.min(bytes.len());
            match request {
                PTRACE_GETREGSET => thread.write(buffer, &bytes[..size])?,
                _ => set.write(target, &thread.memory().read_array(buffer, size)?)?,
            }
            thread.write(data, &[buffer, size])
        }
        PTRACE_SETOPTIONS | PTRACE_OLDSETOPTIONS => options(data).map(|it| tracee.options.set(it)),
        PTRACE_GETEVENTMSG => thread.write(data, &tracee.message.get()),
        PTRACE_GETSIGINFO => thread.write(data, &tracee.info.get().ok_or(EINVAL)?.padded()),
        PTRACE_SETSIGINFO => {
            let info = thread.read(data)?;
            tracee.info.get().map(|_| tracee.info.set(Some(info))).ok_or(EINVAL)
        }
        PTRACE_GETSIGMASK | PTRACE_SETSIGMASK if address != size_of::<SignalSet>() => Err(EINVAL),
        PTRACE_GETSIGMASK => thread.write(data, &target.signals.lasting_mask()),
        PTRACE_SETSIGMASK => {
            let mask = thread.read(data)?;
            target.restore_signal_mask();
            target.set_signal_mask(mask);
            Ok(())
        }
        PTRACE_CONT
        | PTRACE_SYSCALL
        | PTRACE_SINGLESTEP
        | PTRACE_SYSEMU
        | PTRACE_SYSEMU_SINGLESTEP => {
            let resumption = Resumption {
                stops_at_calls: request == PTRACE_SYSCALL,
                skips_calls: matches!(request, PTRACE_SYSEMU | PTRACE_SYSEMU_SINGLESTEP),
                steps: matches!(request, PTRACE_SINGLESTEP | PTRACE_SYSEMU_SINGLESTEP),
            };
            signal().map(|signal| tracee.resume(resumption, signal))
        }
        PTRACE_LISTEN => tracee.listen(),
        PTRACE_DETACH => signal().map(|signal| tracee.detach(signal)),
        _ => Err(EIO),
    }
}

/// The description, and how many of its bytes mean anything.
fn describe_call(target: &Thread, tracee: &Tracee) -> (CallInfo, usize) {
    const HEADING: usize = core::mem::offset_of!(CallInfo, details);
    let context = target.context.borrow();
    let mut info = CallInfo {
        architecture: arch::AUDIT_ARCHITECTURE,
        instruction_pointer: context.instruction_pointer(),
        stack_pointer: context.stack_pointer(),
        ..CallInfo::default()
    };
    let (code, message) = (tracee.info.get().map_or(0, |it| it.code as u32), tracee.message.get());
    let is_at_call = code == SIGTRAP | 0x80;
    let mut entry = |kind| {
        (info.kind, info.details[0]) = (kind, target.tracing.call.get());
        info.details[1..7].copy_from_slice(&context.syscall_arguments());
        info.details[7] = message;
        HEADING + size_of::<[u64; 7]>()
    };
    let size = match message as u32 {
        _ if code == SIGTRAP | PTRACE_EVENT_SECCOMP << 8 => {
            entry(PTRACE_SYSCALL_INFO_SECCOMP) + size_of::<u32>()
        }
        PTRACE_EVENTMSG_SYSCALL_ENTRY if is_at_call => entry(PTRACE_SYSCALL_INFO_ENTRY),
        PTRACE_EVENTMSG_SYSCALL_EXIT if is_at_call => {
            let result = context.return_value();
            info.kind = PTRACE_SYSCALL_INFO_EXIT;
            info.details[..2]
                .copy_from_slice(&[result, (-4095..0).contains(&(result as i64)).into()]);
            HEADING + size_of::<u64>() + 1
        }
        _ => HEADING,
    };
    (info, size)
}

/// Copies pending signals to `list`, as the `ptrace_peeksiginfo_args` at `request` ask.
fn peek_signals(thread: &Thread, target: &Thread, request: usize, list: usize) -> Result<usize> {
    let ([first, _], [.., flags, most]) =
        (thread.read::<[usize; 2]>(request)?, thread.read::<[u32; 4]>(request)?);
    only_flags(flags, PTRACE_PEEKSIGINFO_SHARED)?;
    ensure(most as i32 >= 0, EINVAL)?;
    let queue = if flags == 0 { &target.signals.pending } else { &target.process.signals.pending };
    crate::io::copy_in_steps(most as usize, |done| {
        let Some(info) = queue.get(first.saturating_add(done)) else { return Ok(0) };
        let bytes = info.padded();
        thread.write(list.wrapping_add(done * bytes.len()), &bytes).map(|()| 1)
    })
}
