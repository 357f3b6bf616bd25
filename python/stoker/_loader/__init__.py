"""The loader. Each worker has a ring of its own, and the consumer visits them in turn.

So batch n comes from the worker that PyTorch would give it to, and one worker's death or growth concerns no other.

| Side | Modules |
|---|---|
| The user's process | `loader` checks the arguments; `epoch` iterates, by `order`, over a `crew` of `lane`s |
| | `ring` is where a lane's batches arrive; a `prefetcher` takes them early, to `upload` them or for `pinning` |
| A worker | `worker` follows its lane's orders, and writes through `outlet` |
| Both | `recipe` fetches samples, `collate` joins them, `packing` and `views` lay a batch out |
| | `protocol` names the messages, and `datapipes` seeds and shards |
"""
