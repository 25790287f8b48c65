//! Requests, replies and notices, encoded with `postcard`.
//!
//! Variants are numbered by position, so they are only ever appended. A guest answers a request
//! that it cannot decode with [`Failure::UnknownRequest`].

use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The longest request: room for the arguments and environment that Linux allows a program.
pub const MAX_REQUEST: usize = 4 * 1024 * 1024;

/// The longest reply or notice.
pub const MAX_REPLY: usize = 16 * 1024;

/// The number of a byte stream, picked by the host.
pub type StreamId = u32;

/// What the host asks of the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Starts a job: a program in a session of its own. The reply comes once the program is
    /// loaded. When it has exited and its helpers have had a moment to finish, what they wrote is
    /// sent, its streams end, and [`Notice::Exited`] follows, whatever it left in the background.
    Spawn(Spawn),
    /// Signals a job's process group.
    Signal {
        /// The number of the request that spawned the job.
        job: u32,
        /// A Linux signal number.
        signal: u8,
    },
    /// Changes the size of a job's terminal.
    Resize {
        /// The number of the request that spawned the job.
        job: u32,
        /// The new size.
        size: TerminalSize,
    },
    /// Unpacks an [archive](crate::archive) at `path`, making the folders above it. The reply
    /// comes after the stream has ended, or at the first failure, which undoes the rest.
    Import {
        /// Where the archive's root goes.
        path: Vec<u8>,
        /// The stream, from the host, that carries the archive.
        stream: StreamId,
    },
    /// Sends the file or folder at `path` as an [archive](crate::archive), following a final
    /// symbolic link and staying on one file system. The reply comes after the stream has ended.
    Export {
        /// What to send.
        path: Vec<u8>,
        /// Leaves out what is unchanged from the image, and reports what was removed from it.
        changes_only: bool,
        /// The stream, to the host, that carries the archive.
        stream: StreamId,
    },
    /// Replies, and then stays in the idle call, however busy the programs are, until the next
    /// packet. There the guest can be snapshotted.
    ///
    /// Unless that packet is [`Continue`](Self::Continue), it is from a new host: every stream is
    /// cut, the host's ports close, and running jobs wait to be [attached](Self::Attach).
    Quiesce,
    /// Notes the image's pages that programs use, slowing them down, until a `Quiesce` reports them
    /// in [`Notice::Observed`].
    Observe,
    /// Keeps copies of these pages of the image in RAM, where a restore makes them cheaper to use.
    Mirror {
        /// Their numbers.
        pages: Vec<u32>,
    },
    /// Says that the host is the one that asked for the `Quiesce` just before. It has no reply.
    Continue,
    /// Goes on with a job of an earlier host's as if this request had spawned it. For a job that
    /// has ended, gets the output of what it left in the background; older kernels refuse that.
    Attach {
        /// Its first process.
        pid: u32,
        /// Its standard input, output and error from now on.
        streams: [StreamId; 3],
    },
    /// Listens on 127.0.0.1, and opens a [`Connection`](crate::packet::Kind::Connection) for each
    /// program that connects.
    Listen {
        /// The TCP port.
        port: u16,
    },
    /// Connects to a program that listens on loopback.
    Connect {
        /// The TCP port.
        port: u16,
        /// The streams that carry the connection.
        pair: StreamId,
    },
    /// Like `Export`, but files have no content, and devices and sockets stand as empty files. Of the
    /// extended attributes only those in `user.` are sent, and by older kernels none.
    List {
        /// What to describe.
        path: Vec<u8>,
        /// Whether a final symbolic link is followed.
        follows: bool,
        /// How many levels below `path` to describe too.
        depth: u32,
        /// The stream, to the host, that carries the archive.
        stream: StreamId,
    },
    /// Removes a name, and all that is below it.
    Remove {
        /// What to remove.
        path: Vec<u8>,
    },
    /// Moves a name, as `rename` does.
    Rename {
        /// Its old path.
        from: Vec<u8>,
        /// Its new path.
        to: Vec<u8>,
    },
    /// Keeps a command line for every later [`Spawn`] that has none. A runtime's holds its source,
    /// which would otherwise be most of what a short run copies.
    Remember {
        /// The program and its arguments.
        argv: Vec<Vec<u8>>,
    },
    /// Moves those pages of RAM next to each other that a restore can then make cheapest to use.
    Gather {
        /// What runs do with them, by rising page.
        uses: Vec<PageUse>,
    },
    /// Has the standby copied for each job, if it can be, and so stay for the next. That lasts until
    /// there is a new host.
    KeepStandby,
    /// Asks for [`Notice::Counted`] at the end of a job that is about to be spawned.
    Count {
        /// The number of the request that will spawn it.
        job: u32,
    },
    /// Tells in [`Notice::Owned`] what these pages of RAM hold, and then replies. Those that it does
    /// not tell of are the kernel's own.
    Identify {
        /// Their numbers.
        pages: Vec<u32>,
    },
    /// Takes the TCP connections to these loopback addresses for which no program listens, and
    /// tunnels each through the host's proxy with `CONNECT`. That lasts until there is a new host.
    ///
    /// The unspecified address stands for every address that is not the guest's, and for names. The
    /// guest then answers DNS itself: it makes up an address for each name for which the proxy
    /// answers `GET /.names/NAME` with 200, and asks for the tunnels to that address by the name.
    Divert {
        /// The port on which the host [listens](Self::Listen) as that proxy.
        proxy: u16,
        /// Each with its one port, or else with all.
        addresses: Vec<(core::net::IpAddr, Option<u16>)>,
    },
    /// Has free RAM [discarded](crate::doorbell::Call::Discard) now, and not only once the guest has
    /// been quiet for a while.
    Trim,
    /// The same, for a host that has run out. If little is free, the largest process is killed.
    Shed,
    /// Mounts the host's volumes, in this order. It must be a host's first request, since those of an
    /// earlier host are unmounted then.
    Mount {
        /// Where each goes.
        volumes: Vec<crate::volume::Mount>,
    },
    /// Gives the host what mappings have written to its volumes. What it does not take is dropped.
    Flush,
    /// Does nothing. A kernel that knows it takes extended attributes in an import.
    CheckAttributes,
    /// Sets the soft limit on the stack of the job that the next request spawns.
    LimitStack {
        /// The number of that request.
        job: u32,
        /// The limit.
        bytes: u64,
    },
    /// Notes the [changes](crate::watch) in a folder, until [`Unwatch`](Self::Unwatch) or a new host.
    Watch {
        /// A number of the host's choosing.
        watcher: u32,
        /// The folder.
        path: Vec<u8>,
        /// Whether the folders below it count too, as far as they are on its file system.
        is_recursive: bool,
    },
    /// Sends the changes that have been noted, and forgets them. Once all are sent, it fails with
    /// `ENOENT` if the folder has been removed, and with `ENOBUFS` if more came than could be kept.
    TakeChanges {
        /// Its number.
        watcher: u32,
        /// Whether to wait for a first change.
        waits: bool,
        /// The stream, to the host, that carries them. If the host closes it, there is no reply.
        stream: StreamId,
    },
    /// Ends a [`Watch`](Self::Watch). It has no reply.
    Unwatch {
        /// Its number.
        watcher: u32,
    },
    /// Replaces those extended attributes of a file whose names begin with `prefix`.
    ReplaceAttributes {
        /// The file. A final symbolic link is followed.
        path: Vec<u8>,
        /// What the names of the old ones begin with.
        prefix: Vec<u8>,
        /// The new ones, with their whole names.
        attributes: Vec<crate::archive::Attribute>,
    },
    /// Has a guest that is restored from the next snapshot keep this one's boot id.
    KeepBootId,
    /// Kills every process, so that no program runs another instruction.
    KillAll,
    /// Like an [`Import`](Self::Import) at the root, for the changes that another guest with the same
    /// image has exported. What they say is removed goes, and folders get their modes and owners. A
    /// failure leaves the files in no useful state.
    ApplyChanges {
        /// The stream, from the host, that carries the archive.
        stream: StreamId,
    },
    /// Like an [`Export`](Self::Export) of the changes at the root, with each file that has holes
    /// [packed](crate::archive::PACKED). Only [`ApplyChanges`](Self::ApplyChanges) unpacks those.
    ExportPacked {
        /// The stream, to the host, that carries the archive.
        stream: StreamId,
    },
    /// Removes what is at a path, and leaves it so until a program looks for it. The guest then makes a
    /// [call](crate::packet::Kind::Call) with the path as its name, and [imports](Self::Import) the answer.
    Promise {
        /// Where the file is to be.
        path: Vec<u8>,
    },
}

impl Request {
    /// Whether these bytes encode [`Continue`](Self::Continue). A long request is not decoded.
    pub fn is_continue(bytes: &[u8]) -> bool {
        bytes.len() == 1 && decode(bytes) == Some(Self::Continue)
    }
}

/// How likely a run is to use a page of RAM, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageUse {
    /// Its number.
    pub page: u32,
    /// The chance that it is read or written.
    pub touched: u8,
    /// The chance that it is written.
    pub written: u8,
}

/// A program to start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    /// The program and its arguments. A name without a slash is looked up in `env`'s `PATH`.
    /// Empty, it stands for the [remembered](Request::Remember) ones.
    pub argv: Vec<Vec<u8>>,
    /// The whole environment, as `NAME=value`.
    pub env: Vec<Vec<u8>>,
    /// The working directory, which is made if it is missing.
    pub workdir: Vec<u8>,
    /// The user to run as.
    pub uid: u32,
    /// The group to run as.
    pub gid: u32,
    /// Standard input, from the host.
    pub stdin: StreamId,
    /// Standard output, to the host.
    pub stdout: StreamId,
    /// Standard error, to the host. With a terminal it stays empty.
    pub stderr: StreamId,
    /// Gives the job a terminal instead of pipes.
    pub terminal: Option<TerminalSize>,
    /// A stream, to the host, for one line of text per system call of the job.
    pub trace: Option<StreamId>,
    /// Whether the program is a runtime.
    pub role: Role,
}

/// What a job's program is for.
///
/// A runtime is an interpreter that reads its orders, to their end, from descriptor [`ORDERS`].
/// What they say is between it and the host. Before that, a standby may declare these there, each
/// ended by a NUL byte:
///
/// - `NAME`: it has read this variable;
/// - `=held PATH`: it copes by itself with a change to this file, or a new name in this folder;
/// - `=absent PATH`: it would have read this file, had it been there;
/// - `=absent FOLDER/*ENDING`: the same for any name with this ending;
/// - `=terminal`: it relies on having no terminal;
/// - `=forks`: it obeys [`ORDER_TO_FORK`];
/// - `=replicable`: the kernel may copy it with its threads. The copy's orders begin with a slash,
///   its process id in decimal, and a NUL byte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// An ordinary program.
    Program,
    /// A runtime with no orders yet. When it first waits for them the job ends, as if with code 0,
    /// and the process stays behind as the standby.
    Standby,
    /// A runtime with orders.
    Runtime {
        /// What it reads.
        orders: Vec<u8>,
        /// Lets the standby, if there is one, become the job instead of a new process. It moves
        /// to the job's working directory and terminal, and keeps its own environment and user.
        /// [`Notice::Warm`] or [`Notice::Cold`] tells which it was. The first release's kernel sends
        /// neither, and gives its standby no terminal.
        may_be_warm: bool,
    },
}

/// The descriptor from which a runtime reads its orders.
pub const ORDERS: usize = 3;

/// Has a standby fork, write the child's id in decimal to [`ORDERS`], and read again. So does the child.
pub const ORDER_TO_FORK: &[u8] = b"fork";

/// Why a job could not have the standby.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unfit {
    /// There never was one.
    Absent,
    /// It has become another job.
    Used,
    /// It has ended, or has been stopped.
    Ended,
    /// It relies on having no terminal.
    Terminal,
    /// The job changes a variable that it has read.
    Variable {
        /// The variable's name.
        name: Vec<u8>,
    },
    /// A file that it has read or looked for has changed.
    File {
        /// Its path in the guest.
        path: Vec<u8>,
    },
    /// It had sockets, open files or children, and was ended so that another job could start.
    Displaced,
    /// It was to be [kept](Request::KeepStandby), could not be copied, and has become another job.
    Uncopied,
    /// It has asked how many CPUs there are, and there were so many.
    Cpus(u32),
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub columns: u16,
}

/// The guest's answer to a request.
pub type Reply = Result<(), Failure>;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The guest's kernel does not know the request.
    UnknownRequest,
    /// The job has exited, or never was.
    UnknownJob,
    /// The program could not be loaded.
    Program {
        /// A Linux error number.
        errno: u16,
    },
    /// The program is there, but the interpreter that it names is not.
    Interpreter {
        /// The path after `#!`, or the dynamic loader's.
        path: Vec<u8>,
    },
    /// The program is an ELF file for another kind of CPU.
    ForeignCpu {
        /// The file's `e_machine`.
        machine: u16,
    },
    /// A file or folder could not be used: the working directory, or one being copied.
    File {
        /// Its path in the guest.
        path: Vec<u8>,
        /// A Linux error number.
        errno: u16,
    },
    /// A port could not be listened on or connected to.
    Port {
        /// Its number.
        port: u16,
        /// A Linux error number.
        errno: u16,
    },
}

/// What the guest tells the host unasked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// The job's first process has ended.
    Exited {
        /// How it ended.
        status: Status,
        /// The most RAM that the guest had in use so far, in bytes.
        peak_memory: u64,
    },
    /// Memory ran out and the kernel killed a process.
    OutOfMemory {
        /// The process's name.
        name: Vec<u8>,
        /// Its process id in the guest.
        pid: u32,
    },
    /// A system call that the kernel lacks was made for the first time.
    UnknownSyscall {
        /// Its x86-64 number.
        number: u32,
    },
    /// Some of the answer to [`Request::Observe`].
    Observed {
        /// The numbers of pages of the image.
        pages: Vec<u32>,
    },
    /// The job has begun.
    Started {
        /// The id of its first process.
        pid: u32,
    },
    /// The job's first process has ended and its output has been sent. [`Notice::Exited`] waits only
    /// for processes that may never end.
    Lingering {
        /// How it ended.
        status: Status,
    },
    /// The job is the standby, or a copy of it.
    Warm,
    /// The job may have been the standby, and is a new process.
    Cold(Unfit),
    /// The answer to [`Request::Count`], just before [`Notice::Exited`].
    Counted(Counts),
    /// Some of the answer to [`Request::Identify`].
    Owned {
        /// The numbers of pages of RAM.
        pages: Vec<u32>,
        /// What they belong to.
        owner: Owner,
    },
    /// A file could not grow, for the first time since the last request.
    NoSpace(Shortage),
    /// The next [`OutOfMemory`](Self::OutOfMemory) is for a [`Request::Shed`].
    Shedding,
    /// A new link in a volume stays in the guest, since on the host it could lead out.
    KeptLink {
        /// Its path in the guest.
        path: Vec<u8>,
    },
}

/// Why a file could not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortage {
    /// Files have reached the sandbox's limit on its disk.
    Disk,
    /// The host has no more room for that disk.
    HostDisk,
    /// It has to stay in RAM, as names and `/dev/shm` do, and that is full.
    Memory,
}

/// What a job's processes have asked of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Each system call's name, and how often it was made.
    pub calls: Vec<(Vec<u8>, u64)>,
    /// The faults that their programs took.
    pub page_faults: u64,
    /// The nanoseconds in their programs, by the guest's clock.
    pub program_time: u64,
    /// The nanoseconds in the kernel on their behalf.
    pub kernel_time: u64,
}

/// What a page of RAM belongs to, if not to the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// A process that maps it.
    Process {
        /// Its id.
        pid: u32,
        /// Its name.
        name: Vec<u8>,
        /// The mapping's file, or its kind in brackets.
        area: Vec<u8>,
    },
    /// A file that is not mapped there.
    File {
        /// Its path.
        path: Vec<u8>,
    },
    /// It is free.
    Nobody,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// It exited with this code.
    Code(u8),
    /// This signal ended it.
    Signal(u8),
    /// The kernel killed it because memory ran out.
    OutOfMemory,
}

/// Encodes a message.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    /// Most messages then need no second allocation.
    const USUAL: usize = 256;
    postcard::to_extend(message, Vec::with_capacity(USUAL))
        .expect("messages are plain data, and a vector grows to fit")
}

/// Decodes a message that fills `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(message)
}
