//! An allowlist of system calls, on its way to a seccomp program.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};

/// A test of the argument with this index.
#[derive(Clone, Copy)]
pub enum Argument {
    /// As an `int`: the kernel ignores the upper half.
    Is(u8, u32),
    IsNot(u8, u32),
    /// The bits of the first number are as in the second.
    Masked(u8, i32, i32),
    IsNull(u8),
}

/// For each call, the alternatives under which it is allowed. One without tests always holds.
#[derive(Default)]
pub struct Rules(BTreeMap<c_long, Vec<Vec<Argument>>>);

impl Rules {
    pub fn allow(&mut self, calls: &[c_long]) {
        calls.iter().for_each(|&call| self.allow_if(call, &[]));
    }

    pub fn allow_if(&mut self, call: c_long, all: &[Argument]) {
        self.0.entry(call).or_default().push(all.into());
    }

    pub fn allow_requests(&mut self, requests: &[u32]) {
        requests.iter().for_each(|&it| self.allow_if(libc::SYS_ioctl, &[Argument::Is(1, it)]));
    }

    /// Any other call of x86-64 fails with `errno`. One made as for i386 kills the process.
    pub fn compile(self, errno: i32) -> Result<BpfProgram, BackendError> {
        let mut calls = BTreeMap::new();
        for (call, mut alternatives) in self.0 {
            // To the compiler, it is a call without rules that is always allowed.
            if alternatives.iter().any(Vec::is_empty) {
                alternatives.clear();
            }
            calls.insert(call, alternatives.iter().map(|it| rule(it)).collect::<Result<_, _>>()?);
        }
        let refuse = SeccompAction::Errno(errno.cast_unsigned());
        SeccompFilter::new(calls, refuse, SeccompAction::Allow, TargetArch::x86_64)?.try_into()
    }
}

fn rule(all: &[Argument]) -> Result<SeccompRule, BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let bits = |flags: i32| u64::from(flags.cast_unsigned());
    let conditions = all.iter().map(|&test| match test {
        Argument::Is(index, value) => SeccompCondition::new(index, Dword, Eq, value.into()),
        Argument::IsNot(index, value) => SeccompCondition::new(index, Dword, Ne, value.into()),
        Argument::Masked(index, mask, value) => {
            SeccompCondition::new(index, Dword, MaskedEq(bits(mask)), bits(value))
        }
        Argument::IsNull(index) => SeccompCondition::new(index, Qword, Eq, 0),
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}
