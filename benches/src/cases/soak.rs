//! Five million Pod events with the default input, once. The state directory's limit is lowered, so that it is reached.
//!
//! Half of the Pods live throughout. The others are replaced under new names, at every tenth change.

use anyhow::Result;

use super::{Input, serve};
use crate::{
    contenders::{Job, Side},
    feed::Transport,
    objects::Change,
    process::{Process, bytes_in},
    report::Row,
};

const EVENTS_PER_POD_AND_ROUND: usize = 25;
const LIMIT_MIB: u32 = 256;

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let (pods, passes) = (input.pods()?, EVENTS_PER_POD_AND_ROUND * input.rounds);
    let (feed, job) = serve(&pods, Transport::Plain)?;
    let mut process = Process::start(Job { journal_bytes: Some(u64::from(LIMIT_MIB) << 20), ..job })?;
    process.expect_runs(pods.len())?;
    let (mut memory, mut disk, first_version) = (Vec::new(), 0, feed.version());
    for pass in 0..passes {
        let changes = |turn: usize| match ((turn / 2 + pass) % 10, turn % 2) {
            (0, 0) => &[Change::Spec][..],
            (0, _) => &[Change::Deletion, Change::Status],
            _ => &[Change::Status],
        };
        feed.publish(
            pods.shuffled().enumerate().flat_map(|(turn, pod)| changes(turn).iter().map(move |change| (pod, *change))),
        );
        process.expect_runs(pods.len())?;
        memory.push(process.resident_mib()?);
        disk = disk.max(bytes_in(process.state_dir()));
    }
    let soak = format!("Soak of {} events", feed.version() - first_version);
    let mut flat = Row::cost(format!("{soak}, memory in the last quarter (peer: the third)"), "MiB", 0.95);
    let mut bounded = Row::budget(&format!("{soak}, largest state directory"), "MiB", LIMIT_MIB.into());
    memory[passes / 2..passes * 3 / 4].iter().for_each(|mib| flat.add(Side::Peer, *mib));
    memory[passes * 3 / 4..].iter().for_each(|mib| flat.add(Side::Ours, *mib));
    bounded.add(Side::Ours, disk as f64 / f64::from(1 << 20));
    Ok(vec![flat, bounded])
}
