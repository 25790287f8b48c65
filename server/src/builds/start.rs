//! A template's start and ready commands, which make it a live one.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use thawbox::{Command, Error, Outcome, Result, Sandbox, Transfer, printable};
use thawbox_builder::Event;

use super::Job;

/// Where the start command's output goes, in the build and in every sandbox.
const LOG: &str = "/tmp/start.log";
const STATUS: &str = "/tmp/start.status";

const PATIENCE: Duration = Duration::from_secs(300);
/// How much of each command's output is read.
const MAX_OUTPUT: u64 = 256 << 10;

/// What runs the `words` that follow it in the background.
pub fn in_background() -> [String; 4] {
    let script = format!(r#"("$@"; echo $? >{STATUS}) >{LOG} 2>&1 </dev/null &"#);
    ["/bin/sh", "-c", &script, "sh"].map(String::from)
}

/// The clients' `wait_for_port` asks `ss`, which E2B adds to every image and few have themselves.
pub fn without_ss(script: &str) -> Option<String> {
    let port = script.strip_prefix(r#"[ -n "$(ss -Htuln sport = :"#)?.strip_suffix(r#")" ]"#)?;
    let port: u16 = port.parse().ok()?;
    Some(format!("grep -qsE ':{port:04X} [0-9A-F:]+ (0A|07) ' /proc/net/tcp* /proc/net/udp*"))
}

/// Runs `start`, and then `ready` until it succeeds.
pub fn wait_until_ready(
    sandbox: &mut Sandbox,
    [start, ready]: [Option<Command>; 2],
    deadline: Instant,
    job: &Job,
) -> Result<()> {
    let (began, mut logged) = (Instant::now(), 0);
    let deadline = deadline.min(began + PATIENCE);
    // A live template that this one comes from has left its own.
    for path in [LOG, STATUS] {
        sandbox.try_stat(path, false)?.map_or(Ok(()), |_| sandbox.remove(path))?;
    }
    start.iter().try_for_each(|start| sandbox.run(start).map(drop))?;
    let mut ready = ready.unwrap_or_else(|| Command::new("true"));
    for attempt in 0_u64.. {
        let left = deadline.saturating_duration_since(Instant::now());
        let report = sandbox.run(ready.timeout(Some(left)).max_output(MAX_OUTPUT))?;
        let (status, output) = (read(sandbox, STATUS, 0)?, read(sandbox, LOG, logged)?);
        logged += output.len() as u64;
        job.observe(Event::Output(&output));
        let reason = match status.trim_ascii() {
            _ if !job.is_wanted() => return Err(Error::Cancelled),
            b"" | b"0" if report.outcome == Outcome::Exited(0) => break,
            b"" | b"0" if Instant::now() < deadline => {
                if attempt == 0 {
                    job.observe(Event::Output(&report.stderr));
                }
                // A guest runs only during a command.
                sandbox.run(Command::new("sleep").arg("0.2"))?;
                continue;
            }
            b"" | b"0" => format!("the ready command has not succeeded in {:.0?}", began.elapsed()),
            status => format!("the start command ended with status {:.8}", printable(status)),
        };
        return Err(Error::InvalidInput(reason));
    }
    Ok(())
}

/// What a file has from `offset` on, within its first [`MAX_OUTPUT`] bytes. It need not be there.
fn read(sandbox: &mut Sandbox, path: &str, offset: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let take = |_, file: &mut dyn Read| {
        io::copy(&mut file.take(offset), &mut io::sink())?;
        file.take(MAX_OUTPUT - offset).read_to_end(&mut bytes)
    };
    match sandbox.read_with(path, Transfer::default(), take) {
        Ok(_) | Err(Error::GuestFile { .. }) => Ok(bytes),
        Err(error) => Err(error),
    }
}
