//! The engine's figures for Prometheus, under controller-runtime's names where it has them.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{TypedMetric, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use crate::{
    CacheStatus, ControllerStatus, JournalStatus, Status,
    controller::{ControllerHandle, Meters, Outcomes},
    host::between,
    run::Environment,
};

/// The priorities that controller-runtime gives fresh events and the first list.
const PRIORITIES: [&str; 2] = ["0", "-100"];

type Labels = Vec<(&'static str, String)>;

pub(crate) fn text(environment: Arc<Environment>, controllers: Vec<ControllerHandle>, status: Status) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape { environment, controllers, status }));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

struct Scrape {
    environment: Arc<Environment>,
    controllers: Vec<ControllerHandle>,
    status: Status,
}

struct Controller<'a> {
    status: &'a ControllerStatus,
    meters: &'a Meters,
    outcomes: Outcomes,
    concurrency: usize,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        let controllers = self.status.controllers.iter().flat_map(|status| {
            let handle = self.controllers.iter().find(|handle| handle.spec().name == status.name)?;
            let (meters, concurrency) = (handle.meters(), handle.spec().concurrency);
            Some(Controller { status, meters, outcomes: *meters.outcomes.lock(), concurrency })
        });
        let controllers: Vec<_> = controllers.collect();
        page.runs(&controllers)?;
        page.queues(&controllers, self.environment.host.now())?;
        page.requests(&self.environment)?;
        page.lease(&self.status)?;
        page.journal(&self.environment, &self.status)?;
        page.caches(&self.status.caches)
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.fmt(f)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn runs(&mut self, controllers: &[Controller<'_>]) -> fmt::Result {
        let rows = &rows(controllers, |it| vec![("controller", it.status.name.to_string())]);
        let results = rows.iter().flat_map(|(labels, Controller { outcomes: it, .. })| {
            let counts = [
                ("success", it.done),
                ("error", it.failed),
                ("requeue", it.requeued),
                ("requeue_after", it.requeued_later),
            ];
            counts.map(|(result, count)| (with(labels, "result", result), count))
        });
        self.counter("controller_runtime_reconcile", "Runs, by result", &Vec::from_iter(results), |count| *count)?;
        self.counter("controller_runtime_reconcile_errors", "Runs that failed", rows, |it| it.outcomes.failed)?;
        self.counter("controller_runtime_terminal_reconcile_errors", "Runs that failed for good", rows, |it| {
            it.outcomes.terminal
        })?;
        self.counter("controller_runtime_reconcile_panics", "Runs that panicked", rows, |it| it.outcomes.panicked)?;
        self.counter("controller_runtime_reconcile_timeouts", "Runs that timed out", rows, |it| it.outcomes.timed_out)?;
        self.family("controller_runtime_reconcile_time_seconds", "How long runs take", rows, |it| {
            it.meters.run_time.clone()
        })?;
        self.gauge("controller_runtime_max_concurrent_reconciles", "Runs allowed at once", rows, |it| it.concurrency)?;
        self.gauge("controller_runtime_active_workers", "Runs under way", rows, |it| it.status.running.len())?;
        self.gauge("decklog_controller_blocked", "Whether the app's code blocks its thread", rows, |it| {
            it.status.blocked.into()
        })
    }

    fn queues(&mut self, controllers: &[Controller<'_>], now: Timestamp) -> fmt::Result {
        let rows =
            &rows(controllers, |it| ["name", "controller"].map(|label| (label, it.status.name.to_string())).into());
        let depths = rows.iter().flat_map(|(labels, Controller { status, .. })| {
            let lines = PRIORITIES.into_iter().zip([status.waiting - status.backlog, status.backlog]);
            lines.map(|(priority, depth)| (with(labels, "priority", priority), depth))
        });
        let ages = |it: &Controller<'_>| {
            Vec::from_iter(it.status.running_since.iter().map(|since| between(*since, now).as_secs_f64()))
        };
        self.gauge("workqueue_depth", "Keys that wait for their turn", &Vec::from_iter(depths), |depth| *depth)?;
        self.counter("workqueue_adds", "Keys that have got in line", rows, |it| it.meters.adds.load(Relaxed))?;
        self.counter(
            "workqueue_retries",
            "Runs that are to be done again",
            rows,
            |Controller { outcomes: it, .. }| it.failed - it.terminal + it.requeued + it.requeued_later,
        )?;
        self.family("workqueue_queue_duration_seconds", "How long keys wait", rows, |it| it.meters.wait_time.clone())?;
        self.family("workqueue_work_duration_seconds", "How long runs take", rows, |it| it.meters.run_time.clone())?;
        self.family("workqueue_unfinished_work_seconds", "The summed age of the runs under way", rows, |it| {
            ConstGauge::new(ages(it).into_iter().fold(0.0, |sum, age| sum + age))
        })?;
        self.family("workqueue_longest_running_processor_seconds", "The age of the oldest run", rows, |it| {
            ConstGauge::new(ages(it).into_iter().fold(0.0, f64::max))
        })
    }

    fn requests(&mut self, environment: &Environment) -> fmt::Result {
        // Two clusters may have one host.
        let mut counts = BTreeMap::<Labels, u64>::new();
        for traffic in environment.clusters.connections().iter().map(|connection| &connection.traffic) {
            for ((method, status), count) in &*traffic.requests.lock() {
                let code = status.map_or("<error>".into(), |status| status.to_string());
                *counts
                    .entry(vec![("code", code), ("method", method.clone()), ("host", traffic.host.clone())])
                    .or_default() += count;
            }
        }
        self.counter("rest_client_requests", "Requests to API servers", &Vec::from_iter(counts), |count| *count)
    }

    fn lease(&mut self, status: &Status) -> fmt::Result {
        let rows = &rows(status.lease.as_slice(), |lease| vec![("name", lease.name.clone())]);
        self.gauge("leader_election_master_status", "Whether this replica leads", rows, |it| it.is_leader.into())?;
        self.counter("leader_election_slowpath", "Renewals that had to read the Lease", rows, |it| it.slow_renewals)
    }

    fn journal(&mut self, environment: &Environment, status: &Status) -> fmt::Result {
        let (one, totals) = (&[(Labels::new(), ())], environment.journal.totals());
        let is_recording = status.journal == JournalStatus::Recording;
        self.gauge("decklog_journal_recording", "Whether the journal is being written", one, |()| is_recording.into())?;
        self.counter("decklog_journal_records", "The position of the last record", one, |()| status.position)?;
        self.counter("decklog_journal_written_bytes", "Bytes appended to segments", one, |()| totals.bytes)?;
        self.counter("decklog_journal_gaps", "Times that the disk failed", one, |()| totals.gaps)
    }

    fn caches(&mut self, caches: &[CacheStatus]) -> fmt::Result {
        let rows = &rows(caches, |it| vec![("cluster", it.cluster.to_string()), ("scope", it.scope.clone())]);
        self.gauge("decklog_cache_objects", "Objects in a cache", rows, |it| it.objects)?;
        self.gauge("decklog_cache_synced", "Whether a list has confirmed a cache", rows, |it| it.synced.into())?;
        self.counter("decklog_cache_syncs", "Lists that have confirmed a cache", rows, |it| it.syncs)?;
        self.gauge("decklog_watch_open", "Whether a watch keeps a cache current", rows, |it| it.watching.into())?;
        self.counter("decklog_watch_events", "Events from a watch", rows, |it| it.events)?;
        self.counter("decklog_watch_failures", "Lists and watches that failed", rows, |it| it.failures)
    }

    /// Its name gets the ending `_total`.
    fn counter<T>(&mut self, name: &str, help: &str, rows: &[(Labels, T)], value: impl Fn(&T) -> u64) -> fmt::Result {
        self.family(name, help, rows, |row| ConstCounter::new(value(row)))
    }

    fn gauge<T>(&mut self, name: &str, help: &str, rows: &[(Labels, T)], value: impl Fn(&T) -> usize) -> fmt::Result {
        self.family(name, help, rows, |row| ConstGauge::new(value(row) as i64))
    }

    fn family<T, M>(&mut self, name: &str, help: &str, rows: &[(Labels, T)], metric: impl Fn(&T) -> M) -> fmt::Result
    where
        M: EncodeMetric + TypedMetric,
    {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        rows.iter().try_for_each(|(labels, row)| metric(row).encode(family.encode_family(labels)?))
    }
}

fn rows<T>(items: &[T], labels: impl Fn(&T) -> Labels) -> Vec<(Labels, &T)> {
    items.iter().map(|item| (labels(item), item)).collect()
}

fn with(labels: &Labels, name: &'static str, value: &str) -> Labels {
    labels.iter().cloned().chain([(name, value.into())]).collect()
}
