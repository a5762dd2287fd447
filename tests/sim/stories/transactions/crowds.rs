//! Many transactions that each hold a key of their own, and then want the same one.

use super::*;

const HOT: &str = "a:hot";
const CROWD: usize = 60;

fn own(index: usize) -> String {
    format!("a:{index}")
}

/// Increments `own` and then the hot key, and tells how many attempts were aborted.
async fn count_aborts(mut txn: Txn, own: &str) -> usize {
    let mut aborts = 0;
    loop {
        let attempt = async {
            txn.run([incr(own)].into()).await?;
            txn.run([incr(HOT)].into()).await?;
            txn.commit(Default::default(), None).await
        };
        match attempt.await {
            Err(Error::Conflict) => txn.retry().unwrap(),
            outcome => return outcome.map(|_| aborts).unwrap(),
        }
        aborts += 1;
    }
}

#[test]
fn a_crowd_that_arrives_out_of_the_order_of_its_ages_commits_with_few_aborts() {
    tell_seeded(with_client(3), |world, seed| {
        let holder = world.lock(CLIENT, HOT);
        let mut crowd =
            Vec::from_iter((0..CROWD).map(own).map(|own| (world.lock(CLIENT, &own), own)));
        match seed {
            0 => crowd.reverse(),
            _ => fastrand::Rng::with_seed(seed).shuffle(&mut crowd),
        }
        let (mut tasks, mut write) = (Vec::new(), None);
        for (txn, own) in crowd {
            tasks.push(world.spawn(CLIENT, async move |_| count_aborts(txn, &own).await));
            world.run(ms(3));
            if tasks.len() == CROWD / 2 {
                write = Some(world.begin(CLIENT, incr(HOT)));
            }
        }
        world.commit(CLIENT, holder, []);
        let aborts: usize = tasks.into_iter().map(|task| world.join(task)).sum();
        assert!(aborts <= CROWD / 10, "{aborts} attempts were aborted");
        world.result(write.unwrap()).unwrap();
        assert_eq!(world.read(CLIENT, HOT), Some((CROWD + 1).to_string()));
    });
}

#[test]
fn a_plain_write_is_not_starved_by_a_crowd_that_keeps_coming() {
    tell(with_client(3), |world| {
        // The hosts' wall clocks differ, so ages and arrivals do too.
        let tasks = Vec::from_iter((0..CROWD).map(|index| {
            world.spawn(index % 4, async move |caller| {
                for _ in 0..20 {
                    count_aborts(Transaction::new(caller.clone(), Mode::Exclusive), &own(index))
                        .await;
                }
            })
        }));
        let mut before = None;
        for _ in 0..5 {
            let Ok(Reply::Written(effects)) = world.call(CLIENT, incr(HOT)) else { panic!() };
            let passed = effects[0].number - before.replace(effects[0].number).unwrap_or(0);
            assert!(passed <= 2 * CROWD as i64, "{passed} transactions went first");
        }
        assert!(!tasks.iter().all(|task| world.is_done(task)));
        tasks.into_iter().for_each(|task| world.join(task));
        assert_eq!(world.read(CLIENT, HOT), Some((20 * CROWD + 5).to_string()));
    });
}
