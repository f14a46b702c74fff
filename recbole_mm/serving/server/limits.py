"""The most that a request may hold, and the most work that a worker takes on."""

BODY_BYTES = 1024 * 1024
BODY_SECONDS = 10
QUERY_BYTES = 4096

TOP = 1000
ID_LENGTH = 256  # also of a field's name or value, and of a search
HISTORY = 1000
ITEMS = 10_000  # in `exclude`, and in `candidates`
WHERE_FIELDS = 16
WHERE_VALUES = 100
CARDS = 60

BATCH = 64
QUEUE = 256
CONNECTIONS = 1024
