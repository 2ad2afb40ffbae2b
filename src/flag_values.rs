//! Parsers for the values of flags.

use std::time::Duration;

use anyhow::Result;
use evenhand_scheduler::Timestamp;

/// Reads `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// Reads `NAME=AMOUNT`.
pub fn amount(text: &str) -> Result<(String, f64), &'static str> {
    let (name, amount) = pair(text)?;
    Ok((name, amount.parse().ok().filter(|amount: &f64| amount.is_finite()).ok_or("expected a number")?))
}

/// Reads one of an enum's words, as JSON spells it.
pub fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.to_lowercase().into())
}

pub fn millis(text: &str) -> Result<u64> {
    Ok(humantime::parse_duration(text)?.as_millis().try_into()?)
}

/// A time, or a duration from now.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let from_now = |duration: Duration| std::time::SystemTime::now().checked_add(duration);
    humantime::parse_duration(text)
        .ok()
        .and_then(from_now)
        .map_or_else(|| text.parse(), |time| Ok(time.into()))
}

/// A time, or a duration before now.
pub fn past_moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |duration: Duration| std::time::SystemTime::now().checked_sub(duration);
    let time = humantime::parse_duration(text).ok().and_then(ago).map(Timestamp::from).or(text.parse().ok());
    time.ok_or("expected a length of time such as 2h, or a time such as 2026-01-05T09:00:00Z")
}
