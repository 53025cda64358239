//! `journal why`.

use std::{fmt::Display, io};

use clap::Args;
use decklog_store::{Position, Printable, Trigger, journal::Moment};
use jiff::Timestamp;

use crate::{
    cli::{
        Conclusion, Output,
        flags::{ObjectFlags, Source, check_moments},
    },
    history::{
        Change, Event,
        why::{Link, Origin, Question, RunLink, why},
    },
};

/// A link shows this many of its fields, reads or triggers. `--json` has them all.
const DETAILS: usize = 6;
const DETAIL_CHARS: usize = 160;

#[derive(Args)]
#[command(after_help = "A MOMENT is a position (1234), an RFC 3339 time (2027-01-02T15:04:05Z) or an age (10m).")]
pub(in crate::cli) struct WhyCommand {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    object: ObjectFlags,
    /// Explain the last change to this field, such as spec.replicas
    #[arg(long)]
    field: Option<String>,
    /// Explain the last change up to this moment [default: the end of the journal]
    #[arg(long, value_name = "MOMENT")]
    at: Option<Moment>,
}

impl WhyCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let (journals, target) = (self.source.journals()?, self.object.target()?);
        anyhow::ensure!(target.name.is_some(), "name one object, as {target}/NAME");
        check_moments(&journals, &[self.at])?;
        let question = Question {
            target,
            filter: self.object.place.filter(),
            field: self.field.clone(),
            at: self.at.unwrap_or(Moment::END),
        };
        let Some(chain) = why(&journals, &question)? else {
            let field = self.field.iter().map(|field| format!(" with a field {field}")).collect::<String>();
            eprintln!(
                "{}",
                Printable(format_args!("the journal has no {}{field} up to {}", question.target, question.at))
            );
            return Ok(Conclusion::Finding);
        };
        let mut output = Output::new();
        if self.source.json {
            output.json(&chain)?;
            return output.finish(Conclusion::Fine);
        }
        let names: Vec<_> = journals
            .iter()
            .map(|journal| if journals.len() > 1 { format!(" in {journal}") } else { String::new() })
            .collect();
        let mut story = Story { output: &mut output, names };
        let mut previous = None;
        for link in &chain.links {
            story.tell(link, previous)?;
            previous = Some(link);
        }
        output.line(match chain.origin {
            Origin::Outside => "That came from outside: no write of this engine accounts for it.",
            Origin::OutsideOrUnrecorded => {
                "That came from outside, or from a write that is in a gap or was not exported."
            }
            Origin::Host => "That came from the service that hosts the engine.",
            Origin::Routine => "No change caused that run: the controller was running every object.",
            Origin::BeforeJournal => "What caused that is not in the journal.",
            Origin::Loop => "The chain goes on like this. `journal stats` lists hot loops.",
        })?;
        output.finish(Conclusion::Fine)
    }
}

struct Story<'a> {
    output: &'a mut Output,
    names: Vec<String>,
}

impl Story<'_> {
    fn tell(&mut self, link: &Link, previous: Option<&Link>) -> io::Result<()> {
        match link {
            Link::Change(Change { journal, position, time, kind, key, event, fields, .. }) => {
                let happened = match event {
                    Event::Existed => "was already there",
                    Event::Created => "was created",
                    Event::Updated => "changed",
                    Event::Removed => "was deleted",
                };
                let lead = if previous.is_some() { "because " } else { "" };
                self.head(*journal, *position, *time, format_args!("{lead}{kind} {key} {happened}"))?;
                self.details("", fields.iter())
            }
            Link::Write(write) => {
                let lead = if write.is_certain { "by" } else { "probably by" };
                self.head(
                    write.journal,
                    write.position,
                    write.time,
                    format_args!("{lead} the write: {}", write.request),
                )
            }
            Link::Run(RunLink { journal, run, time, controller, kind, key, triggers, reads, repeats }) => {
                let lead = match (previous, repeats) {
                    (Some(Link::Run(_)), 0) => "asked for by".into(),
                    (Some(Link::Run(_)), _) => format!("after {repeats} more retries or requeues since"),
                    _ => "in".into(),
                };
                self.head(*journal, *run, *time, format_args!("{lead} run {run} of {controller} for {kind} {key}"))?;
                self.details("read ", reads.iter().map(|read| format!("{} (#{})", read.what, read.position)))?;
                self.details("triggered by ", triggers.iter().map(Trigger::to_string))
            }
        }
    }

    fn head(&mut self, journal: usize, position: Position, time: Timestamp, text: impl Display) -> io::Result<()> {
        self.output.line(format_args!("{position:>7}  {time:.3}  {text}{}", self.names[journal]))
    }

    fn details(&mut self, lead: &str, details: impl ExactSizeIterator<Item = impl Display>) -> io::Result<()> {
        let more = details.len().saturating_sub(DETAILS);
        let shown = details.take(DETAILS).map(|detail| {
            let text = format!("{lead}{detail}");
            text.char_indices()
                .nth(DETAIL_CHARS)
                .map_or_else(|| text.clone(), |(cut, _)| format!("{}...", &text[..cut]))
        });
        shown
            .chain((more > 0).then(|| format!("and {more} more")))
            .try_for_each(|line| self.output.line(format_args!("{:37}{line}", "")))
    }
}
