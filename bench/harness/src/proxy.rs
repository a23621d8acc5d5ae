//! Stands at the address that a broker advertises, so that its network can be broken without root.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::error::{During, Error};

const PAUSE: Duration = Duration::from_millis(10);

/// What a proxy does with the bytes that reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Line {
    /// Everything passes.
    #[default]
    Open,
    /// Each piece waits this long, either way.
    Slow(Duration),
    /// Requests arrive, and their answers don't.
    Mute,
    /// Connections stay open, and nothing passes until the line changes.
    Stalled,
    /// Connections end, and new ones end at once.
    Cut,
}

/// The bytes that a proxy has passed on, over all its connections.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// Those from the callers.
    pub requests: Vec<u8>,
    /// Those from the broker.
    pub answers: Vec<u8>,
}

#[derive(Default)]
struct State {
    line: Line,
    /// The callers' ends, by the order in which they came.
    callers: HashMap<usize, Arc<TcpStream>>,
    recording: Option<Recording>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Passes connections on to one address. Dropping it ends them.
pub struct Proxy {
    /// Where it listens.
    pub address: SocketAddr,
    listener: TcpListener,
    shared: Shared,
}

impl Proxy {
    /// Listens on a free port.
    pub fn to(target: SocketAddr) -> Result<Proxy, Error> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).during("start a proxy")?;
        Proxy::on(listener, target)
    }

    /// For a proxy whose address had to be known before its target's was.
    pub fn on(listener: TcpListener, target: SocketAddr) -> Result<Proxy, Error> {
        let address = listener.local_addr().during("start a proxy")?;
        let accepting = listener.try_clone().during("start a proxy")?;
        let shared = Shared::default();
        let state = shared.clone();
        thread::spawn(move || accept(&accepting, target, &state));
        Ok(Proxy {
            address,
            listener,
            shared,
        })
    }

    /// Changes the line, also for the connections that are open.
    pub fn set(&self, line: Line) {
        let mut state = self.shared.lock();
        // A stream that has lost bytes can't go on.
        if std::mem::replace(&mut state.line, line) == Line::Mute || line == Line::Cut {
            for caller in state.callers.values() {
                let _ = caller.shutdown(Shutdown::Both);
            }
        }
    }

    /// Keeps a copy of every byte that passes from now on.
    pub fn start_recording(&self) {
        self.shared.lock().recording = Some(Recording::default());
    }

    /// Stops the recording, and gives it.
    pub fn take_recording(&self) -> Recording {
        self.shared.lock().recording.take().unwrap_or_default()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Line::Cut);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn accept(listener: &TcpListener, target: SocketAddr, shared: &Shared) {
    for (number, caller) in listener.incoming().enumerate() {
        let caller = match caller {
            Ok(caller) => Arc::new(caller),
            // The listener has been shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => {
                thread::sleep(PAUSE);
                continue;
            }
        };
        let shared = shared.clone();
        thread::spawn(move || {
            shared.lock().callers.insert(number, caller.clone());
            let _ = relay(&caller, target, &shared);
            shared.lock().callers.remove(&number);
        });
    }
}

fn relay(caller: &TcpStream, target: SocketAddr, shared: &Shared) -> io::Result<()> {
    if shared.lock().line == Line::Cut {
        return Ok(());
    }
    let broker = TcpStream::connect(target)?;
    caller.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream, is_answer: bool| {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            while shared.lock().line == Line::Stalled {
                thread::sleep(PAUSE);
            }
            let line = shared.lock().line;
            match line {
                Line::Cut => break,
                Line::Mute if is_answer => continue,
                Line::Slow(delay) => thread::sleep(delay),
                Line::Open | Line::Mute | Line::Stalled => {}
            }
            if let Some(recording) = &mut shared.lock().recording {
                match is_answer {
                    true => recording.answers.extend(&buffer[..count]),
                    false => recording.requests.extend(&buffer[..count]),
                }
            }
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(&broker, caller, true));
        pump(caller, &broker, false);
    });
    Ok(())
}
