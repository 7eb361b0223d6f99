"""Assigns flat indices to a step's tasks, and maps an index back to its job and rows."""

from ..jit.thread_block import exclusive_scan, get_strided_range, is_first_thread
from ..layout import Array, Record
from .workspace import COUNT, START, STOP, TOTAL, TreeState


def assign_chunk_offsets(tree: TreeState) -> None:
    """Index all jobs' partition chunks consecutively. All threads of a block call this."""
    state, n_chunks = tree.state[0], 0
    for index in get_strided_range(state.n_jobs):
        offset, n_added = exclusive_scan(tree.jobs[index].n_chunks if index < state.n_jobs else 0)
        if index < state.n_jobs:
            tree.jobs[index].first_chunk = n_chunks + offset
        n_chunks += n_added
    if is_first_thread():
        state.n_chunks = n_chunks


def assign_row_blocks(tree: TreeState, block_rows: int) -> None:
    """Divide each job's rows into row blocks of up to `block_rows`, indexed consecutively.

    A histogram task sums one row block for one feature block. All threads of a block call this.
    """
    state, n_row_blocks = tree.state[0], 0
    for index in get_strided_range(state.n_jobs):
        n_job_blocks = 0
        if index < state.n_jobs:
            n_rows = min(tree.sums[tree.jobs[index].node, TOTAL, COUNT], state.n_rows)
            n_job_blocks = max(-(-n_rows // block_rows), 1)
        offset, n_added = exclusive_scan(n_job_blocks)
        if n_job_blocks:
            job = tree.jobs[index]
            job.first_row_block, job.n_row_blocks = n_row_blocks + offset, n_job_blocks
        n_row_blocks += n_added
    if is_first_thread():
        state.n_row_blocks = n_row_blocks


def find_chunk_job(state: Record, jobs: Array, chunk: int) -> int:
    """Return the index of the job that contains `chunk`, by binary search."""
    low, high = 0, state.n_jobs - 1
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if jobs[middle].first_chunk <= chunk else (low, middle - 1)
    return low


def find_row_block_job(state: Record, jobs: Array, row_block: int) -> int:
    """Return the index of the job that contains `row_block`, by binary search."""
    low, high = 0, state.n_jobs - 1
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (
            (middle, high) if jobs[middle].first_row_block <= row_block else (low, middle - 1)
        )
    return low


def get_row_block_range(job: Record, spans: Array, row_block: int) -> tuple[int, int]:
    """Return the start and stop of `row_block` within the row span that `job` sums."""
    start, stop = spans[job.source, START], spans[job.source, STOP]
    return get_subrange(start, stop, row_block - job.first_row_block, job.n_row_blocks)


def get_subrange(start: int, stop: int, index: int, n_subranges: int) -> tuple[int, int]:
    """Return the bounds of subrange `index` of `n_subranges` equal ones from `start` to `stop`."""
    length = stop - start
    return start + length * index // n_subranges, start + length * (index + 1) // n_subranges
