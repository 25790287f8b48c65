//! The bytes of a worker's answers. Tuples stand for the engine's private types, which are encoded the
//! same. If those change, the seeds are refused.

use std::collections::VecDeque;
use std::time::Duration;

use abi::message::{Reply, encode};
use abi::packet::{FIRST_HOST_PAIR, Header, Kind};
use thawbox::Restore;
use thawbox::fuzzing::Message;
use thawbox::snapshotter::PAGE_SIZE;

use crate::records::{Fields, named, words};

/// The numbers of the orders that need more than the figures.
const EXCHANGE: u8 = 0;
const READ_PAGES: u8 = 3;

/// The number of the request to stand still.
const QUIESCE: u32 = FIRST_HOST_PAIR - 1;

/// The packets, the patience, the ration of disk and the number of CPUs.
type Exchange<'a> = (Vec<([u8; Header::SIZE], &'a [u8])>, Option<Duration>, Option<[u64; 2]>, u32);

/// What a worker says of its VM.
pub struct Vm {
    turns: VecDeque<Vec<Message>>,
    /// In the order in which [`progress`](Self::progress) names them.
    figures: [u64; 15],
    /// The changed pages of RAM, the ends of the disk's changed runs, and the pages that are not zeros.
    lists: [Vec<u32>; 3],
}

impl Vm {
    pub fn new(turns: VecDeque<Vec<Message>>) -> Self {
        let mut figures = [0; _];
        figures[3] = 2 << 20;
        Self { turns, figures, lists: [vec![0, 1, 7], vec![2, 4], vec![1, 3]] }
    }

    /// The answer to an order or else to the launch, unless the guest has no turn left.
    pub fn answer(&mut self, order: Option<&[u8]>, records: &[(u8, Fields)]) -> Option<Vec<u8>> {
        for mut fields in named(records, b'N') {
            let which = usize::from(fields.u8()) % self.figures.len();
            self.figures[which] = fields.u64();
        }
        for mut fields in named(records, b'L') {
            let which = usize::from(fields.u8()) % self.lists.len();
            let numbers = fields.rest().as_chunks().0.iter().copied().map(u32::from_le_bytes);
            self.lists[which] = numbers.collect();
        }
        if let Some(mut fields) = named(records, b'F').next() {
            let (kind, repeats) = (fields.u8() % 3, usize::from(fields.u16()));
            let text = String::from_utf8_lossy(fields.rest());
            let text = text.repeat((1 + repeats).min((1 << 20) / text.len().max(1)));
            return Some(frame(&encode(&(1_u8, kind, text))));
        }
        let (mut packets, mut is_zero) = (Vec::new(), Vec::new());
        match order {
            Some([EXCHANGE, rest @ ..]) => packets = self.exchange(rest)?,
            Some([READ_PAGES, _medium, rest @ ..]) => {
                let pages: Vec<u32> = postcard::from_bytes(rest).unwrap();
                is_zero.extend(pages.iter().map(|page| !self.lists[2].contains(page)));
            }
            _ => {}
        }
        let pages = vec![7; is_zero.iter().filter(|&&is_zero| !is_zero).count() * PAGE_SIZE];
        Some([frame(&self.progress(&packets, &is_zero)), pages].concat())
    }

    fn exchange(&mut self, order: &[u8]) -> Option<Vec<Message>> {
        let (sent, _, ration, _): Exchange = postcard::from_bytes(order).unwrap();
        let [granted, most] = ration.expect("a VM in a group with a limit has a ration");
        assert!(granted <= most);
        if sent.iter().any(|(header, _)| Header::from_bytes(*header).unwrap().id == QUIESCE) {
            return Some(vec![(Kind::Reply, QUIESCE, encode(&Reply::Ok(())))]);
        }
        self.turns.pop_front()
    }

    fn progress(&self, packets: &[Message], is_zero: &[bool]) -> Vec<u8> {
        let [
            backlog,
            cpu,
            idle,
            extent,
            used,
            a,
            b,
            c,
            d,
            files,
            disk,
            wanted,
            is_busy,
            count,
            time,
        ] = self.figures;
        // The upper half of the range is the last of all times.
        let [cpu, idle, time] = [cpu, idle, time].map(|figure| match figure >> 63 {
            0 => Duration::from_micros(figure),
            _ => Duration::new(figure, 999_999_999),
        });
        let mut bytes = encode(&(0_u8, packets.len()));
        for (kind, id, payload) in packets {
            let header = Header { kind: *kind, id: *id, len: payload.len() as u32 };
            bytes.extend([&header.to_bytes()[..], &encode(&payload.len()), payload].concat());
        }
        let (changed, runs) = (&self.lists[0], self.lists[1].as_chunks::<2>().0);
        let memory = (extent, used, [a..b, c..d]);
        let disk = (files, disk, (wanted > 0).then_some(wanted));
        let (checkpoint, usage) = (("state", changed, runs), (changed, changed, runs));
        let (faults, counters) =
            (vec![(time, 1_u32, time); 2], Some((count, Some(count), cpu, time)));
        let states = (is_busy == 0, true, Restore::default());
        let all = (backlog, cpu, idle, memory, disk, states, checkpoint, usage, faults, counters);
        [bytes, encode(&(all, is_zero))].concat()
    }
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&words(&[body.len() as u32]), body].concat()
}
