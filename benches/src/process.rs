//! A contender's process, as the harness sees it.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::{contenders::Contender, feed::Feed, tally::Work};

/// How long a contender may take over one step of a case.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);
/// Linux reports CPU time in these, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

/// Killed on drop.
pub(crate) struct Process {
    child: Child,
    answers: Receiver<String>,
    expected_runs: u64,
    state_dir: TempDir,
}

impl Process {
    pub(crate) fn start(contender: &Contender, feed: &Feed, filtered: bool) -> Result<Self> {
        let state_dir = tempfile::tempdir()?;
        let mut child = Command::new(env::current_exe()?)
            .args(["contend", contender.name, feed.url()])
            .arg(state_dir.path())
            .args(filtered.then_some("--filtered"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { child, answers, expected_runs: 0, state_dir })
    }

    /// Waits for exactly `more` further runs, and returns the tally of all runs so far.
    pub(crate) fn expect_runs(&mut self, more: usize) -> Result<Work> {
        self.expected_runs += more as u64;
        let expected = self.expected_runs;
        writeln!(self.child.stdin.as_ref().expect("stdin is piped"), "{expected}").context("the contender ended")?;
        let answer = self.answers.recv_timeout(PATIENCE).with_context(|| format!("run {expected} never came"))?;
        let work: Work = serde_json::from_str(&answer).with_context(|| format!("the contender printed {answer:?}"))?;
        ensure!(work.runs == expected, "the contender made {} runs where {expected} were due", work.runs);
        Ok(work)
    }

    /// Waits for a second in which the process is idle, so that work which it put off is counted too.
    pub(crate) fn settle(&mut self) -> Result<Work> {
        for _ in 0..PATIENCE.as_secs() {
            let before = self.cpu_time()?;
            thread::sleep(Duration::from_secs(1));
            if self.cpu_time()? - before <= TICK {
                return self.expect_runs(0);
            }
        }
        bail!("the contender never became idle")
    }

    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        cpu_time(&self.child.id().to_string())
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

    pub(crate) fn state_dir(&self) -> &std::path::Path {
        self.state_dir.path()
    }

    fn path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }
}

/// User and system time, over all threads, of a process ID or `self`.
pub(crate) fn cpu_time(process: &str) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).context("the benchmarks need Linux")?;
    // The second field is the program's name in brackets, and these are the 14th and 15th.
    let (_, fields) = stat.rsplit_once(')').context("a process's stat has no name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(TICK * ticks)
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
