//! A connection's part in pub/sub: the commands that subscribe and publish.

use std::io;

use ahash::AHashSet;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use super::connection::Connection;
use super::pipeline::Task;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::push::mailbox::Push;
use crate::redis::push::topics::{Message, Scheme, Topic};
use crate::redis::resp::value::Value;

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Connection<R, W> {
    /// Gives one reply for each name.
    pub(super) async fn subscribe(
        &mut self,
        scheme: Scheme,
        names: &[Bytes],
    ) -> io::Result<Vec<Value>> {
        let (hub, mut new, mut replies) = (self.session.server.hub.clone(), Vec::new(), Vec::new());
        let mailbox = self.session.client.mailbox.clone();
        let is_first = !self.session.is_subscribed();
        if is_first {
            mailbox.await_confirmation();
        }
        let added: Outcome<()> = names.iter().try_for_each(|name| {
            let topic = Topic { scheme, name: name.clone() };
            new.extend(self.session.subscribe(&topic)?.then_some(topic));
            replies.push(self.confirmation(scheme, 0, Some(name)));
            Ok(())
        });
        let settled = match added {
            Ok(()) => {
                // † No message may come before its subscription is confirmed.
                let names = AHashSet::from_iter(new.iter().map(|topic| &topic.name));
                let may_go = |push: &Push| {
                    !is_first && push.topic().is_none_or(|name| !names.contains(name))
                };
                let settling = self.socket.relay_during(hub.settle(&new, &mailbox), may_go);
                settling.await?.map_err(CommandError::from)
            }
            error => error,
        };
        if let Err(error) = settled {
            new.iter().for_each(|topic| self.session.unsubscribe(topic));
            return Ok(vec![Err(error).into()]);
        }
        Ok(replies)
    }

    pub(super) fn unsubscribe(&mut self, scheme: Scheme, names: &[Bytes]) -> Vec<Value> {
        let all = || Vec::from_iter(self.session.topics[scheme as usize].iter().cloned());
        let (names, mut replies) =
            (if names.is_empty() { all() } else { names.into() }, Vec::new());
        for name in names {
            let topic = Topic { scheme, name };
            self.session.unsubscribe(&topic);
            replies.push(self.confirmation(scheme, 1, Some(&topic.name)));
        }
        if replies.is_empty() {
            replies.push(self.confirmation(scheme, 1, None));
        }
        replies
    }

    fn confirmation(&self, scheme: Scheme, word: usize, name: Option<&Bytes>) -> Value {
        let [channels, shards, patterns] = self.session.topics.each_ref().map(|names| names.len());
        let count = if scheme == Scheme::Shard { shards } else { channels + patterns };
        Value::Push(vec![scheme.words()[word].into(), name.cloned().into(), count.into()])
    }

    /// It waits for the commands before it, so their effects are there for whoever gets it.
    pub(super) async fn publish(&mut self, message: Message) -> io::Result<Task> {
        self.finish_all().await?;
        let published = self.socket.during(self.session.server.hub.publish(&message)).await?;
        Ok(published.map(Value::from).map_err(CommandError::from).into())
    }
}
