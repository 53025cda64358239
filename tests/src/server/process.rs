//! Child processes and a scratch folder that cannot outlive the test process.
//!
//! Statics are never dropped and SIGKILL runs no destructor, so each is guarded by a shell that waits for the end of a
//! pipe which only this process holds.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

/// A running program, killed on drop.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `program` in `dir`, where its output is appended to a log named after it.
    pub fn spawn(program: &Path, args: &[&str], dir: &Path) -> Self {
        Self::spawn_with(program, args, dir, &[])
    }

    /// The same, with these variables set. Neither passes on the AWS settings of whoever runs the tests.
    pub fn spawn_with(program: &Path, args: &[&str], dir: &Path, env: &[(&str, String)]) -> Self {
        // `kill 0` reaches only the process group made below: the guard and the program.
        const GUARDED: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;
        let log = dir.join(program.file_name().expect("a program has a name")).with_extension("log");
        let output = || File::options().create(true).append(true).open(&log).expect("the scratch folder is writable");
        let child = shell(GUARDED)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("AWS_")))
            .envs(env.iter().cloned())
            .arg(program)
            .args(args)
            .current_dir(dir)
            .stdout(output())
            .stderr(output())
            .spawn()
            .expect("sh starts");
        Self { child, log }
    }

    /// All that has been written to its log.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Panics with the end of the log if the program has ended.
    pub fn assert_running(&mut self) {
        if let Some(status) = self.child.try_wait().expect("a child can be polled") {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(20)..].join("\n");
            panic!("a program ended with {status}; {} ends:\n{tail}", self.log.display());
        }
    }

    /// Sends SIGTERM, and waits for the program to end.
    pub fn terminate(mut self) -> ExitStatus {
        let sent = shell(r#"kill "$1""#).arg(self.child.id().to_string()).status();
        assert!(sent.expect("sh starts").success(), "the program had ended already");
        // Waiting would close the guard's pipe first.
        let _guard = self.child.stdin.take();
        self.child.wait().expect("a child can be awaited")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A private temporary folder, removed on drop.
pub(super) struct Scratch {
    pub(super) path: PathBuf,
    guard: Child,
}

impl Scratch {
    pub(super) fn new() -> Self {
        // The second try is for files that a dying server was still writing.
        const REMOVE: &str = r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        let path = tempfile::tempdir().expect("a temporary folder can be made").keep();
        let guard = shell(REMOVE).arg(&path).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh starts");
        Self { path, guard }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the guard's pipe first.
        let _ = self.guard.wait();
    }
}

/// In a process group of its own, so that Ctrl-C leaves it to finish its job.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).stdin(Stdio::piped()).process_group(0);
    command
}
