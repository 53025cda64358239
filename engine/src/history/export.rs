//! Copies part of one or more journals into one file that still replays.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    sync::Arc,
};

use decklog_store::{
    Cache, Entry, Error, Kept, Key, Kind, Position, Query, Record, RunId, Select, State, Step, Trigger,
    journal::{Focus, History, Item, Moment, Segment, write_checkpoint},
    storage::{ArchiveWriter, Storage},
};

use super::Filter;

const BATCH_ENTRIES: usize = 4096;

/// What an export holds.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(crate) struct Exported {
    /// How many records.
    pub(crate) records: u64,
    /// How many runs.
    pub(crate) runs: u64,
    /// How many places in the source could not be read.
    pub(crate) damaged: u64,
}

/// Exports what a filter asks for. Positions, and so the ids of runs, stay as they are.
///
/// A time range keeps everything in it. Any other filter keeps the objects that it covers, the runs that were for them
/// or wrote to them, and what those runs read.
pub(crate) fn export(
    journals: &[Arc<dyn Storage>],
    filter: &Filter,
    output: Box<dyn Write + Send>,
) -> Result<Exported, Error> {
    let failed = || Error::io("write", "the export");
    let (mut sources, mut exported) = (Vec::new(), Exported::default());
    for journal in journals {
        let needs = Needs::survey(filter.open(journal.clone(), Focus::default())?, filter)?;
        exported.damaged += needs.damaged;
        sources.extend((!needs.is_empty()).then_some((journal, needs)));
    }
    if sources.is_empty() {
        return Err(failed()(io::Error::other("no object or run matches these filters")));
    }
    let archive = ArchiveWriter::new(output);
    for (number, (journal, needs)) in (1..).zip(&sources) {
        let mut history = filter.open(Arc::clone(journal), Focus::default())?;
        // A live journal must not outgrow the survey.
        history.end_at(Moment::Position(needs.last));
        let part = if sources.len() > 1 { archive.part(number) } else { archive.clone() };
        let mut copy = Copy::begin(part, &history, needs, exported).map_err(failed())?;
        while let Some(item) = history.next().transpose()? {
            if let Item::Entry(entry) = item {
                copy.add(entry, &history, needs).map_err(failed())?;
            }
        }
        copy.flush().map_err(failed())?;
        exported = copy.exported;
    }
    archive.finish().map_err(failed())?;
    Ok(exported)
}

/// What has to be kept.
#[derive(Default)]
struct Needs {
    is_everything: bool,
    runs: BTreeSet<RunId>,
    kept: Kept,
    last: Position,
    damaged: u64,
}

/// A run that may turn out to be needed.
struct Candidate {
    is_about_the_objects: bool,
    reads: Vec<(Kind, Option<Key>)>,
}

impl Needs {
    fn survey(mut history: History, filter: &Filter) -> Result<Self, Error> {
        let mut needs = Self { is_everything: !filter.is_narrow(), ..Self::default() };
        let keeps_objects = filter.narrows_objects() && !filter.narrows_runs();
        for cache in history.state().caches().filter(|_| keeps_objects) {
            cache.slots().for_each(|(key, _)| needs.keep_if_covered(filter, cache, key));
        }
        let mut open = BTreeMap::new();
        needs.last = history.state().position();
        while let Some(item) = history.next().transpose()? {
            let Item::Entry(entry) = item else {
                needs.damaged += 1;
                continue;
            };
            if filter.is_past(&entry) && open.is_empty() && filter.run != Some(entry.position) {
                break;
            }
            needs.last = entry.position;
            match &entry.record {
                Record::RunStarted(start) if filter.admits_run_of_any_object(&entry, start) => {
                    let triggers = start.triggers.iter().flat_map(Trigger::object).chain([(&start.kind, &start.key)]);
                    let reads = triggers.map(|(kind, key)| (kind.clone(), Some(key.clone()))).collect();
                    open.insert(
                        entry.position,
                        Candidate { is_about_the_objects: filter.covers(&start.kind, &start.key), reads },
                    );
                }
                Record::Step { run: Some(run), step } => {
                    open.get_mut(run).into_iter().for_each(|run| run.take(step, filter, history.state()));
                }
                Record::RunEnded { run, outcome } => {
                    needs.settle(open.remove_entry(run), filter.admits_outcome(Some(outcome)))
                }
                Record::Started(_) => needs.settle(std::mem::take(&mut open), filter.admits_outcome(None)),
                record if keeps_objects => {
                    let cache = record.cache().and_then(|cache| history.state().cache(cache));
                    cache
                        .zip(record.key())
                        .into_iter()
                        .for_each(|(cache, key)| needs.keep_if_covered(filter, cache, key));
                }
                _ => {}
            }
        }
        needs.settle(open, filter.admits_outcome(None));
        Ok(needs)
    }

    fn is_empty(&self) -> bool {
        !self.is_everything && self.runs.is_empty() && self.kept == Kept::default()
    }

    fn keep_if_covered(&mut self, filter: &Filter, cache: &Cache, key: &Key) {
        if filter.covers(&cache.scope().kind, key) {
            self.kept.add(&cache.scope().kind, Some(key));
        }
    }

    fn settle(&mut self, ended: impl IntoIterator<Item = (RunId, Candidate)>, is_admitted: bool) {
        for (id, run) in ended.into_iter().filter(|(_, run)| is_admitted && run.is_about_the_objects) {
            self.runs.insert(id);
            run.reads.iter().filter(|_| !self.is_everything).for_each(|(kind, key)| self.kept.add(kind, key.as_ref()));
        }
    }

    /// An object is stored with parts of others, which an export of some objects must not give away.
    fn confine(&self, mut entry: Entry) -> Entry {
        if !self.is_everything {
            entry.record.detach_objects();
        }
        entry
    }

    fn keeps(&self, entry: &Entry, state: &State) -> bool {
        let record = &entry.record;
        match (entry.run(), record.cache().and_then(|cache| state.cache(cache)).zip(record.key())) {
            (Some(run), _) => self.runs.contains(&run),
            _ if self.is_everything => true,
            (None, Some((cache, key))) => self.kept.has(&cache.scope().kind, Some(key)),
            (None, None) => {
                record.key().is_none()
                    && !matches!(
                        record,
                        Record::Step { .. } | Record::Trained { .. } | Record::Omitted | Record::Trimmed(_)
                    )
            }
        }
    }
}

impl Candidate {
    fn take(&mut self, step: &Step, filter: &Filter, state: &State) {
        if let Step::Read(Query::Objects { kind, select, .. }) = step {
            self.reads.push((kind.clone(), if let Select::Key(key) = select { Some(key.clone()) } else { None }));
        }
        if let Some(write) = step.request().filter(|request| request.is_write()) {
            self.is_about_the_objects |= filter.covers(&write.kind, &write.key);
            self.reads.push((write.kind.clone(), Some(write.key.clone())));
        }
        // An export of an export cannot know more than that did.
        self.reads.pop_if(|(kind, key)| !state.knows(kind, key.as_ref()));
    }
}

/// One journal's export as far as it has been written.
struct Copy {
    archive: ArchiveWriter,
    segment: Option<Segment>,
    state: State,
    unwritten: Vec<Entry>,
    /// The source's last position and its count of checkpoints loaded.
    read: (Position, u64),
    exported: Exported,
}

impl Copy {
    fn begin(archive: ArchiveWriter, history: &History, needs: &Needs, exported: Exported) -> io::Result<Self> {
        if !history.is_whole() {
            return Err(io::Error::other(
                "it would start behind a gap, where the caches are unknown; start it earlier",
            ));
        }
        let (segment, state, unwritten) = Default::default();
        let read = (history.state().position(), history.reloads());
        let mut copy = Self { archive, segment, state, unwritten, read, exported };
        copy.restart(history.state(), read.0, needs)?;
        Ok(copy)
    }

    /// Goes on from the source's state, in a new segment behind `position`.
    fn restart(&mut self, source: &State, position: Position, needs: &Needs) -> io::Result<()> {
        self.flush()?;
        self.state = State::default();
        let end = Entry { position, ..source.end() };
        let trimmed = (!needs.is_everything)
            .then(|| Entry { record: Record::Trimmed(Arc::new(needs.kept.clone())), ..end.clone() });
        let kept = source.outline().into_iter().chain(source.objects()).filter(|entry| needs.keeps(entry, source));
        kept.chain(trimmed).chain([end]).for_each(|entry| self.state.apply(&needs.confine(entry)));
        write_checkpoint(&self.archive, &self.state)?;
        self.segment = Some(Segment::create(&self.archive, position + 1, source.time())?);
        Ok(())
    }

    fn add(&mut self, entry: Entry, history: &History, needs: &Needs) -> io::Result<()> {
        let (last_read, reloads) = std::mem::replace(&mut self.read, (entry.position, history.reloads()));
        let is_reloaded = reloads != history.reloads();
        let follows_loss = is_reloaded || (entry.position > last_read + 1 && !matches!(entry.record, Record::Omitted));
        if !(follows_loss || needs.keeps(&entry, history.state())) {
            return Ok(());
        }
        // A loss in the source stays a loss, and is not passed off as an omission.
        let omitted_to = if follows_loss { last_read } else { entry.position - 1 };
        if omitted_to > self.state.position() {
            self.push(Entry::new(omitted_to, entry.time, Record::Omitted))?;
        }
        if is_reloaded {
            self.restart(history.state(), entry.position - 1, needs)?;
        }
        self.exported.records += 1;
        self.exported.runs += u64::from(matches!(entry.record, Record::RunStarted(_)));
        self.push(needs.confine(entry))
    }

    fn push(&mut self, entry: Entry) -> io::Result<()> {
        self.unwritten.push(self.state.append(entry));
        if self.unwritten.len() >= BATCH_ENTRIES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let entries = std::mem::take(&mut self.unwritten);
        self.segment.iter().try_for_each(|segment| segment.append(&entries, drop))
    }
}
