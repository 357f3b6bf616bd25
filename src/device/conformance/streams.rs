//! Cases about streams, events and callbacks.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use super::{Case, Fixture, Verdict, require};
use crate::error::{Result, bail};
use crate::sys::lock::Mutex;

const SIZE: usize = 300_000;

pub(super) fn work_runs_in_order_and_touches_the_host_in_its_turn(fixture: &mut Fixture) -> Result<()> {
    for priority in [0, 1, -1, i32::MAX, i32::MIN] {
        let (stream, bytes) = (fixture.device.create_stream_with_priority(priority)?, fixture.random_bytes(SIZE));
        fixture.delay(&stream)?;
        let mut buffer = fixture.upload(&stream, &bytes)?;
        for _ in 0..4 {
            let host = fixture.download(&stream, &buffer)?;
            stream.fill((&buffer, 0), SIZE, &[0], &fixture.wait)?;
            buffer = stream.allocate(SIZE, &fixture.wait)?;
            // SAFETY: the fixture keeps the host memory until the case's work has ended.
            unsafe { stream.write((&buffer, 0), host.start(), SIZE, &fixture.wait) }?;
        }
        fixture.expect_in(&stream, &buffer, &bytes, "after a chain of copies through the host")?;
    }
    Ok(())
}

pub(super) fn an_event_orders_two_streams(fixture: &mut Fixture) -> Result<()> {
    let (writer, reader, idle) =
        (fixture.stream.clone(), fixture.device.create_stream()?, fixture.device.create_stream()?);
    let buffer = writer.allocate(SIZE, &fixture.wait)?;
    buffer.use_on(&reader, &fixture.wait)?;
    for _ in 0..8 {
        let (bytes, event) = (fixture.random_bytes(SIZE), fixture.device.create_event()?);
        fixture.delay(&writer)?;
        fixture.write(&writer, &buffer, &bytes)?;
        writer.record(&event)?;
        reader.wait_within(&event, &fixture.wait)?;
        // Neither may undo the wait.
        idle.record(&event)?;
        drop(event);
        fixture.expect_in(&reader, &buffer, &bytes, "on a stream that waited for the writer")?;
    }
    Ok(())
}

pub(super) fn an_event_is_done_only_after_its_work(fixture: &mut Fixture) -> Result<()> {
    let (stream, event) = (fixture.stream.clone(), fixture.device.create_event()?);
    for _ in 0..4 {
        let bytes = fixture.random_bytes(SIZE);
        fixture.delay(&stream)?;
        let buffer = fixture.upload(&stream, &bytes)?;
        let host = fixture.download(&stream, &buffer)?;
        stream.record(&event)?;
        event.sync_within(&fixture.wait)?;
        host.expect(&bytes, "when its event was done")?;
    }
    Ok(())
}

pub(super) fn callbacks_run_in_order_after_their_work(fixture: &mut Fixture) -> Result<()> {
    let (stream, seen) = (fixture.stream.clone(), Arc::new(Mutex::new(Vec::new())));
    for turn in 1..=8 {
        fixture.delay(&stream)?;
        let buffer = fixture.upload(&stream, &[turn])?;
        let (start, seen) = (fixture.download(&stream, &buffer)?.start().expose_provenance(), seen.clone());
        // SAFETY: the fixture keeps the memory until the callbacks have run.
        let read = move |()| unsafe { *std::ptr::with_exposed_provenance::<u8>(start) };
        stream.then(move |outcome| seen.lock().extend(outcome.map(read)))?;
    }
    stream.sync_within(&fixture.wait)?;
    require!(seen.lock().iter().copied().eq(1..=8), "the callbacks saw {:?}, not 1 to 8", seen.lock().clone());
    Ok(())
}

pub(super) fn the_work_of_a_released_stream_still_runs(fixture: &mut Fixture) -> Result<()> {
    let (stream, bytes) = (fixture.device.create_stream()?, fixture.random_bytes(SIZE));
    fixture.delay(&stream)?;
    let buffer = fixture.upload(&stream, &bytes)?;
    let host = fixture.download(&stream, &buffer)?;
    drop((buffer, stream));
    fixture.device.sync_within(&fixture.wait)?;
    host.expect(&bytes, "after the whole device was waited for")
}

pub(super) fn threads_share_the_device(fixture: &mut Fixture) -> Result<()> {
    let case = Case { name: "", run: an_event_is_done_only_after_its_work, optional: false };
    let device = &fixture.device;
    let verdicts =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(|| case.run(device))).map(|thread| thread.join()));
    for verdict in verdicts {
        require!(matches!(verdict, Ok(Verdict::Passed)), "on one of four threads: {verdict:?}");
    }
    Ok(())
}

pub(super) fn events_keep_time(fixture: &mut Fixture) -> Result<()> {
    let (start, end, began) =
        (fixture.device.create_timed_event()?, fixture.device.create_timed_event()?, Instant::now());
    fixture.stream.record(&start)?;
    fixture.delay(&fixture.stream)?;
    fixture.stream.record(&end)?;
    end.sync_within(&fixture.wait)?;
    let (elapsed, seen) = (end.elapsed_since(&start)?, began.elapsed());
    require!(!elapsed.is_zero() && elapsed < 2 * seen, "work that the host saw end within {seen:?} took {elapsed:?}");
    require!(start.elapsed_since(&end)?.is_zero(), "time ran backwards");
    Ok(())
}

pub(super) fn a_raw_stream_can_be_wrapped(fixture: &mut Fixture) -> Result<()> {
    let (stream, bytes) = (fixture.stream.clone(), fixture.random_bytes(SIZE));
    let Some(raw) = stream.raw() else { bail!(Unsupported, "{} has no streams of its own", fixture.device) };
    // SAFETY: the fixture's stream outlives the wrapper.
    let wrapper = unsafe { fixture.device.wrap_stream(raw) }?;
    fixture.delay(&stream)?;
    let buffer = fixture.upload(&stream, &bytes)?;
    let host = fixture.download(&stream, &buffer)?;
    wrapper.sync_within(&fixture.wait)?;
    host.expect(&bytes, "after the wrapper was waited for")?;
    drop(wrapper);
    fixture.device.sync_within(&fixture.wait)?;
    fixture.expect_in(&stream, &buffer, &bytes, "after the wrapper was released")
}
