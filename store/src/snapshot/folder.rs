//! Guards sled's files with a checksum, and keeps them private.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, Permissions},
    io::{self, BufRead, BufReader},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
};

/// It is absent while sled is at work.
const CHECKSUM: &str = "checksum";

/// The length of a folder's files.
pub(super) fn bytes(folder: &Path) -> u64 {
    paths_under(folder).iter().flat_map(|path| path.metadata()).map(|file| file.len()).sum()
}

/// Checks that the files are as sled left them.
pub(super) fn verify(folder: &Path) -> io::Result<()> {
    let is_same = fs::read(folder.join(CHECKSUM))? == checksum(folder)?;
    is_same.then_some(()).ok_or_else(|| io::Error::other("its files fail their checksum"))
}

/// Lets sled at the files, which it changes even to read them.
pub(super) fn change<T: Send>(folder: &Path, work: impl FnOnce(&Path) -> io::Result<T> + Send) -> io::Result<T> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    fs::remove_file(folder.join(CHECKSUM)).ok();
    // A thread of its own takes sled's panics, and what the allocator keeps for it, when it ends.
    let result = thread::scope(|scope| {
        let worker = thread::Builder::new().name("decklog-snapshot".into()).spawn_scoped(scope, || work(folder))?;
        worker.join().map_err(|_| io::Error::other("sled panicked"))?
    })?;
    fs::write(folder.join(CHECKSUM), checksum(folder)?)?;
    // sled has no say in its files' modes. Their folder is private from the start.
    for path in paths_under(folder) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 })).ok();
    }
    Ok(result)
}

fn checksum(folder: &Path) -> io::Result<[u8; 4]> {
    let mut hasher = crc32fast::Hasher::new();
    for path in paths_under(folder).into_iter().filter(|path| path.is_file() && !path.ends_with(CHECKSUM)) {
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        let mut file = BufReader::with_capacity(64 << 10, fs::File::open(path)?);
        while let chunk @ [_, ..] = file.fill_buf()? {
            hasher.update(chunk);
            let length = chunk.len();
            file.consume(length);
        }
    }
    Ok(hasher.finalize().to_le_bytes())
}

fn paths_under(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| paths_under(&entry.path()).into_iter().chain([entry.path()])).collect()
}
