//! `call-tool NAME [JSON]`: calls one of the host's tools through `/dev/tools`.

#![no_std]
#![no_main]

mod linux;

use linux::{Failed, File, STDERR, STDIN, STDOUT};

const USAGE: &[u8] = b"\
Usage: call-tool NAME [JSON]   call a tool with an object of arguments; - reads standard input
       call-tool [--list]      list the tools and their arguments, as JSON

The result is printed as JSON. A refusal gives its reason, and the exit status 1.
";

/// Returns the exit status.
fn main(arguments: [Option<&[u8]>; 3]) -> u8 {
    let outcome = match arguments {
        [Some(b"-h" | b"--help"), ..] => STDOUT.write(USAGE).map(|()| 0),
        [None | Some(b"-l" | b"--list"), None, _] => call(b"", b""),
        [Some(name @ [first, ..]), json, None] if *first != b'-' && !name.contains(&b'\n') => {
            call(name, json.unwrap_or_default())
        }
        _ => STDERR.write(USAGE).map(|()| 2),
    };
    outcome.unwrap_or_else(|Failed| {
        let _ = STDERR.write(b"call-tool: the call was cut short, and may have been carried out\n");
        1
    })
}

fn call(name: &[u8], json: &[u8]) -> Result<u8, Failed> {
    let Ok(tools) = File::open(c"/dev/tools") else {
        return STDERR.write(b"call-tool: cannot open /dev/tools\n").map(|()| 1);
    };
    [name, b"\n"].into_iter().try_for_each(|part| tools.write(part))?;
    match json {
        b"-" => copy(STDIN, tools)?,
        _ => tools.write(json)?,
    }

    let (output, status) = match tools.read(&mut [0])? {
        b"+" => (STDOUT, 0),
        b"-" => {
            // The first line has the refusal's code and delay, which its message says too.
            while !matches!(tools.read(&mut [0])?, b"\n" | b"") {}
            STDERR.write(b"call-tool: ")?;
            (STDERR, 1)
        }
        _ => return Err(Failed),
    };
    copy(tools, output)?;
    output.write(b"\n").map(|()| status)
}

fn copy(from: File, to: File) -> Result<(), Failed> {
    let mut buffer = [0; 16 * 1024];
    loop {
        match from.read(&mut buffer)? {
            [] => return Ok(()),
            bytes => to.write(bytes)?,
        }
    }
}
