"""Writes the files in this folder with pyarrow and Python's own compressors. All hold the rows of clean.csv."""

import lzma
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet

table = pyarrow.csv.read_csv("clean.csv")
text = Path("clean.csv").read_bytes()

Path("clean.csv.xz").write_bytes(lzma.compress(text))
Path("clean.csv.zst").write_bytes(pa.compress(text, "zstd", asbytes=True))
pyarrow.parquet.write_table(table, "brotli.parquet", compression="brotli")
pyarrow.feather.write_feather(table, "lz4.feather", compression="lz4")
with pa.ipc.new_stream("stream.arrows", table.schema) as stream:
    stream.write_table(table)

timing = pa.StructArray.from_arrays([table[name].combine_chunks() for name in ("start", "latency_ms")], ["start", "latency_ms"])
pyarrow.parquet.write_table(pa.table({"timing": timing, "tags": [["a", "b"], [], None]}), "nested.parquet")
