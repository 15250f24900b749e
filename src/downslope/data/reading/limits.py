"""The largest inputs that are read. Each is far above real use, and passing one is refused at once."""

MOST_COLUMNS = 100_000
MOST_CELL_BYTES = 10_000_000
MOST_ROW_BYTES = 32_000_000
MOST_SHEET_CELLS = 50_000_000
MOST_WORKBOOK_BYTES = 2_000_000_000  # unpacked
