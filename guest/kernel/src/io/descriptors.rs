//! A process's table of file descriptors.

use super::File;
use crate::fs::locks;
use crate::prelude::*;

#[derive(Clone)]
struct Descriptor {
    file: Rc<File>,
    closes_on_exec: bool,
}

/// Open files by number.
#[derive(Default)]
pub struct Descriptors {
    slots: RefCell<Vec<Option<Descriptor>>>,
    /// Every slot below this one is in use.
    first_free: Cell<usize>,
}

impl Descriptors {
    /// A table with the same files, for a forked child.
    pub fn duplicate(&self) -> Rc<Self> {
        Rc::new(Self { slots: self.slots.clone(), first_free: self.first_free.clone() })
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

    /// The lowest free number in `range`.
    pub fn lowest_free(&self, range: Range<usize>) -> Result<usize> {
        let is_free = |&fd: &usize| self.slots.borrow().get(fd).is_none_or(Option::is_none);
        (range.start.max(self.first_free.get())..range.end).find(is_free).ok_or(EMFILE)
    }

    /// Gives `file` the lowest free number in `range`.
    pub fn insert(&self, file: Rc<File>, closes_on_exec: bool, range: Range<usize>) -> Result<i32> {
        let fd = self.lowest_free(range.clone())?;
        if range.start <= self.first_free.get() {
            self.first_free.set(fd + 1);
        }
        self.replace(fd, file, closes_on_exec);
        Ok(fd as i32)
    }

    /// Gives `file` the number `fd`, closing what had it.
    pub fn replace(&self, fd: usize, file: Rc<File>, closes_on_exec: bool) {
        let mut slots = self.slots.borrow_mut();
        if slots.len() <= fd {
            slots.resize(fd + 1, None);
        }
        let old = slots[fd].replace(Descriptor { file, closes_on_exec });
        drop(slots);
        old.into_iter().for_each(|old| self.release(old));
    }

    pub fn close(&self, fd: i32) -> Result {
        let old =
            self.slots.borrow_mut().get_mut(fd as usize).and_then(Option::take).ok_or(EBADF)?;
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
        for fd in self.numbers().into_iter().filter(|&fd| self.closes_on_exec(fd) == Ok(true)) {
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
