//! One sandbox that runs all the time, and that many threads use.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::support::{THAWBOX, default, store};
use thawbox::{
    Command, Connection, EntryKind, Error, Input, Options, Outcome, Output, Pool, PoolOptions,
    Sandbox, Session, SharedSandbox, Stdio, Template,
};

const ECHO: &str = "import socket, threading
def echo(peer):
    with peer:
        while data := peer.recv(1 << 16):
            peer.sendall(data)
server = socket.create_server(('127.0.0.1', 7))
while True:
    threading.Thread(target=echo, args=[server.accept()[0]]).start()";

fn in_worker(template: &Template) -> Pool {
    Pool::new(template, PoolOptions::default().size(1).worker(THAWBOX)).unwrap()
}

/// One in this process, and one in a worker.
fn both() -> [SharedSandbox; 2] {
    let (template, warm) = (default(), Options::default().warm(true));
    [Sandbox::start_with(&template, warm), in_worker(&template).start(warm)]
        .map(|sandbox| sandbox.unwrap().share().unwrap())
}

fn shell(script: &str) -> Command {
    Command::new("sh").args(["-c", script]).clone()
}

fn printed(sandbox: &mut Session, script: &str) -> String {
    let report = sandbox.run(&shell(script)).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{}", String::from_utf8_lossy(&report.stderr));
    String::from_utf8(report.stdout).unwrap()
}

fn start_echo(shared: &SharedSandbox) -> Connection {
    let mut view = shared.open();
    thread::spawn(move || view.run(&Command::code(ECHO)));
    loop {
        match shared.connect(7) {
            Err(Error::GuestPort { port: 7, .. }) => thread::sleep(Duration::from_millis(5)),
            connected => return connected.unwrap(),
        }
    }
}

fn round_trip(mut connection: &Connection, text: &[u8; 4]) {
    let mut answer = [0; 4];
    connection.write_all(text).and_then(|()| connection.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, text);
}

/// Hands each write to another thread, and waits until that has taken it.
struct Rendezvous(mpsc::SyncSender<Vec<u8>>);

impl Write for Rendezvous {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.into()).map(|()| bytes.len()).map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn commands_at_once_keep_their_own_streams() {
    for shared in both() {
        thread::scope(|scope| {
            for seed in 0..8 {
                let mut view = shared.open();
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    let mut bytes = vec![0; random.usize(..1 << 20)];
                    random.fill(&mut bytes);
                    // The variable makes the request several packets long.
                    let mut command = shell("cat; echo ${#A} >&2; exit $0");
                    command.arg(seed.to_string()).env("A", "a".repeat(100_000 + seed as usize));
                    let report =
                        view.run_with(&command, Stdio::default().stdin(Input::bytes(&bytes)));
                    let report = report.unwrap();
                    assert_eq!(report.outcome, Outcome::Exited(seed as u8));
                    assert_eq!(report.stderr, format!("{}\n", 100_000 + seed).as_bytes());
                    assert!(report.stdout == bytes);
                });
            }
        });
    }
}

#[test]
fn a_stalled_reader_and_a_spin_hold_up_nothing_else() {
    for shared in both() {
        let (sender, output) = mpsc::sync_channel(0);
        let mut view = shared.open();
        let flood = thread::spawn(move || {
            let mut writer = Rendezvous(sender);
            view.run_with(
                &Command::new("yes"),
                Stdio::default().stdout(Output::Writer(&mut writer)),
            )
        });
        output.recv().unwrap();

        let limit = Some(Duration::from_millis(50));
        let spin = shell("while :; do :; done");
        assert_eq!(
            shared.open().run(spin.clone().timeout(limit)).unwrap().outcome,
            Outcome::Timeout
        );
        let report = shared.open().run(spin.clone().cpu_time(limit)).unwrap();
        assert_eq!(report.outcome, Outcome::CpuTimeout);
        assert!(shared.usage().0 >= Duration::from_millis(50));

        drop(output);
        assert_eq!(flood.join().unwrap().unwrap().outcome, Outcome::Signaled(13));
    }
}

#[test]
fn a_connection_carries_more_than_any_buffer_and_ends_by_halves() {
    for shared in both() {
        let connection = start_echo(&shared);
        let mut sent = vec![0; 3 << 20];
        fastrand::Rng::with_seed(1).fill(&mut sent);
        let mut received = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| (&connection).write_all(&sent).map(|()| connection.finish()).unwrap());
            (&connection).read_to_end(&mut received).unwrap();
        });
        assert!(received == sent);

        let mut idle = shared.connect(7).unwrap();
        idle.set_timeout(Some(Duration::from_millis(10)));
        assert_eq!(idle.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
        shared.end();
        assert_eq!(idle.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert!(matches!(shared.connect(7), Err(Error::Ended)));
    }
}

#[test]
fn the_end_fails_what_is_running_and_gives_a_fresh_vm_back() {
    let pool = in_worker(&default());
    let shared = pool.start(Options::default()).unwrap().share().unwrap();
    let (mut view, (sender, started)) = (shared.open(), mpsc::channel());
    printed(&mut view, "touch /mark");
    let sleeper = thread::spawn(move || {
        let mut on_start = |pid| sender.send(pid).unwrap();
        view.run_with(Command::new("sleep").arg("600"), Stdio::default().on_start(&mut on_start))
    });
    let pid = started.recv().unwrap();
    assert_eq!(printed(&mut shared.open(), &format!("cat /proc/{pid}/comm")), "sleep\n");

    shared.end();
    assert!(matches!(sleeper.join().unwrap(), Err(Error::Ended)) && !shared.is_alive());
    let mut next = pool.start(Options::default()).unwrap();
    assert!(next.restore().rewound && next.stat("/mark", false).is_err());
}

#[test]
fn a_snapshot_leaves_the_original_alone_and_its_commands_can_be_attached() {
    for (shared, name) in both().into_iter().zip(["paused-here", "paused-there"]) {
        let connection = start_echo(&shared);
        let (mut view, (sender, started)) = (shared.open(), mpsc::channel());
        let ((input, mut keyboard), (writer, output)) = (Input::pipe(), mpsc::sync_channel(9));
        let original = thread::spawn(move || {
            let (mut on_start, mut writer) = (|pid| sender.send(pid).unwrap(), Rendezvous(writer));
            let stdio = Stdio::default().stdin(input).stdout(Output::Writer(&mut writer));
            let script = "read a; echo got; read b; echo $a $b; exit 3";
            view.run_with(&shell(script), stdio.on_start(&mut on_start))
        });
        let pid = started.recv().unwrap();
        keyboard.write_all(b"first\n").unwrap();
        assert_eq!(output.recv().unwrap(), b"got\n");
        printed(&mut shared.open(), "head -c 3000000 /dev/urandom > big");
        let sum = printed(&mut shared.open(), "cksum big");

        let paused = shared.snapshot(&store(), name).unwrap();
        round_trip(&connection, b"same");
        keyboard.write_all(b"original\n").unwrap();
        assert_eq!(output.recv().unwrap(), b"first original\n");
        assert_eq!(original.join().unwrap().unwrap().outcome, Outcome::Exited(3));

        let copy = in_worker(&paused).start(Options::default()).unwrap().share().unwrap();
        round_trip(&copy.connect(7).unwrap(), b"copy");
        assert_eq!(printed(&mut copy.open(), "cksum big"), sum);
        let stdio = Stdio::default().stdin(Input::bytes(b"copy\n"));
        let report = copy.open().run_with(&Command::attach(pid), stdio).unwrap();
        assert_eq!(
            (report.outcome, &report.stdout[..]),
            (Outcome::Exited(3), &b"first copy\n"[..])
        );
        assert!(matches!(copy.open().run(&Command::attach(pid)), Err(Error::InvalidInput(_))));
    }
}

#[test]
fn a_rewound_vm_in_a_worker_is_saved_with_only_its_own_changes() {
    let pool = in_worker(&default());
    printed(&mut pool.start(Options::default()).unwrap(), "seq 900000 > earlier");
    let mut sandbox = pool.start(Options::default()).unwrap();
    printed(&mut sandbox, "echo one > file");
    let mut first = sandbox.fork().unwrap();
    printed(&mut sandbox, "echo two >> file");
    assert_eq!(printed(&mut sandbox.fork().unwrap(), "ls; cat file"), "file\none\ntwo\n");
    assert_eq!(printed(&mut first, "ls; cat file"), "file\none\n");
}

#[test]
fn names_are_listed_moved_and_removed_with_no_program() {
    let mut sandbox = Sandbox::start(&default()).unwrap();
    printed(
        &mut sandbox,
        "mkdir -p a/b/c kept; echo hi > a/f; ln a/f a/g; ln -s ../kept a/l; : > kept/k",
    );
    let mut names = |depth| {
        let entries = sandbox.list("a", depth).unwrap().into_iter();
        Vec::from_iter(entries.map(|entry| String::from_utf8(entry.path).unwrap())).join(" ")
    };
    assert_eq!([names(0), names(1), names(9)], ["", "b f g l", "b b/c f g l"]);
    assert_eq!(sandbox.stat("a/g", false).unwrap().kind, EntryKind::File { size: 3 });
    assert_eq!(sandbox.stat("a/l", true).unwrap().kind, EntryKind::Folder);
    assert_eq!(
        sandbox.stat("a/l", false).unwrap().kind,
        EntryKind::Symlink { target: b"../kept".into() }
    );
    assert!(sandbox.list("/", 2).unwrap().iter().any(|entry| entry.path == b"proc"));
    assert!(sandbox.list("/proc", 3).is_ok() && sandbox.stat("/dev/null", true).is_ok());

    sandbox.rename("a", "z").unwrap();
    sandbox.remove("z").unwrap();
    assert_eq!(printed(&mut sandbox, "find ."), ".\n./kept\n./kept/k\n");
    for (path, kind) in [("z", ErrorKind::NotFound), ("/", ErrorKind::ResourceBusy)] {
        let removed = sandbox.remove(path);
        assert!(matches!(removed, Err(Error::GuestFile { cause, .. }) if cause.kind() == kind));
    }
    let report = sandbox.run(shell("id -u; id -g").user(12, 34)).unwrap();
    assert_eq!(report.stdout, b"12\n34\n");
}

#[test]
fn every_client_says_that_no_tool_is_granted() {
    let mut sandbox = Sandbox::start(&default()).unwrap();
    assert_eq!(printed(&mut sandbox, "call-tool").trim(), "[]");
    let script = "call-tool mail '{}' 2>&1; echo $?; call-tool a b c 2>/dev/null; echo $?
        python3 -c 'import thawbox_tools; thawbox_tools.call_tool(\"mail\")' 2>&1 | tail -n 1
        head -c 5000000 /dev/zero | call-tool mail - 2>&1; true";
    let output = printed(&mut sandbox, script);
    let [shell, "1", "2", python, large] = Vec::from_iter(output.lines())[..] else {
        panic!("{output}")
    };
    assert!(shell.contains("--policy") && python.contains("ToolError") && large.contains("4 MiB"));
}

#[test]
fn output_from_the_background_goes_to_whoever_attaches_or_else_holds_nothing_up() {
    let shared = Sandbox::start(&default()).unwrap().share().unwrap();
    let (mut view, mut pid) = (shared.open(), 0);
    let until = |name| format!("until [ -e {name} ]; do sleep .01; done");
    let (go, done) = (until("go"), until("done"));
    let script = format!(
        "({go}; yes late | head -n 200000; sleep .1; >done; until [ -e seen ]; do echo late; sleep .01; done) &"
    );
    let mut on_start = |id| pid = id;
    view.run_with(&shell(&script), Stdio::default().on_start(&mut on_start)).unwrap();
    printed(&mut view, &format!(">go; {done}"));

    let (mut reader, mut writer) = io::pipe().unwrap();
    let following = thread::spawn(move || {
        let stdio = Stdio::default().stdout(Output::Writer(&mut writer));
        view.run_with(&Command::attach(pid), stdio).unwrap().outcome
    });
    let mut first = [0; 5];
    reader.read_exact(&mut first).unwrap();
    printed(&mut shared.open(), ">seen");
    assert_eq!((&first, following.join().unwrap()), (b"late\n", Outcome::Exited(0)));
    assert!(shared.open().run(&Command::attach(pid)).is_err());
}
