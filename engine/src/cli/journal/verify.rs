//! `journal verify`.

use decklog_store::{
    Position, Record,
    journal::{Damage, Item},
};
use serde::Serialize;

use super::Source;
use crate::cli::{Conclusion, Output};

#[derive(Default, Serialize)]
struct Verification {
    records: u64,
    runs: u64,
    first: Option<Position>,
    last: Option<Position>,
    gaps: Vec<Gap>,
    damage: Vec<Damage>,
}

#[derive(Serialize)]
struct Gap {
    before: Position,
    reason: String,
}

pub(super) fn run(source: &Source) -> anyhow::Result<Conclusion> {
    let mut history = source.history(0)?;
    let mut found = Verification { damage: history.damaged_checkpoints()?, ..Verification::default() };
    for item in &mut history {
        match item? {
            Item::Damage(damage) => found.damage.push(damage),
            Item::Entry(entry) => {
                found.records += 1;
                found.first.get_or_insert(entry.position);
                found.last = Some(entry.position);
                match entry.record {
                    Record::RunStarted(_) => found.runs += 1,
                    Record::Gap(reason) => found.gaps.push(Gap { before: entry.position, reason }),
                    _ => {}
                }
            }
        }
    }

    let mut output = Output::new();
    let Verification { records, runs, gaps, damage, .. } = &found;
    if source.json {
        output.json(&found)?;
    } else {
        gaps.iter()
            .try_for_each(|Gap { before, reason }| output.line(format_args!("gap before #{before}: {reason}")))?;
        damage.iter().try_for_each(|damage| output.line(format_args!("damaged: {damage}")))?;
        output.line(format_args!(
            "{records} records, {runs} runs, {} gaps, {} damaged places",
            gaps.len(),
            damage.len()
        ))?;
    }
    output.finish(Conclusion::fine_if(gaps.is_empty() && damage.is_empty()))
}
