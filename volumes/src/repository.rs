//! The names under which a guest could reach a Git repository on the host, and so its hooks.

/// Whether some file system takes `name` for `.git`. Many ignore case, and with it the invisible
/// characters. FAT and NTFS also drop final dots and spaces, and know it by a short name.
pub fn is_repository(name: &[u8]) -> bool {
    let is_invisible = |letter| matches!(letter, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    let name = String::from_utf8_lossy(name).replace(is_invisible, "");
    // On NTFS, what follows a colon names a part of the same file.
    let name = name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']);
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
}
