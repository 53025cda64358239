//! JSON text with holes, written `~name~`, for what differs between the replicas and revisions of a template.
//!
//! A string that is only `~#name~` loses its quotes, for numbers.

use std::fmt::Write;

use fastrand::Rng;
use jiff::Timestamp;

use super::{Revision, words};

/// What is particular to one Pod.
pub(super) struct Replica {
    pub(super) suffix: String,
    seed: u64,
    uid: String,
    token: String,
    node: u8,
    pod_ip: String,
    created: i64,
}

impl Replica {
    pub(super) fn generate(rng: &mut Rng) -> Self {
        const JANUARY_2026: i64 = 1_767_225_600;
        let node = rng.u8(..);
        Self {
            suffix: words::suffix(rng, 5),
            seed: rng.u64(..),
            uid: words::uid(rng),
            token: words::suffix(rng, 5),
            node,
            pod_ip: format!("10.{}.{node}.{}", rng.u8(64..72), rng.u8(2..255)),
            created: JANUARY_2026 + rng.i64(0..90 * 86_400),
        }
    }

    /// Random, but the same whenever it is asked for the same `parts`.
    fn rng(&self, parts: [u64; 2]) -> Rng {
        Rng::with_seed(parts.iter().fold(self.seed, |seed, part| Rng::with_seed(seed ^ part).u64(..)))
    }

    fn time(&self, seconds_later: u64) -> Timestamp {
        Timestamp::from_second(self.created + seconds_later as i64).expect("the time is in this century")
    }
}

/// Literal text and the names of holes, by turns.
pub(super) struct Text(Vec<String>);

impl Text {
    pub(super) fn new(json: &str) -> Self {
        let mut pieces: Vec<_> = json.split('~').map(String::from).collect();
        for hole in (1..pieces.len()).step_by(2) {
            if pieces[hole].starts_with('#') {
                pieces[hole - 1].pop();
                pieces[hole + 1].remove(0);
            }
        }
        Self(pieces)
    }

    pub(super) fn fill(&self, replica: &Replica, revision: Revision, out: &mut String) {
        for pair in self.0.chunks(2) {
            out.push_str(&pair[0]);
            if let Some(hole) = pair.get(1) {
                fill_hole(hole, replica, revision, out).expect("a string takes any text");
            }
        }
    }
}

fn fill_hole(hole: &str, replica: &Replica, revision: Revision, out: &mut String) -> std::fmt::Result {
    let Revision { version, generation, restarts, predecessors, .. } = revision;
    let node = replica.node;
    match hole {
        "suffix" if predecessors > 0 => write!(out, "{}", words::suffix(&mut replica.rng([3, predecessors]), 10)),
        "uid" if predecessors > 0 => write!(out, "{}", words::uid(&mut replica.rng([4, predecessors]))),
        "suffix" => write!(out, "{}", replica.suffix),
        "uid" => write!(out, "{}", replica.uid),
        "token" => write!(out, "{}", replica.token),
        "node" => write!(out, "ip-10-0-{}-{node}.eu-west-1.compute.internal", node % 7),
        "host-ip" => write!(out, "10.0.{}.{node}", node % 7),
        "pod-ip" => write!(out, "{}", replica.pod_ip),
        "version" => write!(out, "{version}"),
        "#generation" | "build" => write!(out, "{generation}"),
        "#restarts" => write!(out, "{restarts}"),
        "created" => write!(out, "{}", replica.time(0)),
        "started" => write!(out, "{}", replica.time(3)),
        "edited" => write!(out, "{}", replica.time((generation - 1) * 3_600)),
        "restarted" => write!(out, "{}", replica.time(restarts * 3_600 + replica.rng([0, restarts]).u64(5..3_600))),
        "main-container" => write!(out, "{}", words::digest(&mut replica.rng([1, restarts]))),
        "side-container" => write!(out, "{}", words::digest(&mut replica.rng([2, 0]))),
        _ => unreachable!("no template has a hole named {hole}"),
    }
}
