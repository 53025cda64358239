//! Keeps a write from erasing the fields that a watch has not kept.

use decklog_store::{Key, Kind};

use crate::{Context, Error, Result};

impl Context {
    /// Refuses to replace an object of a kind that is trimmed. Nothing tells a fetched object from a cached one.
    pub(super) fn check_replace(&self, kind: &Kind, key: &Key) -> Result<()> {
        let Some(fields) = self.declared.kept_fields(kind, key.cluster()) else { return Ok(()) };
        Err(Error::terminal(format!(
            "cannot replace {kind} {key}: {} keeps only {fields} of it, and the rest would be erased; \
             use `patch`, `patch_status` or `ensure`",
            self.controller()
        )))
    }

    /// Refuses to apply an object that was read, if its kind is trimmed. One that a handler builds has no UID.
    pub(crate) fn check_apply(&self, kind: &Kind, key: &Key, has_uid: bool) -> Result<()> {
        let Some(fields) = self.declared.kept_fields(kind, key.cluster()).filter(|_| has_uid) else { return Ok(()) };
        Err(Error::terminal(format!(
            "cannot apply {kind} {key} as it was read: {} keeps only {fields} of it, and the other fields that it has \
             applied would be removed; build the object afresh, with no UID, or use `patch`",
            self.controller()
        )))
    }

    /// Refuses to set a status that is not kept whole, since it can be neither compared nor edited.
    pub(super) fn check_set_status(&self, kind: &Kind, key: &Key) -> Result<()> {
        let fields = self.declared.kept_fields(kind, key.cluster());
        let Some(fields) = fields.filter(|fields| !fields.keeps("status")) else { return Ok(()) };
        Err(Error::terminal(format!(
            "cannot set the status of {kind} {key}: {} keeps only {fields} of it; \
             add \"status\" to `keep`, or use `patch_status`",
            self.controller()
        )))
    }
}
