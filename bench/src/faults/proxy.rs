//! Stands at the address that a broker advertises, so that its network can be broken without root.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Line {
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

#[derive(Default)]
struct State {
    line: Line,
    /// The callers' ends, by the order in which they came.
    callers: HashMap<usize, Arc<TcpStream>>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Proxy {
    pub address: SocketAddr,
    listener: TcpListener,
    shared: Shared,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> io::Result<Proxy> {
        let (listener, shared) = (
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
            Shared::default(),
        );
        let (accepting, state) = (listener.try_clone()?, shared.clone());
        thread::spawn(move || {
            let is_open = |it: &io::Result<_>| {
                !it.as_ref()
                    .is_err_and(|it| it.kind() == io::ErrorKind::InvalidInput)
            };
            for (number, caller) in accepting
                .incoming()
                .take_while(is_open)
                .filter_map(|it| it.inspect_err(|_| thread::sleep(PAUSE)).ok())
                .enumerate()
            {
                let (caller, state) = (Arc::new(caller), state.clone());
                thread::spawn(move || {
                    state.lock().callers.insert(number, caller.clone());
                    let _ = relay(&caller, target, &state);
                    state.lock().callers.remove(&number);
                });
            }
        });
        Ok(Proxy {
            address: listener.local_addr()?,
            listener,
            shared,
        })
    }

    pub fn set(&self, line: Line) {
        let mut state = self.shared.lock();
        // A stream that has lost bytes can't go on.
        if std::mem::replace(&mut state.line, line) == Line::Mute || line == Line::Cut {
            state
                .callers
                .values()
                .for_each(|it| drop(it.shutdown(Shutdown::Both)));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Line::Cut);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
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
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(&broker, caller, true));
        pump(caller, &broker, false);
    });
    Ok(())
}
