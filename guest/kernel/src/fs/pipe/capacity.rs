//! How large a pipe is, and how large a user's pipes may be in all.

use crate::mm::oom;
use crate::prelude::*;
use crate::process;

const DEFAULT: usize = 64 * 1024;

/// What a user who is past the allowance still gets.
const RATIONED: usize = 2 * PAGE_SIZE;

/// Pipes are in the kernel's heap, so not even root gets more.
const LARGEST: usize = 64 << 20;

/// The pages that an ordinary user's pipes may have between them.
pub const USER_PAGES: usize = 16_384;

frame::global! {
    /// The largest pipe that an ordinary user may have.
    pub static MAX_SIZE: Cell<u64> = Cell::new(1 << 20);
    /// The bytes that each ordinary user's pipes have.
    static TOTALS: RefCell<Vec<(u32, usize)>> = RefCell::default();
}

/// A pipe's size, and the ordinary user who is charged for it.
pub struct Capacity {
    bytes: Cell<usize>,
    user: Option<u32>,
}

impl Capacity {
    /// For a pipe that the running process makes.
    pub fn new() -> Self {
        let capacity = Self { bytes: Cell::new(0), user: ordinary_user() };
        capacity.store(match capacity.user {
            None => DEFAULT,
            Some(_) if !capacity.is_allowed(DEFAULT) => RATIONED,
            Some(_) => DEFAULT.min(round_up(MAX_SIZE.get() as usize)),
        });
        capacity
    }

    pub fn get(&self) -> usize {
        self.bytes.get()
    }

    /// Makes it at least `wanted`, unless that is less than what is `used`.
    pub fn set(&self, wanted: usize, used: usize) -> Result<usize> {
        ensure(wanted <= 1 << 31, EINVAL)?;
        let bytes = round_up(wanted);
        if bytes > self.get() {
            let is_modest = bytes <= round_up(MAX_SIZE.get() as usize) && self.is_allowed(bytes);
            ensure(is_modest || ordinary_user().is_none(), EPERM)?;
            ensure(bytes <= LARGEST, ENOMEM)?;
            oom::make_room_in_heap(2 * bytes)?;
        }
        ensure(bytes >= used, EBUSY)?;
        self.store(bytes);
        Ok(bytes)
    }

    fn is_allowed(&self, bytes: usize) -> bool {
        let totals = TOTALS.borrow();
        let total = totals.iter().find(|(user, _)| Some(*user) == self.user);
        total.is_none_or(|(_, total)| total - self.get() + bytes <= USER_PAGES * PAGE_SIZE)
    }

    fn store(&self, bytes: usize) {
        let old = self.bytes.replace(bytes);
        let Some(user) = self.user else { return };
        let mut totals = TOTALS.borrow_mut();
        let position = totals.iter().position(|&(it, _)| it == user);
        let total = position.map_or(0, |position| totals.swap_remove(position).1) + bytes - old;
        totals.extend((total > 0).then_some((user, total)));
    }
}

impl Drop for Capacity {
    fn drop(&mut self) {
        self.store(0);
    }
}

/// The user of the running process, unless the limits are not for it.
fn ordinary_user() -> Option<u32> {
    let credentials = process::current()?.process.credentials();
    (!credentials.can(CAP_SYS_RESOURCE)).then_some(credentials.user.real)
}

fn round_up(bytes: usize) -> usize {
    bytes.max(PAGE_SIZE).next_power_of_two()
}
