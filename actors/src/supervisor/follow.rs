//! Keeps a cache current: sync, watch for as long as that works, and sync again.

use std::{pin::pin, rc::Rc, time::Duration};

use actix::Addr;
use decklog_store::{Availability, Cache, object::Unpacked};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Config, KindSupervisor, Shared, WatchEvent, Watched, intake::Intake, sync::sync};
use crate::{
    backoff::{Backoff, jittered},
    client::{ApiError, Event, Watch},
    host::bounded,
};

/// A watch that lasts this long has shown that the trouble before it is over.
const STABLE: Duration = Duration::from_secs(10);
/// A schema change closes the watch about a second before `/openapi/v3` shows it.
const SCHEMA_LAG: Duration = Duration::from_secs(3);

pub(super) async fn follow(shared: Rc<Shared>, supervisor: Addr<KindSupervisor>) {
    let Shared { config, health, .. } = &*shared;
    let Config { host, timeouts, connection, scope, .. } = config;
    let mut follower = Follower { intake: Intake::new(&shared, supervisor), version: String::new(), failures: 0 };
    let next_audit = || Instant::now() + jittered(bounded(timeouts.audit), host.random());
    let mut audit_at = next_audit();
    health.lock().watching = false;
    loop {
        let is_audit = Instant::now() >= audit_at;
        let followed = async {
            let listing = sync(&mut follower.intake, is_audit).await?;
            let schema = listing.binding.schema.clone();
            follower.version.clone_from(&listing.version);
            follower.intake.supervisor.send(listing).await.ok();
            if is_audit {
                audit_at = next_audit();
            }
            follower.watch_until_stale(schema, audit_at).await
        };
        let outcome = followed.await;
        follower.intake.unpacked = Unpacked::default();
        health.lock().watching = false;
        let Err(error) = outcome else { continue };

        follower.failures += 1;
        let mut delay = jittered(Backoff::SYNC.after(follower.failures), host.random());
        let problem = match &error {
            ApiError::Refused { code: 404, .. } => {
                format!(
                    "the cluster does not serve {} in {}; is its CRD installed?",
                    scope.kind.plural(),
                    scope.kind.api_version()
                )
            }
            ApiError::Refused { retry_after: Some(asked), .. } => {
                delay += (*asked).min(Backoff::RUN.longest);
                error.to_string()
            }
            _ => error.to_string(),
        };
        if matches!(error, ApiError::Refused { code: 410, .. }) {
            tracing::debug!(cluster = &*connection.cluster, "the watch of {scope} has expired");
        } else {
            tracing::warn!(cluster = &*connection.cluster, retry_in = ?delay, "cannot watch {scope}: {problem}");
            let availability = match error {
                ApiError::Refused { code: 404, .. } => Availability::LacksKind,
                _ => Availability::Unreachable(problem.clone()),
            };
            health.lock().set(Some(problem), availability);
            config.synced.send_replace(());
        }
        sleep(delay).await;
    }
}

struct Follower<'a> {
    intake: Intake<'a>,
    /// Where the next watch goes on from.
    version: String,
    failures: u32,
}

impl Follower<'_> {
    /// Opens watch after watch, until the schema changes or the audit is due.
    async fn watch_until_stale(&mut self, schema: Option<String>, audit_at: Instant) -> Result<(), ApiError> {
        let Shared { config, health, .. } = self.intake.shared;
        let Config { host, timeouts, journal, connection, scope, .. } = config;
        let mut may_lag = true;
        loop {
            self.intake.unpacked = Unpacked::default();
            let duration = Duration::from_secs(jittered(bounded(timeouts.watch), host.random()).as_secs().max(1));
            let mut watch = Watch::open(connection, scope, &self.version, duration).await?;
            health.lock().set(None, Availability::Ready);
            let opened = Instant::now();
            let grace = (duration / 4).max(Duration::from_secs(1));
            let mut deadline = pin!(sleep_until(opened + duration + grace));
            let mut recheck = pin!(sleep(SCHEMA_LAG));
            let mut audit = pin!(sleep_until(audit_at));
            loop {
                let (mut events, mut view) = (Vec::new(), None);
                let received = tokio::select! {
                    biased;
                    () = &mut audit => return Ok(()),
                    () = &mut recheck, if may_lag => {
                        may_lag = false;
                        if connection.schema(&scope.kind).await? == schema { continue } else { return Ok(()) }
                    }
                    received = watch.next(|event| self.take(event, &mut view, &mut events)) => received,
                    () = &mut deadline => Err(ApiError::Silent(duration + grace)),
                };
                drop(view);
                // What came before an error is as true as anything else.
                if !events.is_empty() {
                    self.intake.supervisor.send(Watched(events)).await.ok();
                    if journal.is_behind() {
                        journal.flushed().await;
                    }
                }
                if opened.elapsed() >= STABLE.min(duration) {
                    self.failures = 0;
                }
                if !received? {
                    break;
                }
                let extended = Instant::now() + grace;
                if extended > deadline.deadline() {
                    deadline.as_mut().reset(extended);
                }
            }

            may_lag |= opened.elapsed() + Duration::from_millis(100) < duration;
            // A server that ends every watch at once must not be asked in a tight loop.
            sleep_until(opened + Backoff::SYNC.first).await;
            if connection.schema(&scope.kind).await? != schema {
                return Ok(());
            }
        }
    }

    /// `view` is the cache as of the batch's first event.
    fn take(&mut self, event: Event<'_>, view: &mut Option<Cache>, events: &mut Vec<WatchEvent>) {
        let (json, is_removal) = match event {
            Event::Changed(json) => (json, false),
            Event::Removed(json) => (json, true),
            Event::Bookmark(version) => return self.version = version,
        };
        let Some((parsed, key)) = self.intake.parse(json) else { return };
        parsed.version().0.clone_into(&mut self.version);
        let cache = view.get_or_insert_with(|| self.intake.shared.view());
        if let Some((object, json)) = self.intake.event(cache, &parsed, key.clone()) {
            events.push(WatchEvent { object, json: Some(json), is_removal });
        } else if is_removal && let Some(last_known) = cache.slot(&key).and_then(|slot| slot.watched()) {
            // A removal counts even if the object's last state is too large to keep.
            events.push(WatchEvent { object: last_known.clone(), json: None, is_removal });
        }
        if is_removal {
            self.intake.unpacked.forget(&key);
        }
    }
}
