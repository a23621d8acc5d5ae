//! Enforces a connection's quotas, as Kafka does: a request over one is served and answered at
//! once, with a throttle time, and the next isn't read until that time has passed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use penstock_auth::Meter;
use penstock_metadata::{Access, Traffic};

use crate::connection::{Closing, Connection};
use crate::context::Context;
use crate::env::Env;

/// How often a throttled connection checks whether it must still wait.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The last requests of a client that has hung up are given up if they would wait longer.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Throttle {
    key: Option<MeterKey>,
    /// By kind of traffic: `None` until it has been looked up, and then its meter if it has one.
    meters: [Option<Option<Arc<Meter>>>; 2],
}

/// The quotas and the client id for which a connection's meters were looked up.
struct MeterKey {
    access: Arc<Access>,
    client_id: String,
}

/// A request's meter, if it has one, and how long its sender must wait.
#[derive(Default)]
pub(super) struct ThrottleDelay {
    meter: Option<Arc<Meter>>,
    delay: Duration,
}

impl Throttle {
    /// Finds a request's meter. One that is new to this connection may be over its quota already,
    /// and is then waited for, so that a new connection or client id doesn't evade the quota.
    pub async fn admit<E: Env>(
        &mut self,
        context: &Context<E>,
        connection: &E::Connection,
        principal: &str,
        client: &str,
        traffic: Traffic,
    ) -> Result<ThrottleDelay, Closing> {
        loop {
            let access = &context.view().image.access;
            let is_current =
                |key: &MeterKey| Arc::ptr_eq(&key.access, access) && key.client_id == client;
            if !self.key.as_ref().is_some_and(is_current) {
                self.key = Some(MeterKey {
                    access: access.clone(),
                    client_id: client.into(),
                });
                self.meters = [None, None];
            }
            let delay = Duration::ZERO;
            if let Some(meter) = self.meters[traffic as usize].clone() {
                return Ok(ThrottleDelay { meter, delay });
            }
            let node = &context.node;
            let user = &principal["User:".len()..];
            let meter = (node.meters).find(access, user, client, traffic, node.uptime());
            self.meters[traffic as usize] = Some(meter.clone());
            let mut throttle_delay = ThrottleDelay { meter, delay };
            throttle_delay.record(context, 0);
            self.wait(context, connection, &throttle_delay).await?;
        }
    }

    /// Waits out the throttle time, unless the quotas change or the broker stops.
    pub async fn wait<E: Env>(
        &self,
        context: &Context<E>,
        connection: &E::Connection,
        throttle_delay: &ThrottleDelay,
    ) -> Result<(), Closing> {
        let Some(MeterKey { access, .. }) = self
            .key
            .as_ref()
            .filter(|_| !throttle_delay.delay.is_zero())
        else {
            return Ok(());
        };
        let started = context.env().now();
        let is_stopping = &context.node.is_stopping;
        while let Some(left) = throttle_delay
            .delay
            .checked_sub(context.env().now().saturating_sub(started))
            && Arc::ptr_eq(access, &context.view().image.access)
            && !is_stopping.load(Relaxed)
        {
            if left > LINGER && connection.is_hung_up() {
                return Err(Closing::Gone);
            }
            connection.pause_reading(left.min(POLL_INTERVAL)).await;
        }
        Ok(())
    }
}

impl ThrottleDelay {
    /// Counts the request's bytes, and gives the throttle time for its reply.
    pub fn record<E: Env>(&mut self, context: &Context<E>, bytes: usize) -> i32 {
        if let Some(meter) = &self.meter {
            self.delay = meter.charge(bytes, context.node.uptime());
        }
        self.delay.as_millis().try_into().unwrap_or(i32::MAX)
    }

    /// The most bytes that a fetch should return: one second of the quota, so that one large reply
    /// doesn't cause a long throttle time.
    pub fn max_bytes(&self) -> usize {
        (self.meter.as_ref()).map_or(usize::MAX, |meter| meter.rate as usize)
    }
}
