//! Turns stored JSON into the types that handlers ask for.

mod memory;

use std::{cell::Cell, fmt::Display, sync::Arc};

use decklog_store::{Kind, Object as Stored, SealingKey, withhold};
use memory::Memory;
pub(crate) use memory::{ListId, Reading};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use simd_json::Buffers;
use tokio::time::Instant;

use crate::{Error, Object, Result};

/// Decodes objects, and remembers those that are read most.
pub(crate) struct Decoder {
    mode: Mode,
    key: Option<SealingKey>,
    memory: Mutex<Memory>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Live,
    Replay,
}

impl Decoder {
    pub(crate) fn new(mode: Mode, key: Option<SealingKey>) -> Self {
        Self { mode, key, memory: Mutex::default() }
    }

    pub(crate) fn key(&self) -> Option<&SealingKey> {
        self.key.as_ref()
    }

    /// Gives an object from disk its withheld values, where the key opens them.
    pub(crate) fn unseal(&self, object: &Stored) {
        self.key.iter().for_each(|key| object.unseal(key));
    }

    /// Decodes an object that is unlikely to be asked for again, such as the one that a run is for.
    pub(crate) fn once<K: Object>(&self, kind: &Kind, object: &Stored) -> Result<K> {
        self.unseal(object);
        // Only the last state of an object from before a restart can have placeholders in a live engine.
        if object.has_placeholders() && self.mode == Mode::Live {
            return from_json(kind, object.key(), withhold::without_placeholders(kind, &object.json()).as_bytes());
        }
        from_json(kind, object.key(), &object.json())
    }

    /// Decodes an object unless that has been done, and does not remember it.
    pub(crate) fn peek<K: Object>(&self, kind: &Kind, object: &Arc<Stored>) -> Result<Arc<K>> {
        let known = self.memory.lock().get(object, Reading::Event);
        known.map_or_else(|| self.once(kind, object).map(Arc::new), Ok)
    }

    /// Decodes an object for a predicate or a map function.
    pub(crate) fn shared<K: Object>(&self, kind: &Kind, object: &Arc<Stored>) -> Result<Arc<K>> {
        self.read(kind, object, Reading::Event)
    }

    /// Decodes an object, unless that has been done.
    pub(crate) fn read<K: Object>(&self, kind: &Kind, object: &Arc<Stored>, reading: Reading) -> Result<Arc<K>> {
        if let Some(decoded) = self.memory.lock().get(object, reading) {
            return Ok(decoded);
        }
        let decoded = Arc::new(self.once::<K>(kind, object)?);
        self.memory.lock().insert(object, decoded.clone(), reading);
        Ok(decoded)
    }

    /// What the same list last gave, if its caches have not changed since.
    pub(crate) fn last_list<K: Object>(&self, id: &ListId) -> Option<Arc<Vec<Arc<K>>>> {
        self.memory.lock().last_list(id)
    }

    pub(crate) fn remember_list<K: Object>(&self, id: ListId, stored: &[&Arc<Stored>], decoded: &Arc<Vec<Arc<K>>>) {
        self.memory.lock().insert_list(id, stored, decoded);
    }

    /// Frees what is no longer read.
    pub(crate) fn tidy(&self) {
        self.memory.lock().tidy(Instant::now());
    }
}

/// serde_json's limit, which keeps a decoder within its stack.
const MAX_DEPTH: usize = 127;

/// The buffers for longer JSON than this are not kept.
const MAX_KEPT_BYTES: usize = 64 << 10;

thread_local! {
    // Scratch space, which would otherwise be allocated and grown for each object.
    static BUFFERS: Cell<Option<Buffers>> = const { Cell::new(None) };
}

/// simd-json tells each `Vec` its length beforehand, which makes a decoded Pod a fifth smaller.
fn parse<T: DeserializeOwned>(mut json: Vec<u8>) -> Option<T> {
    let mut buffers = BUFFERS.take().unwrap_or_else(|| Buffers::with_max_depth(json.len(), MAX_DEPTH));
    let parsed = simd_json::serde::from_slice_with_buffers(&mut json, &mut buffers).ok()?;
    BUFFERS.set((json.len() <= MAX_KEPT_BYTES).then_some(buffers));
    Some(parsed)
}

/// Most CRDs let `spec` be left out, and `#[derive(CustomResource)]` does not.
fn with_empty_spec(json: &[u8]) -> Option<Vec<u8>> {
    let mut object: serde_json::Map<_, _> = serde_json::from_slice(json).ok()?;
    let was_absent = object.insert("spec".into(), serde_json::json!({})).is_none();
    was_absent.then(|| serde_json::to_vec(&object).ok())?
}

/// Decodes, or names the object and the field that does not fit.
pub(crate) fn from_json<T: DeserializeOwned>(kind: &Kind, name: impl Display, json: &[u8]) -> Result<T> {
    if let Some(decoded) = parse(json.to_vec()).or_else(|| parse(with_empty_spec(json)?)) {
        return Ok(decoded);
    }
    // Tracking the path slows decoding, so it is done only to explain a failure.
    let json = str::from_utf8(json).map_err(|error| format!("cannot decode {kind} {name}: {error}"))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        // serde quotes values, and its line and column would differ between a cache and a replay.
        let message = error.inner().to_string();
        let reason = if kind.is_sensitive() {
            "unexpected value"
        } else {
            message.rsplit_once(" at line ").map_or(&*message, |cut| cut.0)
        };
        Error::from(format!("cannot decode {kind} {name} at {}: {reason}", error.path()))
    })
}
