//! Holds a connection to its quotas, as Kafka does: a request over one is served and answered at
//! once, with the time that its sender owes, and the next isn't read until that has passed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use penstock_auth::Meter;
use penstock_metadata::{Access, Traffic};

use crate::connection::{Closing, Connection};
use crate::context::Context;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The last requests of a client that has hung up are given up if they would wait longer.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Throttle {
    /// The quotas and the client id that the meters are for.
    basis: Option<(Arc<Access>, String)>,
    /// By kind of traffic, once it has been looked up.
    meters: [Option<Option<Arc<Meter>>>; 2],
}

/// A request's meter, if it has one, and how long its sender must wait.
#[derive(Default)]
pub(super) struct Toll {
    meter: Option<Arc<Meter>>,
    delay: Duration,
}

impl Throttle {
    /// A new meter may be in debt already, and a new connection or client id is no way around that.
    pub async fn toll(
        &mut self,
        (context, connection): (&Context, &Connection),
        (principal, client): (&str, &str),
        traffic: Traffic,
    ) -> Result<Toll, Closing> {
        loop {
            let access = &context.view().image.access;
            if !(self.basis.as_ref()).is_some_and(|it| Arc::ptr_eq(&it.0, access) && it.1 == client)
            {
                (self.basis, self.meters) = (Some((access.clone(), client.into())), [None, None]);
            }
            let delay = Duration::ZERO;
            if let Some(meter) = self.meters[traffic as usize].clone() {
                return Ok(Toll { meter, delay });
            }
            let (node, user) = (&context.node, &principal["User:".len()..]);
            let meter = (node.meters).find(access, (user, client), traffic, node.uptime());
            self.meters[traffic as usize] = Some(meter.clone());
            let mut toll = Toll { meter, delay };
            toll.charge(context, 0);
            self.wait((context, connection), &toll).await?;
        }
    }

    /// Waits for as long as is owed, unless the quotas change or the broker stops.
    pub async fn wait(
        &self,
        (context, connection): (&Context, &Connection),
        toll: &Toll,
    ) -> Result<(), Closing> {
        let Some((access, _)) = self.basis.as_ref().filter(|_| !toll.delay.is_zero()) else {
            return Ok(());
        };
        let (started, is_stopping) = (Instant::now(), &context.node.is_stopping);
        while let Some(left) = toll.delay.checked_sub(started.elapsed())
            && Arc::ptr_eq(access, &context.view().image.access)
            && !is_stopping.load(Relaxed)
        {
            if left > LINGER && connection.is_hung_up() {
                return Err(Closing::Gone);
            }
            connection.hold_back(left.min(LOOK_EVERY)).await;
        }
        Ok(())
    }
}

impl Toll {
    /// Counts the request's bytes, and gives the throttle time for its reply.
    pub fn charge(&mut self, context: &Context, bytes: usize) -> i32 {
        if let Some(meter) = &self.meter {
            self.delay = meter.charge(bytes, context.node.uptime());
        }
        self.delay.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// A second's worth, so that one large reply doesn't cost a long silence.
    pub fn max_bytes(&self) -> usize {
        (self.meter.as_ref()).map_or(usize::MAX, |meter| meter.rate as usize)
    }
}
