//! Keeps a cache current: sync, watch for as long as that works, and sync again.

use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use decklog_store::{Availability, Object};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Feed, KindSupervisor, Watched, intake::Intake, sync::sync};
use crate::{
    api::{ApiError, Event, Watch},
    backoff::{Backoff, jittered},
    host::bounded,
};

/// A watch that lasts this long has shown that the trouble before it is over.
const STABLE: Duration = Duration::from_secs(10);
/// A schema change closes the watch about a second before `/openapi/v3` shows it.
const SCHEMA_LAG: Duration = Duration::from_secs(3);

pub(super) async fn follow(feed: Rc<Feed>, supervisor: Addr<KindSupervisor>) {
    let Feed { world, connection, scope, health, .. } = &*feed;
    let mut follower = Follower { intake: Intake::new(&feed), supervisor, version: String::new(), failures: 0 };
    let next_audit = || Instant::now() + jittered(bounded(world.timeouts.audit), world.host.random());
    let mut audit_at = next_audit();
    health.lock().watching = false;
    loop {
        let is_audit = Instant::now() >= audit_at;
        let followed = async {
            let listing = sync(&mut follower.intake, is_audit).await?;
            let schema = listing.binding.schema.clone();
            follower.version.clone_from(&listing.version);
            follower.supervisor.send(listing).await.ok();
            if is_audit {
                audit_at = next_audit();
            }
            follower.watch_until_stale(schema, audit_at).await
        };
        let outcome = followed.await;
        health.lock().watching = false;
        let Err(error) = outcome else { continue };

        follower.failures += 1;
        let mut delay = jittered(Backoff::SYNC.after(follower.failures), world.host.random());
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
            feed.synced.send_replace(());
        }
        sleep(delay).await;
    }
}

struct Follower<'a> {
    intake: Intake<'a>,
    supervisor: Addr<KindSupervisor>,
    /// Where the next watch goes on from.
    version: String,
    failures: u32,
}

impl Follower<'_> {
    /// Opens watch after watch, until the schema changes or the audit is due.
    async fn watch_until_stale(&mut self, schema: Option<String>, audit_at: Instant) -> Result<(), ApiError> {
        let Feed { world, connection, scope, health, .. } = self.intake.feed;
        let mut may_lag = true;
        loop {
            let duration =
                Duration::from_secs(jittered(bounded(world.timeouts.watch), world.host.random()).as_secs().max(1));
            let mut watch = Watch::open(connection, scope, &self.version, duration).await?;
            health.lock().set(None, Availability::Ready);
            let opened = Instant::now();
            let grace = (duration / 4).max(Duration::from_secs(1));
            let mut deadline = opened + duration + grace;
            let mut recheck = pin!(sleep(SCHEMA_LAG));
            let mut audit = pin!(sleep_until(audit_at));
            loop {
                let mut events = Vec::new();
                let received = tokio::select! {
                    biased;
                    () = &mut audit => return Ok(()),
                    () = &mut recheck, if may_lag => {
                        may_lag = false;
                        if connection.schema(&scope.kind).await? == schema { continue } else { return Ok(()) }
                    }
                    received = watch.next(|event| self.take(event, &mut events)) => received,
                    () = sleep_until(deadline) => Err(ApiError::Silent(duration + grace)),
                };
                // What came before an error is as true as anything else.
                if !events.is_empty() {
                    self.supervisor.send(Watched(events)).await.ok();
                    world.journal.has_room().await;
                }
                if opened.elapsed() >= STABLE.min(duration) {
                    self.failures = 0;
                }
                if !received? {
                    break;
                }
                deadline = deadline.max(Instant::now() + grace);
            }

            may_lag |= opened.elapsed() + Duration::from_millis(100) < duration;
            // A server that ends every watch at once must not be asked in a tight loop.
            sleep_until(opened + Backoff::SYNC.first).await;
            if connection.schema(&scope.kind).await? != schema {
                return Ok(());
            }
        }
    }

    fn take(&mut self, event: Event<'_>, events: &mut Vec<(Arc<Object>, bool)>) {
        let (json, is_removed) = match event {
            Event::Changed(json) => (json, false),
            Event::Removed(json) => (json, true),
            Event::Bookmark(version) => return self.version = version,
        };
        let Some((parsed, key)) = self.intake.parse(json) else { return };
        parsed.version().0.clone_into(&mut self.version);
        // A removal counts even if the object's last state is too large to keep.
        let feed = self.intake.feed;
        let last_known = || is_removed.then(|| feed.watched(&key))?;
        events.extend(self.intake.object(&parsed, key.clone()).or_else(last_known).map(|object| (object, is_removed)));
    }
}
