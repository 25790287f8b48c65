//! Descriptors for a copy of a runtime, which must have no pipe, counter or epoll in common with it.

use alloc::collections::btree_map::Entry;

use abi::message::ORDERS;

use crate::event::{Epoll, EventFd};
use crate::fs::pipe;
use crate::prelude::*;
use crate::vfs::{Descriptors, File};

/// The files made so far, by the address of their originals.
type Copies = BTreeMap<*const File, Rc<File>>;

/// The two ends of each new pipe, by the number of the original's inode.
type Pipes = BTreeMap<u64, (Rc<File>, Rc<File>)>;

/// The standard streams and the orders stay the original's. Fails if there is a file that cannot be
/// made again.
pub fn copy(original: &Descriptors) -> Result<Rc<Descriptors>> {
    let (table, mut copies, mut pipes) = (original.duplicate(), Copies::new(), Pipes::new());
    let (standard, own): (Vec<_>, Vec<_>) =
        original.numbers().into_iter().partition(|&fd| fd as usize <= ORDERS);
    let standard = Vec::from_iter(standard.into_iter().flat_map(|fd| original.get(fd)));
    let mut epolls = Vec::new();
    for fd in own {
        let file = original.get(fd)?;
        ensure(!standard.iter().any(|it| Rc::ptr_eq(&it.inode, &file.inode)), ENOSYS)?;
        let copy = match copies.get(&Rc::as_ptr(&file)) {
            Some(copy) => copy.clone(),
            None => {
                let copy = copy_file(&file, &mut pipes)?;
                copy.flags.set(file.flags.get());
                copies.insert(Rc::as_ptr(&file), copy.clone());
                epolls.push((file, copy.clone()));
                copy
            }
        };
        table.replace(fd as usize, copy, original.closes_on_exec(fd)?);
    }
    for (file, copy) in &epolls {
        let Some((epoll, copy)) = file.downcast::<Epoll>().zip(copy.downcast::<Epoll>()) else {
            continue;
        };
        for (fd, watched, event) in epoll.interests() {
            copy.add(fd, copies.get(&Rc::as_ptr(&watched)).ok_or(ENOSYS)?, event)?;
        }
    }
    Ok(table)
}

fn copy_file(file: &Rc<File>, pipes: &mut Pipes) -> Result<Rc<File>> {
    if file.downcast::<Epoll>().is_some() {
        Ok(File::anonymous("[eventpoll]", Epoll::default(), 0))
    } else if let Some(counter) = file.downcast::<EventFd>() {
        Ok(File::anonymous("[eventfd]", counter.duplicate(), 0))
    } else if let Some(end) = file.downcast::<pipe::End>() {
        let mode = file.flags.get() & O_ACCMODE;
        ensure(pipe::is_unnamed(&file.inode) && mode != O_RDWR, ENOSYS)?;
        let (reader, writer) = match pipes.entry(file.inode.number) {
            Entry::Occupied(ends) => &*ends.into_mut(),
            Entry::Vacant(place) => place.insert(copy_pipe(end)?),
        };
        Ok(if mode == O_RDONLY { reader } else { writer }.clone())
    } else {
        // Such as /dev/null, which has no state.
        let is_plain_device = file.inode.kind() == S_IFCHR && file.ops().queue().is_none();
        ensure(is_plain_device, ENOSYS).map(|()| file.clone())
    }
}

fn copy_pipe(end: &pipe::End) -> Result<(Rc<File>, Rc<File>)> {
    let (reader, writer) = pipe::pair(0);
    writer.downcast::<pipe::End>().ok_or(EINVAL)?.set_capacity(end.capacity())?;
    if end.room() < end.capacity() {
        end.lend(|mut bytes| writer.try_write(None, &mut bytes).and(Ok(0)))?;
    }
    Ok((reader, writer))
}
