//! Decklog's objects, caches, journal and snapshot.
