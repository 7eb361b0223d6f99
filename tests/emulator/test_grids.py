"""Partitioning of histogram work across a large GPU, tested without running the kernels."""

import numpy as np
import pytest

from accelboost.backends.base import BinnedMatrix
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.backends.cuda.launch import Geometry
from accelboost.kernels import layout
from accelboost.kernels.cuda.histogram import BLOCK_ROWS
from accelboost.kernels.tree import tasks, workspace
from accelboost.learners.growers import cuda
from accelboost.learners.growers.base import GrowthTask
from accelboost.learners.growers.cuda_blocks import cut_feature_blocks
from accelboost.learners.parameters import TreeSettings, make_baseline_parameters

N_PROCESSORS, H100_WORDS, T4_WORDS = 132, 227 * 128, 64 * 128


class StubLauncher:
    """Launcher that compiles and launches nothing."""

    def bind(self, *arguments):
        return None


def make_task(n_rows, n_columns, n_bins=256):
    features = np.zeros(n_columns, layout.FEATURE)
    features["n_bins"] = features["histogram_size"] = n_bins
    binned = BinnedMatrix(None, None)
    return GrowthTask(
        TreeSettings(make_baseline_parameters(max_depth=12)),
        binned,
        features,
        3,
        n_rows,
        n_rows,
        None,
        Communicator(),
    )


@pytest.mark.parametrize("n_columns", [5, 28, 5000])
@pytest.mark.parametrize("n_nodes", [1, 1000])
def test_histogram_has_two_blocks_per_multiprocessor(n_columns, n_nodes):
    task = make_task(10**6, n_columns)
    grower = cuda.CudaGrower(
        CpuBackend(), task, StubLauncher(), Geometry(N_PROCESSORS, 8 * H100_WORDS)
    )
    tree_state, n_jobs = grower.tree_state, min(n_nodes, grower.batch_size)
    tree_state.state["n_jobs"], tree_state.jobs["n_chunks"] = n_jobs, 0
    tree_state.jobs["node"][:n_jobs] = range(n_jobs)
    tree_state.sums[:n_jobs, workspace.TOTAL, workspace.COUNT] = task.n_rows // n_nodes
    tasks.assign_row_blocks(tree_state, BLOCK_ROWS)
    assert (
        tree_state.state["n_row_blocks"]
        * len(cut_feature_blocks(task, np.zeros(3, int), H100_WORDS))
        >= 2 * N_PROCESSORS
    )


@pytest.mark.parametrize(
    ("n_columns", "n_bins", "n_planes"), [(5, 256, 1), (70, 256, 2), (9, 5000, 3), (33, 12, 200)]
)
@pytest.mark.parametrize("max_words", [H100_WORDS, T4_WORDS])
def test_feature_blocks_fit_shared_memory_and_cover_each_bin_once(
    n_columns, n_bins, n_planes, max_words
):
    covered = np.zeros((n_columns, n_bins, n_planes), int)
    for block in cut_feature_blocks(
        make_task(1, n_columns, n_bins), np.arange(n_planes), max_words
    ):
        assert block.n_planes * block.n_bins << block.bundle_bits <= max_words
        assert block.n_features <= 2**block.bundle_bits
        covered[block.first_feature :, block.first_bin :, block.first_plane :][
            : block.n_features, : block.n_bins, : block.n_planes
        ] += 1
    assert (covered == 1).all()
