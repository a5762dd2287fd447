//! Makes one reply from those of a command that ran once for each of its keys.

use covey::Error;

use crate::redis::error::{CommandError, Outcome, TOO_LARGE};
use crate::redis::resp::value::{MAX_REPLY, Value};

/// How the parts' replies become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Merge {
    /// An array of what reads found.
    List,
    /// An array of what writes took out.
    Taken,
    /// The sum of what reads counted.
    Found,
    /// The sum of what writes counted.
    Changed,
    /// `OK`, for writes.
    Done,
}

/// The parts so far.
#[derive(Default)]
pub(crate) struct Parts {
    list: Vec<Value>,
    pub(crate) size: usize,
    sum: i64,
    some_ran: bool,
    failure: Option<CommandError>,
}

impl Parts {
    pub(crate) fn add(&mut self, merge: Merge, part: Outcome) {
        self.some_ran |= part.as_ref().map_or_else(CommandError::is_uncertain, |_| true);
        match part {
            Err(error) => drop(self.failure.get_or_insert(error)),
            Ok(value) if matches!(merge, Merge::List | Merge::Taken) => {
                self.size += value.size();
                if self.size > MAX_REPLY {
                    self.failure = Some(TOO_LARGE);
                } else {
                    self.list.push(value);
                }
            }
            Ok(Value::Integer(count)) => self.sum += count,
            Ok(_) => {}
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(crate) fn finish(self, merge: Merge) -> Outcome {
        match (self.failure, merge) {
            (None, Merge::List | Merge::Taken) => Ok(Value::Array(self.list)),
            (None, Merge::Found | Merge::Changed) => Ok(self.sum.into()),
            (None, Merge::Done) => Ok(Value::OK),
            // One key's `TRYAGAIN` would tell the client that none of the command ran.
            (Some(CommandError::Failed(error)), Merge::Taken | Merge::Changed | Merge::Done)
                if self.some_ran =>
            {
                Err(match *error {
                    Error::OutcomeUnknown => CommandError::Failed(error),
                    _ => CommandError::Aborted(
                        format!("UNCERTAIN the command ran on only some of its keys: {error}")
                            .into(),
                    ),
                })
            }
            (Some(error), _) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(merge: Merge, outcomes: &[Result<i64, Error>]) -> String {
        let mut parts = Parts::default();
        for outcome in outcomes.iter().cloned() {
            parts.add(merge, outcome.map(Value::Integer).map_err(CommandError::from));
        }
        parts.finish(merge).unwrap_err().into_text().split(' ').next().unwrap().into()
    }

    #[test]
    fn a_client_is_told_to_resend_only_what_certainly_did_not_run() {
        let (late, unknown) = (Err(Error::Timeout), Err(Error::OutcomeUnknown));
        assert_eq!(code(Merge::Changed, &[late.clone(), late.clone()]), "TRYAGAIN");
        assert_eq!(code(Merge::Found, &[Ok(1), late.clone()]), "TRYAGAIN");
        assert_eq!(code(Merge::Changed, &[Ok(1), late.clone()]), "UNCERTAIN");
        assert_eq!(code(Merge::Done, &[late, unknown.clone()]), "UNCERTAIN");
        assert_eq!(code(Merge::Done, &[unknown]), "UNCERTAIN");
    }
}
