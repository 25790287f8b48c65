//! `/proc/thawbox`: what Thawbox's interpreters ask of the kernel. Each acts on its writer.

use core::num::NonZeroU32;

use abi::message::Status;

use crate::prelude::*;
use crate::process;

/// Names a user who may treat what this process and its descendants make as their own.
pub fn set_co_owner(uid: u32) -> Result {
    let process = process::current().ok_or(EINVAL)?.process.clone();
    ensure(process.credentials().can(CAP_CHOWN), EPERM)?;
    Rc::make_mut(&mut process.caller.borrow_mut().credentials).co_owner = NonZeroU32::new(uid);
    Ok(())
}

/// While this is set, `getpid` gives the thread another number. OpenSSL reseeds whenever that number
/// has changed, and Node offers no other way to make it.
pub fn feign_fork(is_on: u32) -> Result {
    process::current().ok_or(EINVAL)?.feigns_fork.set(is_on != 0);
    Ok(())
}

/// Ends the process with this code. Node has no `_exit`, and its own way first joins all its threads.
pub fn exit(code: u32) -> Result {
    process::current().ok_or(EINVAL)?.process.exit(Status::Code(code as u8));
    Ok(())
}
