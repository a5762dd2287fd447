//! One message of each kind, whose frames must not change while [`PROTOCOL`] stays the same.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::smallvec;

use super::frame::{Inbound, Outbound};
use super::*;
use crate::protocol::call::elements::{FieldAction, ListAction, Pick, Scoring, Selection, Tell};
use crate::protocol::call::lock::{Claimant, LockAction};
use crate::protocol::call::op::Detail;
use crate::protocol::call::reply::{
    Content, Details, Effect, Elements, EventKind, Found, Listed, Lookup, Skip,
};
use crate::protocol::call::step::{Action, Condition, Life, Limit, Query, Step, Ticket};
use crate::protocol::call::transaction::{Decider, Grant, Mode, Part, Then, TxnId, Verdict};
use crate::protocol::change::{Change, Intent, Remaining};
use crate::protocol::class::{Class, Headroom, Retention};
use crate::protocol::collection::{Kind, Packed, Score};
use crate::protocol::id::{Ballot, NodeId, Version};
use crate::protocol::settings::{
    Ask, AskSet, Asks, CacheSettings, ClusterSettings, Declarations, Override, Source, WhenFull,
    WhenSplit,
};
use crate::protocol::view::history::{ClusterEvent, Departure, Happening};
use crate::protocol::view::loss::{Cause, Loss};
use crate::protocol::view::{HostPort, Member, Placement, Profile, Role, View};

const CLUSTER: ClusterId = ClusterId(1);
const PARTITION: PartitionId = PartitionId(2);
const TXN: TxnId = TxnId { started: 1, nonce: 2 };
const DECIDER: Decider = Decider { partition: PARTITION, cluster: CLUSTER, incarnation: Epoch(3) };
const STREAM: StreamId = StreamId { owner_since: Epoch(3), number: 4 };
const TRY: TryId = TryId { number: 5, attempt: 6 };
const CALLER: CallerId = CallerId(*b"a caller");
const CLAIMANT: Claimant = Claimant([7; 12]);
const KEY: Bytes = Bytes::from_static(b"key");
const VALUE: Bytes = Bytes::from_static(b"value");

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn at(seconds: u64) -> Instant {
    Instant::ZERO + secs(seconds)
}

fn id(number: u64) -> NodeId {
    NodeId::member(2 * number)
}

fn settings() -> ClusterSettings {
    ClusterSettings { backups: 2, lease: secs(3), max_value: 4, when_split: WhenSplit::Serve }
}

fn profile() -> Profile {
    Profile {
        name: "name".into(),
        address: ([127, 0, 0, 1], 7700).into(),
        role: Role::Witness,
        redis: Some(HostPort { host: "::1".into(), port: 6379 }),
        zone: Some("zone".into()),
        memory: 7,
    }
}

fn asks() -> AskSet {
    let settings = CacheSettings {
        ttl: Some(secs(1)),
        idle: Some(secs(2)),
        max_size: Some(3),
        when_full: Some(WhenFull::Reject),
        near: Some(false),
        refresh: Some(true),
        disk: None,
    };
    let ask = |(cache, source): (&str, _)| Ask { cache: cache.into(), source, settings };
    Arc::new(BTreeSet::from(
        [("", Source::File), ("a", Source::Code), ("b", Source::Client)].map(ask),
    ))
}

fn view() -> Arc<View> {
    let (mut declarations, mut recorded) = (Declarations::default(), Asks::default());
    for ask in asks().iter() {
        declarations.declare(&ask.cache);
        recorded.add(id(1), ask, &declarations);
    }
    declarations.settle(&recorded);
    let (replicas, targets) = (smallvec![id(1)], smallvec![id(2), id(3)]);
    let gone = Cause::MembersGone(vec!["name".into()]);
    let loss = |cause| Loss { epoch: Epoch(1), at: secs(2), partitions: 3, cause };
    let departures = [Departure::Left, Departure::Crashed, Departure::Dropped];
    let changed = Happening::Changed { setting: "a".into(), was: None, value: Some("b".into()) };
    let happenings = [Happening::Joined("name".into()), Happening::Repaired, changed].into_iter();
    let happenings = happenings.chain(departures.map(|how| Happening::Gone("name".into(), how)));
    Arc::new(View {
        protocol: PROTOCOL,
        cluster: CLUSTER,
        founded: secs(2),
        parent: Some(ClusterId(3)),
        epoch: Epoch(4),
        settings: settings(),
        largest_value: 5,
        members: vec![Member {
            id: id(1),
            profile: profile(),
            settings: settings(),
            leaving: true,
        }],
        declarations: declarations.into(),
        asks: recorded.into(),
        placements: vec![
            Placement {
                replicas,
                targets,
                owner_since: Epoch(6),
                incarnation: Epoch(7)
            };
            2
        ],
        lost: 8,
        losses: [gone, Cause::Merge, Cause::StartOver, Cause::Refounded].map(loss).into(),
        events: happenings
            .map(|what| ClusterEvent { epoch: Epoch(1), at: secs(2), what })
            .collect(),
    })
}

fn controls() -> Vec<Control> {
    let (knows, ballot) = (Some((CLUSTER, Epoch(2))), Ballot { round: 3, proposer: id(4) });
    let member = |flags: u8| {
        let [holds_data, able, lacks_quorum, leaving, expects_newcomer, wants_change, protected] =
            std::array::from_fn(|index| (index as u8 + 1) & flags != 0);
        let (members, founded) = (1, secs(2));
        let member = MemberHealth {
            members,
            holds_data,
            founded,
            able,
            lacks_quorum,
            leaving,
            expects_newcomer,
            wants_change,
            headroom: Headroom { protected, cached: 3 },
        };
        JoinState::Member(member)
    };
    let join_states = [
        JoinState::Fresh {
            profile: profile(),
            settings: settings(),
            backing: id(1),
            ordered: true,
        },
        JoinState::Joining {
            profile: profile(),
            settings: settings(),
            reached: vec![id(1)],
            written: vec![PARTITION],
            discarded: vec![PartitionId(3)],
        },
        member(1),
        member(2),
        member(4),
        JoinState::Aside,
    ];
    let report = Report {
        leaving: true,
        woke: false,
        overrides: vec![Override {
            cache: "a".into(),
            set: CacheSettings::USUAL,
            unset: vec!["ttl".into()],
        }],
        caught_up: vec![(PARTITION, id(1))],
        unreachable: vec![id(2)],
        asks: Some(asks()),
    };
    let votes = [
        Vote::Prepare,
        Vote::Promise { accepted: Some((ballot, view())), report },
        Vote::Accept(view()),
        Vote::Accepted,
        Vote::Outbid(ballot),
    ];
    let mut all = vec![
        Control::Pong { echo: at(1), knows, lease: true },
        Control::WantView,
        Control::View(view(), secs(1)),
        Control::Declare(asks()),
        Control::SharedAddress,
        Control::Goodbye,
    ];
    all.extend(
        join_states.map(|join_state| Control::Ping(Heartbeat { sent: at(1), knows, join_state })),
    );
    all.extend(votes.map(|vote| Control::Vote(CLUSTER, Epoch(2), ballot, vote)));
    all
}

fn ops() -> Vec<Op> {
    let life = |ttl, idle| Life { ttl, idle };
    let steps = [
        (Condition::Always, Action::Check),
        (Condition::Missing, Action::Put { value: VALUE, life: Life::ttl(secs(1)), pinned: true }),
        (Condition::Unseen(secs(1)), Action::Remove),
        (
            Condition::Present,
            Action::Incr { by: -2, life: life(Limit::Due { millis: 1, left: 2 }, Limit::Never) },
        ),
        (
            Condition::Version(Version(1)),
            Action::SetLife(life(Limit::Preferred(secs(1)), Limit::Keep)),
        ),
        (Condition::Equals(VALUE), Action::Check),
        (
            Condition::Loading(Ticket(1)),
            Action::Edit {
                kind: Kind::Set,
                edits: Packed::from_iter([(KEY, VALUE)]),
                replace: true,
                life: Life::KEEP,
            },
        ),
        (
            Condition::Ttl(Box::new(secs(1)..=secs(2))),
            Action::Move { from: VALUE, life: Life::KEEP },
        ),
    ];
    let select = |pick, tell| Box::new(Selection { tell, ..Selection::new(Kind::List, pick) });
    let field = |action| Action::Field { name: KEY, action };
    let actions = [
        Action::Get,
        Action::Read(Query::Head),
        Action::AddFloat(VALUE),
        Action::Splice { offset: Some(1), part: VALUE },
        field(FieldAction::SetNew(VALUE)),
        field(FieldAction::Incr(1)),
        field(FieldAction::AddFloat(VALUE)),
        Action::Score {
            members: Packed::from_iter([(KEY, Score(1).to_bytes())]),
            scoring: Scoring::default(),
        },
        Action::List(ListAction::Push { items: Packed::items([VALUE]), at_front: true }.into()),
        Action::List(ListAction::Insert { pivot: KEY, item: VALUE, before: true }.into()),
        Action::List(ListAction::Set { rank: -1, item: VALUE }.into()),
        Action::List(ListAction::Trim(1, -1).into()),
        Action::Take(select(Pick::ALL, Tell::Count)),
        Action::Throttle { cost: secs(1), capacity: secs(2) },
        Action::Lock { by: CLAIMANT, action: LockAction::Renew },
    ];
    let sequels = [
        Then::Hold,
        Then::Prepare(DECIDER),
        Then::Commit { participants: vec![PARTITION], reply: Some(VALUE) },
        Then::Release { reply: None },
        Then::Forward(VALUE),
    ];
    let part = |then| {
        let (steps, mode) = (smallvec![Step::new(KEY, Action::Check)], Mode::Exclusive);
        Part {
            txn: TXN,
            partition: PARTITION,
            is_first: true,
            holds_others: false,
            mode,
            steps,
            then,
        }
    };
    let queries = [
        Query::Head,
        Query::Watch,
        Query::Value,
        Query::Named(vec![VALUE]),
        Query::Scan { cursor: 1, count: 2 },
        Query::Select(select(Pick::Scores(Score(1), Score(2)), Tell::Ranks)),
        Query::Select(select(Pick::Lexical(Some(KEY), None), Tell::Elements)),
        Query::Select(select(Pick::Member(KEY), Tell::Page)),
        Query::Select(select(Pick::Equal { value: VALUE, within: 1 }, Tell::Page)),
        Query::Select(select(Pick::Random { count: 1, repeats: true, seed: 2 }, Tell::Page)),
    ];
    let mut all = vec![
        Op::Get { key: KEY },
        Op::Write(
            steps
                .map(|(when, action)| Step::new(KEY, action).when(when).fetch())
                .into_iter()
                .collect(),
        ),
        Op::Clear { partition: PARTITION, prefix: KEY },
        Op::Count { partition: PARTITION, prefix: KEY },
        Op::Scan { partition: PARTITION, prefix: KEY, cursor: 3, limit: 4, detail: Detail::Values },
        Op::Load { key: KEY, unusable: Some(Version(1)), waited: secs(1) },
        Op::HoldLoad { key: KEY, ticket: Ticket(2), keep: true },
        Op::Await { key: KEY, version: Version(1) },
        Op::Track { key: KEY },
        Op::FailLoad { key: KEY, ticket: Ticket(2), cause: "cause".into() },
        Op::Refresh { key: KEY, ahead: secs(1) },
        Op::Revoke { partition: PARTITION, tag: KEY },
        Op::AwaitTurn { key: KEY, by: CLAIMANT },
        Step { tags: Some(vec![KEY].into()), ..Step::new(KEY, Action::Check) }.into(),
        Op::Ping { partition: PARTITION },
        Op::Read(actions.into_iter().map(|action| Step::new(KEY, action)).collect()),
        Op::Inquire { decider: DECIDER, txn: TXN, participant: PARTITION, abort: true },
    ];
    all.extend(sequels.map(|then| Op::Part(Box::new(part(then)))));
    all.extend([Verdict::Committed, Verdict::Aborted, Verdict::Lost].map(|verdict| Op::Resolve {
        partition: PARTITION,
        txn: TXN,
        verdict,
        decider: Some(PARTITION),
    }));
    all.extend(queries.map(|query| Op::Inspect { key: KEY, query }));
    all
}

fn answers() -> Vec<Answer> {
    use Skip::*;
    let effect =
        |skipped| Effect { existed: true, previous: Some(VALUE), number: -1, found: None, skipped };
    let effects = || smallvec![effect(None)];
    let skips = [Unmet, WrongKind, NotAnInteger, Overflow, NotAFloat, NotFinite];
    let entry = |content| {
        let found = Some(Found { content, ttl: Some(secs(2)), idle: Some(secs(3)), weight: 4 });
        Reply::Entry(Box::new(Lookup { version: Version(1), found }))
    };
    let replies = [
        Reply::Value(Some(VALUE)),
        entry(Content::Plain { len: 1, value: Some(VALUE) }),
        entry(Content::Collection(Elements {
            elements: Packed::from_iter([(KEY, VALUE)]),
            ranks: vec![2],
            ..Elements::new(Kind::SortedSet, 1)
        })),
        Reply::Written(effects()),
        Reply::Unmet(skips.into_iter().map(Some).map(effect).collect()),
        Reply::Read(effects(), secs(1)),
        Reply::Held(effects(), Box::new(Grant { decider: DECIDER, wall_clock: secs(1) })),
        Reply::Ran(VALUE),
        Reply::Verdict(Some(Verdict::Aborted)),
        Reply::Count(1),
        Reply::Page {
            entries: vec![Listed {
                key: KEY,
                kind: Some(Kind::Hash),
                value: None,
                details: Some(Box::new(Details {
                    elements: Some(Packed::items([VALUE])),
                    ttl: Some(secs(1)),
                    idle: Some((secs(2), secs(3))),
                    is_state: true,
                    is_protected: false,
                    tags: vec![KEY],
                })),
            }],
            cursor: 1,
        },
        Reply::Load(Ticket(1)),
        Reply::Again,
        Reply::Oversized(1),
    ];
    // Those that an owner can answer with.
    let errors = [
        Error::Timeout,
        Error::Conflict,
        Error::LoadFailed("cause".into()),
        Error::Full,
        Error::OutOfMemory { cache: "cache".into() },
        Error::KeyTooLarge { size: 1, limit: 2 },
        Error::ValueTooLarge { size: 1, limit: 2, setting: "setting".into() },
        Error::WrongKind,
        Error::NotAnInteger,
        Error::Overflow,
        Error::Denied("why".into()),
        Error::Invalid("why".into()),
    ];
    let keep = Answer::Keep(Reply::Value(Some(VALUE)), Some(secs(1)));
    let done = replies.map(Ok).into_iter().chain(errors.map(Err)).map(Answer::Done);
    done.chain([keep, Answer::NotApplied, Answer::Busy, Answer::Abandoned]).collect()
}

fn nears() -> Vec<Near> {
    use EventKind::*;
    let mut all = vec![
        Near::Invalidate { partition: PARTITION, key: Some(KEY), written: true, number: 3 },
        Near::Invalidated { partition: PARTITION, number: 3 },
        Near::Renew { sent: at(1) },
        Near::Renewed { sent: at(1), lasts: secs(2) },
        Near::MayRead { partition: PARTITION, stream: STREAM, committed: 4 },
        Near::StopReading { partition: PARTITION, number: 3 },
        Near::Release,
        Near::Used(vec![(KEY, 2)]),
        Near::Subscribe { prefix: KEY, kinds: [Removed, Evicted].into_iter().collect() },
        Near::TrackPrefixes(vec![KEY]),
        Near::Post(VALUE),
        Near::CatchUp,
        Near::Counted(vec![("a".into(), [1, 2, 3])]),
        Near::QuietFor(secs(1)),
    ];
    let kinds = [Written, Removed, Expired, Evicted, Cleared, Skipped];
    all.extend(
        kinds.map(|kind| Near::Event(Event { kind, key: KEY, edit: Some((Kind::Set, true)) })),
    );
    all
}

fn prepare(changes: Vec<Change>) -> Change {
    let locks = vec![(KEY, Mode::Shared)];
    Change::Prepare(Arc::new(Intent { txn: TXN, decider: DECIDER, locks, changes }), secs(1))
}

fn replications() -> Vec<Replication> {
    let life = Remaining { ttl: Some(secs(1)), idle: Some(secs(2)), is_new: true };
    let touch = Change::Touch { key: KEY, left: secs(1), rounded: true };
    let retention = Retention { class: Class::State, heat: 2, age: 3 };
    let touches = vec![touch, Change::Used { key: KEY, retention }];
    let changes = vec![
        Change::Put { key: KEY, value: VALUE, life, retention },
        Change::Edit {
            key: KEY,
            kind: Kind::Hash,
            edits: Packed::removing([VALUE]),
            replace: true,
            life,
            retention,
        },
        Change::Move(vec![(KEY, VALUE)]),
        Change::Life { key: KEY, life },
        Change::Remove { key: KEY, cause: EventKind::Evicted },
        Change::Clear { prefix: KEY },
        Change::Void { prefix: KEY },
        Change::Watermark { cache: Some(KEY), age: secs(1) },
        Change::Dedup {
            caller: CALLER,
            number: 1,
            low_water: 2,
            keep: secs(3),
            reply: Reply::Again,
        },
        prepare(vec![Change::Life { key: KEY, life }]),
        Change::Resolved(TXN),
        Change::Decide(TXN, vec![PARTITION]),
        Change::Forget(TXN),
        Change::Tag { key: KEY, tags: vec![VALUE].into() },
        Change::Applied(TXN, crate::protocol::change::Progress { change: 1, edits: 2, offset: 3 }),
    ];
    let base = Some(Position { owner_since: Epoch(6), seq: 7 });
    vec![
        Replication::Follow { stream: STREAM, cluster: CLUSTER, epoch: Epoch(5), base },
        Replication::NeedSnapshot { stream: STREAM },
        Replication::Write {
            stream: STREAM,
            seq: 5,
            changes: Arc::new(changes[..1].into()),
            commits: Commits::OnArrival(Some(NodeId::member(2))),
        },
        Replication::Chunk { stream: STREAM, changes, complete_at: Some(5) },
        Replication::ChunkTaken { bytes: 1 },
        Replication::Touch { stream: STREAM, touches },
        Replication::Ack { stream: STREAM, seq: 5 },
        Replication::Shed(Class::ALL.map(|class| (KEY, class)).into()),
        Replication::ShedDone,
        Replication::DiskBehind,
        Replication::SentBy(at(1)),
        Replication::LastWrite(secs(1)),
        Replication::Handover {
            cluster: CLUSTER,
            owner_since: Epoch(2),
            loads: vec![(KEY, Ticket(3))],
        },
    ]
}

fn messages() -> impl Iterator<Item = Message> {
    let header = Header {
        id: TRY,
        cluster: CLUSTER,
        owner_since: Epoch(2),
        settings_epoch: Epoch(3),
        timeout_ms: 4,
        room: Some(5),
        near: true,
        write: Some(WriteId {
            caller: CALLER,
            low_water: 7,
            resend_by: Some(at(8)),
            began: Some(at(9)),
            after: Some(6),
        }),
    };
    let request = move |op: Op| Message::Request(Request { header, op: op.into() });
    let response = |answer| Message::Response(Response { partition: PARTITION, id: TRY, answer });
    let attachment = Answer::Done(Ok(Reply::Value(Some(vec![0xab; 16 * 1024].into()))));
    [Message::Gossip(VALUE), response(attachment)]
        .into_iter()
        .chain(controls().into_iter().map(Message::from))
        .chain(ops().into_iter().map(request))
        .chain(answers().into_iter().map(response))
        .chain(nears().into_iter().map(Message::from))
        .chain(
            replications()
                .into_iter()
                .map(|replication| Message::Replication(PARTITION, replication)),
        )
}

#[test]
fn every_kind_of_message_is_encoded_as_its_sample_and_decodes_from_it() {
    let mut lines = String::new();
    for message in messages() {
        let (mut outbound, mut chunks) = (Outbound::default(), Vec::new());
        outbound.push(&message);
        outbound.take(&mut chunks);
        let frame = chunks.concat();
        let decoded = Inbound::new(1 << 20).next(&mut &frame[..]).unwrap().unwrap();
        assert_eq!(format!("{decoded:?}"), format!("{message:?}"));
        lines += &(hex::encode(frame).replace(&"ab".repeat(16 * 1024), " 16384*ab ") + "\n");
    }
    let samples = BTreeMap::from([(3, include_str!("protocol-3.sample"))]);
    assert!(
        samples.get(&PROTOCOL) == Some(&&*lines),
        "a new protocol's samples would be:\n{lines}"
    );
}

#[test]
fn an_intent_within_an_intent_is_refused() {
    let decodes = |change: &Change| {
        postcard::from_bytes::<Change>(&postcard::to_stdvec(change).unwrap()).is_ok()
    };
    assert!(!decodes(&prepare(vec![prepare(Vec::new())])));
    assert!(decodes(&prepare(Vec::new())));
}
