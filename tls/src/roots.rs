//! The certificates that the host trusts, as one file for a guest.
//!
//! Reading them from their hundreds of files takes longer than a short run. So the result is kept in
//! the user's store, and serves for as long as none of those files has changed.

use std::env;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use blake3::{Hasher, OUT_LEN};

/// In the store. It holds the certificates, and then a hash of them and of their sources' state.
const CACHE: &str = "roots.cache";

/// The trusted roots, with nothing else that their files may hold. They are cached in `store`.
pub fn roots_as_pem(store: Option<&Path>) -> Vec<u8> {
    store.map_or_else(read, |store| through_cache(store, &sources(), read))
}

fn read() -> Vec<u8> {
    let encode = |certificate: &[u8]| {
        let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
        format!(
            "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
            String::from_iter(lines)
        )
    };
    let certificates = rustls_native_certs::load_native_certs().certs;
    String::from_iter(certificates.iter().map(|it| encode(it))).into()
}

/// The files and folders that [`read`] looks at.
fn sources() -> Vec<PathBuf> {
    let folders = env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let mut named = Vec::from_iter(env::var_os("SSL_CERT_FILE").map(PathBuf::from));
    named.extend(env::split_paths(&folders).filter(|it| !it.as_os_str().is_empty()));
    if named.is_empty() {
        let usual = openssl_probe::probe();
        named.extend(usual.cert_file.into_iter().chain(usual.cert_dir));
    }
    named
}

fn through_cache(folder: &Path, sources: &[PathBuf], read: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    // Taken first, so that a change meanwhile does not pass for what was read.
    let state = state_of(sources);
    let seal = |roots: &[u8]| state.clone().update(roots).finalize();
    let mut cached = fs::read(folder.join(CACHE)).unwrap_or_default();
    let hash = cached.split_off(cached.len().saturating_sub(OUT_LEN));
    if seal(&cached) == hash[..] {
        return cached;
    }
    let roots = read();
    let keep = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&[&roots[..], seal(&roots).as_bytes()].concat())?;
        Ok(draft.persist(folder.join(CACHE)).map(drop)?)
    };
    // Without it, the next run reads them again.
    let _ = keep();
    roots
}

/// A hash that changes whenever one of these files does, or a file in one of these folders.
fn state_of(sources: &[PathBuf]) -> Hasher {
    let mut state = Vec::new();
    for source in sources {
        let entries = fs::read_dir(source).into_iter().flatten().flatten().map(|it| it.path());
        // The entries are mostly links, which this follows.
        for file in entries.chain([source.clone()]).flat_map(fs::metadata) {
            let changed = [file.ctime(), file.ctime_nsec()].map(i64::cast_unsigned);
            let fields = [file.dev(), file.ino(), file.len()].into_iter().chain(changed);
            fields.for_each(|field| state.extend(field.to_le_bytes()));
        }
    }
    Hasher::new_keyed(blake3::hash(&state).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_read_again_after_any_change_and_only_then() {
        let [store, host] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [bundle, folder, target] = ["bundle", "certs", "target"].map(|it| host.path().join(it));
        fs::create_dir(&folder).unwrap();
        let changes: [&dyn Fn() -> io::Result<()>; 6] = [
            &|| fs::write(&bundle, "one"),
            &|| fs::write(&bundle, "another"),
            &|| {
                fs::write(&target, "one").and(std::os::unix::fs::symlink(&target, folder.join("a")))
            },
            &|| fs::write(&target, "another"),
            &|| fs::remove_file(&target),
            &|| fs::write(store.path().join(CACHE), [0; 100]),
        ];
        let sources = [bundle.clone(), folder.clone()];
        for (number, change) in (0..).zip(changes) {
            change().unwrap();
            assert_eq!(through_cache(store.path(), &sources, || vec![number]), [number]);
            assert_eq!(through_cache(store.path(), &sources, || panic!("read again")), [number]);
        }
    }
}
