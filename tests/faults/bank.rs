//! Accounts all over the cluster, transfers between them, and audits of their sum.

use covey_tests::processes::Caller;
use fastrand::Rng;

/// Enough for every node to own some.
const ACCOUNTS: usize = 12;
/// A transfer makes a lost account anew, starting from 0. This is so much more than a trial's
/// transfers move that such an account can never pass for one that was kept.
const OPENING_BALANCE: i64 = 1_000_000_000_000;

/// It writes what it has computed from its reads, so only isolation keeps the sum.
const SCRIPT: &str = "local from, to = redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2]) \
    return redis.call('MSET', KEYS[1], (from or 0) - ARGV[1], KEYS[2], (to or 0) + ARGV[1])";

/// What one of the bank's callers does, over and over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    Multi,
    Watch,
    Script,
    Audit,
}

pub(crate) const JOBS: [Job; 4] = [Job::Multi, Job::Watch, Job::Script, Job::Audit];

/// The result of a job that met no error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Transferred,
    /// A watched account changed, so nothing was moved.
    Overtaken,
    Balanced,
    /// An account is missing or was made anew, so the sum tells nothing.
    AccountLost(Vec<i64>),
    WrongSum(Vec<i64>),
}

fn account(number: usize) -> String {
    format!("bank:{number}")
}

/// Gives every account its opening balance, at once.
pub(crate) fn open(caller: &mut Caller) {
    let entries = (0..ACCOUNTS).map(|number| format!(" {} {OPENING_BALANCE}", account(number)));
    caller.ask(&format!("MSET{}", String::from_iter(entries))).unwrap();
}

impl Job {
    pub(crate) fn run(self, caller: &mut Caller, rng: &mut Rng) -> Result<Finding, String> {
        let mut ask = |lines: String| caller.ask(&lines).map_err(|failure| failure.text);
        let first = rng.usize(..ACCOUNTS);
        let [from, to] = [first, (first + rng.usize(1..ACCOUNTS)) % ACCOUNTS].map(account);
        let amount = rng.i64(1..100);
        let (reply, expected) = match self {
            Self::Multi => {
                let lines = format!("MULTI\nDECRBY {from} {amount}\nINCRBY {to} {amount}\nEXEC");
                let reply = ask(lines)?;
                let is_done = balances(&reply)?.len() == 2 && !reply.contains("nil");
                return if is_done { Ok(Finding::Transferred) } else { Err(reply) };
            }
            Self::Watch => {
                // The last try may have failed with its keys still watched.
                let held =
                    balances(&ask(format!("UNWATCH\nWATCH {from} {to}\nMGET {from} {to}"))?)?;
                let (less, more) = (held[0] - amount, held[1] + amount);
                let reply = ask(format!("MULTI\nSET {from} {less}\nSET {to} {more}\nEXEC"))?;
                if reply == "nil" {
                    return Ok(Finding::Overtaken);
                }
                (reply, "[OK, OK]")
            }
            Self::Script => {
                // A caller splits its words at spaces.
                let script = SCRIPT.replace(' ', "\t");
                (ask(format!("EVAL {script} 2 {from} {to} {amount}"))?, "OK")
            }
            Self::Audit => {
                let accounts = Vec::from_iter((0..ACCOUNTS).map(account)).join(" ");
                return Ok(audit(balances(&ask(format!("MGET {accounts}"))?)?));
            }
        };
        if reply == expected { Ok(Finding::Transferred) } else { Err(reply) }
    }
}

/// The numbers in a list, with 0 for a missing one. Any other reply is an error.
fn balances(reply: &str) -> Result<Vec<i64>, String> {
    let items = reply.trim_matches(['[', ']']).split(", ");
    items.map(|item| item.replace("nil", "0").parse().map_err(|_| reply.into())).collect()
}

fn audit(balances: Vec<i64>) -> Finding {
    if balances.iter().any(|&balance| balance < OPENING_BALANCE / 2) {
        Finding::AccountLost(balances)
    } else if balances.iter().sum::<i64>() == ACCOUNTS as i64 * OPENING_BALANCE {
        Finding::Balanced
    } else {
        Finding::WrongSum(balances)
    }
}

#[test]
fn an_audit_tells_half_a_transfer_from_a_lost_account() {
    let with = |first: &str, second: i64| {
        let rest = format!(", {OPENING_BALANCE}").repeat(ACCOUNTS - 2);
        audit(balances(&format!("[{first}, {second}{rest}]")).unwrap())
    };
    let debited = (OPENING_BALANCE - 5).to_string();
    assert_eq!(with(&debited, OPENING_BALANCE + 5), Finding::Balanced);
    assert!(matches!(with(&debited, OPENING_BALANCE), Finding::WrongSum(_)));
    assert!(matches!(with("nil", OPENING_BALANCE), Finding::AccountLost(_)));
    assert!(matches!(with("-5", OPENING_BALANCE + 5), Finding::AccountLost(_)));
}
