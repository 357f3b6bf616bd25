"""The loader. Each worker process writes batches to a ring of its own, which is a shared queue.

The training loop reads the rings round-robin. So batch n comes from the same worker as in PyTorch, and one worker can
die, or need a larger ring, without affecting the others.

In the user's process:

- `loader` checks the arguments, `order` says which samples make each batch, and `epoch` is the iterator.
- `torch_base` makes the loader a `DataLoader` once PyTorch is imported.
- `worker_pool` dispatches an epoch's tasks. It has a `worker_handle` for each worker. A `process_handle` is one that
  owns a process and its `ring`, and a `thread_handle` one that owns a thread, which reads a `thread_dataset`.
- `first_ready` picks the worker for `in_order=False`, and `timing` keeps what `describe` reports.
- `prefetcher` is a thread that takes batches from the rings early, for `upload` to a device or for `pinning`.
- `resume` builds and loads the loader's state, in `plain` types. It takes the sampler's place from a `reading`, and
  asks `lightning_loop` what Lightning has used.

A `worker` runs the commands that it receives, and `worker_info` tells the dataset which one it is in. A
`process_worker` sends its batches through a `batch_writer`.

In both:

- `batch_builder` fetches samples, and `collate` joins them. `tensor_rows` stands for a `TensorDataset`'s.
- `packing`, `views` and `subclasses` lay a batch out in a slot.
- `protocol` defines the messages. `random_state` and `datapipes` seed and shard as PyTorch does.
- `progress` is a worker's state as of the loop's last batch. `cursor` saves a stateful sampler or dataset, and
  `generators` the random generators.
"""
