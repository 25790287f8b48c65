//! A process's table of file descriptors.

use super::File;
use super::locks;
use crate::mm::oom;
use crate::prelude::*;

#[derive(Clone)]
struct Descriptor {
    file: Rc<File>,
    closes_on_exec: bool,
}

/// The descriptors in one word of the map of those in use.
const WORD: usize = u64::BITS as usize;

/// Open files by number.
#[derive(Default)]
pub struct Descriptors {
    slots: RefCell<Vec<Option<Descriptor>>>,
    /// A bit for each slot in use, so that a search passes over many at a time.
    used: RefCell<Vec<u64>>,
    /// Every slot below this one is in use.
    first_free: Cell<usize>,
}

impl Descriptors {
    /// A table with the same files, for a forked child.
    pub fn duplicate(&self) -> Rc<Self> {
        let Self { slots, used, first_free } = self;
        Rc::new(Self { slots: slots.clone(), used: used.clone(), first_free: first_free.clone() })
    }

    /// How many slots there are. As in Linux, the number is a power of two and never shrinks.
    pub fn size(&self) -> usize {
        self.slots.borrow().len().max(WORD)
    }

    /// Finds the RAM for a table that reaches `fd`.
    pub fn make_room_for(fd: usize) -> Result {
        oom::make_room_in_heap((fd + 1).next_power_of_two() * size_of::<Descriptor>())
    }

    /// The file that `fd` names, even one opened with `O_PATH`.
    pub fn get(&self, fd: i32) -> Result<Rc<File>> {
        self.with(fd, |descriptor| descriptor.file.clone())
    }

    /// The open descriptors, in order.
    pub fn numbers(&self) -> Vec<i32> {
        let slots = self.slots.borrow();
        (0..).zip(&*slots).filter_map(|(fd, slot)| slot.as_ref().map(|_| fd)).collect()
    }

    /// The file of each open descriptor.
    pub fn files(&self) -> Vec<Rc<File>> {
        self.slots.borrow().iter().flatten().map(|descriptor| descriptor.file.clone()).collect()
    }

    /// The lowest free number in `range`.
    pub fn lowest_free(&self, range: Range<usize>) -> Result<usize> {
        let (used, start) = (self.used.borrow(), range.start.max(self.first_free.get()));
        let free_in = |word: usize| {
            let wanted = if word == start / WORD { u64::MAX << (start % WORD) } else { u64::MAX };
            let free = !used.get(word).unwrap_or(&0) & wanted;
            (free != 0).then(|| word * WORD + free.trailing_zeros() as usize)
        };
        (start / WORD..).find_map(free_in).filter(|&fd| fd < range.end).ok_or(EMFILE)
    }

    /// Gives `file` the lowest free number in `range`.
    pub fn insert(&self, file: Rc<File>, closes_on_exec: bool, range: Range<usize>) -> Result<i32> {
        let fd = self.lowest_free(range.clone())?;
        if fd >= self.size() {
            Self::make_room_for(fd)?;
        }
        if range.start <= self.first_free.get() {
            self.first_free.set(fd + 1);
        }
        self.replace(fd, file, closes_on_exec);
        Ok(fd as i32)
    }

    /// Gives `file` the number `fd`, closing what had it.
    pub fn replace(&self, fd: usize, file: Rc<File>, closes_on_exec: bool) {
        let (mut slots, mut used) = (self.slots.borrow_mut(), self.used.borrow_mut());
        if slots.len() <= fd {
            slots.resize((fd + 1).next_power_of_two().max(WORD), None);
            used.resize(slots.len() / WORD, 0);
        }
        used[fd / WORD] |= 1 << (fd % WORD);
        let old = slots[fd].replace(Descriptor { file, closes_on_exec });
        drop((slots, used));
        old.into_iter().for_each(|old| self.release(old));
    }

    pub fn close(&self, fd: i32) -> Result {
        let old =
            self.slots.borrow_mut().get_mut(fd as usize).and_then(Option::take).ok_or(EBADF)?;
        self.used.borrow_mut()[fd as usize / WORD] &= !(1 << (fd as usize % WORD));
        self.first_free.update(|first| first.min(fd as usize));
        self.release(old);
        Ok(())
    }

    pub fn closes_on_exec(&self, fd: i32) -> Result<bool> {
        self.with(fd, |descriptor| descriptor.closes_on_exec)
    }

    pub fn set_closes_on_exec(&self, fd: i32, value: bool) -> Result {
        self.with(fd, |descriptor| descriptor.closes_on_exec = value)
    }

    /// Closes the descriptors that do not outlive an `execve`.
    pub fn close_for_exec(&self) {
        for fd in (0..self.size() as i32).filter(|&fd| self.closes_on_exec(fd) == Ok(true)) {
            let _ = self.close(fd);
        }
    }

    fn with<T>(&self, fd: i32, action: impl FnOnce(&mut Descriptor) -> T) -> Result<T> {
        self.slots
            .borrow_mut()
            .get_mut(fd as usize)
            .and_then(Option::as_mut)
            .map(action)
            .ok_or(EBADF)
    }

    /// POSIX drops a process's record locks on a file when it closes any descriptor for it.
    fn release(&self, descriptor: Descriptor) {
        if !descriptor.file.has_flag(O_PATH) {
            locks::release(&descriptor.file.inode, locks::Owner::table(self));
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        self.slots.take().into_iter().flatten().for_each(|descriptor| self.release(descriptor));
    }
}
