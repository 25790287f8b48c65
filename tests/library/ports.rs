//! Ports that are published from a sandbox that is not shared. tests/ports has the rest.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use thawbox::{Command, PortMapping, Sandbox};

use crate::support::default;

/// Leaves a server that sends its first client more than any buffer holds, and then exits.
const SERVER: &str = "import os, socket
server = socket.create_server(('localhost', 7))
if os.fork() == 0:
    os.closerange(0, 3)
    server.accept()[0].sendall(b'x' * (32 << 20))
    os._exit(0)";

fn serving() -> (Sandbox, TcpStream) {
    let template = default();
    let mut sandbox = Sandbox::start(&template).unwrap();
    sandbox.run(&Command::code(SERVER)).unwrap();
    let host = sandbox.publish(PortMapping::new(0, 7)).unwrap();
    assert_eq!(sandbox.published(), [PortMapping { host, guest: 7 }]);

    // The client is served during the calls that follow.
    let client = TcpStream::connect(host).unwrap();
    client.set_nonblocking(true).unwrap();
    while client.peek(&mut [0]).is_err() {
        sandbox.run(&Command::new("true")).unwrap();
    }
    client.set_nonblocking(false).unwrap();
    (sandbox, client)
}

#[test]
fn closing_the_ports_waits_for_a_client_that_reads() {
    let (mut sandbox, mut client) = serving();
    let address = client.peer_addr().unwrap();
    let reader = thread::spawn(move || client.read_to_end(&mut Vec::new()));
    assert!(sandbox.close_ports(Duration::from_secs(120)).unwrap());
    assert_eq!(reader.join().unwrap().unwrap(), 32 << 20);
    assert!(sandbox.published().is_empty() && !sandbox.unpublish(address));
}

#[test]
fn a_client_that_does_not_read_is_reset_in_the_end() {
    let (mut sandbox, mut client) = serving();
    assert!(!sandbox.close_ports(Duration::from_millis(100)).unwrap());
    let cut = client.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(cut.kind(), ErrorKind::ConnectionReset);
}
