//! A guest's kernel, as an ELF file.

use abi::layout::DIRECT_MAP;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol};

/// A kernel built on `guest/frame`.
#[derive(Debug)]
pub struct Kernel {
    /// Differs whenever the kernel does.
    pub id: &'static str,
    /// The file, aligned to 8 bytes.
    pub elf: &'static [u8],
}

/// A part of a kernel, and where it goes. Zeros follow its bytes up to `end`.
pub(crate) struct Segment {
    pub address: u64,
    pub end: u64,
    pub bytes: &'static [u8],
}

impl Kernel {
    fn parse(&self) -> ElfFile64<'static, LittleEndian> {
        ElfFile64::parse(self.elf).expect("the linker wrote a valid ELF file")
    }

    pub(crate) fn entry(&self) -> u64 {
        self.parse().entry()
    }

    pub(crate) fn segments(&self) -> Vec<Segment> {
        let file = self.parse();
        let segments = file.segments().map(|segment| Segment {
            address: segment.address() - DIRECT_MAP,
            end: segment.address() - DIRECT_MAP + segment.size(),
            bytes: segment.data().expect("the linker wrote a valid ELF file"),
        });
        segments.collect()
    }

    /// Names the function that holds `address`, which may be any number.
    pub(crate) fn describe(&self, address: u64) -> String {
        // A call that never returns can be a function's last instruction, so the end is included.
        let place = self.parse().symbols().find_map(|symbol| {
            let offset = address.checked_sub(symbol.address())?;
            (1..=symbol.size()).contains(&offset).then_some((symbol.name().ok()?, offset))
        });
        match place {
            Some((name, offset)) => format!("{:#}+{offset:#x}", rustc_demangle::demangle(name)),
            None => format!("{address:#x}"),
        }
    }
}
