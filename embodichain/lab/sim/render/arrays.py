"""From numpy to the arrays that the kernels read."""

from typing import Any

import numpy as np
import torch
import warp as wp

from embodichain.utils.kernels import record_dtype, warp_device


def records(struct: Any, rows: list[dict[str, Any]]) -> np.ndarray:
    """An array of a Warp struct. Fields that a row leaves out are zero."""
    table = np.zeros(len(rows), record_dtype(struct))
    for record, row in zip(table, rows, strict=True):
        for name, value in row.items():
            record[name] = value
    return table


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """Large ones lie in huge pages, which spare a traversal most of its TLB misses."""
    size = count * np.dtype(dtype).itemsize
    alignment = 2**21 if size > 2**18 else 128  # Numpy asks for huge pages from 4 MB up, but does not align.
    memory = np.zeros(size + 2 * alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size].view(dtype)


def with_arrays(struct: Any, device: torch.device, **fields: Any) -> Any:
    """A Warp struct whose arrays are given as contiguous numpy arrays of the same bytes, which the CPU shares."""
    filled = struct()
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            dtype = struct.vars[name].type.dtype
            memory = torch.from_numpy(value.reshape(-1).view(np.uint8)).to(device)
            count = len(memory) // wp.types.type_size_in_bytes(dtype)
            value = wp.array(ptr=memory.data_ptr(), dtype=dtype, shape=count, device=warp_device(device))
            value.memory = memory
        setattr(filled, name, value)
    return filled


def with_room(struct: Any, device: torch.device, count: int, **counts: int) -> Any:
    """A Warp struct of zeroed arrays, which have `count` entries unless `counts` names them."""
    arrays = {
        name: np.zeros(counts.get(name, count) * wp.types.type_size_in_bytes(field.type.dtype), np.uint8)
        for name, field in struct.vars.items()
        if hasattr(field.type, "ndim")
    }
    return with_arrays(struct, device, **arrays)
