//! Using the disk with no regard for its limit.

use alloc::format;
use alloc::string::String;
use core::ops::Range;

use abi::disk::{Answer, Operation, Request};
use abi::doorbell::Call;
use frame::window::{self, Slot};

pub fn ask(operation: Operation, pages: Range<u32>) -> Answer {
    Answer::decode(window::call(Call::Disk, Request { operation, pages, place: 0 }.encode()))
}

/// Writes every page up to 4,096, and says how many the host took.
pub fn flood() -> String {
    window::open();
    let is_taken = |&page: &u32| ask(Operation::Write, page..page + 1) == Answer::Done(0);
    format!("{}", (0..4096).filter(is_taken).count())
}

/// The first bytes of the window and of the disk, after planting a trace in both if asked to.
pub fn visit(plants: bool) -> String {
    if plants {
        window::write(Slot::MESSAGE, 0, b"trace");
        ask(Operation::Write, 0..1);
    }
    let mut found = [[0; 5]; 2];
    window::read(Slot::MESSAGE, 0, &mut found[0]);
    ask(Operation::Read, 0..1);
    window::read(Slot::MESSAGE, 0, &mut found[1]);
    format!("{found:?}")
}
