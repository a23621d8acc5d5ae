//! A place in a partition as people name it, and times as they write them.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use penstock_client::{Bounds, Isolation, PartitionId, Router};

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Earliest,
    Latest,
    Offset(i64),
    /// This many offsets before the end.
    Last(i64),
    /// The first record from this time on, or else the end.
    Time(i64),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Position, Self::Err> {
        match (text, text.parse::<i64>()) {
            ("earliest" | "beginning", _) => Ok(Position::Earliest),
            ("latest" | "end", _) => Ok(Position::Latest),
            (_, Ok(offset @ 0..)) => Ok(Position::Offset(offset)),
            (_, Ok(back)) => Ok(Position::Last(back.saturating_neg())),
            _ => moment(text).map(Position::Time).ok_or(
                "expected earliest, latest, an offset, -N for N before the end, \
                 a UTC time such as 2026-01-31T12:00:00Z, or one such as '2h ago'",
            ),
        }
    }
}

impl Position {
    /// Its offset in each partition. Only [`Position::Offset`] can lie outside the bounds.
    pub fn resolve(
        self,
        router: &mut Router,
        bounds: &BTreeMap<PartitionId, Bounds>,
        isolation: Isolation,
    ) -> Result<BTreeMap<PartitionId, i64>> {
        let mut by_time = BTreeMap::new();
        if let Position::Time(time) = self {
            by_time = router.offsets(&Vec::from_iter(bounds.keys().cloned()), time, isolation)?;
        }
        let offset = |id, bounds: &Bounds| match self {
            Position::Earliest => bounds.start,
            Position::Latest => bounds.end,
            Position::Offset(offset) => offset,
            Position::Last(back) => bounds.nearest(bounds.end.saturating_sub(back)),
            Position::Time(_) => match by_time[id] {
                ..0 => bounds.end,
                found => bounds.nearest(found),
            },
        };
        let offsets = bounds.iter().map(|(id, at)| (id.clone(), offset(id, at)));
        Ok(offsets.collect())
    }
}

/// Reads a record's timestamp.
pub fn timestamp(text: &str) -> std::result::Result<i64, &'static str> {
    let number = text.parse().ok().filter(|number| *number >= 0);
    number.or_else(|| moment(text)).ok_or(
        "expected milliseconds since 1970, a UTC time such as 2026-01-31T12:00:00Z, \
         or one such as '2h ago'",
    )
}

fn moment(text: &str) -> Option<i64> {
    let time = match text.strip_suffix("ago") {
        Some(age) => SystemTime::now().checked_sub(humantime::parse_duration(age.trim()).ok()?)?,
        None => humantime::parse_rfc3339_weak(text)
            .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
            .ok()?,
    };
    Some(milliseconds(time))
}

pub fn milliseconds(time: SystemTime) -> i64 {
    let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_1970.as_millis() as i64
}

/// A timestamp as a UTC time, or as the number that it is if no calendar has it.
pub fn shown(timestamp: i64) -> String {
    const YEAR_10000: i64 = 253_402_300_800_000;
    if !(0..YEAR_10000).contains(&timestamp) {
        return timestamp.to_string();
    }
    let time = UNIX_EPOCH + Duration::from_millis(timestamp as u64);
    humantime::format_rfc3339_millis(time).to_string()
}
