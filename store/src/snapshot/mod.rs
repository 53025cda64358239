//! A copy of the state in sled, which spares a restart most of the journal.
//!
//! It is disposable. After a power cut or a flipped bit, sled may crash on opening or come back with less than it
//! had, so its files are checked before it sees them, and its contents after. A bad snapshot is set aside.

mod chunks;
mod folder;

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use chunks::{CHUNK_BYTES, Chunks};

use crate::{
    State,
    journal::{Focus, checkpoint},
};

/// The sled store of one state directory.
#[derive(Clone)]
pub struct Snapshot(PathBuf);

impl Snapshot {
    /// Opens nothing yet.
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Makes the later saves cost less memory. Call it at a start, before the caches fill.
    pub fn prepare(&self) {
        // One that is there has been loaded, which does as much.
        if fs::create_dir(&self.0).is_ok() {
            chunks::allocate_histograms(&self.0).ok();
            self.discard();
        }
    }

    /// The saved state, unless there is none or it fails validation.
    pub fn load(&self) -> Option<State> {
        let read = |folder: &Path| {
            checkpoint::decode(Box::new(Chunks::new(folder)), &Focus::default())
                .map_err(|(_, problem)| io::Error::other(problem))
        };
        let loaded = match folder::verify(&self.0) {
            // The last engine died while it used the snapshot, or there never was one.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.discard();
                return None;
            }
            verified => verified.and_then(|()| folder::change(&self.0, read)),
        };
        let set_aside = |cause: &io::Error| {
            tracing::warn!(%cause, "the snapshot is unusable; rebuilding from the journal");
            self.discard_bad();
            fs::rename(&self.0, self.bad()).ok();
        };
        loaded.inspect_err(set_aside).ok()
    }

    /// Stores a state in place of the last, and gives the length of its compressed records.
    ///
    /// It makes a new store, because sled frees the disk behind old values only if it stays open.
    pub fn save(&self, state: &State) -> io::Result<u64> {
        self.discard();
        let write = |folder: &Path| {
            let mut chunks = BufWriter::with_capacity(CHUNK_BYTES, Chunks::new(folder));
            let length = checkpoint::encode(state, |bytes| chunks.write_all(bytes))?;
            chunks.flush().map(|()| length)
        };
        // On a full disk, the remains would keep it full.
        folder::change(&self.0, write).inspect_err(|_| self.discard())
    }

    /// Deletes it.
    pub fn discard(&self) {
        fs::remove_dir_all(&self.0).ok();
    }

    /// Deletes the one that was set aside. False if there was none.
    pub(crate) fn discard_bad(&self) -> bool {
        fs::remove_dir_all(self.bad()).is_ok()
    }

    /// The length of its files, and of those that were set aside.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        (folder::bytes(&self.0), folder::bytes(&self.bad()))
    }

    fn bad(&self) -> PathBuf {
        self.0.with_extension("bad")
    }
}
