//! Chrome's trace event format: JSON that Perfetto and `chrome://tracing` open.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::shard::Overflow;
use super::{Event, Profile, Value, destination};
use crate::error::{Error, Result};
use crate::sys::atomic_file::AtomicFile;
use crate::sys::file::File;
use crate::sys::identity;

/// A file, and how much of it is written.
struct Appender<'a>(&'a File, u64);

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(self.1, bytes)?;
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Profile {
    /// Writes the trace to a file, which takes its name only once it is whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        let save = || {
            let output = AtomicFile::create_like_existing(path)?;
            self.write_trace(Appender(&output.file, 0))?;
            output.commit()
        };
        save().map_err(|cause| Error::io(format_args!("cannot save the profile as {path:?}"), &cause))
    }

    /// Writes the trace, with one event on each line.
    pub fn write_trace(&self, out: impl Write) -> io::Result<()> {
        let (out, process) = (&mut BufWriter::with_capacity(64 << 10, out), self.process);
        let metadata = for_perfetto(&json!({"host": identity::host(), "dropped": self.dropped()}));
        writeln!(out, r#"{{"displayTimeUnit":"ns","otherData":{metadata},"traceEvents":["#)?;
        let title = |name: &str, track: u32, title: &str| {
            let arguments = json!({"name": title});
            for_perfetto(&json!({"ph": "M", "name": name, "pid": process, "tid": track, "args": arguments}))
        };
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let rank = destination::rank().map_or(String::new(), |rank| format!(" (rank {rank})"));
        write!(out, "{}", title("process_name", process, &format!("{program}{rank}")))?;
        for (&track, name) in &self.tracks {
            write!(out, ",\n{}", title("thread_name", track, name))?;
        }
        // A viewer does not show `otherData`, and a timeline that just ends looks like an idle program.
        if let Some(Overflow { since, events }) = self.overflow {
            write!(out, ",\n{{\"ph\":\"i\",\"s\":\"p\",\"pid\":{process},\"tid\":{process},\"cat\":\"profile\"")?;
            write_time(out, "ts", Duration::from_nanos(since))?;
            write!(out, r#","name":"the profile's buffer is full","args":{{"dropped":{events}}}}}"#)?;
        }
        for event in self.events() {
            write_event(out, process, event)?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}

fn write_event(out: &mut impl Write, process: u32, event: Event<'_>) -> io::Result<()> {
    let phase = if event.is_counter() { 'C' } else { 'X' };
    write!(out, ",\n{{\"ph\":\"{phase}\",\"pid\":{process},\"tid\":{},\"name\":", event.track())?;
    write_text(out, &event.name())?;
    out.write_all(b",\"cat\":")?;
    write_text(out, &event.category())?;
    write_time(out, "ts", event.start())?;
    if !event.is_counter() {
        write_time(out, "dur", event.duration())?;
    }
    out.write_all(b",\"args\":{")?;
    let unfinished = event.is_unfinished().then(|| ("unfinished".into(), Value::Number(1.0)));
    for (at, (key, value)) in event.arguments().chain(unfinished).enumerate() {
        out.write_all(if at == 0 { b"" } else { b"," })?;
        write_text(out, &key)?;
        out.write_all(b":")?;
        match value {
            Value::Text(text) => write_text(out, &text)?,
            Value::Number(number) if number == number as i64 as f64 && number.abs() < 1e18 => {
                serde_json::to_writer(&mut *out, &(number as i64))?;
            }
            Value::Number(number) => serde_json::to_writer(&mut *out, &number)?,
        }
    }
    out.write_all(b"}}")
}

fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    if text.contains('\\') {
        return out.write_all(for_perfetto(&text.into()).as_bytes());
    }
    Ok(serde_json::to_writer(out, text)?)
}

/// Perfetto 52 refuses a whole trace in which a string ends with a backslash that is spelt the usual way.
fn for_perfetto(json: &serde_json::Value) -> String {
    json.to_string().replace(r"\\", r"\u005c")
}

/// The format counts in microseconds.
fn write_time(out: &mut impl Write, key: &str, time: Duration) -> io::Result<()> {
    write!(out, ",\"{key}\":{}.{:03}", time.as_micros() as u64, time.subsec_nanos() % 1000)
}
