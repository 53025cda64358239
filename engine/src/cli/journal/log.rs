//! `journal log`.

use decklog_store::{Printable, journal::Item};

use super::{Source, describe::Description};
use crate::cli::{Conclusion, Output};

pub(super) fn run(source: &Source) -> anyhow::Result<Conclusion> {
    let (mut history, mut output) = (source.history(0)?, Output::new());
    let mut conclusion = Conclusion::Fine;
    while let Some(item) = history.next().transpose()? {
        match item {
            Item::Entry(entry) if source.json => output.json(&Description::of(&entry, history.state()).json())?,
            Item::Entry(entry) => output.line(Description::of(&entry, history.state()))?,
            Item::Damage(damage) => {
                eprintln!("damaged: {}", Printable(damage));
                conclusion = Conclusion::Finding;
            }
        }
    }
    output.finish(conclusion)
}
