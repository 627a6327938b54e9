"""Numbers, shapes and names as text, and tables as CSV."""

from tensorloupe.engine.support.spreadsheet import to_csv as to_csv
from tensorloupe.engine.support.text import count_text as count_text
from tensorloupe.engine.support.text import natural as natural
from tensorloupe.engine.support.text import number_text as number_text
from tensorloupe.engine.support.text import plural as plural
from tensorloupe.engine.support.text import printable as printable
from tensorloupe.engine.support.text import printable_lines as printable_lines
from tensorloupe.engine.support.text import shape_text as shape_text
from tensorloupe.engine.support.text import shorten as shorten
from tensorloupe.engine.support.text import size_text as size_text
from tensorloupe.engine.support.text import some as some
from tensorloupe.engine.support.text import token_text as token_text
