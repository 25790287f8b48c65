//! Answers programs' DNS queries. A name that the host allows gets an address of its own, which means
//! nothing outside the guest. The host looks the name up only when a program connects.

use core::net::{IpAddr, Ipv4Addr};

use frame::clock::monotonic;

use super::dns::{Answer, Question};
use super::proxy::Proxy;
use crate::mm::oom;
use crate::net::Query;
use crate::prelude::*;
use crate::sched;
use crate::time::{self, SECOND};

/// The addresses are the rest of 198.18.0.0/15, which is set aside for tests and is in no real DNS.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
const MAX_NAMES: usize = (1 << 17) - 257;

/// The most queries that wait for the host. Further ones are lost, and their senders repeat them.
const MAX_WAITING: usize = 1024;

/// How long a resolver waits for an answer before it asks again.
const PATIENCE: u64 = 5 * SECOND;

frame::global! {
    /// The name of each address, in order. Programs keep addresses for as long as they like, so these
    /// outlast hosts, and none is ever given to a second name.
    static NAMES: RefCell<Vec<Box<str>>> = RefCell::default();
}

/// The name for which `address` was made up.
pub fn name_at(address: IpAddr) -> Option<Box<str>> {
    let IpAddr::V4(address) = address else { return None };
    NAMES.borrow().get(address.to_bits().checked_sub(FIRST_ADDRESS)? as usize).cloned()
}

fn index_of(name: &str) -> Option<usize> {
    NAMES.borrow().iter().position(|known| **known == *name)
}

fn address_of(index: usize) -> Answer {
    Answer::Address(Ipv4Addr::from_bits(FIRST_ADDRESS + index as u32))
}

/// What one host has said about names, and the queries that wait for it to say more.
pub struct Resolver {
    proxy: Proxy,
    /// For each of the names, whether this host has allowed it.
    is_allowed: RefCell<Vec<bool>>,
    /// The name that it last refused, and until when that is remembered. A lookup is a query for each
    /// family of addresses, and the host's log needs only one of them.
    refused: RefCell<(String, u64)>,
    /// Each with the time at which it is given up. The first is being asked about.
    waiting: RefCell<VecDeque<Rc<(Query, Question, u64)>>>,
}

impl Resolver {
    pub fn new(proxy: Proxy) -> Rc<Self> {
        let (is_allowed, refused, waiting) = Default::default();
        Rc::new(Self { proxy, is_allowed, refused, waiting })
    }

    pub fn take(self: &Rc<Self>, query: Query) {
        let Some(question) = Question::parse(&query.bytes) else { return };
        if let Some(answer) = self.recall(&question) {
            return query.reply(&question.reply(&answer));
        }
        let mut waiting = self.waiting.borrow_mut();
        if waiting.is_empty() {
            sched::spawn_service(self.clone().serve_waiting());
        }
        if waiting.len() < MAX_WAITING {
            waiting.push_back(Rc::new((query, question, time::after(PATIENCE))));
        }
    }

    /// The answer, if it takes no word from the host.
    fn recall(&self, question: &Question) -> Option<Answer> {
        let Some(name) = &question.name else { return Some(Answer::NoSuchName) };
        if question.is_reverse() {
            let name = question.reversed_address().and_then(|address| name_at(address.into()));
            return Some(name.map_or(Answer::NoSuchName, Answer::Name));
        }
        let (refused, until) = &*self.refused.borrow();
        if refused == name && monotonic() < *until {
            return Some(Answer::NoSuchName);
        }
        index_of(name).filter(|&it| self.is_allowed.borrow().get(it) == Some(&true)).map(address_of)
    }

    async fn serve_waiting(self: Rc<Self>) {
        let first = || self.waiting.borrow().front().cloned();
        while let Some((query, question, deadline)) = first().as_deref() {
            let answer = match self.recall(question) {
                Some(answer) => answer,
                None => self.ask(question.name.as_deref().unwrap_or_default(), *deadline).await,
            };
            query.reply(&question.reply(&answer));
            self.waiting.borrow_mut().pop_front();
        }
    }

    async fn ask(&self, name: &str, deadline: u64) -> Answer {
        let checked = self.proxy.check_name(name, &|| monotonic() < deadline).await;
        match checked.and_then(|()| self.allow(name)) {
            Ok(index) => address_of(index),
            Err(EACCES) => {
                self.refused.replace((name.into(), time::after(SECOND)));
                Answer::NoSuchName
            }
            Err(_) => Answer::Failure,
        }
    }

    /// Returns the index of `name`, which is given one if it has none.
    fn allow(&self, name: &str) -> Result<usize> {
        let count = NAMES.borrow().len();
        let index = index_of(name).unwrap_or(count);
        if index == count {
            ensure(count < MAX_NAMES, ENOSPC)?;
            oom::make_room_in_heap(2 * count * size_of::<Box<str>>() + name.len())?;
            NAMES.borrow_mut().push(name.into());
        }
        let mut is_allowed = self.is_allowed.borrow_mut();
        is_allowed.resize(NAMES.borrow().len(), false);
        is_allowed[index] = true;
        Ok(index)
    }
}
