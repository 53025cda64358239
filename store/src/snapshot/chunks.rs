//! A stream of bytes as numbered values in sled, laid out so that sled stays within bounds.

use std::{
    fs,
    io::{self, Cursor, Read, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

const SEGMENT_BYTES: usize = 2 << 20;
/// With more, sled would merge and split the tree's one page, and write each chunk three times.
const CHUNKS_PER_TREE: u64 = 8;
/// A tree stays under a quarter of a segment. A larger page gets a file of its own, and sled hangs if it cannot write one.
pub(super) const CHUNK_BYTES: usize = SEGMENT_BYTES / 4 / CHUNKS_PER_TREE as usize - 1024;
/// sled is closed after this many. Whatever its cache's limit, it keeps hundreds of pages of any size until then.
const CHUNKS_PER_SITTING: u64 = 8 * CHUNKS_PER_TREE;
/// sled logs an error if its cache's limit, 1 GiB by default, is above the container's.
const CACHE_BYTES: u64 = 16 << 20;
/// A save gives up with this much of the disk left, so that it does not cost the journal a gap.
const SPARE_BYTES: u64 = 8 << 20;
/// Each frees up to eight batches of garbage, which is more than a sitting leaves.
const COLLECTIONS: usize = 32;

/// The store in a folder, to be read or written once from its start.
pub(super) struct Chunks {
    folder: PathBuf,
    db: Option<sled::Db>,
    next: u64,
    unread: Cursor<sled::IVec>,
}

impl Chunks {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), db: None, next: 0, unread: Cursor::default() }
    }

    /// Where the next chunk lies.
    fn advance(&mut self) -> io::Result<(sled::Tree, [u8; 8])> {
        if self.next.is_multiple_of(CHUNKS_PER_SITTING) {
            self.close()?;
        }
        let db = match &mut self.db {
            Some(db) => db,
            closed => closed.insert(config(&self.folder).open()?),
        };
        let place = (db.open_tree((self.next / CHUNKS_PER_TREE).to_be_bytes())?, self.next.to_be_bytes());
        self.next += 1;
        Ok(place)
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(flushed) = self.db.take().map(|db| db.flush()) else { return Ok(()) };
        // sled writes on, and keeps its lock, for a few milliseconds after it is dropped.
        let file = fs::File::open(self.folder.join("db"))?;
        (0..2000).take_while(|_| file.try_lock().is_err()).for_each(|_| thread::sleep(Duration::from_millis(1)));
        file.try_lock()?;
        file.unlock()?;
        // It leaves what it has replaced to a collector that runs only while it is busy.
        (0..COLLECTIONS).for_each(|_| sled::crossbeam_pin().flush());
        Ok(flushed.map(drop)?)
    }
}

/// Has sled allocate its 20 MiB of histograms, which it does on first use and then never touches.
///
/// On memory that is fresh from the system they stay out of the resident set. On memory that a large list has used, the
/// allocator would clear them, and they would be resident for good. sled fails to read a folder of this name just after
/// that, in silence and before it starts any thread.
pub(super) fn allocate_histograms(empty_folder: &Path) -> io::Result<()> {
    fs::create_dir(empty_folder.join("snap.0"))?;
    config(empty_folder).open().ok();
    Ok(())
}

fn config(folder: &Path) -> sled::Config {
    sled::Config::new().path(folder).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES).flush_every_ms(None)
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < SPARE_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let ((tree, key), chunk) = (self.advance()?, &bytes[..bytes.len().min(CHUNK_BYTES)]);
        tree.insert(key, chunk)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.close()
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.position() == self.unread.get_ref().len() as u64 {
            let (tree, key) = self.advance()?;
            self.unread = Cursor::new(tree.get(key)?.ok_or_else(|| io::Error::other("a part of it is missing"))?);
        }
        self.unread.read(buffer)
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        self.close().ok();
    }
}
