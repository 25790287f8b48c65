//! A service of the embedder's own as the guest's way out.

use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;

use thawbox::tools::Diversion;
use thawbox::{Command, Sandbox, Tools};

use crate::branches::open;

const CLIENT: &str = "import errno, socket
try: print(socket.create_connection(('any.test', 80)).makefile().read(), end='')
except socket.gaierror: print('unknown', errno.errorcode[socket.socket().connect_ex(('198.18.1.0', 80))])";

#[test]
fn a_diversion_names_its_servers_and_ends_with_the_next_grant() {
    let mut tools = Tools::new();
    let addresses = vec![(Ipv4Addr::UNSPECIFIED.into(), None)];
    tools.divert(Diversion { proxy: 7, addresses, fallback_env: vec![] });
    tools.listen(7, |mut connection, _| {
        let request = BufReader::new(connection.clone()).lines().next().unwrap().unwrap();
        // After a name has been allowed, the guest reads no further.
        let _ = writeln!(connection, "HTTP/1.1 200 OK\r\n\r\n{request}");
    });
    let mut sandbox = Sandbox::start(&open("default")).unwrap();
    for (tools, expected) in
        [(tools, "CONNECT any.test:80 HTTP/1.1\n"), (Tools::new(), "unknown ENETUNREACH\n")]
    {
        sandbox.grant(&tools).unwrap();
        let report = sandbox.run(Command::new("python3").args(["-c", CLIENT])).unwrap();
        assert_eq!(String::from_utf8_lossy(&report.stdout), expected);
    }
}
