//! The programs and modules by which a guest calls tools. Every template's image has them.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::PathBuf;

use thawbox_image::{Kind, Node, Tree};

const CALL_TOOL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/call-tool"));
const PYTHON: &[u8] = include_bytes!("../../../guest/clients/thawbox_tools.py");
const NODE: &[u8] = include_bytes!("../../../guest/clients/thawbox-tools.js");

/// The same tree with the clients, which replace any of an earlier release.
pub fn with_clients(tree: &Tree) -> Cow<'_, Tree> {
    let mut clients = vec![
        (PathBuf::from("/usr/local/bin/call-tool"), CALL_TOOL, 0o755),
        // Node looks in each folder above the script, so it finds this from anywhere.
        (PathBuf::from("/node_modules/thawbox-tools/index.js"), NODE, 0o644),
    ];
    // Unlike site-packages, the standard library is seen by every virtual environment too.
    clients.extend(python_libraries(tree).map(|it| (it.join("thawbox_tools.py"), PYTHON, 0o644)));

    let mut tree = Cow::Borrowed(tree);
    for (path, bytes, mode) in clients {
        let present = tree.get(&path).and_then(Node::content);
        if present.is_none_or(|it| it.read(bytes.len() + 1).ok().as_deref() != Some(bytes)) {
            // An image with a file in place of one of these folders goes without that client.
            let _ = tree.to_mut().insert(path, Node::new(Kind::File(bytes.to_vec().into()), mode));
        }
    }
    tree
}

fn python_libraries(tree: &Tree) -> impl Iterator<Item = PathBuf> {
    let is_library = |name: &str| name.starts_with("python3") || name.starts_with("pypy3");
    let landmarks = tree.walk("/").map(|(path, _)| path).filter(|path| path.ends_with("os.py"));
    let folders = landmarks.filter_map(|path| Some(path.parent()?.to_owned()));
    folders.filter(move |it| it.file_name().and_then(OsStr::to_str).is_some_and(is_library))
}
