//! The kernel as a client of the host's proxy.

use abi::packet::Kind;
use frame::clock::monotonic;

use crate::channel::stream::{Pair, offer_pair};
use crate::prelude::*;
use crate::sched::{self, Alarm};
use crate::time::{self, MILLISECOND, SECOND};

/// For how long a request is made again while the host has no room for it, as a lost packet would be.
const PATIENCE: u64 = 120 * SECOND;
const FIRST_PAUSE: u64 = 5 * MILLISECOND;
const LONGEST_PAUSE: u64 = 500 * MILLISECOND;

/// Beyond this, a head is not one of the proxy's.
const MAX_HEAD: usize = 4096;

#[derive(Clone, Copy)]
pub struct Proxy {
    pub port: u16,
}

impl Proxy {
    /// Fails as `connect` is to.
    pub async fn open_tunnel(self, to: &str, is_wanted: &dyn Fn() -> bool) -> Result<Pair> {
        self.ask(&format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n"), is_wanted).await
    }

    /// Fails with `EACCES` if the policy does not allow `name`.
    pub async fn check_name(self, name: &str, is_wanted: &dyn Fn() -> bool) -> Result {
        let request = format!("GET /.names/{name} HTTP/1.1\r\nHost: proxy\r\n\r\n");
        self.ask(&request, is_wanted).await.map(drop)
    }

    async fn ask(self, request: &str, is_wanted: &dyn Fn() -> bool) -> Result<Pair> {
        let (deadline, mut pause) = (time::after(PATIENCE), FIRST_PAUSE);
        while is_wanted() && monotonic() < deadline {
            // A new host may not have been asked for a proxy.
            ensure(crate::net::has_gateway(), ENETUNREACH)?;
            let pair = offer_pair(Kind::Connection, &self.port.to_le_bytes());
            // A host that serves as many connections as it will closes the next without a word.
            if let Ok(head) = exchange(&pair, request).await {
                return outcome_of(&head).map(|()| pair);
            }
            drop(pair);
            let _alarm = Alarm::set(time::after(pause), Rc::downgrade(&sched::current()) as _);
            sched::park().await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Err(ETIMEDOUT)
    }
}

/// Returns the head of the answer.
async fn exchange((from_host, to_host): &Pair, request: &str) -> Result<Vec<u8>> {
    to_host.send_all(request.as_bytes()).await?;
    let mut head = Vec::new();
    // Byte by byte, since what follows it is the client's.
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD {
        let keep = |byte: &[u8]| {
            head.extend(byte);
            Ok(byte.len())
        };
        from_host.feed(1, keep).await?;
    }
    Ok(head)
}

/// The proxy gives the reason for a failure in `Proxy-Status`, in the words of RFC 9209.
fn outcome_of(head: &[u8]) -> Result {
    let says = |error: &[u8]| head.windows(error.len()).any(|window| window == error);
    match head.get(9..12) {
        Some(b"200") => Ok(()),
        Some(b"403") => Err(EACCES),
        _ if says(b"; error=connection_refused") => Err(ECONNREFUSED),
        _ if says(b"; error=connection_timeout") => Err(ETIMEDOUT),
        _ => Err(EHOSTUNREACH),
    }
}
