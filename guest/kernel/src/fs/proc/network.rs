//! `net`: the one interface, and the sockets that processes hold.

use core::net::{IpAddr, SocketAddr};

use linux_raw_sys::net::*;

use super::task::Id;
use crate::net::{Network, Socket, parse_inet_address};
use crate::prelude::*;
use crate::process;
use crate::vfs::synthetic::{Listing, Site, line};
use crate::vfs::{File, FileOps, Inode};

type Text = fn(&Network) -> Vec<u8>;

const FILES: &[(&str, Text)] = &[
    ("arp", |_| line(NEIGHBOURS.as_bytes())),
    ("dev", devices),
    ("if_inet6", |it| line_if_up(it, "00000000000000000000000000000001 01 80 10 80       lo")),
    ("ipv6_route", |it| line_if_up(it, IPV6_ROUTES)),
    ("raw", |it| inet(it, AF_INET, SOCK_RAW)),
    ("raw6", |it| inet(it, AF_INET6, SOCK_RAW)),
    ("route", |_| line(ROUTES.as_bytes())),
    ("snmp", counters),
    ("sockstat", |it| summary(it, AF_INET)),
    ("sockstat6", |it| summary(it, AF_INET6)),
    ("tcp", |it| inet(it, AF_INET, SOCK_STREAM)),
    ("tcp6", |it| inet(it, AF_INET6, SOCK_STREAM)),
    ("udp", |it| inet(it, AF_INET, SOCK_DGRAM)),
    ("udp6", |it| inet(it, AF_INET6, SOCK_DGRAM)),
    ("unix", unix),
];

/// The directory of one process. A file stays with the network that this had when it was looked up.
pub struct Files(pub Id);

impl Listing for Files {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let &(_, text) = FILES.iter().find(|it| it.0.as_bytes() == name)?;
        let task = self.0.task().ok().filter(|it| it.process.status().is_none())?;
        let network = Network::of(&task.process);
        Some(site.file(0o444, move || Ok(text(&network))))
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(FILES.iter().map(|it| it.0.into())).collect()
    }
}

const DEVICES: &str = "\
Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|\
bytes    packets errs drop fifo colls carrier compressed";

const NEIGHBOURS: &str =
    "IP address       HW type     Flags       HW address            Mask     Device";

const IPV6_ROUTES: &str = "\
00000000000000000000000000000001 80 00000000000000000000000000000000 00 \
00000000000000000000000000000000 00000000 00000002 00000000 80200001       lo";

const ROUTES: &str =
    "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT";

/// TCP's numbers for two states, which UDP borrows.
const ESTABLISHED: u8 = 1;
const CLOSED: u8 = 7;

fn line_if_up(network: &Network, text: &str) -> Vec<u8> {
    if network.is_up() { line(text.as_bytes()) } else { Vec::new() }
}

fn devices(network: &Network) -> Vec<u8> {
    let (bytes, packets) = network.traffic();
    let one_way = format!("{bytes:7} {packets:7}    0    0    0     0          0         0");
    format!("{DEVICES}\n    lo: {one_way} {one_way}\n").into()
}

/// The sockets of `network` that processes hold, by the numbers of their inodes.
fn sockets(network: &Network) -> BTreeMap<u64, Rc<File>> {
    let mut sockets = BTreeMap::new();
    for file in process::all().iter().flat_map(|process| process.descriptors().files()) {
        if Socket::of(&file).is_ok_and(|it| it.endpoint().network == *network) {
            sockets.insert(file.inode.number, file);
        }
    }
    sockets
}

/// Of the counters that Linux has, those that mean something where there are no packets.
fn counters(network: &Network) -> Vec<u8> {
    const CLOSE_WAIT: u8 = 8;
    let state = |file: &Rc<File>| Some(Socket::of(file).ok()?.report(SOL_TCP, TCP_INFO)?[0]);
    let states = Vec::from_iter(sockets(network).values().filter_map(state));
    let open = states.iter().filter(|state| matches!(**state, ESTABLISHED | CLOSE_WAIT)).count();
    format!("Ip: Forwarding DefaultTTL\nIp: 2 64\nTcp: CurrEstab\nTcp: {open}\n").into()
}

fn summary(network: &Network, family: u32) -> Vec<u8> {
    let rows = |kind| inet(network, family, kind).iter().filter(|&&byte| byte == b'\n').count() - 1;
    let (tcp, udp, all) = (rows(SOCK_STREAM), rows(SOCK_DGRAM), sockets(network).len());
    match family {
        AF_INET => format!(
            "sockets: used {all}\nTCP: inuse {tcp} orphan 0 tw 0 alloc {tcp} mem 0\n\
             UDP: inuse {udp} mem 0\nRAW: inuse 0\nFRAG: inuse 0 memory 0\n"
        ),
        _ => format!(
            "TCP6: inuse {tcp}\nUDP6: inuse {udp}\nRAW6: inuse 0\nFRAG6: inuse 0 memory 0\n"
        ),
    }
    .into()
}

/// `heading`, and a numbered row for each socket of `family` that `describe` has one for.
fn table(
    network: &Network,
    family: u32,
    heading: &str,
    describe: impl Fn(usize, &File, &Socket) -> Option<Vec<u8>>,
) -> Vec<u8> {
    let mut lines = vec![heading.as_bytes().to_vec()];
    for file in sockets(network).values() {
        let socket = Socket::of(file).ok().filter(|it| it.endpoint().class.family == family);
        lines.extend(socket.and_then(|socket| describe(lines.len() - 1, file, socket)));
    }
    lines.iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect()
}

fn inet(network: &Network, family: u32, kind: u32) -> Vec<u8> {
    let addresses = match family {
        AF_INET => "local_address rem_address  ",
        _ => "local_address                         remote_address                       ",
    };
    let heading =
        format!("  sl  {addresses} st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode");
    table(network, family, &heading, |slot, file, socket| {
        let local = parse_inet_address(family, &socket.name()).ok()?;
        let remote = socket.peer_name().and_then(|name| parse_inet_address(family, &name)).ok();
        let state = match socket.report(SOL_TCP, TCP_INFO) {
            Some(info) => info[0],
            None if remote.is_some() => ESTABLISHED,
            None => CLOSED,
        };
        let is_active = if kind == SOCK_STREAM { state != CLOSED } else { local.port() != 0 };
        (socket.endpoint().class.kind == kind && is_active).then(|| {
            let [local, remote] = [Some(local), remote].map(|it| in_hexadecimal(family, it));
            let (unsent, unread) = (socket.unsent_bytes(), socket.readable_bytes().unwrap_or(0));
            let (uid, number) = (file.inode.metadata().uid, file.inode.number);
            format!(
                "{slot:4}: {local} {remote} {state:02X} {unsent:08X}:{unread:08X} 00:00000000 \
                 00000000 {uid:5}        0 {number} 1 0000000000000000 0"
            )
            .into()
        })
    })
}

/// An address as 32-bit words in the CPU's byte order, and its port.
fn in_hexadecimal(family: u32, address: Option<SocketAddr>) -> String {
    let (ip, port) = address.map_or((IpAddr::from([0; 16]), 0), |it| (it.ip(), it.port()));
    let octets = crate::net::as_v6(ip).octets();
    let (words, _) = octets[if family == AF_INET { 12 } else { 0 }..].as_chunks();
    let words = words.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{port:04X}", words.collect::<String>())
}

fn unix(network: &Network) -> Vec<u8> {
    const LISTENS: u32 = 1 << 16;
    const UNCONNECTED: u8 = 1;
    const CONNECTED: u8 = 3;
    let heading = "Num       RefCount Protocol Flags    Type St Inode Path";
    table(network, AF_UNIX, heading, |_, file, socket| {
        let flags = if socket.is_listening() { LISTENS } else { 0 };
        let state = if socket.peer_name().is_ok() { CONNECTED } else { UNCONNECTED };
        let (kind, number) = (socket.endpoint().class.kind, file.inode.number);
        let mut row = format!(
            "0000000000000000: 00000002 00000000 {flags:08X} {kind:04X} {state:02X} {number:5}"
        )
        .into_bytes();
        // A path ends with a zero, and an abstract name starts with one.
        if let [_, _, name @ ..] = &socket.name()[..]
            && let [first, ..] = name
        {
            let name = &name[..name.len() - usize::from(*first != 0)];
            row.push(b' ');
            row.extend(name.iter().map(|&byte| if byte == 0 { b'@' } else { byte }));
        }
        Some(row)
    })
}
