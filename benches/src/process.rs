//! A contender's process, as the harness sees it.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{
    contenders::{CPU_TIME, Job},
    tally::{Starts, Work},
};

/// How long a contender may take over one step of a case.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);
/// Longer than the journal waits before it syncs.
const QUIET: Duration = Duration::from_millis(300);
/// A process is idle if it uses no more CPU time than this in [`QUIET`].
const IDLE: Duration = Duration::from_millis(10);

/// Killed on drop.
pub(crate) struct Process {
    child: Child,
    answers: Receiver<String>,
    expected_runs: u64,
    began: Instant,
    job: Job,
    state_dir: Option<TempDir>,
}

impl Process {
    /// Starts a contender with an empty state directory.
    pub(crate) fn start(job: Job) -> Result<Self> {
        let state_dir = tempfile::tempdir()?;
        Self::spawn(Job { state_dir: state_dir.path().into(), ..job }, Some(state_dir))
    }

    fn spawn(job: Job, state_dir: Option<TempDir>) -> Result<Self> {
        let (began, mut command) = (Instant::now(), Command::new(env::current_exe()?.with_file_name("contender")));
        command.arg(serde_json::to_string(&job)?);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let process = Self { child, answers, expected_runs: 0, began, job, state_dir };
        process.announce("started");
        Ok(process)
    }

    /// Prints its process ID and what it is about to do, so that a profiler can attach.
    pub(crate) fn announce(&self, step: &str) {
        eprintln!("  pid {} {:?} {step}", self.child.id(), self.job.side);
    }

    /// Has it shut down cleanly.
    pub(crate) fn stop(&mut self) -> Result<()> {
        ensure!(self.child.wait()?.success(), "the contender failed");
        Ok(())
    }

    /// Starts a stopped contender again, on the state that it left.
    pub(crate) fn again(mut self) -> Result<Self> {
        Self::spawn(self.job.clone(), self.state_dir.take())
    }

    pub(crate) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    /// Waits for exactly `more` further runs, and returns the tally of all runs so far.
    pub(crate) fn expect_runs(&mut self, more: usize) -> Result<Work> {
        let (work, _) = self.await_runs(more)?;
        ensure!(
            work.runs == self.expected_runs,
            "the contender made {} runs where {} were due",
            work.runs,
            self.expected_runs
        );
        Ok(work)
    }

    /// Waits for at least `more` further runs.
    pub(crate) fn await_runs(&mut self, more: usize) -> Result<(Work, Starts)> {
        self.expected_runs += more as u64;
        let expected = self.expected_runs;
        self.ask(&expected.to_string()).with_context(|| format!("run {expected} never came"))
    }

    fn ask<T: DeserializeOwned>(&self, question: &str) -> Result<T> {
        let mut input = self.child.stdin.as_ref().context("the contender was stopped")?;
        input.write_all(format!("{question}\n").as_bytes()).context("the contender ended")?;
        let answer = self.answers.recv_timeout(PATIENCE).context("the contender did not answer")?;
        serde_json::from_str(&answer).with_context(|| format!("the contender printed {answer:?}"))
    }

    /// Waits until the process is idle, so that work which it put off is counted too.
    pub(crate) fn settle(&mut self) -> Result<Work> {
        for _ in 0..PATIENCE.as_millis() / QUIET.as_millis() {
            let before = self.cpu_time()?;
            thread::sleep(QUIET);
            if self.cpu_time()? - before <= IDLE {
                return self.expect_runs(0);
            }
        }
        bail!("the contender never became idle")
    }

    /// The process reads its own CPU clock. `/proc` rounds to 10 ms, or else leaves out the threads that have ended.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        self.ask(CPU_TIME)
    }

    pub(crate) fn cpu_seconds_since(&self, before: Duration) -> Result<f64> {
        Ok((self.cpu_time()? - before).as_secs_f64())
    }

    pub(crate) fn resident_mib(&self) -> Result<f64> {
        status_mib(&self.child.id().to_string(), "VmRSS:")
    }

    /// The most that was resident since [`reset_peak`](Self::reset_peak).
    pub(crate) fn peak_mib(&self) -> Result<f64> {
        status_mib(&self.child.id().to_string(), "VmHWM:")
    }

    pub(crate) fn reset_peak(&self) -> Result<()> {
        fs::write(self.path("clear_refs"), "5").context("cannot reset the contender's peak memory")
    }

    pub(crate) fn state_dir(&self) -> &Path {
        &self.job.state_dir
    }

    fn path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }
}

/// `cargo run` builds only the binary that it runs.
pub(crate) fn build_contender() -> Result<()> {
    let Some(cargo) = env::var_os("CARGO") else { return Ok(()) };
    let mut build = Command::new(cargo);
    build.args(["build", "--quiet", "--package", env!("CARGO_PKG_NAME"), "--bin", "contender"]);
    // These describe this package, and would make build scripts that read them run again.
    env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .for_each(|(name, _)| _ = build.env_remove(name));
    ensure!(
        build.args((!cfg!(debug_assertions)).then_some("--release")).status()?.success(),
        "cannot build the contender"
    );
    Ok(())
}

/// The length of the files in a folder and below.
pub(crate) fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

/// User and system time of this process, over all the threads that it has had.
pub(crate) fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

pub(crate) fn status_mib(process: &str, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).context("the benchmarks need Linux")?;
    let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1).context("the contender ended")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
