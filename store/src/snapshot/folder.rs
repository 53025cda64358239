//! Keeps sled within bounds: its memory, its panics, and the modes and integrity of its files.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, Permissions},
    io::{self, BufRead, BufReader},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

/// The checksum of sled's files. It is absent while sled is at work.
const CHECKSUM: &str = "checksum";
/// sled is closed after this much. Whatever its cache's limit, it keeps hundreds of pages of any size until then.
const SITTING_BYTES: usize = 2 << 20;
/// Each frees up to eight batches of garbage, which is more than a sitting leaves.
const COLLECTIONS: usize = 32;

/// The folder of a sled store.
#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The length of its files.
    pub(crate) fn bytes(&self) -> u64 {
        paths_under(&self.0).iter().flat_map(|path| path.metadata()).map(|file| file.len()).sum()
    }

    pub(super) fn exists(&self) -> bool {
        self.0.exists()
    }

    pub(super) fn remove(&self) {
        fs::remove_dir_all(&self.0).ok();
    }

    pub(super) fn set_aside(&self) {
        let aside = self.0.with_extension("bad");
        fs::remove_dir_all(&aside).ok();
        fs::rename(&self.0, aside).ok();
    }

    /// Checks that the files are as sled left them.
    pub(super) fn verify(&self) -> io::Result<()> {
        match fs::read(self.0.join(CHECKSUM)) {
            Err(_) => Err(io::Error::other("the last engine died while using it")),
            Ok(saved) if self.checksum().is_ok_and(|found| saved == found) => Ok(()),
            Ok(_) => Err(io::Error::other("its files fail their checksum")),
        }
    }

    /// Repeats a step, which gives how many bytes it read or wrote, until it gives nothing.
    pub(super) fn with_sled(&self, mut step: impl FnMut(&sled::Db) -> io::Result<Option<usize>>) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::remove_file(self.0.join(CHECKSUM)).ok();
        let mut is_done = false;
        while !is_done {
            let sitting = panic::catch_unwind(AssertUnwindSafe(|| self.sit(&mut step)));
            let closed = self.wait_for_sled();
            // sled leaves what it has replaced to a collector that runs only while it is busy.
            (0..COLLECTIONS).for_each(|_| sled::crossbeam_pin().flush());
            is_done = sitting.unwrap_or_else(|_| Err(io::Error::other("sled panicked")))?;
            closed?;
        }
        fs::write(self.0.join(CHECKSUM), self.checksum()?)?;
        self.make_private();
        Ok(())
    }

    /// Opens sled for some of the steps, and tells whether they were the last.
    fn sit(&self, mut step: impl FnMut(&sled::Db) -> io::Result<Option<usize>>) -> io::Result<bool> {
        let db = sled::Config::new().path(&self.0).cache_capacity(1 << 20).flush_every_ms(None).open()?;
        let mut bytes = 0;
        while bytes < SITTING_BYTES
            && let Some(more) = step(&db)?
        {
            bytes += more;
        }
        db.flush()?;
        Ok(bytes < SITTING_BYTES)
    }

    /// sled writes on, and keeps its lock, for a few milliseconds after it is dropped.
    fn wait_for_sled(&self) -> io::Result<()> {
        let file = fs::File::open(self.0.join("db"))?;
        (0..2000).take_while(|_| file.try_lock().is_err()).for_each(|_| thread::sleep(Duration::from_millis(1)));
        file.try_lock()?;
        file.unlock()
    }

    fn checksum(&self) -> io::Result<[u8; 4]> {
        let mut hasher = crc32fast::Hasher::new();
        for path in paths_under(&self.0).into_iter().filter(|path| path.is_file() && !path.ends_with(CHECKSUM)) {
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

    /// sled has no say in its files' modes. Their folder is private from the start.
    fn make_private(&self) {
        for path in paths_under(&self.0) {
            fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 })).ok();
        }
    }
}

fn paths_under(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| paths_under(&entry.path()).into_iter().chain([entry.path()])).collect()
}
