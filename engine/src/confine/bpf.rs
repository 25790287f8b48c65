//! An allowlist of system calls, and its seccomp program.
//!
//! Linux translates the program at every start, at half a microsecond an instruction. So it is
//! written here, with one instruction for each call or request where `seccompiler` takes five to eight.

use std::collections::BTreeMap;
use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, c_long, seccomp_data,
};
use seccompiler::{BpfProgram, sock_filter};

/// The kernel's name for this CPU's own system calls.
#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;

const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;
const AND: u32 = BPF_ALU | BPF_AND;
const IF_EQUAL: u32 = BPF_JMP | BPF_JEQ;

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

    /// Any other call fails with `errno`. One made as for another CPU, such as i386, kills the process.
    pub fn compile(&self, errno: i32) -> BpfProgram {
        let refuse = statement(BPF_RET, SECCOMP_RET_ERRNO | errno.cast_unsigned());
        let mut program = vec![
            load(offset_of!(seccomp_data, arch)),
            branch(AUDIT_ARCH, 1, 0),
            statement(BPF_RET, SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
        ];
        let mut always = Vec::new();
        for (&call, alternatives) in &self.0 {
            if alternatives.iter().any(Vec::is_empty) {
                always.push(call as u32);
                continue;
            }
            // It ends in a verdict, so what follows still has the call's number loaded.
            let block = [allow_if_any(alternatives), vec![refuse.clone()]].concat();
            program.push(branch(call as u32, 0, block.len()));
            program.extend(block);
        }
        [program, allow_if_among(&always), vec![refuse]].concat()
    }
}

/// Like the two below, it falls through if it does not allow the call.
fn allow_if_any(alternatives: &[Vec<Argument>]) -> BpfProgram {
    let (mut program, mut values) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for all in alternatives {
        match all[..] {
            [Argument::Is(index, value)] => values.entry(index).or_default().push(value),
            _ => program.extend(allow_if_all(all)),
        }
    }
    for (index, values) in values {
        program.push(load(argument(index)));
        program.extend(allow_if_among(&values));
    }
    program
}

/// Compares the word that is loaded.
fn allow_if_among(values: &[u32]) -> BpfProgram {
    let compare = |(&value, left)| branch(value, left, usize::from(left == 0));
    let comparisons = values.iter().zip((0..values.len()).rev()).map(compare);
    comparisons.chain((!values.is_empty()).then(allow)).collect()
}

/// It is written from the end, so that each test knows how far to jump when it fails.
fn allow_if_all(all: &[Argument]) -> BpfProgram {
    all.iter().rev().fold(vec![allow()], |rest, &test| {
        let past = rest.len();
        let test = match test {
            Argument::Is(index, value) => vec![load(argument(index)), branch(value, 0, past)],
            Argument::IsNot(index, value) => vec![load(argument(index)), branch(value, past, 0)],
            Argument::Masked(index, mask, value) => vec![
                load(argument(index)),
                statement(AND, mask.cast_unsigned()),
                branch((value & mask).cast_unsigned(), 0, past),
            ],
            Argument::IsNull(index) => vec![
                load(argument(index)),
                branch(0, 0, past + 2),
                load(argument(index) + size_of::<u32>()),
                branch(0, 0, past),
            ],
        };
        [test, rest].concat()
    })
}

/// The offset of its lower half.
pub fn argument(index: u8) -> usize {
    offset_of!(seccomp_data, args) + usize::from(index) * size_of::<u64>()
}

pub fn load(offset: usize) -> sock_filter {
    statement(LOAD, offset as u32)
}

fn allow() -> sock_filter {
    statement(BPF_RET, SECCOMP_RET_ALLOW)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips so many instructions, by whether the word that is loaded equals `value`.
fn branch(value: u32, if_equal: usize, otherwise: usize) -> sock_filter {
    let skip = |count| u8::try_from(count).expect("no list of a jail's is longer than a jump");
    sock_filter { jt: skip(if_equal), jf: skip(otherwise), ..statement(IF_EQUAL, value) }
}

#[cfg(test)]
mod tests {
    use super::Argument::{Is, IsNot, IsNull, Masked};
    use super::*;

    fn verdict(program: &[sock_filter], arch: u32, call: u32, arguments: [u64; 6]) -> u32 {
        let halves = arguments.into_iter().flat_map(|it| [it as u32, (it >> 32) as u32]);
        let data = Vec::from_iter([call, arch, 0, 0].into_iter().chain(halves));
        let (mut next, mut word) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            match code.into() {
                LOAD => word = data[k as usize / 4],
                AND => word &= k,
                IF_EQUAL => next += usize::from(if word == k { jt } else { jf }),
                BPF_RET => return k,
                other => panic!("the instruction {other:#x}"),
            }
        }
    }

    #[test]
    fn a_program_allows_exactly_what_its_rules_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut rules = Rules::default();
            for _ in 0..random.usize(..16) {
                let (call, count) = (random.i64(0..6), random.usize(1..9) / 2 % 4);
                let test = |_| match (random.u8(..5), random.u8(..6), random.u32(..4)) {
                    (0, index, value) => IsNot(index, value),
                    (1, index, value) => Masked(index, random.i32(0..4), value.cast_signed()),
                    (2, index, _) => IsNull(index),
                    (_, index, value) => Is(index, value),
                };
                rules.allow_if(call, &Vec::from_iter((0..count).map(test)));
            }
            let program = rules.compile(7);
            for _ in 0..100 {
                let call = random.u32(..7) | u32::from(random.u8(..9) == 0) << 30;
                let arguments = [(); 6].map(|()| random.u64(..4) | random.u64(..2) << 32);
                let at = |index: u8| arguments[usize::from(index)];
                let holds = |test: &Argument| match *test {
                    Is(index, value) => at(index) as u32 == value,
                    IsNot(index, value) => at(index) as u32 != value,
                    Masked(index, mask, value) => at(index) as i32 & mask == value & mask,
                    IsNull(index) => at(index) == 0,
                };
                let mut alternatives = rules.0.get(&call.into()).into_iter().flatten();
                let is_allowed = alternatives.any(|all| all.iter().all(holds));
                let expected = if is_allowed { SECCOMP_RET_ALLOW } else { SECCOMP_RET_ERRNO | 7 };
                assert_eq!(verdict(&program, AUDIT_ARCH, call, arguments), expected);
                let as_i386 = verdict(&program, 0x4000_0003, call, arguments);
                assert_eq!(as_i386, SECCOMP_RET_KILL_PROCESS);
            }
        }
    }
}
