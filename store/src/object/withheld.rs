//! The values that an object of a sensitive kind is stored without.

use std::{
    fmt,
    sync::{Mutex, MutexGuard, OnceLock},
};

use serde::{Deserialize, Serialize};

use crate::{Sealed, SealingKey};

#[derive(Serialize, Deserialize)]
pub(super) struct Withheld {
    /// The whole JSON, in the process that fetched or unsealed it.
    #[serde(skip)]
    clear: OnceLock<Box<[u8]>>,
    sealed: Mutex<Option<Sealed>>,
}

impl Withheld {
    pub(super) fn new(json: Vec<u8>) -> Self {
        Self { clear: json.into_boxed_slice().into(), sealed: Mutex::default() }
    }

    pub(super) fn clear(&self) -> Option<&[u8]> {
        self.clear.get().map(Box::as_ref)
    }

    pub(super) fn seal(&self, key: &SealingKey) {
        if let Some(clear) = self.clear() {
            self.sealed().get_or_insert_with(|| key.seal(clear));
        }
    }

    pub(super) fn unseal(&self, key: &SealingKey) {
        if self.clear().is_none()
            && let Some(clear) = self.sealed().as_ref().and_then(|sealed| key.open(sealed))
        {
            self.clear.get_or_init(|| clear.into());
        }
    }

    fn sealed(&self) -> MutexGuard<'_, Option<Sealed>> {
        self.sealed.lock().expect("sealing does not panic")
    }
}

impl fmt::Debug for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Withheld")
    }
}
