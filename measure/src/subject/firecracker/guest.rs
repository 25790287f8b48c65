//! A guest of eight instructions, which shows the least that a restore can cost.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use thawbox::snapshotter::PAGE_SIZE;

use super::Firecracker;
use crate::{Failure, FirecrackerSnapshot};

const LOAD_ADDRESS: u64 = 0x20_0000;
const CODE: &[&[u8]] = &[
    &[0xbe, 0x00, 0x10, 0x20, 0x00],       // line: mov esi, 0x201000
    &[0x66, 0xba, 0xf8, 0x03],             //       mov dx, 0x3f8
    &[0x8a, 0x06],                         // next: mov al, [rsi]
    &[0xee],                               //       out dx, al
    &[0x81, 0xc6, 0x00, 0x10, 0x00, 0x00], //       add esi, 0x1000
    &[0x3c, 0x0a],                         //       cmp al, '\n'
    &[0x75, 0xf3],                         //       jne next
    &[0xeb, 0xe8],                         //       jmp line
];

/// Has `program` save, in `folder`, a guest that prints the line `text` over and over. It keeps each
/// letter in a page of its own.
pub fn save_printing_guest(
    program: &Path,
    folder: &Path,
    text: &str,
) -> Result<FirecrackerSnapshot, Failure> {
    let [kernel, state, memory] = ["kernel", "state", "memory"].map(|name| folder.join(name));
    let expect = format!("{text}\n");
    fs::write(&kernel, executable(&expect))?;
    let mut vm = Firecracker::start(program, folder, Duration::from_secs(60))?;
    vm.ask("PUT /machine-config", &json!({"vcpu_count": 1, "mem_size_mib": 32}))?;
    vm.ask("PUT /boot-source", &json!({"kernel_image_path": kernel.to_string_lossy()}))?;
    vm.ask("PUT /actions", &json!({"action_type": "InstanceStart"}))?;
    vm.await_text(&expect)?;
    vm.pause()?;
    let [state_path, memory_path] = [&state, &memory].map(|path| path.to_string_lossy());
    let paths = json!({"snapshot_path": state_path, "mem_file_path": memory_path});
    vm.ask("PUT /snapshot/create", &paths)?;
    Ok(FirecrackerSnapshot { state, memory, expect })
}

/// An ELF file of one segment: a page of code, then the letters.
fn executable(line: &str) -> Vec<u8> {
    let (offset, size) = (PAGE_SIZE as u64, ((1 + line.len()) * PAGE_SIZE) as u64);
    let header = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        [2_u16, 62, 1, 0].map(u16::to_le_bytes).concat(),
        [LOAD_ADDRESS, 64, 0].map(u64::to_le_bytes).concat(),
        [0_u16, 0, 64, 56, 1, 64, 0, 0].map(u16::to_le_bytes).concat(),
        [1_u32, 7].map(u32::to_le_bytes).concat(),
        [offset, LOAD_ADDRESS, LOAD_ADDRESS, size, size, offset].map(u64::to_le_bytes).concat(),
    ];
    let pages = [header.concat(), CODE.concat()].into_iter().chain(line.bytes().map(|it| vec![it]));
    pages.flat_map(|page| page.into_iter().chain([0; PAGE_SIZE]).take(PAGE_SIZE)).collect()
}
