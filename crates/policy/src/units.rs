//! Sizes, durations and counts, read and written.

use std::time::Duration;

use super::error::Invalid;

/// The bounds keep every value clear of overflow in deadlines and in the kernel's signed counters.
const MAX_BYTES: u64 = 1 << 50;
const MAX_DAYS: u64 = 365;
const MAX_PROCESSES: u64 = 1 << 22;
const CPUS: std::ops::RangeInclusive<f64> = 0.01..=8192.0;

const DAY_MS: u64 = 86_400_000;
const SIZE_FIX: &str = "write a size such as 512MiB or 2GB";
const DURATION_FIX: &str = "write a duration such as 90s, 10m or 1h30m";

pub(super) fn size(text: &str) -> Result<u64, Invalid> {
    let (amount, unit, rest) = term(text, text, SIZE_FIX)?;
    let Some(scale) = size_unit(&unit).filter(|_| rest.is_empty()) else {
        return Err(Invalid::value(text, "has an unknown unit", SIZE_FIX));
    };
    bounded(text, amount * scale as f64, MAX_BYTES, &format_size(MAX_BYTES))
}

/// A bare letter is binary, as in Docker and the JVM.
fn size_unit(unit: &str) -> Option<u64> {
    if matches!(unit, "b" | "byte" | "bytes") {
        return Some(1);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = "kmgt".find(prefix)? as u32 + 1;
    match suffix {
        "" | "i" | "ib" => Some(1024_u64.pow(power)),
        "b" => Some(1000_u64.pow(power)),
        _ => None,
    }
}

pub fn duration(text: &str) -> Result<Duration, Invalid> {
    let (mut rest, mut total, mut previous) = (text, 0.0, u64::MAX);
    while !rest.is_empty() {
        let (amount, unit, after) = term(rest, text, DURATION_FIX)?;
        let scale = match unit.as_str() {
            "ms" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => DAY_MS,
            _ => return Err(Invalid::value(text, "has an unknown unit", DURATION_FIX)),
        };
        if scale >= previous {
            return Err(Invalid::value(text, "repeats a unit or has its units out of order", DURATION_FIX));
        }
        (rest, total, previous) = (after, total + amount * scale as f64, scale);
    }
    bounded(text, total, MAX_DAYS * DAY_MS, &format!("{MAX_DAYS}d")).map(Duration::from_millis)
}

pub(super) fn cpus(text: &str) -> Result<f64, Invalid> {
    let fix = "write a number of CPUs such as 2 or 0.5";
    match number(text, text, fix)? {
        (amount, "") if CPUS.contains(&amount) => Ok(amount),
        (_, "") => Err(Invalid::value(text, &format!("is not between {} and {}", CPUS.start(), CPUS.end()), fix)),
        _ => Err(Invalid::value(text, "is not a plain number", fix)),
    }
}

pub(super) fn processes(text: &str) -> Result<u64, Invalid> {
    let fix = "write a number such as 512";
    match number(text, text, fix)? {
        (amount, "") if !text.contains('.') => bounded(text, amount, MAX_PROCESSES, &MAX_PROCESSES.to_string()),
        _ => Err(Invalid::value(text, "is not a whole number", fix)),
    }
}

/// Splits a number, its lower-cased unit and the rest off `part`. Errors quote `whole`.
fn term<'a>(part: &'a str, whole: &str, fix: &str) -> Result<(f64, String, &'a str), Invalid> {
    let (amount, rest) = number(part, whole, fix)?;
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    if unit.is_empty() {
        return Err(Invalid::value(whole, "has a number with no unit", fix));
    }
    Ok((amount, unit.to_ascii_lowercase(), rest.trim_start()))
}

fn number<'a>(part: &'a str, whole: &str, fix: &str) -> Result<(f64, &'a str), Invalid> {
    let (digits, rest) = part.split_at(part.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(part.len()));
    let complaint = match digits.parse() {
        _ if part.starts_with('-') => "is negative",
        Ok(_) if rest.starts_with(',') => "has a comma, which may be a decimal point or a separator",
        Ok(amount) => return Ok((amount, rest.trim_start())),
        Err(_) => "is not a number",
    };
    Err(Invalid::value(whole, complaint, fix))
}

fn bounded(text: &str, amount: f64, most: u64, most_shown: &str) -> Result<u64, Invalid> {
    if amount < 1.0 {
        Err(Invalid::value(text, "is zero or rounds to zero", "give more, or leave it out for the default"))
    } else if amount > most as f64 {
        Err(Invalid::value(text, "is too large", format!("the most is {most_shown}")))
    } else {
        Ok(amount.round() as u64)
    }
}

/// `512 MiB` or `2 GB` if a unit gives a short exact number, else a binary unit with one decimal.
pub fn format_size(bytes: u64) -> String {
    const BINARY: [(&str, u64); 4] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    const DECIMAL: [(&str, u64); 4] =
        [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1000)];
    let fitting = |units: [(&'static str, u64); 4]| units.into_iter().find(|&(_, scale)| bytes >= scale);
    match (fitting(BINARY), fitting(DECIMAL)) {
        (Some((unit, scale)), _) if bytes.is_multiple_of(scale) => format!("{} {unit}", bytes / scale),
        (_, Some((unit, scale))) if bytes.is_multiple_of(scale) => format!("{} {unit}", bytes / scale),
        (Some((unit, scale)), _) => format!("{:.1} {unit}", bytes as f64 / scale as f64),
        (None, _) => format!("{bytes} B"),
    }
}

/// `1h30m`, `2.5s` or `250ms`, to the millisecond.
pub fn format_duration(duration: Duration) -> String {
    let (seconds, millis) = (duration.as_secs(), duration.subsec_millis());
    if seconds == 0 {
        return format!("{millis}ms");
    }
    let rest = (seconds % 60 * 1000 + u64::from(millis)) as f64 / 1000.0;
    let parts = [((seconds / 3600) as f64, 'h'), ((seconds / 60 % 60) as f64, 'm'), (rest, 's')];
    parts.iter().filter(|(amount, _)| *amount > 0.0).map(|(amount, unit)| format!("{amount}{unit}")).collect()
}
