//! Serves one client: reads its commands, starts each, and writes the replies in order.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use covey::raw::{Cork, Database, PREFETCH_BATCH, Upcoming};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::allowance::Allowance;
use super::caching::Gate;
use super::flow::Sequel;
use super::leaving::Routing;
use super::multi::Multi;
use super::pipeline::{Pipeline, Task};
use super::socket::Socket;
use crate::redis::commands::command::{Command, Control, Run};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::batch::Batch;
use crate::redis::execute::plan::max_value;
use crate::redis::execute::work::Caches;
use crate::redis::resp::request::{Limits, Parser, Request, Violation};
use crate::redis::state::Session;
use crate::redis::stats::Turn;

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
    pub(super) awaited: Option<(Arc<Batch>, Database)>,
    pub(super) pipeline: Pipeline,
    pub(super) multi: Multi,
    pub(super) allowance: Allowance,
    pub(super) caches: Caches,
    pub(super) gate: Gate,
    /// Each with the number of its entry in the pipeline.
    pub(super) sequels: VecDeque<(u64, Sequel)>,
    pub(super) routing: Routing,
    /// Held until the node has handed its partitions on. After that, it only redirects.
    pub(super) serving: Option<TaskTrackerToken>,
    turn: Turn,
    limits: Limits,
    last: Option<&'static Command>,
    pub(super) quitting: bool,
}

/// A request, and the command that it names.
type Parsed = (Request, Outcome<&'static Command>);

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Connection<R, W> {
    pub(crate) fn new(socket: Socket<R, W>, session: Session, serving: TaskTrackerToken) -> Self {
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
            gate: Gate::default(),
            sequels: VecDeque::new(),
            routing: Routing::default(),
            serving: Some(serving),
            turn: Turn::default(),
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
                () = &mut shutdown, if self.serving.is_some() => {
                    self.serving = None;
                    !self.routing.may_linger(&self.session)
                }
                () = &mut greeting, if !greeted => true,
                more = self.exchange() => !more?,
            };
            let (mut began, mut cork) = (Instant::now(), Cork::default());
            while !self.quitting {
                if self.turn.is_long() {
                    (began, cork) = (self.end_turn(began), Cork::default());
                }
                let parsed = self.parse(&mut requests);
                let keys =
                    requests.iter().filter_map(|(request, command)| upcoming(request, command));
                self.session.server.raw.prefetch(keys);
                for (request, command) in requests.drain(..) {
                    if !self.quitting {
                        cork.hold(pin!(self.take(request, command))).await?;
                    }
                }
                match parsed {
                    Ok(more) if !self.quitting && (more || self.read_on()) => {}
                    Err(violation) if !self.quitting => {
                        cork = Cork::default();
                        self.refuse(violation).await?
                    }
                    _ => break,
                }
            }
            // The other connections that have commands ready add theirs to the same batch.
            if !cork.is_empty() {
                yield_now().await;
            }
            drop(cork);
            self.finish_all().await?;
            self.end_turn(began);
        }
        self.session.stop_listening();
        self.serving = None;
        self.socket.close().await
    }

    /// Counts the commands since `began`, and tells the time.
    fn end_turn(&mut self, began: Instant) -> Instant {
        let Some(last) = self.turn.last() else { return began };
        let now = self.session.show(last);
        self.session.server.stats.add(&mut self.turn, now - began);
        now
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
            if let Some(command) = self.last {
                self.turn.note(command);
                self.routing.note(&self.session.server, command, &request.args);
            }
            requests.push((request, command));
            if self.last.is_some_and(|command| matches!(command.run, Run::Control(Control::Reset)))
            {
                break;
            }
        }
        Ok(true)
    }

    async fn refuse(&mut self, violation: Violation) -> io::Result<()> {
        if violation == Violation::Http {
            return Err(io::Error::other(violation));
        }
        self.quitting = true;
        self.open_gate().await?;
        let error = CommandError::err(format_args!("Protocol error: {violation}"));
        self.submit(Task::Settled(Err(error)), Sequel::default()).await
    }
}

fn upcoming<'a>(request: &'a Request, command: &Outcome<&Command>) -> Option<Upcoming<'a>> {
    let (command, key) = (command.as_ref().ok()?, request.args.first()?);
    Some(if command.writes { Upcoming::Write(key) } else { Upcoming::Read(key) })
}
