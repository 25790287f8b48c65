//! The bytes that a TCP socket holds back because `MSG_MORE` has said that more will follow.

use super::connection::Phase;
use crate::io::{ByteQueue, Source};
use crate::net::Envelope;
use crate::net::endpoint::Endpoint;
use crate::net::inbox::Message;
use crate::prelude::*;
use crate::sched::{Alarm, AlarmHandler};
use crate::time::{self, MILLISECOND};

/// As in Linux, they go once they fill a segment, or have waited this long.
const SEGMENT: usize = 32_768;
const PATIENCE: u64 = 200 * MILLISECOND;

pub struct Cork {
    bytes: RefCell<ByteQueue>,
    receiver: Rc<Endpoint>,
    phase: Rc<Cell<Phase>>,
    alarm: Cell<Option<Alarm>>,
}

impl Cork {
    pub fn new(receiver: Rc<Endpoint>, phase: Rc<Cell<Phase>>) -> Rc<Self> {
        Rc::new(Self { bytes: RefCell::default(), receiver, phase, alarm: Cell::new(None) })
    }

    /// Takes all of `source`, unless that is too much to hold back.
    pub fn hold(self: &Rc<Self>, source: &mut dyn Source) -> Option<Result<usize>> {
        let mut bytes = self.bytes.borrow_mut();
        if bytes.len() + source.remaining() >= SEGMENT {
            return None;
        } else if bytes.is_empty() {
            self.alarm.set(Some(Alarm::set(time::after(PATIENCE), Rc::<Self>::downgrade(self))));
        }
        Some(bytes.fill_from(source, SEGMENT))
    }

    pub fn release(&self) {
        self.alarm.take();
        let bytes = self.bytes.take();
        if !bytes.is_empty() && self.phase.get() == Phase::Open && !self.receiver.is_closed() {
            self.receiver.network.count_packet(bytes.len());
            self.receiver.deliver(Message::new(bytes.as_slice(), Envelope::default()));
        }
    }
}

impl AlarmHandler for Cork {
    fn ring(self: Rc<Self>) {
        self.release();
    }
}
