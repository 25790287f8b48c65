//! A server on loopback, and the least that a client of it needs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use thawbox_benches::{profile_folder, store};

/// `thawbox serve`, with the benchmarks' store and no log.
pub struct Server {
    pub url: String,
    _process: Helper,
}

impl Server {
    pub fn start() -> Self {
        let mut command = Command::new(profile_folder().join("thawbox"));
        let mut process =
            Helper::start(command.args(["serve", "--listen=127.0.0.1:0", "--log=off"]));
        Self { url: process.read_line(), _process: process }
    }

    pub fn connect(&self) -> Http {
        let address = self.url.trim_start_matches("http://");
        let stream = TcpStream::connect(address).expect("it listens");
        stream.set_nodelay(true).expect("it is a socket");
        Http(BufReader::new(stream))
    }
}

/// A connection that is kept open.
pub struct Http(BufReader<TcpStream>);

impl Http {
    /// Returns the body of the answer, which must be a success. Each of `headers` ends its line.
    pub fn ask(&mut self, line: &str, headers: &str, body: &[u8]) -> Vec<u8> {
        let len = body.len();
        let start = format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Content-Length: {len}\r\n{headers}\r\n"
        );
        self.0.get_mut().write_all(&[start.as_bytes(), body].concat()).expect("the server reads");
        let (mut head, mut answer) = (String::new(), Vec::new());
        while self.0.read_line(&mut head).expect("the server answers") > 2 {}
        let len = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        (&mut self.0).take(len.unwrap_or(0)).read_to_end(&mut answer).expect("the server answers");
        let is_success = head.starts_with("HTTP/1.1 20");
        assert!(is_success, "{line}: {head}{}", String::from_utf8_lossy(&answer));
        answer
    }
}

/// A process that answers in lines. It is killed when it is dropped.
pub struct Helper(Child);

impl Helper {
    pub fn start(command: &mut Command) -> Self {
        command.env("THAWBOX_HOME", store().path()).env_remove("THAWBOX_API_KEY");
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("it is built"))
    }

    /// Has it do some work, for which it prints the nanoseconds.
    pub fn time(&mut self, what: &str) -> Duration {
        writeln!(self.0.stdin.as_mut().expect("it is piped"), "{what}").expect("it reads");
        Duration::from_nanos(self.read_line().parse().expect("it gives a number"))
    }

    fn read_line(&mut self) -> String {
        let mut lines = BufReader::new(self.0.stdout.as_mut().expect("it is piped")).lines();
        lines.next().and_then(Result::ok).expect("it answers; see its complaint above")
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
