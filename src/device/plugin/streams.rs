//! A plug-in's own streams and events.

use std::time::Duration;

use super::backend::PluginDevice;
use super::table::{blocking_call, call};
use crate::abi::STOKER_EVENT_TIMED;
use crate::device::backend::{Raw, Streams};
use crate::error::Result;
use crate::sys::exit::DriverCall;

impl Streams for PluginDevice {
    fn create_stream(&self, priority: i32) -> Result<Raw> {
        let mut stream = Raw::default();
        // SAFETY: the result is writable.
        unsafe { call!(self.table, stream_create(self.index, priority, &mut stream.0)) }?;
        Ok(stream)
    }

    unsafe fn wrap_stream(&self, host: Raw) -> Result<Raw> {
        if host.0.is_null() {
            return self.create_stream(0);
        }
        let mut stream = Raw::default();
        // SAFETY: the host's stream is live, and the result is writable.
        unsafe { call!(self.table, stream_wrap(self.index, host.0, &mut stream.0)) }?;
        Ok(stream)
    }

    unsafe fn destroy_stream(&self, stream: Raw, _wrapped: bool) {
        if let Some(destroy) = self.table.entries.stream_destroy {
            let _call = DriverCall::begin();
            // SAFETY: the stream is live.
            unsafe { destroy(self.index, stream.0) };
        }
    }

    unsafe fn is_idle(&self, stream: Raw) -> Result<Option<bool>> {
        // SAFETY: the stream is live.
        self.table
            .entries
            .stream_query
            .map(|_| unsafe { call!(self.table, stream_query(self.index, stream.0)) })
            .transpose()
    }

    fn create_event(&self, timed: bool) -> Result<Raw> {
        let (mut event, flags) = (Raw::default(), if timed { STOKER_EVENT_TIMED } else { 0 });
        // SAFETY: the result is writable.
        unsafe { call!(self.table, event_create(self.index, flags, &mut event.0)) }?;
        Ok(event)
    }

    unsafe fn destroy_event(&self, event: Raw) {
        if let Some(destroy) = self.table.entries.event_destroy {
            let _call = DriverCall::begin();
            // SAFETY: the event is live.
            unsafe { destroy(self.index, event.0) };
        }
    }

    unsafe fn record(&self, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: both are live.
        unsafe { call!(self.table, event_record(self.index, stream.0, event.0)) }.map(drop)
    }

    fn waits_for_peers(&self) -> bool {
        false
    }

    unsafe fn wait(&self, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: both are live, and the event is recorded.
        unsafe { call!(self.table, stream_wait(self.index, stream.0, event.0)) }.map(drop)
    }

    unsafe fn is_done(&self, event: Raw) -> Result<bool> {
        // SAFETY: the event is live and recorded.
        unsafe { call!(self.table, event_query(self.index, event.0)) }
    }

    unsafe fn synchronize_event(&self, event: Raw) -> Result<bool> {
        if self.table.entries.event_sync.is_none() {
            return Ok(false);
        }
        // SAFETY: the event is live and recorded.
        unsafe { blocking_call!(self.table, event_sync(self.index, event.0)) }
    }

    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Duration> {
        let mut nanoseconds = 0;
        // SAFETY: both events are live, timed and done.
        unsafe { call!(self.table, event_elapsed(self.index, start.0, end.0, &mut nanoseconds)) }?;
        Ok(Duration::from_nanos(nanoseconds))
    }

    fn synchronizes_device(&self) -> bool {
        self.table.entries.sync.is_some()
    }

    fn synchronize_device(&self) -> Result<()> {
        // SAFETY: the entry has no preconditions.
        unsafe { blocking_call!(self.table, sync(self.index)) }.map(drop)
    }
}
