"""The data set that verl's loader shuffles, batches and resumes. It holds each problem's position, and no problem."""

from typing import Any

import pyarrow.parquet as pq
from torch.utils.data import Dataset

POSITION = "position"


class Positions(Dataset):
    def __init__(self, data_files: str, **unused: Any) -> None:
        self._count = pq.read_metadata(data_files).num_rows

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int) -> dict[str, Any]:
        return {POSITION: position, "raw_prompt": []}  # verl counts a batch's rows by their prompts.
