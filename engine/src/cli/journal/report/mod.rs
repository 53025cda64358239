//! `journal report`.
//!
//! The page holds its data as gzipped JSON in base64, so that nothing from an object can ever be read as markup, and
//! in chunks, so that a browser unpacks only what is looked at.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
    path::PathBuf,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use decklog_store::{Entry, Outcome, Position, Record, RunId, RunStart, Step, Trigger, journal::Item};
use flate2::{Compression, write::GzEncoder};
use serde::Serialize;
use serde_json::{Value, json};

use super::describe::Description;
use crate::{
    cli::{
        Conclusion, Output,
        flags::{FilterFlags, Source},
        output::write_file,
    },
    history::{Authors, Changes, Ending, Event, Filter, Log},
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

const CHUNK_ITEMS: usize = 500;
/// The page is for finding one's way. `journal log --run` and `journal diff` show everything.
const MAX_FIELDS: usize = 40;
const MAX_STEPS: usize = 400;
const MAX_TEXT_BYTES: usize = 8 << 10;

#[derive(Args)]
pub(in crate::cli) struct ReportCommand {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: FilterFlags,
    /// The page to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl ReportCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let journals = self.source.journals()?;
        let filter = self.filter.filter(&journals)?;
        let runs = write_file(&self.output, |mut file| {
            file.write_all(PAGE.replace("/* style */", STYLE).as_bytes())?;
            let range = Filter { since: filter.since, until: filter.until, ..Filter::default() };
            let authors: Vec<_> =
                journals.iter().map(|journal| Authors::of(journal.clone(), &range)).collect::<Result<_, _>>()?;
            let mut index = Index::default();
            for (number, journal) in journals.iter().enumerate() {
                let made = write_changes(Changes::open(journal.clone(), &range)?, number, &authors, &mut file)?;
                index.journals.push(journal.to_string());
                write_runs(Log::open(journal.clone(), filter.clone())?, number, &made, &mut index, &mut file)?;
            }
            write_data("index", 0, &index, &mut file)?;
            write!(file, "<script>\n{SCRIPT}</script>\n</html>\n")?;
            Ok(file.flush().map(|()| index.runs.len())?)
        })?;
        let mut output = Output::new();
        match self.source.json {
            true => output.json(&json!({"runs": runs}))?,
            false => output.line(format_args!("wrote {runs} runs to {}", self.output.display()))?,
        }
        output.finish(Conclusion::Fine)
    }
}

/// What the timeline and the search need of every run.
#[derive(Default, Serialize)]
struct Index {
    journals: Vec<String>,
    /// Controllers, objects and endings, which the runs refer to by number.
    names: Vec<String>,
    #[serde(skip)]
    numbers: HashMap<String, usize>,
    /// Its id, its start and length in microseconds, and its controller, object, ending, journal and chunk.
    runs: Vec<(RunId, i64, i64, [usize; 5])>,
    /// Starts and gaps, with their times.
    marks: Vec<(i64, String)>,
}

impl Index {
    fn number(&mut self, name: String) -> usize {
        *self.numbers.entry(name).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() - 1
        })
    }
}

/// Writes every change in a journal. Gives the position of the change that each of its own writes made.
fn write_changes(
    changes: Changes,
    journal: usize,
    authors: &[Authors],
    file: &mut dyn Write,
) -> anyhow::Result<HashMap<Position, Position>> {
    let (mut chunk, mut made) = (Chunk::new("changes", journal), HashMap::new());
    for change in changes.filter(|change| !change.as_ref().is_ok_and(|change| change.event == Event::Existed)) {
        let change = change?.with_fields();
        let own = authors[journal].write_behind(&change);
        own.map(|(write, _)| made.entry(write).or_insert(change.position));
        let mut others = authors.iter().enumerate().filter(|(other, _)| *other != journal);
        let write = own
            .map(|write| (journal, write))
            .or_else(|| others.find_map(|(other, authors)| Some((other, authors.write_answered_with(&change)?))));
        let author = write.map_or("outside".into(), |(journal, (_, run))| {
            run.map_or("host".into(), |id| json!({"journal": journal, "id": id}))
        });
        let show = |value: &Option<Value>| value.as_ref().map(|value| shortened(value.to_string()));
        let fields: Vec<_> =
            change.fields.iter().take(MAX_FIELDS).map(|f| json!([f.field, show(&f.old), show(&f.new)])).collect();
        let (object, more) = (format!("{} {}", change.kind, change.key), change.fields.len() - fields.len());
        chunk.add(
            change.position,
            json!({"object": object, "event": change.event, "fields": fields, "more": more, "author": author}),
            file,
        )?;
    }
    chunk.flush(file)?;
    Ok(made)
}

struct OpenRun {
    start: RunStart,
    began: i64,
    last: i64,
    steps: Vec<Value>,
}

fn write_runs(
    mut log: Log,
    journal: usize,
    made: &HashMap<Position, Position>,
    index: &mut Index,
    file: &mut dyn Write,
) -> anyhow::Result<()> {
    let (mut chunk, mut open) = (Chunk::new("runs", journal), BTreeMap::new());
    let mut end = |index: &mut Index, id, OpenRun { start, began, last, steps }, outcome: &Outcome| {
        let [controller, object, ending] =
            [start.controller.to_string(), format!("{} {}", start.kind, start.key), Ending::of(outcome).name().into()]
                .map(|name| index.number(name));
        index.runs.push((id, began, last - began, [controller, object, ending, journal, chunk.number]));
        let triggers = start.triggers.iter().map(|trigger| match trigger {
            Trigger::Change { position, .. } => json!([trigger.to_string(), position]),
            _ => json!([trigger.to_string()]),
        });
        chunk.add(
            id,
            json!({"triggers": triggers.collect::<Value>(), "steps": steps, "outcome": outcome.to_string()}),
            file,
        )
    };
    while let Some(item) = log.next().or_else(|| {
        log.abandon_runs();
        log.next()
    }) {
        let Item::Entry(entry) = item? else { continue };
        let (time, description) = (entry.time.as_microsecond(), Description::of(&entry, log.state()));
        match &entry.record {
            Record::RunStarted(start) => drop(open.insert(
                entry.position,
                OpenRun { start: (**start).clone(), began: time, last: time, steps: Vec::new() },
            )),
            Record::Step { run: Some(run), step } => {
                open.get_mut(run)
                    .into_iter()
                    .for_each(|run: &mut OpenRun| run.add(&entry, step, &description, made.get(&entry.position)));
            }
            Record::RunEnded { run, outcome } => {
                open.remove(run).map_or(Ok(()), |open| end(index, *run, OpenRun { last: time, ..open }, outcome))?
            }
            Record::Started(_) | Record::Gap(_) => index.marks.push((time, description.summary().0.into())),
            _ => {}
        }
    }
    open.into_iter().try_for_each(|(id, run)| end(index, id, run, &Outcome::Interrupted))?;
    Ok(chunk.flush(file)?)
}

impl OpenRun {
    fn add(&mut self, entry: &Entry, step: &Step, description: &Description<'_>, change: Option<&Position>) {
        self.last = entry.time.as_microsecond();
        let (name, text) = description.summary();
        // What a write changed says more than the whole object that it was answered with.
        let is_object = matches!(step, Step::Answer { answer: decklog_store::Answer::Response(response), .. } if response.is_success());
        let content =
            (!is_object).then(|| description.content()).flatten().map(|content| shortened(format!("{content:#}")));
        if self.steps.len() < MAX_STEPS {
            let text = shortened(text.split_once(": ").map_or(&*text, |(_, text)| text).into());
            self.steps.push(json!([entry.position, self.last - self.began, name, text, content, change]));
        }
    }
}

/// Items by their positions, on their way into the page.
struct Chunk {
    table: String,
    number: usize,
    items: BTreeMap<Position, Value>,
}

impl Chunk {
    fn new(table: &str, journal: usize) -> Self {
        Self { table: format!("{table}-{journal}"), number: 0, items: BTreeMap::new() }
    }

    fn add(&mut self, position: Position, item: Value, file: &mut dyn Write) -> io::Result<()> {
        self.items.insert(position, item);
        if self.items.len() >= CHUNK_ITEMS { self.flush(file) } else { Ok(()) }
    }

    fn flush(&mut self, file: &mut dyn Write) -> io::Result<()> {
        let items = std::mem::take(&mut self.items);
        self.number += 1;
        items.keys().next().map_or(Ok(()), |first| write_data(&self.table, *first, &items, file))
    }
}

fn write_data(table: &str, first: Position, data: &impl Serialize, file: &mut dyn Write) -> io::Result<()> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::new(3));
    packed.write_all(&serde_json::to_vec(data)?)?;
    writeln!(
        file,
        r#"<script type="text/plain" class="{table}" data-first="{first}">{}</script>"#,
        BASE64_STANDARD.encode(packed.finish()?)
    )
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_TEXT_BYTES).., "...");
    }
    text
}
