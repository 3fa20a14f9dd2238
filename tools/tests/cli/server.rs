//! A `devx` that runs in the background, for others to call.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command};

use crate::{Run, command};

/// It is killed if it is dropped before it has ended.
pub(crate) struct Server {
    child: Child,
    stderr: BufReader<ChildStderr>,
    said: String,
}

impl Server {
    pub(crate) fn start(arguments: &str) -> Self {
        Self::of(command(arguments))
    }

    pub(crate) fn of(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()), child, said: String::new() }
    }

    /// Waits for a note that holds these words, and returns what follows them.
    pub(crate) fn note_after(&mut self, words: &str) -> String {
        loop {
            let start = self.said.len();
            assert!(self.stderr.read_line(&mut self.said).unwrap() > 0, "no {words:?} in {:?}", self.said);
            if let Some((_, rest)) = self.said[start..].split_once(words) {
                return rest.trim().into();
            }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn address(&mut self) -> String {
        self.note_after("listening on")
    }

    /// The time that it has spent in user mode, in hundredths of a second.
    pub(crate) fn ticks(&self) -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        // The first field after the program's name is the 3rd, and this is the 14th.
        stat.rsplit(") ").next().unwrap().split(' ').nth(14 - 3).unwrap().parse().unwrap()
    }

    /// Waits until it has done much more than a run's preparation.
    pub(crate) fn under_way(mut self) -> Self {
        while self.ticks() < 50 {
            assert!(self.child.try_wait().unwrap().is_none(), "{:#?}", self.finish());
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        self
    }

    pub(crate) fn interrupt(self) -> Run {
        Command::new("sh").args(["-c", &format!("kill -INT {}", self.child.id())]).status().unwrap();
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Run {
        let (mut stdout, mut stderr) = (String::new(), std::mem::take(&mut self.said));
        self.child.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Run { status: self.child.wait().unwrap().code().unwrap(), stdout, stderr }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and(self.child.wait()).unwrap();
    }
}
