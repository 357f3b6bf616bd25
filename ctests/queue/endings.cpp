// Reset, failure, shutdown and release.
#include "queue/rig.hpp"

TEST(reset_discards_what_was_not_delivered_and_continues_at_any_number) {
  stoker_queue owner = create(4), producer = open_producer(), writer = open_producer(), consumer = open_consumer();
  CHECK_OK(push(producer, 10, STOKER_BATCH_LAST));
  CHECK_OK(push(producer, 11));
  Slot stale = reserve(writer);
  CHECK_OK(front(consumer));
  CHECK_OK(stoker_queue_reset(owner, 1000));
  CHECK_EQ(state_of(owner).size, 0);

  // One slot is at the front and one is being written.
  CHECK_OK(push(producer, 20, 0, 0));
  CHECK_OK(push(producer, 21, 0, 0));
  CHECK_STATUS(push(producer, 22, 0, 0), STOKER_TIMEOUT);
  CHECK_OK(commit(writer, stale, 99));
  CHECK_OK(push(producer, 22, 0, 0));
  CHECK_NEXT(consumer, 0, 10);
  for (uint64_t i = 0; i < 3; i++) CHECK_NEXT(consumer, 1000 + i, 20 + i);
  CHECK_CONTAINS(describe(owner).c_str(), R"("discarded":2)");

  CHECK_OK(stoker_queue_reset(consumer, 3));
  for (uint64_t past : {0, 2}) CHECK_ERROR(stoker_queue_reserve_at(writer, &stale.column, 1, 0, past), STOKER_E_STATE, "past");
  CHECK_OK(stoker_queue_reserve_at(writer, &stale.column, 1, 0, 3));
  CHECK_OK(commit(writer, stale, 30));
  CHECK_NEXT(consumer, 3, 30);
}

TEST(resets_from_another_thread_never_mix_epochs_or_leak_slots) {
  constexpr uint64_t EPOCH = uint64_t{1} << 32, RESETS = 2000;
  stoker_queue owner = create(3), consumer = open_consumer();
  std::atomic<bool> done{false};
  std::atomic<int> working{3};
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; i++)
    threads.emplace_back([&] {
      stoker::Handle producer(open_producer());
      for (Slot slot; !done;)
        if (stoker_queue_reserve(producer.get(), &slot.column, 1, 5, &slot.sequence) == STOKER_OK)
          CHECK_OK(commit(producer.get(), slot, slot.sequence));
      working--;
    });
  threads.emplace_back([&] {
    for (uint64_t epoch = 1; epoch <= RESETS; epoch++, usleep(100)) CHECK_OK(stoker_queue_reset(owner, epoch * EPOCH));
    done = true;
  });
  for (uint64_t next = 0; working > 0;) {
    Slot batch;
    if (stoker_queue_front(consumer, &batch.column, 1, 5, &batch.sequence) != STOKER_OK) continue;
    CHECK(batch.sequence == next || (batch.sequence > next && batch.sequence % EPOCH == 0));
    CHECK_EQ(value_of(batch.column), batch.sequence);
    CHECK_OK(stoker_queue_pop(consumer));
    next = batch.sequence + 1;
  }
  for (std::thread &thread : threads) thread.join();
  CHECK_OK(stoker_queue_reset(owner, 0));
  stoker_queue producer = open_producer();
  for (int i = 0; i < 4; i++) CHECK_STATUS(push(producer, 0, 0, 0), i < 3 ? STOKER_OK : STOKER_TIMEOUT);
}

TEST(the_earliest_failure_reaches_the_consumer_after_the_batches_before_it) {
  stoker_queue owner = create(16), consumer = open_consumer();
  stoker_queue slow = open_producer(), early = open_producer(), late = open_producer();
  for (uint64_t i = 0; i < 6; i++) CHECK_OK(push(slow, i));
  Slot six = reserve(slow);
  reserve(early);
  CHECK_OK(push(late, 8));
  CHECK_OK(stoker_queue_fail(late, "a later trouble"));
  std::string message = std::string(10000, 'x') + " %s the end";
  CHECK_OK(stoker_queue_fail(early, message.c_str()));
  CHECK_STATUS(push(late, 9), STOKER_CLOSED);
  CHECK_OK(commit(slow, six, 6));
  for (uint64_t i = 0; i < 7; i++) CHECK_NEXT(consumer, i, i);
  CHECK_ERROR(front(consumer), STOKER_E_PEER, ("a producer failed at sequence 7: " + message).c_str());
  CHECK_STATUS(front(consumer), STOKER_CLOSED);
  CHECK(state_of(owner).closed);

  CHECK_OK(stoker_queue_reset(owner, 7));
  for (uint64_t i = 0; i < 16; i++) CHECK_OK(push(early, i, 0, 0));
  CHECK_OK(stoker_queue_fail(early, std::string(100000, 'y').c_str()));
  for (uint64_t i = 0; i < 16; i++) CHECK_NEXT(consumer, 7 + i, i);
  CHECK_ERROR(front(consumer), STOKER_E_PEER, "at sequence 23: yyy");
}

TEST(a_failure_follows_its_producers_own_numbers_and_is_reported_even_if_an_earlier_one_is_never_filled) {
  for (bool another_stays : {false, true}) {
    stoker::Queue queue({"cpu", "q", {8}, 8});
    stoker::Producer failing = queue.producer(), other = queue.producer();
    stoker::Consumer consumer = queue.consumer();
    CHECK_OK(commit(failing.get(), {failing.reserve_at(2)[0]}, 2));
    stoker::require(failing.fail("bad jpeg"));
    failing.release();
    CHECK_OK(commit(other.get(), {other.reserve_at(0)[0]}, 0));
    if (!another_stays) other.release();
    CHECK_NEXT(consumer.get(), 0, 0);
    CHECK_ERROR(front(consumer.get(), STOKER_FOREVER), STOKER_E_PEER,
                "no producer committed sequence 1, and another has failed at a later number (bad jpeg)");
    CHECK_NEXT(consumer.get(), 2, 2);
    CHECK_ERROR(front(consumer.get()), STOKER_E_PEER, "failed at sequence 3: bad jpeg");
  }
}

TEST(shutdown_wakes_producers_waits_for_their_release_and_needs_no_drain) {
  stoker_queue owner = create(3), writer = open_producer(), consumer = open_consumer();
  CHECK_OK(push(writer, 0));
  Slot unfinished = reserve(writer);
  std::thread blocked([] {
    stoker::Handle producer(open_producer());
    CHECK_OK(push(producer.get(), 2));
    CHECK_STATUS(push(producer.get(), 3, 0, STOKER_FOREVER), STOKER_CLOSED);
  });
  eventually([&] { return state_of(owner).size == 2; });
  CHECK_ERROR(stoker_queue_shutdown(owner, 30), STOKER_TIMEOUT, "has not released its endpoint");
  blocked.join();
  CHECK_STATUS(commit(writer, unfinished, 1), STOKER_CLOSED);
  CHECK_STATUS(stoker_queue_open("cpu", "q", STOKER_QUEUE_PRODUCER, 0, &writer), STOKER_CLOSED);
  CHECK_STATUS(stoker_queue_reset(owner, 0), STOKER_CLOSED);
  std::thread leaver([&] { CHECK_OK(stoker_release(writer)); });
  CHECK_OK(stoker_queue_shutdown(owner, STOKER_FOREVER));
  leaver.join();
  CHECK_NEXT(consumer, 0, 0);
  CHECK_NEXT(consumer, 2, 2);
  CHECK_STATUS(front(consumer), STOKER_CLOSED);
}

TEST(every_push_that_succeeds_beside_a_shutdown_is_delivered) {
  for (int round = 0; round < 300; round++) {
    stoker::Handle owner(create(4)), consumer(open_consumer());
    std::atomic<int> pushed{0};
    auto feed = [&](stoker::Handle producer) {
      while (push(producer.get(), 0) == STOKER_OK) pushed++;
    };
    std::thread first(feed, stoker::Handle(open_producer())), second(feed, stoker::Handle(open_producer()));
    int popped = 0;
    for (; front(consumer.get()) == STOKER_OK; popped++) {
      CHECK_OK(stoker_queue_pop(consumer.get()));
      if (popped == round) owner.release();
    }
    first.join();
    second.join();
    CHECK_EQ(popped, pushed);
  }
}

TEST(releasing_a_handle_ends_the_call_that_waits_on_it) {
  stoker_queue owner = create(1), producer = open_producer(), writer = open_producer(), consumer = open_consumer();
  reserve(writer);
  auto release_during = [](stoker_handle handle, auto wait, auto has_begun) {
    std::thread waiter([&] {
      stoker_status status;
      while ((status = wait()) == STOKER_E_STATE) continue;
      CHECK_EQ(status, STOKER_CLOSED);
    });
    eventually(has_begun);
    CHECK_OK(stoker_release(handle));
    waiter.join();
  };
  // A second thread on one endpoint is refused, which also shows that the first is inside its call.
  release_during(consumer, [&] { return front(consumer, STOKER_FOREVER); }, [&] { return front(consumer, 0) == STOKER_E_STATE; });
  CHECK_CONTAINS(stoker_last_error(), "is in use by another call");
  release_during(producer, [&] { return push(producer, 1, 0, STOKER_FOREVER); }, [&] { return push(producer, 1, 0, 0) == STOKER_E_STATE; });
  release_during(owner, [&] { return stoker_queue_shutdown(owner, STOKER_FOREVER); }, [&] { return state_of(writer).closed; });
}

TEST(returning_from_main_with_waiters_and_a_shared_queue_is_clean) {
  int status = reap(child([] {
    create(1, STOKER_QUEUE_SHARED);
    std::thread([] { front(open_consumer(), STOKER_FOREVER); }).detach();
    check_sleep_ms(20);
    exit(42);
  }));
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

int main(int argc, char **argv) { return check_main(argc, argv); }
