//! Decklog's benchmarks, with kube-runtime beside it.
