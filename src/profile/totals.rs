//! A profile summed up by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use serde_json::json;

use super::Profile;

/// The table cuts a name after this many characters.
const WIDEST_NAME: usize = 60;

/// The spans of one name, on the host or on devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Total {
    /// Their name.
    pub name: String,
    /// Whether this is the devices' time.
    pub on_device: bool,
    /// How many there were.
    pub count: u64,
    /// The sum of their durations.
    pub time: Duration,
    /// That sum, less the time of the spans within them.
    pub own_time: Duration,
    /// The greatest duration.
    pub longest: Duration,
}

impl Profile {
    /// The greatest time comes first.
    pub fn totals(&self) -> Vec<Total> {
        let mut totals = BTreeMap::<_, Total>::new();
        for span in self.events().filter(|event| !event.is_counter()) {
            let total = totals.entry((span.name(), span.is_on_device())).or_default();
            total.count += 1;
            total.time += span.duration();
            total.own_time += span.own_time();
            total.longest = total.longest.max(span.duration());
        }
        let named =
            totals.into_iter().map(|((name, on_device), total)| Total { name: name.into(), on_device, ..total });
        let mut totals: Vec<_> = named.collect();
        totals.sort_by_key(|total| Reverse(total.time));
        totals
    }

    /// The totals, as lines of text for people.
    pub fn table(&self) -> String {
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
        let mut table = String::from("    total ms      self ms      count      mean us       max us  where   name\n");
        for Total { name, on_device, count, time, own_time, longest } in self.totals() {
            let [time, own_time, longest] = [time, own_time, longest].map(milliseconds);
            let (mean, longest, location) =
                (time * 1e3 / count as f64, longest * 1e3, if on_device { "device" } else { "host" });
            let _ = write!(table, "{time:12.3} {own_time:12.3} {count:10} {mean:12.3} {longest:12.3}  {location:8}");
            for (at, character) in name.chars().take(WIDEST_NAME + 1).enumerate() {
                match character {
                    _ if at == WIDEST_NAME => table.push('…'),
                    _ if character.is_control() => table.extend(character.escape_default()),
                    _ => table.push(character),
                }
            }
            table.push('\n');
        }
        let _ = writeln!(table, "{} events in {:.3} ms", self.events().len(), milliseconds(self.duration()));
        if let Some(overflow) = self.overflow {
            let _ = writeln!(table, "{} dropped by a full buffer; raise its size, or record less", overflow.events);
        }
        if self.never_timed > 0 {
            let _ = writeln!(table, "{} dropped as a device's unfinished work; sync first", self.never_timed);
        }
        table
    }

    /// Its size and totals, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let describe = |total: Total| {
            json!({
                "name": total.name,
                "on_device": total.on_device,
                "count": total.count,
                "nanoseconds": nanoseconds(total.time),
                "self_nanoseconds": nanoseconds(total.own_time),
                "max_nanoseconds": nanoseconds(total.longest),
            })
        };
        json!({
            "events": self.events().len(),
            "dropped": self.dropped(),
            "nanoseconds": nanoseconds(self.duration()),
            "totals": self.totals().into_iter().map(describe).collect::<Vec<_>>(),
        })
    }
}
