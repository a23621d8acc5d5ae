//! A client of a node's metrics listener.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::broker::{Broker, PATIENCE, eventually, wait_until};

pub const ON: &str = "metrics.listener=127.0.0.1:0";

pub struct Listener(pub String);

impl Listener {
    pub fn of(node: &Broker) -> Listener {
        eventually("the metrics listener", || {
            let log = node.log();
            let (_, rest) = log.split_once("serving metrics at http://")?;
            Some(Listener(rest.split_once('/')?.0.to_owned()))
        })
    }

    /// Waits until the node is ready.
    pub fn ready(node: &Broker) -> Listener {
        let listener = Listener::of(node);
        listener.wait_for("/readyz", 200, "ready");
        listener
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub fn send(&self, request: &[u8]) -> Answer {
        let mut stream = self.connect();
        stream.write_all(request).unwrap();
        Answer::read(stream)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.0).as_bytes())
    }

    #[track_caller]
    pub fn wait_for(&self, path: &str, status: u16, start: &str) {
        wait_until(&format!("{path} to say {status} {start}"), || {
            let answer = self.get(path);
            answer.status == status && answer.body.starts_with(start)
        });
    }

    pub fn scrape(&self) -> Scrape {
        let answer = self.get("/metrics");
        assert_eq!(answer.status, 200);
        Scrape(answer.body)
    }
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn read(mut stream: TcpStream) -> Answer {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("an answer");
        Answer {
            status: head["HTTP/1.1 ".len()..][..3].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }
}

pub struct Scrape(pub String);

impl Scrape {
    /// By name and labels, as they are written.
    pub fn series(&self) -> BTreeMap<&str, f64> {
        let lines = self.0.lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
        BTreeMap::from_iter(pairs.map(|(series, value)| (series, value.parse().unwrap())))
    }

    pub fn families(&self) -> BTreeSet<&str> {
        let typed = self.0.lines().filter_map(|it| it.strip_prefix("# TYPE "));
        typed.filter_map(|rest| rest.split(' ').next()).collect()
    }

    /// The sum of the series with this name, after `penstock_`, and these labels if any are given.
    pub fn find(&self, wanted: &str) -> Option<f64> {
        let wanted = format!("penstock_{wanted}");
        let is_wanted =
            |series: &str| series == wanted || series.split('{').next() == Some(&wanted);
        let found = self.series().into_iter().filter(|it| is_wanted(it.0));
        found.map(|(_, value)| value).reduce(|sum, more| sum + more)
    }

    #[track_caller]
    pub fn get(&self, wanted: &str) -> f64 {
        let found = self.find(wanted);
        assert!(found.is_some(), "no {wanted} in:\n{}", self.0);
        found.unwrap()
    }
}

/// A name as [`Scrape::find`] takes it, and a condition on its value.
pub type Wanted<'a> = (&'a str, fn(f64) -> bool);

/// Scrapes until each of these, summed over the nodes, meets its condition at the same time.
#[track_caller]
pub fn wait_for_totals(nodes: &[&Listener], wanted: &[Wanted]) -> Vec<Scrape> {
    let mut printed = Vec::new();
    eventually("the figures", || {
        let scrapes = Vec::from_iter(nodes.iter().map(|node| node.scrape()));
        let total = |name| (scrapes.iter().filter_map(|it| it.find(name))).reduce(|a, b| a + b);
        let unmet = (wanted.iter()).filter(|(name, holds)| !total(name).is_some_and(holds));
        let unmet = Vec::from_iter(unmet.map(|(name, _)| (*name, total(name))));
        if unmet != printed {
            println!("waiting for {unmet:?} to change");
        }
        printed = unmet;
        printed.is_empty().then_some(scrapes)
    })
}
