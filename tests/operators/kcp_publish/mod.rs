//! `kcp-publish`.

mod real;
mod simulated;
mod together;
