//! `journal verify`.

use decklog_store::{
    Position, Record,
    journal::{Damage, History, Item},
};
use serde::Serialize;

use crate::cli::{Conclusion, Output, flags::Source};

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
    let (mut output, mut is_sound) = (Output::new(), true);
    for journal in source.journals()? {
        let found = verify(History::open(journal)?)?;
        is_sound &= found.gaps.is_empty() && found.damage.is_empty();
        if source.json { output.json(&found)? } else { print(&found, &mut output)? }
    }
    output.finish(Conclusion::fine_if(is_sound))
}

fn verify(mut history: History) -> anyhow::Result<Verification> {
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
    Ok(found)
}

fn print(Verification { records, runs, gaps, damage, .. }: &Verification, output: &mut Output) -> std::io::Result<()> {
    gaps.iter().try_for_each(|Gap { before, reason }| output.line(format_args!("gap before #{before}: {reason}")))?;
    damage.iter().try_for_each(|damage| output.line(format_args!("damaged: {damage}")))?;
    output.line(format_args!("{records} records, {runs} runs, {} gaps, {} damaged places", gaps.len(), damage.len()))
}
