"""Read Parquet into records. A few bytes can unpack to gigabytes, so the unpacked size is limited."""

from collections.abc import Iterator

from trimtab.errors import LimitExceeded, UnreadableFile

_ROWS_AT_ONCE = 256


def parquet_records(data: bytes, max_rows: int, max_unpacked_bytes: int) -> Iterator[tuple[int, object]]:
    import pyarrow as pa  # here, as it takes longer to load than most files take to read
    from pyarrow.parquet import ParquetFile

    def check(size: int) -> None:
        if size > (limit := max_unpacked_bytes):
            raise LimitExceeded(f"It unpacks to more than the limit of {limit} bytes.", limit=limit)

    try:
        file = ParquetFile(pa.BufferReader(data))
        if file.metadata.num_rows > max_rows:
            raise LimitExceeded(f"It has more rows than the limit of {max_rows}.", limit=max_rows)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        check(sum(group.total_byte_size for group in groups))
        check(sum(group.column(at).num_values for group in groups for at in range(group.num_columns)))
        # Python has no type for some times, and a time is neither a text nor a label.
        names = [field.name for field in file.schema_arrow if not pa.types.is_temporal(field.type)]
        number = size = 0
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
            check(size := size + batch.nbytes)
            for record in batch.to_pylist():
                yield (number := number + 1), {name: _cell(value) for name, value in record.items()}
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableFile(f"It is damaged, or is no Parquet file ({type(error).__name__}).") from error


def _cell(value: object) -> object:
    """Decode bytes, as which some writers store text, and turn NaN, pandas' missing number, into None."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return None
    return None if value != value else value
