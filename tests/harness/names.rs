//! A name server for tests that have mounts and a network of their own.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};

use tempfile::NamedTempFile;

/// Answers with the addresses that it has been given, until the process ends.
#[derive(Clone, Debug, Default)]
pub struct NameServer(Arc<Mutex<BTreeMap<String, Vec<Ipv4Addr>>>>);

impl NameServer {
    /// Listens at `address`, and makes this mount namespace's resolver ask only there.
    pub fn start(address: Ipv4Addr) -> Self {
        let resolver = format!("nameserver {address}\n");
        for (file, text) in [("resolv.conf", &*resolver), ("nsswitch.conf", "hosts: dns\n")] {
            let ours = NamedTempFile::new().unwrap();
            std::fs::write(&ours, text).unwrap();
            let mut mount = Command::new("mount");
            mount.arg("--bind").arg(ours.path()).arg(format!("/etc/{file}"));
            assert!(mount.status().unwrap().success());
        }
        let (server, socket) = (Self::default(), UdpSocket::bind((address, 53)).unwrap());
        let answering = server.clone();
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((_, from)) = socket.recv_from(&mut query) {
                socket.send_to(&answering.answer(&query), from).unwrap();
            }
        });
        server
    }

    /// Gives `name` these addresses, and no others.
    pub fn set(&self, name: &str, addresses: impl IntoIterator<Item = Ipv4Addr>) {
        self.0.lock().unwrap().insert(name.into(), addresses.into_iter().collect());
    }

    fn answer(&self, query: &[u8]) -> Vec<u8> {
        let (mut labels, mut end) = (Vec::new(), 12);
        while let len @ 1.. = usize::from(query[end]) {
            labels.push(String::from_utf8_lossy(&query[end + 1..][..len]));
            end += 1 + len;
        }
        let wants_ipv4 = query[end + 2] == 1;
        let listed = self.0.lock().unwrap().get(&labels.join(".")).filter(|_| wants_ipv4).cloned();
        let listed = listed.unwrap_or_default();
        let header = [query[0], query[1], 0x85, 0x80, 0, 1, 0, listed.len() as u8, 0, 0, 0, 0];
        let mut answer = [&header, &query[12..end + 5]].concat();
        for ip in listed {
            // The question's name, type A, class IN, no lifetime, four bytes.
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].into_iter().chain(ip.octets()));
        }
        answer
    }
}
