//! Remote clients of real servers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use covey::{Blocking, Cache, Client, Config};
use covey_tests::processes::{Processes, until};

/// A cache of a new client that is told of the first server only.
fn client_of(servers: &Processes) -> Cache<u32, i64> {
    let mut config = Config::default();
    config.cluster.seeds = vec![servers.site(0).cluster.to_string()];
    Client::connect(config).wait().unwrap().cache("c").open().wait().unwrap()
}

#[test]
fn two_clients_see_each_other_s_changes_on_the_very_next_read() {
    let servers = Processes::start(crate::COVEY, 3);
    let pair = [client_of(&servers), client_of(&servers)];
    for key in 0..20 {
        let (writer, reader) = (&pair[key as usize % 2], &pair[1 - key as usize % 2]);
        for value in [Some(1), None] {
            let before = reader.stats().near_hits;
            until("a near copy answers", || {
                reader.get(&key).wait().unwrap();
                (reader.stats().near_hits > before).then_some(())
            });
            writer.update(&key, |_| value).wait().unwrap();
            assert_eq!(reader.get(&key).wait(), Ok(value));
        }
    }
}

#[test]
fn no_call_fails_when_the_first_server_is_killed_under_load_and_comes_back() {
    let mut servers = Processes::start(crate::COVEY, 3);
    let counters = client_of(&servers);
    let done = AtomicBool::new(false);
    let count_up = |key| {
        for count in (1..).take_while(|_| !done.load(SeqCst)) {
            assert_eq!(counters.incr(&key, 1).wait(), Ok(count));
            assert_eq!(counters.get(&key).wait(), Ok(Some(count)));
        }
    };
    let crash_and_return = || {
        until("calls flow", || (counters.get(&0).wait().unwrap() > Some(20)).then_some(()));
        servers.kill(0);
        servers.settle();
        servers.restart(0);
    };

    thread::scope(|scope| {
        for key in 0..16 {
            scope.spawn(move || count_up(key));
        }
        let faults = scope.spawn(crash_and_return).join();
        done.store(true, SeqCst);
        faults.unwrap();
    });
}
