//! The protocols, driven as a task of the kernel would drive them: with no thread, never waiting.

use core::net::SocketAddr;

use super::unix::Rights;
use super::*;
use crate::fs::pipe;
use crate::io::VecSink;
use crate::sched::Events;
use crate::testing::Random;

fn new(family: u32, kind: u32) -> Rc<File> {
    open(Class { family, kind, protocol: 0 }, O_NONBLOCK).unwrap()
}

fn unix_pair(kind: u32) -> (Rc<File>, Rc<File>) {
    pair(Class { family: AF_UNIX, kind, protocol: 0 }, O_NONBLOCK).unwrap()
}

fn on(file: &File) -> &Socket {
    Socket::of(file).unwrap()
}

fn at(text: &str) -> Vec<u8> {
    let address: SocketAddr = text.parse().unwrap();
    inet::encode(if address.is_ipv4() { AF_INET } else { AF_INET6 }, address)
}

fn bound(kind: u32, text: &str, options: &[(u32, u32)]) -> Result<Rc<File>> {
    let file = new(family_of(&at(text))?, kind);
    options
        .iter()
        .try_for_each(|&(level, name)| on(&file).set_option(level, name, 1i32.as_bytes()))?;
    on(&file).bind(&at(text)).map(|()| file)
}

fn listener(text: &str, backlog: usize) -> Rc<File> {
    bound(SOCK_STREAM, text, &[]).inspect(|file| on(file).listen(backlog).unwrap()).unwrap()
}

fn dial(address: &[u8]) -> Rc<File> {
    let file = new(family_of(address).unwrap(), SOCK_STREAM);
    assert_eq!(on(&file).connect(address), Err(EINPROGRESS));
    file
}

fn accept(listener: &File) -> Rc<File> {
    Socket::file(on(listener).accept().unwrap().0, O_NONBLOCK)
}

fn tcp_pair() -> (Rc<File>, Rc<File>) {
    let listener = listener("127.0.0.1:0", 1);
    (dial(&on(&listener).name()), accept(&listener))
}

fn send(file: &File, mut bytes: &[u8], flags: u32) -> Result<usize> {
    on(file).send(&mut bytes, &mut Envelope::default(), flags)
}

fn send_file(file: &File, passed: &Rc<File>) {
    let mut envelope = Envelope { files: Rights::new(vec![passed.clone()]), ..Envelope::default() };
    assert_eq!(on(file).send(&mut &b"f"[..], &mut envelope, 0), Ok(1));
}

fn receive(file: &File, room: usize, flags: u32) -> Result<Vec<u8>> {
    let mut sink = VecSink::new(room);
    on(file).receive(&mut sink, flags).map(|_| sink.bytes)
}

fn events(file: &File) -> Events {
    file.ops().poll()
}

#[test]
fn streams_keep_their_bytes_stay_bounded_and_poll_truly() {
    for (seed, (writer, reader)) in (0..).zip([unix_pair(SOCK_STREAM), tcp_pair()]) {
        on(&writer).set_option(SOL_SOCKET, SO_SNDBUF, 20_000i32.as_bytes()).unwrap();
        on(&reader).set_option(SOL_SOCKET, SO_RCVBUF, 20_000i32.as_bytes()).unwrap();
        let mut random = Random::new(seed);
        let (given, mut sent, mut received) = (random.bytes(2_000_000), 0, 0);
        while received < given.len() {
            let most = 1 << random.below(18);
            let size = 1 + random.below(most);
            if random.below(2) == 0 {
                let is_writable = events(&writer).contains(Events::WRITABLE);
                let outcome = send(&writer, &given[sent..given.len().min(sent + size)], 0);
                assert!(outcome.is_ok() || outcome == Err(EAGAIN) && !is_writable);
                sent += outcome.unwrap_or(0);
            } else {
                let (is_readable, flags) =
                    (events(&reader).contains(Events::READABLE), [0, MSG_PEEK][random.below(2)]);
                let expected = &given[received..sent.min(received + size)];
                assert_eq!(
                    receive(&reader, size, flags).as_deref(),
                    if is_readable { Ok(expected) } else { Err(&EAGAIN) }
                );
                received += if flags == 0 { expected.len() } else { 0 };
            }
            assert_eq!(reader.ops().readable_bytes(), Ok(sent - received));
            assert!(sent - received <= 80_000);
        }
    }
}

#[test]
fn no_address_or_option_is_too_malformed_to_answer() {
    let mut random = Random::new(2);
    for _ in 0..20_000 {
        let family = [AF_INET, AF_INET6, AF_NETLINK][random.below(3)];
        let file = new(
            family,
            if family == AF_NETLINK { SOCK_RAW } else { SOCK_STREAM + random.below(2) as u32 },
        );
        let length = random.below(40);
        let noise: Vec<u8> = random.bytes(length).iter().map(|byte| byte >> 3).collect();
        let address = [(family as u16).as_bytes(), &noise].concat();
        let (level, name) =
            ([SOL_SOCKET, SOL_IP, SOL_IPV6, SOL_TCP][random.below(4)], random.below(70) as u32);
        if on(&file).set_option(level, name, &noise).is_ok()
            && ![SO_SNDBUFFORCE, SO_RCVBUFFORCE].contains(&name)
        {
            assert!(on(&file).option(level, name).is_ok(), "{level} {name}");
        }
        let outcomes = [
            on(&file).bind(&address),
            on(&file).connect(&address),
            send(&file, &noise, 0).map(drop),
        ];
        assert!(!outcomes.contains(&Err(EAGAIN)));
    }
}

#[test]
fn messages_keep_their_bounds_and_empty_ones_do_not_pile_up() {
    for kind in [SOCK_DGRAM, SOCK_SEQPACKET] {
        let (writer, reader) = unix_pair(kind);
        assert_eq!((send(&writer, b"one", 0), send(&writer, b"two", 0)), (Ok(3), Ok(3)));
        let cut = on(&reader).receive(&mut VecSink::new(1), MSG_TRUNC).unwrap();
        assert_eq!((cut.length, cut.flags), (3, MSG_TRUNC));
        assert_eq!(receive(&reader, 9, 0).unwrap(), b"two");
        assert_eq!(send(&writer, &vec![0; 1 << 20], 0), Err(EMSGSIZE));
        assert_eq!((0..1000).find_map(|_| send(&writer, b"", 0).err()), Some(EAGAIN));
    }
}

#[test]
fn a_read_stops_after_the_bytes_that_carry_files() {
    let ((writer, reader), (passed, _)) = (unix_pair(SOCK_STREAM), pipe::pair(0));
    send(&writer, b"a", 0).unwrap();
    send_file(&writer, &passed);
    send(&writer, b"b", 0).unwrap();
    let received = on(&reader).receive(&mut VecSink::new(9), 0).unwrap();
    assert_eq!(received.length, 2);
    assert!(Rc::ptr_eq(&received.envelope.files[0], &passed));
}

#[test]
fn sockets_that_only_hold_each_other_are_closed() {
    let ((writer, reader), (pipe_reader, pipe_writer)) = (unix_pair(SOCK_STREAM), pipe::pair(0));
    send_file(&writer, &reader);
    send_file(&writer, &pipe_writer);
    drop((pipe_writer, unix_pair(SOCK_STREAM)));
    assert_eq!(events(&pipe_reader), Events::empty());
    drop((reader, writer));
    assert_eq!(events(&pipe_reader), Events::HUNG_UP);
}

#[test]
fn a_long_chain_of_sockets_is_closed_without_recursion() {
    let (pipe_reader, mut last) = pipe::pair(0);
    let mut writers = Vec::new();
    for _ in 0..20_000 {
        let (writer, reader) = unix_pair(SOCK_DGRAM);
        send_file(&writer, &last);
        writers.push(writer);
        last = reader;
    }
    drop(last);
    assert_eq!(events(&pipe_reader), Events::HUNG_UP);
}

#[test]
fn an_abstract_name_lasts_as_long_as_its_socket() {
    let (server, client, name) =
        (new(AF_UNIX, SOCK_STREAM), new(AF_UNIX, SOCK_STREAM), b"\x01\0\0name");
    on(&server).bind(name).unwrap();
    assert_eq!(
        (on(&client).bind(name), on(&client).connect(name)),
        (Err(EADDRINUSE), Err(ECONNREFUSED))
    );
    on(&server).listen(0).unwrap();
    assert_eq!(on(&client).connect(name), Ok(()));
    assert_eq!(on(&new(AF_UNIX, SOCK_STREAM)).connect(name), Err(EAGAIN));
    drop(server);
    assert_eq!(receive(&client, 1, 0), Err(ECONNRESET));
    assert_eq!(on(&client).bind(name), Ok(()));
}

#[test]
fn connections_beyond_the_backlog_wait_their_turn() {
    let server = listener("[::]:80", 0);
    let [first, second, third] =
        ["127.0.0.9:80", "[::1]:80", "0.0.0.0:80"].map(|text| dial(&at(text)));
    assert_eq!((events(&first), events(&second)), (Events::WRITABLE, Events::empty()));
    assert_eq!(on(&second).connect(&at("[::1]:80")), Err(EALREADY));
    assert_eq!(on(&accept(&server)).name(), at("[::ffff:127.0.0.9]:80"));
    assert_eq!([(); 2].map(|()| on(&second).connect(&at("[::1]:80"))), [Ok(()), Err(EISCONN)]);
    drop(server);
    assert_eq!(
        (receive(&second, 1, 0), receive(&third, 1, 0)),
        (Err(ECONNRESET), Err(ECONNREFUSED))
    );
}

#[test]
fn only_loopback_can_be_reached() {
    for (family, text) in [
        (AF_INET, "192.0.2.1:53"),
        (AF_INET6, "[2001:db8::1]:53"),
        (AF_INET6, "[::ffff:192.0.2.1]:53"),
    ] {
        for kind in [SOCK_STREAM, SOCK_DGRAM] {
            assert_eq!(on(&new(family, kind)).connect(&at(text)), Err(ENETUNREACH));
            assert_eq!(bound(kind, text, &[]).err(), Some(EADDRNOTAVAIL));
        }
    }
}

#[test]
fn ports_are_shared_by_the_rules_of_linux() {
    let (reuse_address, reuse_port) = ([(SOL_SOCKET, SO_REUSEADDR)], [(SOL_SOCKET, SO_REUSEPORT)]);
    let _wildcard = listener("0.0.0.0:1", 1);
    assert_eq!(bound(SOCK_STREAM, "127.0.0.1:1", &reuse_address).err(), Some(EADDRINUSE));
    assert_eq!(bound(SOCK_STREAM, "[::]:1", &[]).err(), Some(EADDRINUSE));
    assert!(bound(SOCK_STREAM, "[::]:1", &[(SOL_IPV6, IPV6_V6ONLY)]).is_ok());
    assert!(bound(SOCK_DGRAM, "0.0.0.0:1", &[]).is_ok());
    for (options, second_listens) in [(reuse_address, Err(EADDRINUSE)), (reuse_port, Ok(()))] {
        let both = [(); 2].map(|()| bound(SOCK_STREAM, "127.0.0.1:2", &options).unwrap());
        assert_eq!(both.each_ref().map(|file| on(file).listen(1)), [Ok(()), second_listens]);
    }
}

#[test]
fn a_connection_ends_in_order_or_with_a_reset() {
    let (client, server) = tcp_pair();
    on(&client).shutdown(Sides::SEND).unwrap();
    assert_eq!(events(&server), Events::READABLE | Events::WRITABLE | Events::READ_HUNG_UP);
    assert_eq!((send(&client, b"x", 0), send(&server, b"y", 0)), (Err(EPIPE), Ok(1)));
    drop(server);
    assert_eq!([(); 2].map(|()| receive(&client, 9, 0).unwrap()), [&b"y"[..], b""]);

    let (client, _) = tcp_pair();
    assert_eq!([(); 2].map(|()| send(&client, b"x", 0)), [Ok(1), Err(EPIPE)]);

    let (client, server) = tcp_pair();
    send(&client, b"unread", 0).unwrap();
    drop(server);
    assert!(events(&client).contains(Events::ERROR | Events::HUNG_UP));
    assert_eq!([(); 2].map(|()| receive(&client, 9, 0)), [Err(ECONNRESET), Ok(Vec::new())]);
}

#[test]
fn an_urgent_byte_leaves_the_stream_and_marks_its_place() {
    for (writer, reader) in [tcp_pair(), unix_pair(SOCK_STREAM)] {
        assert_eq!(
            [send(&writer, b"ab!", MSG_OOB), send(&writer, b"!", MSG_OOB), send(&writer, b"c", 0)],
            [Ok(2), Ok(1), Ok(1)]
        );
        assert!(events(&reader).contains(Events::URGENT));
        assert_eq!(
            [(); 2].map(|()| receive(&reader, 9, MSG_OOB)),
            [Ok(b"!".to_vec()), Err(EINVAL)]
        );
        assert_eq!([(); 2].map(|()| receive(&reader, 9, 0).unwrap()), [&b"ab"[..], b"c"]);
    }
}

#[test]
fn a_datagram_for_nobody_is_refused_only_to_a_connected_sender() {
    let sender = new(AF_INET, SOCK_DGRAM);
    assert_eq!(on(&sender).send(&mut &b"x"[..], &mut Envelope::to(at("127.0.0.1:53")), 0), Ok(1));
    assert_eq!(receive(&sender, 9, 0), Err(EAGAIN));
    on(&sender).connect(&at("127.0.0.1:53")).unwrap();
    assert_eq!((send(&sender, b"x", 0), receive(&sender, 9, 0)), (Ok(1), Err(ECONNREFUSED)));
    let receiver = bound(SOCK_DGRAM, "[::]:53", &[]).unwrap();
    assert_eq!((send(&sender, b"x", MSG_MORE), send(&sender, b"y", 0)), (Ok(1), Ok(1)));
    assert_eq!(receive(&receiver, 9, 0).unwrap(), b"xy");
}
