"""The loader. Each worker process writes batches to a ring of its own, which is a shared queue.

The training loop reads the rings round-robin. So batch n comes from the same worker as in PyTorch, and one worker can
die, or need a larger ring, without affecting the others.

In the user's process:

- `loader` checks the arguments, `order` says which samples make each batch, and `epoch` is the iterator.
- `worker_pool` dispatches an epoch's tasks. It has a `worker_handle` for each worker, which owns that worker's `ring`.
- `prefetcher` is a thread that takes batches from the rings early, for `upload` to a device or for `pinning`.

In a worker process, `worker` runs the commands that it receives, and sends batches through a `batch_writer`.

In both:

- `batch_builder` fetches samples, and `collate` joins them. `packing` and `views` lay a batch out in a slot.
- `protocol` defines the messages. `random_state` and `datapipes` seed and shard as PyTorch does.
"""
