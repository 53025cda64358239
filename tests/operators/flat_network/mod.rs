//! `flat-network`. No kubelet, workload controller or CNI plugin runs, so the tests stand in for those.

mod allocation;
mod chaos;
mod crowd;
mod flaws;
mod invalid;
mod samples;
mod services;
mod view;
