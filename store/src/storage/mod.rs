//! Where a journal's files live: a state directory, or memory in a simulation.

mod directory;
mod memory;

use std::{
    fmt,
    io::{self, Read},
    path::PathBuf,
    sync::Arc,
};

pub use directory::Directory;
pub use memory::Memory;

/// A flat set of append-only files. It displays as the place that errors name.
pub trait Storage: fmt::Display + Send + Sync {
    /// Every file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    /// Opens a file. After its end, the reader gives whatever has been appended since.
    fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>>;

    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Renames a file in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// The folder for the snapshot. Without one, a restart reads the journal's last checkpoint.
    fn snapshot_folder(&self) -> Option<PathBuf> {
        None
    }
}

/// A file that is being written.
pub trait File: Send + Sync {
    /// Hands bytes to the operating system, so that they outlive the process.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Waits until what was appended would outlive a power cut.
    fn sync(&self) -> io::Result<()>;
}
