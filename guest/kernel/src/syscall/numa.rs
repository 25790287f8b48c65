//! Where memory goes, on a machine with one node. Every policy that names the node is met.

use linux_raw_sys::mempolicy::{
    MPOL_F_ADDR, MPOL_F_MEMS_ALLOWED, MPOL_F_NODE, MPOL_F_RELATIVE_NODES, MPOL_F_STATIC_NODES,
    MPOL_MF_MOVE, MPOL_MF_MOVE_ALL, MPOL_MF_STRICT,
};

use super::identity::process;
use crate::mm::{Memory, page_floor, page_range};
use crate::prelude::*;
use crate::process::Thread;

const DEFAULT: u32 = 0;
const PREFERRED: u32 = 1;
const BIND: u32 = 2;
const INTERLEAVE: u32 = 3;
const LOCAL: u32 = 4;
const PREFERRED_MANY: u32 = 5;
const MODE_FLAGS: u32 = MPOL_F_STATIC_NODES | MPOL_F_RELATIVE_NODES;

/// The most bits in a set of nodes.
const MOST_NODES: usize = PAGE_SIZE * 8;

/// Whether the set at `address` has the one node, and whether it has any. As in Linux, `size` is one
/// more than its bits.
fn read_nodes(thread: &Thread, address: usize, size: usize) -> Result<(bool, bool)> {
    let bits = if address == 0 { 0 } else { size.saturating_sub(1) };
    ensure(bits <= MOST_NODES, EINVAL)?;
    let words = thread.memory().read_array::<u64>(address, bits.div_ceil(64))?;
    let has = |node: usize| words[node / 64] >> (node % 64) & 1 != 0;
    Ok((bits > 0 && has(0), (0..bits).any(has)))
}

/// The policy that a `mode` and its nodes come to.
fn read_policy(thread: &Thread, mode: u32, nodes: usize, size: usize) -> Result<u16> {
    let (flags, (has_ours, has_any)) = (mode & MODE_FLAGS, read_nodes(thread, nodes, size)?);
    ensure(flags != MODE_FLAGS, EINVAL)?;
    match mode & !MODE_FLAGS {
        DEFAULT if !has_any => Ok(DEFAULT as u16),
        PREFERRED | LOCAL if !has_any && flags == 0 => Ok(LOCAL as u16),
        PREFERRED | BIND | INTERLEAVE | PREFERRED_MANY
            if has_ours || has_any && flags == MPOL_F_RELATIVE_NODES =>
        {
            Ok(mode as u16)
        }
        _ => Err(EINVAL),
    }
}

pub fn set_mempolicy(thread: &Thread, mode: u32, nodes: usize, size: usize) -> Result {
    let memory_policy = read_policy(thread, mode, nodes, size)?;
    thread.hints.update(|hints| crate::process::Hints { memory_policy, ..hints });
    Ok(())
}

pub fn get_mempolicy(
    thread: &Thread,
    mode: usize,
    nodes: usize,
    size: usize,
    address: usize,
    flags: u32,
) -> Result {
    let has = |flag| flags & flag != 0;
    only_flags(flags, MPOL_F_NODE | MPOL_F_ADDR | MPOL_F_MEMS_ALLOWED)?;
    ensure(nodes == 0 || (1..=MOST_NODES + 1).contains(&size), EINVAL)?;
    let policy = u32::from(match address {
        _ if flags == MPOL_F_MEMS_ALLOWED => DEFAULT as u16,
        _ if has(MPOL_F_MEMS_ALLOWED) => return Err(EINVAL),
        _ if has(MPOL_F_ADDR) => thread.memory().area_at(address).ok_or(EFAULT)?.memory_policy,
        0 => thread.hints.get().memory_policy,
        _ => return Err(EINVAL),
    });
    ensure(flags != MPOL_F_NODE || policy & !MODE_FLAGS == INTERLEAVE, EINVAL)?;
    thread.write_optional(mode, &if has(MPOL_F_NODE) { 0 } else { policy })?;
    let has_node = has(MPOL_F_MEMS_ALLOWED) || !matches!(policy, DEFAULT | LOCAL);
    let mut words = vec![0; if nodes == 0 { 0 } else { (size - 1).div_ceil(64) }];
    words.iter_mut().take(1).for_each(|first| *first = u64::from(has_node));
    thread.write_optional(nodes, &words[..])
}

pub fn mbind(
    thread: &Thread,
    address: usize,
    length: usize,
    mode: u32,
    nodes: usize,
    size: usize,
    flags: u32,
) -> Result {
    let policy = read_policy(thread, mode, nodes, size)?;
    check_moving(thread, flags, MPOL_MF_STRICT)?;
    let range = page_range(address, length).or(Err(EINVAL))?;
    if range.is_empty() {
        return Ok(());
    }
    thread.memory().alter(range, |area| area.memory_policy = policy).or(Err(EFAULT))
}

pub fn set_mempolicy_home_node(
    _: &Thread,
    address: usize,
    length: usize,
    node: u64,
    flags: u64,
) -> Result {
    ensure(node == 0 && flags == 0 && page_range(address, length).is_ok(), EINVAL)
}

fn check_moving(thread: &Thread, flags: u32, others: u32) -> Result {
    only_flags(flags, MPOL_MF_MOVE | MPOL_MF_MOVE_ALL | others)?;
    ensure(flags & MPOL_MF_MOVE_ALL == 0 || thread.process.credentials().can(CAP_SYS_NICE), EPERM)
}

fn memory_of(thread: &Thread, pid: i32) -> Result<Rc<Memory>> {
    let target = process(thread, pid)?;
    ensure(thread.process.may_inspect(&target), EPERM)?;
    target.memory().ok_or(EINVAL)
}

/// Returns how many pages could not be moved: none has to be.
pub fn migrate_pages(
    thread: &Thread,
    pid: i32,
    size: usize,
    from: usize,
    to: usize,
) -> Result<u32> {
    let (has_ours, _) = read_nodes(thread, from, size).and(read_nodes(thread, to, size))?;
    memory_of(thread, pid)?;
    ensure(has_ours, EINVAL).map(|()| 0)
}

/// Gives each page's node, or why it has none.
pub fn move_pages(
    thread: &Thread,
    pid: i32,
    count: usize,
    pages: usize,
    nodes: usize,
    outcomes: usize,
    flags: u32,
) -> Result {
    check_moving(thread, flags, 0)?;
    let memory = memory_of(thread, pid)?;
    (0..count).try_for_each(|index| {
        let place = |list: usize, size: usize| list.wrapping_add(index * size);
        let at = page_floor(thread.read(place(pages, size_of::<usize>()))?);
        ensure(nodes == 0 || thread.read::<i32>(place(nodes, size_of::<i32>()))? == 0, ENODEV)?;
        let is_present = memory.space.borrow().access(at).is_some();
        let outcome = match memory.area_at(at) {
            None => EFAULT.to_register(),
            Some(_) if !is_present => ENOENT.to_register(),
            Some(_) => 0,
        };
        thread.write(place(outcomes, size_of::<i32>()), &(outcome as i32))
    })
}
