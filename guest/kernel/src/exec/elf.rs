//! Reading ELF executables and mapping their segments.

use frame::space::USER_END;

use super::LoadError;
use crate::arch::elf::MACHINE_NUMBER;
use crate::mm::{Area, Backing, Memory, Placement, page_floor};
use crate::prelude::*;
use crate::vfs::Inode;

const MAGIC: [u8; 4] = *b"\x7fELF";
const CLASS_64: u8 = 2;
const BIG_ENDIAN: u8 = 2;
const EXECUTABLE: u16 = 2;
const POSITION_INDEPENDENT: u16 = 3;
const LOAD: u32 = 1;
const INTERPRETER: u32 = 3;
const MAX_SEGMENTS: u16 = 1024;
/// Where a position-independent program goes, as in Linux without randomisation.
const PROGRAM_BASE: usize = 0x5555_5555_4000;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    class: u8,
    byte_order: u8,
    _identity: [u8; 10],
    kind: u16,
    machine: u16,
    _version: u32,
    entry: usize,
    segments_offset: usize,
    _sections_and_flags: [u8; 14],
    segment_size: u16,
    segment_count: u16,
    _sections: [u8; 6],
}

#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    _physical_address: usize,
    file_size: usize,
    memory_size: usize,
    alignment: usize,
}

/// An executable for this machine, whose headers make sense.
pub struct Elf {
    inode: Rc<Inode>,
    header: Header,
    segments: Vec<Segment>,
}

/// Where an executable was put.
pub struct Placed {
    /// What was added to the addresses in the file.
    pub bias: usize,
    pub entry: usize,
    pub segments: usize,
    pub segment_count: usize,
    pub heap_start: usize,
}

/// Whether `inode` is a library that a loader maps in more than one step.
pub fn has_several_segments(inode: &Rc<Inode>) -> bool {
    Elf::parse(inode).is_ok_and(|elf| elf.loaded().nth(1).is_some_and(|it| it.file_size > 0))
}

impl Elf {
    pub fn parse(inode: &Rc<Inode>) -> Result<Self, LoadError> {
        let content = inode.content().ok_or(EACCES)?;
        let header = Header::read_from_bytes(&content.read_vec(0, size_of::<Header>()))
            .map_err(|_| ENOEXEC)?;
        ensure(header.magic == MAGIC, ENOEXEC)?;
        let machine = if header.byte_order == BIG_ENDIAN {
            header.machine.swap_bytes()
        } else {
            header.machine
        };
        if machine != MACHINE_NUMBER {
            return Err(LoadError::ForeignCpu(machine));
        }
        ensure(
            header.class == CLASS_64 && matches!(header.kind, EXECUTABLE | POSITION_INDEPENDENT),
            ENOEXEC,
        )?;
        ensure(
            usize::from(header.segment_size) == size_of::<Segment>()
                && header.segment_count <= MAX_SEGMENTS,
            ENOEXEC,
        )?;
        let mut segments = vec![Segment::new_zeroed(); header.segment_count.into()];
        let table = content.read_vec(header.segments_offset as u64, size_of_val(&*segments));
        table.write_to(segments.as_mut_bytes()).map_err(|_| ENOEXEC)?;

        let elf = Self { inode: inode.clone(), header, segments };
        let fits =
            |start: usize, size, bound| start.checked_add(size).is_some_and(|end| end <= bound);
        let is_sound = |segment: &Segment| {
            segment.file_size <= segment.memory_size
                && segment.offset % PAGE_SIZE == segment.address % PAGE_SIZE
                && fits(segment.address, segment.memory_size, USER_END)
                && (segment.file_size == 0
                    || fits(segment.offset, segment.file_size, content.size() as usize))
        };
        ensure(elf.loaded().next().is_some() && elf.loaded().all(is_sound), ENOEXEC)?;
        Ok(elf)
    }

    /// The path of the dynamic loader, if the program has one.
    pub fn interpreter(&self) -> Result<Option<Vec<u8>>> {
        let Some(segment) = self.segments.iter().find(|segment| segment.kind == INTERPRETER) else {
            return Ok(None);
        };
        let length = segment.file_size.min(PATH_MAX as usize);
        let mut path = self.inode.content().ok_or(EACCES)?.read_vec(segment.offset as u64, length);
        path.truncate(path.iter().position(|&byte| byte == 0).ok_or(ENOEXEC)?);
        Ok(Some(path))
    }

    /// Maps the segments. The main program has a fixed place, with room for its heap after it. One
    /// that loads itself goes among the libraries, as in Linux, and only its heap has that place.
    pub fn load(&self, memory: &Memory, is_main: bool) -> Result<Placed> {
        let start = page_floor(self.loaded().map(|segment| segment.address).min().unwrap_or(0));
        let end =
            self.loaded().map(|segment| segment.address + segment.memory_size).max().unwrap_or(0);
        let alignment =
            self.loaded().map(|segment| segment.alignment).filter(|it| it.is_power_of_two()).max();
        let alignment = alignment.unwrap_or(1).max(crate::mm::alignment_for(end - start));
        let has_loader = self.segments.iter().any(|segment| segment.kind == INTERPRETER);
        let placement = match self.header.kind {
            EXECUTABLE => Placement::Exactly(start),
            _ if is_main && (has_loader || alignment > crate::mm::alignment_for(end - start)) => {
                Placement::Exactly(PROGRAM_BASE & !(alignment - 1))
            }
            _ => Placement::for_library(&self.inode, end - start),
        };
        let range = memory.place(placement, end - start).map_err(|_| ENOMEM)?;
        let bias = range.start.wrapping_sub(start);
        self.loaded().try_for_each(|segment| {
            self.map(memory, segment, segment.address.wrapping_add(bias))
        })?;

        let table = self.header.segments_offset;
        let holder = self.loaded().find(|segment| {
            table.checked_sub(segment.offset).is_some_and(|at| at < segment.file_size)
        });
        Ok(Placed {
            bias,
            entry: self.header.entry.wrapping_add(bias),
            segments: holder.map_or(0, |segment| {
                (segment.address + (table - segment.offset)).wrapping_add(bias)
            }),
            segment_count: self.segments.len(),
            heap_start: if matches!(placement, Placement::Exactly(_)) {
                range.end
            } else {
                PROGRAM_BASE
            },
        })
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == LOAD && segment.memory_size > 0)
    }

    fn map(&self, memory: &Memory, segment: &Segment, address: usize) -> Result {
        // ELF numbers the permissions in the opposite order.
        let protection = segment.flags.reverse_bits() >> 29;
        let (file_end, end) = (
            address + segment.file_size,
            (address + segment.memory_size).next_multiple_of(PAGE_SIZE),
        );
        let mut zeros_start = page_floor(address);
        if segment.file_size > 0 {
            zeros_start = file_end.next_multiple_of(PAGE_SIZE);
            let backing = Backing::File {
                inode: self.inode.clone(),
                first_page: (segment.offset / PAGE_SIZE) as u64,
            };
            memory.map(Area::new(page_floor(address)..zeros_start, protection, backing));
            if segment.memory_size > segment.file_size && protection & PROT_WRITE != 0 {
                memory.write_bytes(file_end, &[0; PAGE_SIZE][..zeros_start - file_end])?;
            }
        }
        if zeros_start < end {
            memory.map(Area::new(zeros_start..end, protection, Backing::Anonymous));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    fn file_of(bytes: &[u8]) -> Rc<Inode> {
        let inode = crate::fs::tmpfs::unnamed_file(b"program");
        inode.write(0, &mut &*bytes).unwrap();
        inode
    }

    /// A program of one writable segment: its own 120 bytes of headers, then zeros.
    fn smallest() -> Vec<u8> {
        let words: [u64; 15] = [
            0x01_0102_464c_457f,
            0,
            0x1_003e_0002,
            0x40_0000,
            64,
            0,
            0x38_0040_0000_0000,
            1,
            0x6_0000_0001,
            0,
            0x40_0000,
            0,
            120,
            0x2000,
            0x1000,
        ];
        [words.as_bytes(), &[0xff; 8]].concat()
    }

    #[test]
    fn a_segment_is_the_file_and_then_zeros() {
        let memory = Memory::new().unwrap();
        let placed = Elf::parse(&file_of(&smallest())).unwrap().load(&memory, true).unwrap();
        assert_eq!(
            (placed.entry, placed.segments, placed.heap_start),
            (0x40_0000, 0x40_0040, 0x40_2000)
        );
        let mut expected = smallest()[..120].to_vec();
        expected.resize(0x2000, 0);
        assert_eq!(memory.read_array::<u8>(0x40_0000, 0x2000), Ok(expected));
    }

    #[test]
    fn another_cpu_is_named() {
        let mut bytes = smallest();
        bytes[18] = 183;
        assert_eq!(Elf::parse(&file_of(&bytes)).err(), Some(LoadError::ForeignCpu(183)));
    }

    #[test]
    fn damaged_headers_load_or_are_refused() {
        let (mut random, mut refused) = (Random::new(2), 0);
        for _ in 0..3000 {
            let mut bytes = smallest();
            (0..3).for_each(|_| bytes[16 + random.below(104)] = random.below(256) as u8);
            let loaded = Elf::parse(&file_of(&bytes))
                .ok()
                .and_then(|elf| elf.load(&Memory::new().unwrap(), true).ok());
            refused += usize::from(loaded.is_none());
        }
        assert!((1..3000).contains(&refused));
    }
}
