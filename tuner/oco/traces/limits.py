"""The largest traces that are read. Ten years of one-minute data is 5.3 million rounds."""

MAX_TEXT_BYTES = 2_000_000_000
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked; its cells pass through Python objects
MAX_COLUMNS = 5_000
MAX_ROUNDS = 20_000_000
MAX_CELLS = 200_000_000  # of a Parquet table, and rounds times series of a trace
