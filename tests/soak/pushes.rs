//! What the steady node's Redis port sends unasked: invalidations and messages.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Scope;
use std::time::Duration;

use covey_tests::processes::register::unused_value;
use covey_tests::processes::{Frame, Redis};

use crate::session::Session;
use crate::{ENDURING_NODE, STEADY_CLIENT, STEADY_NODE, Soak};

const PAUSE: Duration = Duration::from_millis(300);

pub(crate) fn start<'a>(soak: &'a Soak, scope: &'a Scope<'a, '_>) {
    let mut writer = Session::new(soak, STEADY_CLIENT);
    soak.repeat(scope, PAUSE, move |_| _ = track(&mut writer));
    let mut publisher = Session::new(soak, ENDURING_NODE);
    soak.repeat(scope, PAUSE, move |_| _ = subscribe(&mut publisher));
}

fn listener(soak: &Soak, request: &str) -> Option<Redis> {
    let mut session = Session::new(soak, STEADY_NODE);
    session.ask(request).ok()?;
    session.into_connection()
}

/// The invalidation is on the socket before the write returns, so it comes before any later reply.
fn track(writer: &mut Session) -> Option<()> {
    let key = format!("scratch:{}", unused_value());
    writer.ask(&format!("SET {key} old")).ok()?;
    let mut session = Session::new(writer.soak, STEADY_NODE);
    session.ask("HELLO 3\nCLIENT TRACKING on").ok()?;
    let mut reader = session.into_connection()?;
    // A flush may come at any time. One that follows the value counts as its invalidation.
    let mut pushes_before_reply = |words: &[&str]| {
        reader.send(&Redis::encode(words)).ok()?;
        let mut pushes = 0;
        loop {
            match reader.receive().ok()? {
                Frame::List('>', _) => pushes += 1,
                Frame::Word('-', _) => return None,
                _ => return Some(pushes),
            }
        }
    };
    pushes_before_reply(&["GET", &key])?;
    writer.ask(&format!("SET {key} new")).ok()?;
    if pushes_before_reply(&["PING"])? == 0 {
        writer.soak.record.broken("a tracked key is invalidated before its write returns", key);
    }
    writer.soak.record.calls.add("tracking", 1);
    Some(())
}

/// A subscriber gets each message in order, or is disconnected by a fault that may have lost one.
fn subscribe(publisher: &mut Session) -> Option<()> {
    let (record, channel) = (&publisher.soak.record, unused_value());
    let gaps = publisher.soak.gaps.load(SeqCst);
    let mut subscriber = listener(publisher.soak, &format!("SUBSCRIBE {channel}"))?;
    for burst in [0..1, 1..5, 5..6, 6..10, 10..11] {
        let commands = Vec::from_iter(burst.clone().map(|nth| format!("PUBLISH {channel} {nth}")));
        publisher.ask(&commands.join("\n")).ok()?;
        for nth in burst {
            let (rule, evidence) = match subscriber.receive() {
                Ok(frame) if frame.to_string() == format!("[message, {channel}, {nth}]") => {
                    record.calls.add("messages", 1);
                    continue;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    if !gaps.is_multiple_of(2) || gaps != publisher.soak.gaps.load(SeqCst) {
                        return None;
                    }
                    ("only a gap disconnects a subscriber", error.to_string())
                }
                other => ("no message is missed in silence", format!("{other:?}")),
            };
            record.broken(rule, evidence);
            return None;
        }
    }
    Some(())
}
