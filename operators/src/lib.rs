//! The decklog command and its built-in operators.
