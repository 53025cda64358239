use super::*;

fn at(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap()
}

fn key(name: &str) -> Key {
    Key::new("", name)
}

fn event(position: u64) -> Trigger {
    Trigger::Enqueued(Some(position))
}

fn finish(queue: &mut Queue, job: Job, outcome: Outcome, now: i64) -> Schedule {
    let report =
        Report { outcome: Some(outcome), is_extra: job.triggers.contains(&Trigger::Start), ..Report::default() };
    queue.finish(Job { triggers: Vec::new(), ..job }, &report, at(now))
}

fn run(queue: &mut Queue, outcome: Outcome, now: i64) -> Schedule {
    queue.advance(at(now));
    let job = queue.take(at(0)).unwrap();
    finish(queue, job, outcome, now)
}

fn failed() -> Outcome {
    Outcome::Failed(String::new())
}

#[test]
fn triggers_during_a_run_make_exactly_one_more() {
    let mut queue = Queue::default();
    queue.trigger(&key("a"), event(1), at(0));
    let job = queue.take(at(0)).unwrap();
    (2..5).for_each(|position| queue.trigger(&key("a"), event(position), at(0)));
    assert!(queue.take(at(0)).is_none());
    finish(&mut queue, job, Outcome::Done, 0);
    let job = queue.take(at(0)).unwrap();
    assert_eq!(job.triggers, [event(2), event(3), event(4)]);
    finish(&mut queue, job, Outcome::Done, 0);
    assert!(queue.take(at(0)).is_none() && queue.slots.is_empty());
}

#[test]
fn triggers_past_the_limit_are_counted() {
    let mut queue = Queue::default();
    (0..MAX_TRIGGERS as u64 + 10).for_each(|position| queue.trigger(&key("a"), event(position), at(0)));
    assert_eq!(queue.take(at(0)).unwrap().triggers[MAX_TRIGGERS..], [Trigger::More(10)]);
}

#[test]
fn fresh_work_overtakes_the_backlog_without_starving_it() {
    let mut queue = Queue::default();
    ["a", "b"].iter().for_each(|name| queue.trigger(&key(name), Trigger::Start, at(0)));
    queue.trigger(&key("b"), event(1), at(0));
    (0..40).for_each(|n| queue.trigger(&key(&n.to_string()), event(2), at(0)));
    let order: Vec<_> = std::iter::from_fn(|| queue.take(at(0))).map(|job| job.key).collect();
    assert_eq!((order.len(), &order[0], &order[BACKLOG_TURN as usize - 1]), (42, &key("b"), &key("a")));
}

#[test]
fn failures_back_off_until_one_run_succeeds() {
    let mut queue = Queue::default();
    queue.trigger(&key("a"), event(1), at(0));
    assert_eq!(run(&mut queue, failed(), 0).requeue_at, Some(at(5)));
    queue.advance(at(4));
    assert!(queue.take(at(0)).is_none());
    assert_eq!(run(&mut queue, failed(), 5), Schedule { failures: 2, requeue_at: Some(at(15)), enqueued_at: None });
    assert_eq!(run(&mut queue, Outcome::Terminal(String::new()), 15), Schedule::default());
}

#[test]
fn an_outcome_replaces_a_requeue_but_not_an_enqueue() {
    let mut queue = Queue::default();
    queue.enqueue_at(&key("a"), at(500), at(0));
    queue.trigger(&key("a"), event(1), at(0));
    run(&mut queue, Outcome::Requeue(Duration::from_millis(100)), 0);
    queue.trigger(&key("a"), event(2), at(10));
    assert_eq!(run(&mut queue, Outcome::Done, 10), Schedule { enqueued_at: Some(at(500)), ..Schedule::default() });
}

#[test]
fn the_run_after_a_restart_keeps_the_requeue_and_the_failure_count() {
    for (failures, outcome, expected) in [(0, Outcome::Done, (0, 900)), (3, failed(), (4, 40))] {
        let mut queue = Queue::default();
        let schedule = Schedule { failures, requeue_at: Some(at(900)), enqueued_at: None };
        queue.restore(&key("a"), &Work { schedule, ..Work::default() }, at(0));
        queue.trigger(&key("a"), Trigger::Start, at(0));
        let Schedule { failures, requeue_at, .. } = run(&mut queue, outcome, 0);
        assert_eq!((failures, requeue_at), (expected.0, Some(at(expected.1))));
    }
}

#[test]
fn a_successor_does_not_inherit_a_failure() {
    let mut queue = Queue::default();
    queue.trigger(&key("a"), event(1), at(0));
    let job = queue.take(at(0)).unwrap();
    queue.forget(&key("a"), 1, None, at(0));
    assert_eq!(finish(&mut queue, job, failed(), 0), Schedule::default());
}

#[test]
fn a_successor_that_ran_before_the_removal_was_heard_of_keeps_its_requeue() {
    let mut queue = Queue::default();
    queue.trigger(&key("a"), event(1), at(0));
    let job = Job { triggers: Vec::new(), ..queue.take(at(0)).unwrap() };
    let outcome = Some(Outcome::Requeue(Duration::from_millis(50)));
    queue.finish(job, &Report { outcome, run: Some(9), ..Report::default() }, at(0));
    assert_eq!(queue.forget(&key("a"), 8, None, at(0)).requeue_at, Some(at(50)));
    assert_eq!(queue.forget(&key("a"), 10, None, at(0)), Schedule::default());
}

#[test]
fn a_held_key_keeps_its_triggers() {
    let mut queue = Queue::default();
    queue.trigger(&key("a"), event(1), at(0));
    let job = Job { triggers: Vec::new(), ..queue.take(at(0)).unwrap() };
    queue.finish(job, &Report { not_before: Some(at(50)), ..Report::default() }, at(0));
    queue.trigger(&key("a"), event(2), at(1));
    assert!(queue.take(at(0)).is_none());
    queue.advance(at(50));
    assert_eq!(queue.take(at(0)).unwrap().triggers, [event(2)]);
}

#[test]
fn withdrawn_keys_leave_nothing_behind_in_a_queue_that_gives_no_turns() {
    let mut queue = Queue::default();
    queue.trigger(&key("stays"), event(0), at(0));
    for number in 1..10_000 {
        queue.trigger(&key(&number.to_string()), event(number), at(0));
        queue.withdraw(&key(&number.to_string()), at(0));
    }
    assert_eq!((queue.waiting(), queue.slots.len()), (1, 1));
    assert!(queue.lines[0].len() < 2000);
    assert_eq!((queue.take(at(0)).unwrap().key, queue.take(at(0)).is_none()), (key("stays"), true));
}

/// When each of so many keys that fail at once is retried, in milliseconds.
fn retries(pace: Pace, keys: usize) -> Vec<i64> {
    let mut queue = Queue::new(pace);
    let fail = |number: usize| {
        queue.trigger(&key(&number.to_string()), event(1), at(0));
        run(&mut queue, failed(), 0).requeue_at.unwrap().as_millisecond()
    };
    (0..keys).map(fail).collect()
}

#[test]
fn retries_past_a_burst_are_spread_over_five_minutes_at_most() {
    let retries = retries(Pace::default(), 4000);
    assert_eq!([0, 99, 100, 101, 3000, 3999].map(|key| retries[key]), [5, 5, 100, 200, 290_100, 300_000]);
}

#[test]
fn a_debounced_key_waits_for_a_pause_but_not_for_ever() {
    let first_turn = |changes: &[i64]| {
        let mut queue = Queue::new(Pace { debounce: Duration::from_millis(10), ..Pace::default() });
        (0..1000).find(|now| {
            if changes.contains(now) {
                let kind = decklog_store::Kind::namespaced("v1", "Pod", "pods");
                queue.trigger(&key("a"), Trigger::Change { kind, key: key("a"), position: *now as u64 }, at(*now));
            }
            queue.advance(at(*now));
            queue.take(at(*now)).is_some()
        })
    };
    assert_eq!(first_turn(&[0, 5, 12]), Some(22));
    assert_eq!(first_turn(&Vec::from_iter(0..1000)), Some(100));
}
