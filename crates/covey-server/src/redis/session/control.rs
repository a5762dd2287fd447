//! What a connection makes of each command, in the state that the earlier ones have left it in.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use covey::raw::Database;
use tokio::io::{AsyncRead, AsyncWrite};

use super::connection::Connection;
use super::multi::{Multi, Queued};
use super::pipeline::Task;
use crate::redis::commands::command::{Command, Control, Run};
use crate::redis::commands::server::config::config;
use crate::redis::commands::server::connection::database;
use crate::redis::commands::server::describe::describe;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::batch::{Batch, Item};
use crate::redis::execute::survey::FLUSH_IN_TRANSACTION;
use crate::redis::execute::work::{Caches, Work};
use crate::redis::resp::request::{Args, Request};
use crate::redis::resp::value::{Protocol, Value};
use crate::redis::script::Eval;

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Connection<R, W> {
    /// Each command makes one such future, so what it seldom waits for is boxed to keep that small.
    pub(super) async fn take(
        &mut self,
        request: Request,
        command: Outcome<&'static Command>,
    ) -> io::Result<()> {
        self.fresh = request.size();
        let is_client = command.as_ref().is_ok_and(|command| command.name == "client");
        let admitted = command.and_then(|command| self.admit(command, &request.args));
        if let Ok(command) = admitted
            && !self.multi.is_doomed()
        {
            self.track(command, &request.args, self.database());
        }
        let mut next = match admitted {
            _ if self.quitting => return Ok(()),
            Ok(command) if self.multi.is_open() => {
                self.multi.may_change_tracking |= is_client;
                Some(Box::pin(self.in_multi(command, request.args)).await?)
            }
            Ok(command @ &Command { run: Run::Keyed(_), .. })
                if let (raw, database) = (&self.session.server.raw, self.session.database)
                    && Caches::concern(raw, database, command, &request.args).is_none()
                    && !self.is_only_listening() =>
            {
                Some(Work::new(raw, database, command, request.args).into())
            }
            Ok(command) => Box::pin(self.outside_multi(command, request.args)).await?,
            Err(error) if request.name.eq_ignore_ascii_case(b"exec") => {
                self.multi = Multi::default();
                let text = error.into_text();
                let cause = text.strip_prefix("ERR ").unwrap_or(&text);
                let text = format!("EXECABORT Transaction discarded because of: {cause}");
                Some(Ok(Value::Error(text.into())).into())
            }
            Err(error) => {
                self.multi.spoil();
                Some(Task::Settled(Err(error)))
            }
        };
        if self.follow_session(is_client)
            && let Err(error) = Box::pin(self.settle_tracking()).await?
        {
            next = next.map(|_| Task::Settled(Err(error)));
        }
        if let Some((task, sequel)) = next.and_then(|task| self.pass_gate(task)) {
            self.submit(task, sequel).await?;
        } else if self.gate.is_crowded() {
            Box::pin(self.open_gate()).await?;
        }
        if let Some((batch, database)) = self.awaited.take() {
            Box::pin(self.finish_all()).await?;
            if batch.has_run.load(Relaxed) {
                self.session.database = database;
            }
        }
        Ok(())
    }

    /// Has pushes encoded as the last command left the session. Tells whether that command turned
    /// tracking on.
    fn follow_session(&mut self, is_client: bool) -> bool {
        let (session, mail) = (&mut self.session, &mut self.socket.mail);
        (mail.protocol, mail.is_subscribed) = (session.protocol, session.is_subscribed());
        let Some(tracking) = &mut session.tracking else { return false };
        tracking.is_exception &= is_client || self.multi.is_open();
        !std::mem::replace(&mut tracking.is_settled, true)
    }

    async fn settle_tracking(&mut self) -> io::Result<Outcome<()>> {
        let session = &mut self.session;
        let has_prefixes =
            session.tracking.as_ref().is_some_and(|it| it.tracker.prefixes.is_some());
        let settling = session.server.hub.tracking.settle(has_prefixes);
        let settled = self.socket.during(settling).await?;
        Ok(settled.inspect_err(|_| session.stop_tracking()).map_err(CommandError::from))
    }

    fn admit(&mut self, command: &'static Command, args: &[Bytes]) -> Outcome<&'static Command> {
        if !self.session.authenticated
            && !matches!(command.name, "auth" | "hello" | "quit" | "reset")
        {
            return Err(CommandError::refused("NOAUTH Authentication required."));
        }
        let subscribes =
            matches!(command.run, Run::Control(Control::Subscribe(_) | Control::Unsubscribe(_)));
        if self.is_only_listening()
            && !subscribes
            && !matches!(command.name, "ping" | "quit" | "reset")
        {
            return Err(CommandError::err(format_args!(
                "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are \
                 allowed in this context",
                command.name
            )));
        }
        if let Some(key) = command.keys.among(args).next() {
            self.routing.redirection(&self.session.server, key).map_or(Ok(()), Err)?;
            // Any other client does better to connect to another node.
            self.quitting |= self.serving.is_none();
        }
        Ok(command)
    }

    fn is_only_listening(&self) -> bool {
        self.session.protocol == Protocol::Resp2 && self.session.is_subscribed()
    }

    /// Gives no task for a command that has written its own replies.
    async fn outside_multi(&mut self, command: &Command, args: Args) -> io::Result<Option<Task>> {
        Ok(Some(match command.run {
            Run::Control(control @ (Control::Subscribe(scheme) | Control::Unsubscribe(scheme))) => {
                self.finish_all().await?;
                let replies = if control == Control::Subscribe(scheme) {
                    Box::pin(self.subscribe(scheme, &args)).await?
                } else {
                    let replies = self.unsubscribe(scheme, &args);
                    // No message may follow the end of its subscription.
                    self.socket.deliver(usize::MAX).await?;
                    replies
                };
                replies
                    .iter()
                    .for_each(|it| it.encode(self.session.protocol, &mut self.socket.output));
                return self.drain().await.map(|()| None);
            }
            Run::Control(control) => self.control(control, command, args).await?,
            Run::Local(handler) => {
                // It may change the protocol, or tell of what earlier commands did. `CLIENT CACHING`
                // does neither, and some clients send it before every read.
                if !(command.name == "client" && args[0].eq_ignore_ascii_case(b"caching")) {
                    self.finish_all().await?;
                }
                handler(&mut self.session, &args).into()
            }
            _ if self.is_only_listening() && args.len() <= 1 => {
                Ok(Value::array(["pong".into(), args.first().cloned().unwrap_or_default()])).into()
            }
            _ => match self.bind(command, args).await? {
                Ok(Work::Publish(message)) => self.publish(message).await?,
                bound => bound.into(),
            },
        }))
    }

    async fn in_multi(&mut self, command: &Command, mut args: Args) -> io::Result<Task> {
        use Control::{Describe, Discard, EvalSha, Exec, Quit, Reset, Select, Unwatch};
        let room = self.multi.make_room(&mut args);
        let settled = |outcome| Ok(Queued::Item(Item::Settled(outcome)));
        let queued = match command.run {
            Run::Control(control @ (Exec | Discard | Quit | Reset)) => {
                return self.control(control, command, args).await;
            }
            Run::Control(Control::Eval | EvalSha) => Ok(Queued::Item(self.script(command, args))),
            Run::Control(Unwatch) => settled(Ok(Value::OK)),
            Run::Control(Select) => settled(database(&args[0]).map(|database| {
                self.multi.selected = Some(database);
                Value::OK
            })),
            Run::Control(Describe) => {
                let description = describe(&args);
                let size = description.as_ref().map_or(0, Value::size);
                self.multi.grow(size).and(settled(description))
            }
            Run::Local(handler) if command.name != "hello" => Ok(Queued::Local(handler, args)),
            Run::Control(_) | Run::Local(_) => Err(CommandError::err(format_args!(
                "Command '{}' not allowed inside a transaction",
                command.name
            ))),
            _ => match self.bind(command, args).await? {
                Ok(Work::Wide(..)) if command.writes => Err(FLUSH_IN_TRANSACTION),
                Ok(work) => Ok(Queued::Item(Item::Work(work))),
                Err(error) => settled(Err(error)),
            },
        };
        let reply = room.and(queued).and_then(|queued| self.multi.queue(queued));
        Ok(reply.inspect_err(|_| self.multi.spoil()).into())
    }

    async fn control(
        &mut self,
        control: Control,
        command: &Command,
        args: Args,
    ) -> io::Result<Task> {
        if matches!(control, Control::Watch | Control::Reset | Control::Script | Control::Config) {
            self.finish_all().await?;
        }
        let outcome = match control {
            Control::Exec => return Ok(self.exec()),
            Control::Eval | Control::EvalSha => {
                return Ok(Task::Batch(Batch::one(self.script(command, args))));
            }
            Control::Multi => self.multi.open(),
            Control::Discard => self.multi.discard(),
            Control::Watch => {
                let watching =
                    self.multi.watch(&self.session.server.raw, self.session.database, args);
                self.socket.during(watching).await?
            }
            Control::Select => database(&args[0]).map(|database| {
                self.session.database = database;
                Value::OK
            }),
            Control::Unwatch => {
                self.multi = Multi::default();
                Ok(Value::OK)
            }
            Control::Reset => {
                self.multi = Multi::default();
                self.session.reset();
                self.socket.deliver(usize::MAX).await?;
                Ok(Value::status("RESET"))
            }
            Control::Quit => {
                self.quitting = true;
                Ok(Value::OK)
            }
            Control::Script => {
                let server = &self.session.server;
                Box::pin(self.socket.during(server.scripts.manage(&server.raw, &args))).await?
            }
            Control::Describe => describe(&args),
            Control::Config => {
                Box::pin(self.socket.during(config(&self.session.server, &args))).await?
            }
            Control::Subscribe(_) | Control::Unsubscribe(_) => Err(CommandError::UNEXPECTED),
        };
        Ok(outcome.into())
    }

    fn exec(&mut self) -> Task {
        (self.taken, self.fresh) = (self.taken + self.multi.size, self.multi.size);
        let selected = self.multi.selected;
        let batch = match self.multi.exec(&mut self.session) {
            Ok(batch) => batch,
            Err(error) => return Task::Settled(Err(error)),
        };
        // The next command's database depends on whether this runs.
        self.awaited = selected.map(|database| (batch.clone(), database));
        Task::Batch(batch)
    }

    fn database(&self) -> Database {
        self.multi.selected.unwrap_or(self.session.database)
    }

    async fn bind(&mut self, command: &Command, args: Args) -> io::Result<Outcome<Work>> {
        let database = self.database();
        let may_be_hidden =
            Caches::concern(&self.session.server.raw, database, command, &args).is_some();
        if may_be_hidden && !self.caches.is_vetted(&args[0]) {
            // An earlier command may be removing the hash that would be in the way.
            self.finish_all().await?;
        }
        self.socket
            .during(self.caches.bind(&self.session.server.raw, database, command, args))
            .await
    }

    fn script(&self, command: &Command, args: Args) -> Item {
        let by_sha = matches!(command.run, Run::Control(Control::EvalSha));
        let call = Eval {
            database: self.database().number(),
            by_sha,
            writes: command.writes,
            args: args.into_vec(),
        };
        match self.session.server.scripts.prepare(call) {
            Ok(script) => Item::Script(Arc::new(script)),
            Err(error) => Item::Settled(Err(error)),
        }
    }
}
