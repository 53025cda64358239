//! Simulation and chaos: the runner finds real flaws, passes sound operators, and holds the engine to its promises.

mod checks;
mod cloud;
mod commands;
mod flaws;
mod promises;
mod scripts;
