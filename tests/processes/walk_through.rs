//! Real files survive one crash after another, and restarted nodes take their share again.

use std::fs;
use std::path::PathBuf;

use covey_tests::processes::Processes;

use crate::{COVEY, ROOT};

#[test]
fn files_are_read_back_from_the_last_of_three_nodes_and_again_after_the_others_return() {
    let files = walkdir::WalkDir::new(format!("{ROOT}/crates")).into_iter().map(Result::unwrap);
    let files: Vec<_> =
        files.map(|entry| entry.into_path()).filter(|path| path.is_file()).collect();
    let key = |file: &PathBuf| format!("files:{}", file.display()).into_bytes();
    let read_all = |cluster: &Processes, node| {
        let mut redis = cluster.redis(node);
        for file in &files {
            let answer = redis.call(&[b"GET".into(), key(file)]).unwrap();
            assert!(answer == fs::read(file).unwrap().into(), "{file:?}: {answer:?}");
        }
    };

    let mut cluster = Processes::start(COVEY, 3);
    let mut redis = cluster.redis(0);
    for file in &files {
        let answer = redis.call(&[b"SET".into(), key(file), fs::read(file).unwrap()]);
        assert_eq!(answer.unwrap(), "OK".into());
    }
    read_all(&cluster, 1);

    cluster.kill(0);
    read_all(&cluster, 1);
    cluster.settle();
    cluster.kill(1);
    read_all(&cluster, 2);

    cluster.launch(0);
    cluster.launch(1);
    let status = cluster.settle();
    for member in status["members"].as_array().unwrap() {
        assert!((300..380).contains(&member["owned"].as_u64().unwrap()), "{member}");
    }
    assert_eq!(status["partitions"]["lost"], 0);
    read_all(&cluster, 0);
}
