//! Decklog's kind supervisors, handler actors and journal writer.
