//! `penstock cluster`.

use std::net::TcpListener;
use std::process::Command;

use kafka_protocol::messages::MetadataRequest;
use penstock_harness::Port;
use penstock_harness::testing;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::batch::Batch;
use crate::broker::{eventually, wait_until};
use crate::driver::{Driver, LATEST, Topic};

/// The command, running in a folder of its own.
struct Run(testing::Run);

impl Run {
    fn start(options: &str) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.arg("cluster").args(options.split_whitespace());
        Run(testing::Run::start(&mut command))
    }

    fn output(&self, name: &str) -> String {
        self.0.output(name)
    }

    fn addresses(&self) -> Vec<String> {
        eventually("the bootstrap address", || {
            assert!(!self.output("stderr").contains("error:"));
            let stdout = self.output("stdout");
            Some(
                stdout
                    .strip_suffix('\n')?
                    .split(',')
                    .map(From::from)
                    .collect(),
            )
        })
    }

    fn nodes(&self) -> Vec<Pid> {
        let count = self.addresses().len();
        let stderr = self.output("stderr");
        let pids = stderr.split(" is process ").skip(1);
        let pids = pids.map(|rest| Pid::from_raw(rest.split_once(',')?.0.parse().ok()?));
        let pids: Vec<Pid> = pids.map(Option::unwrap).collect();
        assert_eq!(pids.len(), count);
        pids
    }

    #[track_caller]
    fn wait_for_stderr(&self, words: &str) {
        wait_until(words, || self.output("stderr").contains(words));
    }

    fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.0.signal(signal);
        self.exit_code()
    }

    fn exit_code(&mut self) -> Option<i32> {
        self.0.wait().code()
    }

    fn litter(&self) -> usize {
        self.0.litter().len()
    }
}

fn is_running(pid: &Pid) -> bool {
    testing::is_running(pid.as_raw_pid())
}

/// A connection to whichever of the brokers serves partition 0.
fn leader(addresses: &[String], topic: &Topic) -> Driver {
    eventually("a leader", || {
        let mut drivers = addresses.iter().map(|address| Driver::connect(address));
        drivers.find_map(|mut driver| {
            (driver.look_up(topic, 0, LATEST).error_code == 0).then_some(driver)
        })
    })
}

/// Stores one record in a new topic with the default number of replicas, which it also gives.
fn store(addresses: &[String], batch: &Batch) -> (Topic, i16) {
    let topic = Topic::unknown();
    let creatable = topic.creatable(1, &[]).with_replication_factor(-1);
    let created = Driver::connect(&addresses[0]).try_create(7, creatable);
    assert_eq!(leader(addresses, &topic).produce(&topic, 0, batch), Ok(0));
    (topic, created.replication_factor)
}

#[test]
fn it_serves_reports_a_dead_node_and_leaves_nothing_after_ctrl_c() {
    let mut run = Run::start("--brokers 3 --override log.flush.interval.ms=77");
    let (addresses, nodes) = (run.addresses(), run.nodes());
    let batch = Batch::of(&["v"]);
    let (topic, replicas) = store(&addresses, &batch);
    assert_eq!((addresses.len(), replicas), (3, 3));
    run.wait_for_stderr("warning: node 2: ");
    run.wait_for_stderr("77 ms");

    kill_process(nodes[0], Signal::KILL).unwrap();
    run.wait_for_stderr("node 1 ended with signal: 9");
    run.wait_for_stderr("broker 1 is not heard from");
    assert_eq!(
        leader(&addresses[1..], &topic).produce(&topic, 0, &batch),
        Ok(1)
    );

    kill_process(nodes[1], Signal::STOP).unwrap();
    assert_eq!(run.stop(Signal::INT), Some(0));
    assert!(!nodes.iter().any(is_running));
    assert_eq!(run.litter(), 0);
}

#[test]
fn a_folder_keeps_the_data_for_a_start_on_other_ports() {
    let dir = TempDir::new().unwrap();
    let options = format!("--dir {}", dir.path().display());
    let mut first = Run::start(&options);
    let batch = Batch::of(&["kept"]);
    let (topic, _) = store(&first.addresses(), &batch);
    assert_eq!(first.stop(Signal::TERM), Some(0));

    let mut smaller = Run::start(&format!("{options} --brokers 2"));
    assert_eq!(smaller.exit_code(), Some(1));
    smaller.wait_for_stderr("holds a cluster of 3");

    let ports = Port::free_range(6).unwrap();
    let port = ports[0].number();
    let second = Run::start(&format!("{options} --port {port}"));
    let addresses = second.addresses();
    assert_eq!(
        addresses,
        [0, 1, 2].map(|n| format!("127.0.0.1:{}", port + n))
    );
    let mut leader = leader(&addresses, &topic);
    assert_eq!(leader.read_all(&topic, 0), [batch.stored_at(0)]);
}

#[test]
fn nodes_die_with_the_command_and_the_command_with_its_last_node() {
    let mut run = Run::start("--brokers 2");
    let nodes = run.nodes();
    let known = Driver::connect(&run.addresses()[1]).call(12, &MetadataRequest::default());
    assert_eq!(known.brokers.len(), 2);
    assert!(nodes.iter().all(is_running));
    run.stop(Signal::KILL);
    wait_until("the nodes to end", || !nodes.iter().any(is_running));

    let mut run = Run::start("--brokers 1");
    kill_process(run.nodes()[0], Signal::KILL).unwrap();
    assert_eq!((run.exit_code(), run.litter()), (Some(1), 0));
    run.wait_for_stderr("every node has ended");
}

#[test]
fn a_start_that_cannot_work_names_the_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    for (options, cause) in [
        ("--brokers 0", "--brokers must be from 1"),
        ("--port 65533", "no room for 6 ports"),
        ("--config absent", "cannot read absent"),
        ("--override node.id=7", "cannot set node.id"),
        ("--override num.partitions=several", "num.partitions"),
        (
            &format!("--port {}", taken.port()),
            &format!("cannot listen on {taken}"),
        ),
    ] {
        let mut run = Run::start(options);
        assert_eq!((run.exit_code(), run.litter()), (Some(1), 0), "{options}");
        run.wait_for_stderr(cause);
        assert_eq!(run.output("stdout"), "");
    }
}
