//! Faults and lists of pages, as values and as text.

use std::collections::HashSet;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::lock;

/// A file that is not text may have no line end at all.
const LONGEST_LINE: u64 = 64 << 10;

/// The faults of a [lazy restore](crate::Lazy::trace), in the order that they were served. Clones
/// see the same faults, and outlive the restore.
#[derive(Clone, Debug, Default)]
pub struct FaultTrace(Arc<Mutex<Vec<TracedFault>>>);

/// One fault that was served.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct TracedFault {
    /// When the restore heard of it, since the restore began.
    pub time: Duration,
    /// The page's number.
    pub page: u32,
    /// From then until the page was there. The kernel's two switches of thread are not included.
    pub latency: Duration,
}

impl FaultTrace {
    /// The faults so far.
    pub fn faults(&self) -> Vec<TracedFault> {
        lock(&self.0).clone()
    }

    /// Their pages, each once. Threads that fault on one page at once are each reported.
    pub fn pages(&self) -> Vec<u32> {
        let mut seen = HashSet::new();
        lock(&self.0).iter().map(|fault| fault.page).filter(|&page| seen.insert(page)).collect()
    }

    /// Writes the header `time_us,page,latency_us`, and a line for each fault.
    pub fn write_csv(&self, to: impl Write) -> io::Result<()> {
        self.write_csv_with(to, [], |_| [])
    }

    /// The same with further columns, whose `fields` for a page may be any text. Control characters,
    /// `,`, `"`, `#` and `%` in those are escaped as in a URL.
    pub fn write_csv_with<const N: usize>(
        &self,
        to: impl Write,
        columns: [&str; N],
        fields: impl Fn(u32) -> [String; N],
    ) -> io::Result<()> {
        let mut to = io::BufWriter::new(to);
        writeln!(to, "time_us,page,latency_us{}", columns.map(after_comma).concat())?;
        for TracedFault { time, page, latency } in self.faults() {
            let [time, latency] = [time, latency].map(|it| it.as_secs_f64() * 1e6);
            let more = fields(page).map(|field| after_comma(&field)).concat();
            writeln!(to, "{time:.1},{page},{latency:.1}{more}")?;
        }
        to.flush()
    }

    pub(crate) fn push(&self, fault: TracedFault) {
        lock(&self.0).push(fault);
    }
}

fn after_comma(field: &str) -> String {
    let escape = |letter: char| match letter.is_ascii_control() || ",\"#%".contains(letter) {
        true => format!("%{:02X}", letter as u8),
        false => letter.into(),
    };
    [",".into()].into_iter().chain(field.chars().map(escape)).collect()
}

/// From each fault's time, page and latency.
impl FromIterator<(Duration, u32, Duration)> for FaultTrace {
    fn from_iter<I: IntoIterator<Item = (Duration, u32, Duration)>>(faults: I) -> Self {
        let fault = |(time, page, latency)| TracedFault { time, page, latency };
        Self(Arc::new(Mutex::new(faults.into_iter().map(fault).collect())))
    }
}

/// Reads page numbers below `pages`, in order and each once.
///
/// The text has one number a line, in decimal or after `0x`. Or it is CSV whose header names a
/// column `page`, as that of a [`FaultTrace`] does. Blank lines, and all after a `#`, are skipped.
/// The error for a bad line gives its number.
pub fn read_page_list(mut text: impl BufRead, pages: u32) -> io::Result<Vec<u32>> {
    let (mut list, mut seen, mut bytes) = (Vec::new(), HashSet::new(), Vec::new());
    let (mut column, mut columns) = (0, 1);
    for number in 1_u64.. {
        let bad = |what| io::Error::new(ErrorKind::InvalidData, format!("line {number}: {what}"));
        bytes.clear();
        match text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? as u64 {
            0 => break,
            LONGEST_LINE => return Err(bad("it is too long".into())),
            _ => {}
        }
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        let fields = Vec::from_iter(line.split(',').map(|field| field.trim().trim_matches('"')));
        if let Some(found) = fields.iter().position(|&it| it == "page").filter(|_| list.is_empty())
        {
            (column, columns) = (found, fields.len());
            continue;
        }
        if fields.len() != columns {
            let expected = match columns {
                1 => "one page number, or first a header with a column \"page\"".into(),
                _ => format!("the header's {columns} columns"),
            };
            return Err(bad(format!("expected {expected}")));
        }
        let page = parse_page(fields[column], pages).map_err(bad)?;
        list.extend(seen.insert(page).then_some(page));
    }
    Ok(list)
}

fn parse_page(field: &str, pages: u32) -> Result<u32, String> {
    let parsed = match field.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => field.parse(),
    };
    let shown = || String::from_iter(field.chars().take(40));
    let page = parsed.map_err(|_| format!("{:?} is not a page number", shown()))?;
    (u32::try_from(page).ok().filter(|&page| page < pages))
        .ok_or_else(|| format!("page {page} is outside a memory of {pages} pages"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<u32>, String> {
        read_page_list(text.as_bytes(), 100).map_err(|error| error.to_string())
    }

    #[test]
    fn lists_are_read_as_editors_save_them() {
        assert_eq!(read("\u{feff}7\r\n\r\n# first\r\n 0x10 # hex\n7\n99"), Ok(vec![7, 16, 99]));
        assert_eq!(read("\"\",\"page\"\n\"1\",5\n"), Ok(vec![5]));
        assert_eq!(read(""), Ok(vec![]));
    }

    #[test]
    fn a_trace_is_a_list() {
        let (trace, mut csv) = (FaultTrace::default(), Vec::new());
        for page in [9, 2, 9] {
            let (time, latency) = (Duration::from_millis(1), Duration::from_nanos(2500));
            trace.push(TracedFault { time, page, latency });
        }
        trace.write_csv(&mut csv).unwrap();
        assert!(csv.starts_with(b"time_us,page,latency_us\n1000.0,9,2.5\n"));
        assert_eq!(read_page_list(&csv[..], 10).unwrap(), [9, 2]);

        csv.clear();
        trace.write_csv_with(&mut csv, ["file"], |page| [format!("a,#\n{page}")]).unwrap();
        assert!(csv.starts_with(b"time_us,page,latency_us,file\n1000.0,9,2.5,a%2C%23%0A9\n"));
        assert_eq!(read_page_list(&csv[..], 10).unwrap(), [9, 2]);
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, complaint) in [
            ("1\n\nx\n", "line 3: \"x\" is not a page number"),
            ("-1", "line 1: \"-1\" is not a page number"),
            ("1\npage", "line 2: \"page\" is not a page number"),
            ("1\n100", "line 2: page 100 is outside a memory of 100 pages"),
            ("4294967297", "line 1: page 4294967297 is outside"),
            ("1,2", "line 1: expected one page number"),
            ("a,page\n1", "line 2: expected the header's 2 columns"),
            (&"0".repeat(1 << 17), "line 1: it is too long"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.starts_with(complaint), "{error}");
        }
    }
}
