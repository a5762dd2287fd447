//! Runs a command to its end and checks how it ended.

use std::process::{Command, Output};

use covey_tests::processes::plain_command;

/// `covey ARGS`, with no settings but those in `args`.
pub(crate) fn covey(args: &[&str]) -> Command {
    let mut command = plain_command(crate::COVEY);
    command.args(args);
    command
}

pub(crate) trait Run {
    /// Its output, which must come with exit code `code`.
    fn exits(&mut self, code: i32) -> Output;

    /// What it prints when it succeeds.
    #[track_caller]
    fn prints(&mut self) -> String {
        String::from_utf8(self.exits(0).stdout).unwrap()
    }

    /// Checks that it exits with 2, and that its complaint has all of `causes`.
    #[track_caller]
    fn fails_with(&mut self, causes: &[&str]) {
        assert_has(&String::from_utf8(self.exits(2).stderr).unwrap(), causes);
    }
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> Output {
        let output = self.output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{self:?}: {complaint}");
        output
    }
}

/// Runs of white space count as one space, so a table's widths do not matter.
#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(words.contains(part), "{part:?} is not in:\n{text}");
    }
}
