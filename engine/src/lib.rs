//! A Kubernetes controller engine that keeps a log of everything it saw and did.
