//! Serves one client: reads its commands, starts each, and writes the replies in order.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use covey::raw::{Database, PREFETCH_BATCH, Upcoming};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::allowance::Allowance;
use super::flow::MAX_UNSENT;
use super::multi::{Multi, Queued};
use super::pipeline::{Pipeline, Task};
use super::socket::Socket;
use crate::redis::commands::server::client::database;
use crate::redis::commands::server::command::describe;
use crate::redis::commands::table::{Command, Control, Keys, Run};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::batch::{Batch, Item};
use crate::redis::execute::plan::max_value;
use crate::redis::execute::survey::FLUSH_IN_TRANSACTION;
use crate::redis::execute::work::{Caches, Keyed, Work};
use crate::redis::resp::request::{Args, Limits, Parser, Request, Violation};
use crate::redis::resp::value::Value;
use crate::redis::script::Eval;
use crate::redis::state::Session;

/// How large a request may be before `AUTH`.
const STRANGER: Limits = Limits { words: 10, bytes: 16 * 1024 };

/// How long a client has for `AUTH`.
const GREETING: Duration = Duration::from_secs(30);

pub(crate) struct Connection<R, W> {
    pub(super) socket: Socket<R, W>,
    pub(super) session: Session,
    pub(super) parser: Parser,
    /// The bytes of the requests that were parsed since the pipeline was last empty.
    pub(super) taken: usize,
    /// The bytes of the command that is being started.
    pub(super) fresh: usize,
    /// An `EXEC` that selects a database if it runs.
    awaited: Option<(Arc<Batch>, Database)>,
    pub(super) pipeline: Pipeline,
    pub(super) multi: Multi,
    pub(super) allowance: Allowance,
    caches: Caches,
    limits: Limits,
    last: Option<&'static Command>,
    quitting: bool,
}

/// A request, and the command that it names.
type Parsed = (Request, Outcome<&'static Command>);

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Connection<R, W> {
    pub(crate) fn new(socket: Socket<R, W>, session: Session) -> Self {
        let server = session.server.clone();
        let bytes = max_value(&server.raw).saturating_mul(4).clamp(64 << 20, u32::MAX.into());
        Self {
            socket,
            session,
            pipeline: Pipeline::new(server.raw.clone(), server.scripts.clone()),
            allowance: Allowance::new(&server.raw),
            fresh: 0,
            awaited: None,
            parser: Parser::default(),
            taken: 0,
            multi: Multi::default(),
            caches: Caches::default(),
            limits: Limits { words: 1 << 20, bytes: bytes as usize },
            last: None,
            quitting: false,
        }
    }

    pub(crate) async fn serve(mut self, shutdown: CancellationToken) -> io::Result<()> {
        let mut requests = Vec::new();
        let mut shutdown = pin!(shutdown.cancelled());
        let mut greeting = pin!(sleep(GREETING));
        let mut greeted = false;
        while !self.quitting {
            greeted |= self.session.authenticated;
            self.taken = 0;
            self.quitting = tokio::select! {
                biased;
                () = &mut shutdown => true,
                () = &mut greeting, if !greeted => true,
                more = self.exchange() => !more?,
            };
            while !self.quitting {
                let parsed = self.parse(&mut requests);
                let keys =
                    requests.iter().filter_map(|(request, command)| upcoming(request, command));
                self.session.server.raw.prefetch(keys);
                for (request, command) in requests.drain(..) {
                    let room = self.pipeline.next_room();
                    match command {
                        _ if self.quitting => {}
                        Ok(command @ &Command { run: Run::Keyed(handler), .. })
                            if self.is_usual(command, room) =>
                        {
                            let keyed =
                                Keyed::new(command, handler, self.session.database, request.args);
                            if let Some(reply) =
                                self.pipeline.push(Task::Work(Work::Keyed(keyed)), room)
                            {
                                reply.encode(self.session.protocol, &mut self.socket.output);
                            }
                        }
                        command => self.take(request, command).await?,
                    }
                }
                match parsed {
                    Ok(more) if !self.quitting && (more || self.read_on()) => {}
                    Err(violation) if !self.quitting => self.refuse(violation).await?,
                    _ => break,
                }
            }
            self.finish_all().await?;
        }
        self.socket.close().await
    }

    /// Parses the next few requests. Tells whether the input may hold more.
    fn parse(&mut self, requests: &mut Vec<Parsed>) -> Result<bool, Violation> {
        // `AUTH` and `RESET` change the limits for the requests that follow them.
        let (limits, most) =
            if self.session.authenticated { (self.limits, PREFETCH_BATCH) } else { (STRANGER, 1) };
        if self.pipeline.is_empty() {
            self.taken = 0;
        }
        while requests.len() < most {
            let Some(request) = self.parser.next(&mut self.socket.input, limits)? else {
                return Ok(false);
            };
            self.taken += request.size();
            let command = Command::of(&request, self.last);
            self.last = command.as_ref().ok().copied();
            requests.push((request, command));
            if self.last.is_some_and(|command| matches!(command.run, Run::Control(Control::Reset)))
            {
                break;
            }
        }
        Ok(true)
    }

    /// Whether a command is on one key at most, and nothing makes it wait. Most do not, and they
    /// skip [`Self::take`], whose steps would take longer than the command.
    fn is_usual(&self, command: &Command, room: usize) -> bool {
        let is_plain = matches!(command.keys, Keys::First(0 | 1))
            && command.on_cache.is_none()
            && command.on_whole_cache.is_none();
        let has_room = !self.pipeline.is_full()
            && self.socket.output.len() <= MAX_UNSENT
            && self.allowance.covers(self.held() + room);
        self.session.authenticated && !self.multi.is_open() && is_plain && has_room
    }

    async fn refuse(&mut self, violation: Violation) -> io::Result<()> {
        if violation == Violation::Http {
            return Err(io::Error::other(violation));
        }
        self.quitting = true;
        let error = CommandError::err(format_args!("Protocol error: {violation}"));
        self.submit(Task::Settled(Err(error))).await
    }

    async fn take(
        &mut self,
        request: Request,
        command: Outcome<&'static Command>,
    ) -> io::Result<()> {
        self.fresh = request.size();
        let next = match command.and_then(|command| self.admit(command)) {
            Ok(command) if self.multi.is_open() => self.in_multi(command, request.args).await?,
            Ok(command) => self.outside_multi(command, request.args).await?,
            Err(error) if request.name.eq_ignore_ascii_case(b"exec") => {
                self.multi = Multi::default();
                let text = error.into_text();
                let cause = text.strip_prefix("ERR ").unwrap_or(&text);
                let text = format!("EXECABORT Transaction discarded because of: {cause}");
                Ok(Value::Error(text.into())).into()
            }
            Err(error) => {
                self.multi.spoil();
                Err(error).into()
            }
        };
        self.submit(next).await?;
        if let Some((batch, database)) = self.awaited.take() {
            self.finish_all().await?;
            if batch.has_run.load(Relaxed) {
                self.session.database = database;
            }
        }
        Ok(())
    }

    fn admit(&self, command: &'static Command) -> Outcome<&'static Command> {
        if self.session.authenticated || matches!(command.name, "auth" | "hello" | "quit" | "reset")
        {
            Ok(command)
        } else {
            Err(CommandError::refused("NOAUTH Authentication required."))
        }
    }

    async fn outside_multi(&mut self, command: &Command, args: Args) -> io::Result<Task> {
        Ok(match command.run {
            Run::Control(control) => self.control(control, command, args).await?,
            Run::Local(handler) => {
                // It may change the protocol, in which earlier replies must not be written.
                self.finish_all().await?;
                handler(&mut self.session, &args).into()
            }
            _ => self.bind(command, args).await?.map_or_else(|error| Err(error).into(), Task::Work),
        })
    }

    async fn in_multi(&mut self, command: &Command, args: Args) -> io::Result<Task> {
        use Control::{Describe, Discard, EvalSha, Exec, Quit, Reset, Select, Unwatch};
        let room = self.multi.make_room(&args);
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
        if matches!(control, Control::Watch | Control::Reset | Control::Script) {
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
                self.multi.watch(&self.session.server.raw, self.session.database, args).await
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
                Ok(Value::status("RESET"))
            }
            Control::Quit => {
                self.quitting = true;
                Ok(Value::OK)
            }
            Control::Script => {
                self.session.server.scripts.manage(&self.session.server.raw, &args).await
            }
            Control::Describe => describe(&args),
        };
        Ok(outcome.into())
    }

    fn exec(&mut self) -> Task {
        (self.taken, self.fresh) = (self.taken + self.multi.size, self.multi.size);
        let selected = self.multi.selected;
        let batch = match self.multi.exec(&mut self.session) {
            Ok(batch) => batch,
            Err(error) => return Err(error).into(),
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
        Ok(self.caches.bind(&self.session.server.raw, database, command, args).await)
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

fn upcoming<'a>(request: &'a Request, command: &Outcome<&Command>) -> Option<Upcoming<'a>> {
    let (command, key) = (command.as_ref().ok()?, request.args.first()?);
    Some(if command.writes { Upcoming::Write(key) } else { Upcoming::Read(key) })
}
