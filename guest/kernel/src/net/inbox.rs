//! What has been sent to a socket and not yet received: whole messages, or the pieces of a stream.

use linux_raw_sys::net::{MSG_OOB, MSG_TRUNC};

use super::Envelope;
use crate::io::{ByteQueue, Sink, Source};
use crate::prelude::*;

/// What a message costs beyond its bytes, so that empty ones cannot pile up. It is what Linux
/// counts, so about as many fit.
const OVERHEAD: usize = 768;

/// The most bytes in one piece of a stream.
const MAX_PIECE: usize = 64 * 1024;

/// Once all inboxes hold this many bytes between them, each is cut down to one piece.
const SHARED_BUDGET: usize = 32 << 20;

frame::global! {
    static HELD: Cell<usize> = Cell::new(0);
}

/// Bytes, and what was sent along with them.
pub struct Message {
    bytes: ByteQueue,
    envelope: Envelope,
    /// Whether this is the one byte at a stream's urgent mark.
    is_urgent: bool,
}

/// The outcome of receiving.
#[derive(Default)]
pub struct Received {
    /// What the call returns.
    pub length: usize,
    /// The `MSG_` flags that it reports.
    pub flags: u32,
    pub envelope: Envelope,
    /// Whether a stream was read up to a point that no single read goes past.
    pub is_cut_short: bool,
}

/// How a receiver reads.
#[derive(Clone, Copy)]
pub struct Reading {
    pub peeks: bool,
    pub takes_urgent_inline: bool,
    pub tells_senders_apart: bool,
}

impl Message {
    pub fn new(content: &[u8], envelope: Envelope) -> Self {
        let mut bytes = ByteQueue::default();
        bytes.push(content);
        Self { bytes, envelope, is_urgent: false }
    }

    /// The next `count` bytes of `source`, with the files of `envelope`.
    pub fn take(source: &mut dyn Source, count: usize, envelope: &mut Envelope) -> Result<Self> {
        let mut bytes = ByteQueue::default();
        bytes.fill_from(source, count)?;
        Ok(Self { bytes, envelope: envelope.hand_over(), is_urgent: false })
    }

    /// Puts what fits into `sink`, and drops the rest.
    pub fn open(self, sink: &mut dyn Sink, reports_full_length: bool) -> Result<Received> {
        let (count, whole) = (sink.put_some(self.bytes.as_slice())?, self.bytes.len());
        let flags = if count < whole { MSG_TRUNC } else { 0 };
        let length = if reports_full_length { whole } else { count };
        Ok(Received { length, flags, envelope: self.envelope, is_cut_short: false })
    }
}

/// Messages, the oldest first.
#[derive(Default)]
pub struct Inbox {
    messages: VecDeque<Message>,
    bytes: usize,
    /// Whether one of the messages is urgent.
    has_mark: bool,
    /// The byte at the mark, until it is read out of band.
    urgent_byte: Option<u8>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// How much of a buffer the messages take up.
    pub fn charge(&self) -> usize {
        self.bytes + self.messages.len() * OVERHEAD
    }

    /// How much is left of a buffer of `capacity`. An empty inbox always has some room.
    pub fn room(&self, capacity: usize) -> usize {
        let capacity = if HELD.get() < SHARED_BUDGET { capacity } else { capacity.min(MAX_PIECE) };
        capacity.saturating_sub(self.charge())
    }

    pub fn first_length(&self) -> usize {
        self.messages.front().map_or(0, |message| message.bytes.len())
    }

    /// How many bytes ordinary reads would give.
    pub fn stream_bytes(&self, reading: Reading) -> usize {
        self.bytes - usize::from(self.has_mark && !reading.takes_urgent_inline)
    }

    pub fn is_at_mark(&self) -> bool {
        self.messages.front().is_some_and(|message| message.is_urgent)
    }

    pub fn has_urgent_byte(&self) -> bool {
        self.urgent_byte.is_some()
    }

    pub fn envelopes(&self) -> impl Iterator<Item = &Envelope> {
        self.messages.iter().map(|message| &message.envelope)
    }

    pub fn push(&mut self, message: Message) {
        self.count(message.bytes.len() as isize);
        self.messages.push_back(message);
    }

    /// Adds up to `most` bytes to a stream, joining them to the last piece where nothing is lost
    /// by that.
    pub fn append(
        &mut self,
        source: &mut dyn Source,
        most: usize,
        envelope: &mut Envelope,
    ) -> Result<usize> {
        let count = most.min(MAX_PIECE);
        let joins = |last: &&mut Message| {
            !last.is_urgent
                && last.bytes.len() + count <= MAX_PIECE
                && last.envelope.can_merge_with(envelope)
        };
        if let Some(last) = self.messages.back_mut().filter(joins) {
            last.bytes.fill_from(source, count)?;
            self.count(count as isize);
        } else if count > 0 {
            self.push(Message::take(source, count, envelope)?);
        }
        Ok(count)
    }

    /// Adds a message of one byte and moves the mark to it. The byte at the old mark rejoins the
    /// stream, unless the reader has got as far as that.
    pub fn push_urgent(&mut self, message: Message, reading: Reading) {
        if self.is_at_mark() && !reading.takes_urgent_inline {
            self.consume(1);
        }
        self.messages.iter_mut().for_each(|message| message.is_urgent = false);
        (self.has_mark, self.urgent_byte) = (true, message.bytes.as_slice().first().copied());
        self.push(Message { is_urgent: true, ..message });
    }

    pub fn next_message(&mut self, reading: Reading) -> Option<Message> {
        if reading.peeks {
            return self
                .messages
                .front()
                .map(|first| Message::new(first.bytes.as_slice(), first.envelope.clone()));
        }
        self.messages.pop_front().inspect(|message| self.count(-(message.bytes.len() as isize)))
    }

    pub fn read_urgent(&mut self, sink: &mut dyn Sink, reading: Reading) -> Result<Received> {
        let byte = self.urgent_byte.filter(|_| !reading.takes_urgent_inline).ok_or(EINVAL)?;
        self.urgent_byte.take_if(|_| !reading.peeks);
        let received = Message::new(&[byte], Envelope::default()).open(sink, false)?;
        Ok(Received { flags: received.flags | MSG_OOB, ..received })
    }

    /// Reads across pieces, but not into the urgent mark, nor past a piece that carries files.
    pub fn read_stream(&mut self, sink: &mut dyn Sink, reading: Reading) -> Result<Received> {
        let (mut received, mut passed) = (Received::default(), 0);
        for Message { bytes, envelope, is_urgent } in &mut self.messages {
            let is_new_sender =
                reading.tells_senders_apart && envelope.sender != received.envelope.sender;
            received.is_cut_short = received.length > 0 && (*is_urgent || is_new_sender);
            if received.is_cut_short {
                break;
            }
            if *is_urgent && !reading.takes_urgent_inline {
                passed += 1;
                continue;
            }
            let count = match sink.put_some(bytes.as_slice()) {
                Err(_) if received.length > 0 => break,
                outcome => outcome?,
            };
            (received.length, passed) = (received.length + count, passed + count);
            received.envelope = if reading.peeks { envelope.clone() } else { envelope.hand_over() };
            received.is_cut_short = !received.envelope.files.is_empty();
            if received.is_cut_short || sink.room() == 0 {
                break;
            }
        }
        if !reading.peeks {
            self.consume(passed);
        }
        Ok(received)
    }

    fn consume(&mut self, mut count: usize) {
        self.count(-(count as isize));
        while let Some(message) = self.messages.pop_front_if(|first| first.bytes.len() <= count) {
            count -= message.bytes.len();
            if message.is_urgent {
                (self.has_mark, self.urgent_byte) = (false, None);
            }
        }
        if let Some(first) = self.messages.front_mut() {
            first.bytes.consume(count);
        }
    }

    fn count(&mut self, change: isize) {
        self.bytes = self.bytes.wrapping_add_signed(change);
        HELD.update(|held| held.wrapping_add_signed(change));
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        HELD.update(|held| held - self.bytes);
    }
}
