use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{File, Storage};

type Contents = Arc<Mutex<Vec<u8>>>;

/// Files in memory. Clones share them.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<BTreeMap<String, Contents>>>);

impl Memory {
    /// A copy of every file as it is now, which is what a crash would leave.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        self.0.lock().iter().map(|(name, contents)| (name.clone(), contents.lock().clone())).collect()
    }
}

impl From<BTreeMap<String, Vec<u8>>> for Memory {
    fn from(files: BTreeMap<String, Vec<u8>>) -> Self {
        Self(Arc::new(Mutex::new(files.into_iter().map(|(name, bytes)| (name, Arc::new(bytes.into()))).collect())))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}

impl Storage for Memory {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.0.lock().iter().map(|(name, contents)| (name.clone(), contents.lock().len() as u64)).collect())
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        let contents = self.0.lock().get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Reader { contents, at: 0 }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let contents = Contents::default();
        self.0.lock().insert(name.into(), contents.clone());
        Ok(contents)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.lock();
        let contents = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.into(), contents);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl File for Mutex<Vec<u8>> {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.lock().extend(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    contents: Contents,
    at: usize,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.contents.lock()[self.at..]).read(buffer)?;
        self.at += count;
        Ok(count)
    }
}
