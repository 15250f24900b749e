"""One module a file format. Each cuts a file into named cells, and leaves their meaning to `columns`."""

from downslope.data.reading.formats.part import Part, Request
from downslope.data.reading.inputs import InputFile
from downslope.runtime.errors import DownslopeError


def open_part(file: InputFile, request: Request) -> Part:
    """Choose the format by the file's content, since names mislead."""
    from downslope.data.reading.formats import columnar, delimited, json_lines, text, workbook
    from downslope.data.reading.libsvm import is_libsvm

    if file.magic.startswith((columnar.PARQUET, columnar.ARROW)):
        return columnar.Columnar(file, request)
    if workbook.is_workbook(file):
        return workbook.Workbook(file, request)
    if is_libsvm(file):
        raise DownslopeError(f"{file.name} is a LIBSVM file, not a table of named columns.")
    content = text.Text(file, request.options.encoding)
    if json_lines.is_json(content):
        return json_lines.JsonLines(content, request)
    return delimited.Delimited(content, request)
