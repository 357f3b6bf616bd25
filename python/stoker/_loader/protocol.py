"""The messages between the user's process and a worker.

Commands go to a worker process as `(command, argument)` on a socket. Replies come back in the ring: a pickled
`(reply, ..., update)` in the header column, and a batch's arrays in the payload column. `progress` describes the
update. The worker also sends one byte, `STARTED`, on the command socket.

Each ring's descriptor reaches the worker on a socket that is used once, so that the parent need not keep it open. The
parent makes the first. The worker makes each later one, and sends one end on the command socket before it replies
`RESIZE`.
"""

from __future__ import annotations

import array
import errno
import pickle
import socket
from typing import Any, NamedTuple

from .._native import CommandReader

HEADER, PAYLOAD = 0, 1

STARTED = b"!"
"""The worker has its dataset, and `worker_init_fn` has run."""

BEGIN = 0
"""Command: start an epoch. The argument is a `BeginEpoch`."""
BUILD = 1
"""Command: build a batch for this task, which is what a batch sampler or a sampler yields, or None if there is none."""
SHRINK = 2
"""Command: reply `RESIZE` before the next batch, even if that fits."""

BATCH = 0
"""Reply, with the specs of the arrays and the batch's structure."""
RAISED = 1
"""Reply in place of a batch, with an exception's pickled type, its traceback, and its own pickle or nothing."""
RESIZE = 2
"""The last reply in a ring. It asks for another, with the bytes that the next batch needs in each column."""
EXHAUSTED = 3
"""Reply: this worker's part of an iterable dataset has ended. It answers no more tasks in this epoch."""
STATEFUL = 4
"""Reply to no task: the dataset's iterator is stateful, so another worker could take this one's place."""


class BeginEpoch(NamedTuple):
    epoch: int
    """If an epoch is begun again, after a wrong prediction, the random generators are rewound to its start."""
    shared_seed: int | None
    """The epoch's seed, if the dataset is a DataPipe."""
    restart_point: tuple[dict[str, Any], dict[str, Any], int] | None = None
    """For a worker that continues where another was. It is what `Progress.restart_point` gives."""


def send_descriptor(connection: socket.socket, descriptor: int) -> None:
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor])
    connection.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)


def receive_descriptor(connection: socket.socket) -> int:
    """Takes a descriptor that has been sent, and skips any bytes before it."""
    while True:
        data, rights, flags, _ = connection.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
        if rights and rights[0][2]:
            return array.array("i", rights[0][2])[0]
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, "the loader has run out of file descriptors; raise `ulimit -n`")
        if not data:
            raise ConnectionResetError


class StopWorker(BaseException):
    """The parent has disconnected or closed the ring, so this worker must exit."""


class MessageReader:
    """A worker's end of a socket."""

    def __init__(self, connection: socket.socket) -> None:
        # The user's `socket.setdefaulttimeout` must not apply.
        connection.setblocking(True)
        self._connection, self._reader = connection, CommandReader(connection.fileno())

    def receive(self) -> Any:
        """The next message. Once the parent has disconnected, unread messages are dropped."""
        if (message := self._reader.receive()) is None:
            raise StopWorker
        return pickle.loads(message)
