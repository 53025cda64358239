//! Decklog's real-server, conformance and chaos tests.
