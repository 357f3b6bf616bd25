"""Runs examples/data_parallel.cpp under Open MPI, whose ranks talk only through shared memory."""

from __future__ import annotations

import array
import os
import re
import struct
import unittest

from feed import Case

MPIRUN = ["mpirun", "--host", "localhost:2", "--oversubscribe", "--bind-to", "none"]
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PRTE_MCA_oob_tcp_if_include": "lo",
}


class DataParallel(Case):
    def mpirun(self, ranks: int, *arguments: object, status: int = 0) -> str:
        self.environment.update(SETTINGS)
        command = [*MPIRUN, "-n", ranks, os.environ["DATA_PARALLEL"], self.data, *arguments]
        return self.output(*map(str, command), status=status)

    def train(self, ranks: int, batch: int) -> array.array[float]:
        """The weights, end to end."""
        checkpoint = self.folder / f"{ranks}x{batch}"
        accuracies = re.findall(r"test accuracy (\S+)", self.mpirun(ranks, batch, checkpoint))
        self.assertEqual(accuracies, accuracies[:1] * ranks)
        self.assertGreater(float(accuracies[0]), 0.85)
        saved = checkpoint.read_bytes()
        return array.array("f", saved[8 + struct.unpack_from("<Q", saved)[0] :])

    def test_two_ranks_equal_one_with_twice_the_batch(self) -> None:
        two = self.train(2, 32)

        def distance(other: array.array[float]) -> float:
            return max(abs(a - b) for a, b in zip(two, other, strict=True))

        self.assertLess(distance(self.train(1, 64)), 1e-5)
        self.assertGreater(distance(self.train(1, 32)), 1e-2)

    def test_a_rank_that_fails_ends_the_job(self) -> None:
        self.assertIn("cannot save", self.mpirun(2, 1, self.folder / "missing/checkpoint", status=1))


if __name__ == "__main__":
    unittest.main()
