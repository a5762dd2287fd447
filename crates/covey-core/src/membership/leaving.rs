//! When a node that wants to leave may go.

use super::{Membership, State};
use crate::message::Control;
use crate::time::Instant;
use crate::view::View;

impl Membership {
    pub(crate) fn leave(&mut self) {
        self.leaving = true;
    }

    /// Whether a leaver is no longer needed.
    pub(crate) fn may_go(&self, now: Instant) -> bool {
        match (&self.state, self.view()) {
            (State::Seated(seat), _) => {
                self.leaving && seat.has_no_heir(now, self.id, &self.contacts)
            }
            (State::Departing, Some(view)) => self.has_spread(now, view),
            (State::Gone, _) => false,
            _ => self.leaving,
        }
    }

    /// † Whether a majority of the members of `view`, or all that can be reached, have it.
    fn has_spread(&self, now: Instant, view: &View) -> bool {
        let has_it = |id| {
            let known = self.contacts.knows(id);
            known.is_some_and(|(cluster, epoch)| cluster != view.cluster || epoch >= view.epoch)
        };
        let mut reachable = view.ids().filter(|&id| self.contacts.reaches(now, id));
        2 * view.ids().filter(|&id| has_it(id)).count() > view.members.len()
            || reachable.all(has_it)
    }

    pub(crate) fn say_goodbye(&mut self) {
        self.state = State::Gone;
        self.links().iter().for_each(|link| link.send(Control::Goodbye));
    }
}
