"""The limits on a Stable-Baselines3 file. docs/security.md lists them."""

from triga.core.errors import BadInput

MAX_MEMBERS = 100
MAX_UNPACKED_BYTES = 4 << 30
MAX_COMPRESSION_RATIO = 10  # Weights hardly compress.
MAX_DEPTH = 50
MAX_INSTRUCTIONS = 500_000
MAX_DIMENSIONS = 32
MAX_INTEGER_BITS = 1024
MAX_KEY_LENGTH = 1000
MAX_UNUSUAL_KEYS = 2000  # keys whose hashes a file could make collide
# Several tensors can share their memory, as those of a shared features extractor do.
MAX_REPEATS = 8
SPARE_BYTES = 16 << 20


class LimitExceeded(BadInput):
    """The file as a whole asks for too much, so no other part of it is read."""


class Budget:
    """Counts the work and the memory that all pickles of one file ask for."""

    def __init__(self, file_bytes: int, instructions: int = MAX_INSTRUCTIONS, spare_bytes: int = SPARE_BYTES) -> None:
        self._max_instructions = instructions
        self._max_bytes = MAX_REPEATS * file_bytes + spare_bytes
        self._instructions = self._values = self._bytes = self._unusual_keys = 0

    def count_instructions(self, count: int = 1) -> None:
        self._instructions += count
        if self._instructions > self._max_instructions:
            raise LimitExceeded.at("", f"The file has more than {self._max_instructions:,} items.")

    def count_value(self) -> None:
        """Counts a value each time that it is referred to, since whoever reads the result visits it that often."""
        self._values += 1
        if self._values > self._max_instructions:
            raise LimitExceeded.at("", f"The file expands to more than {self._max_instructions:,} values.")

    def count_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > self._max_bytes:
            raise LimitExceeded.at("", f"The file's arrays and texts expand to more than {self._max_bytes:,} bytes.")

    def count_unusual_key(self) -> None:
        self._unusual_keys += 1
        if self._unusual_keys > MAX_UNUSUAL_KEYS:
            raise LimitExceeded.at("", f"The file has over {MAX_UNUSUAL_KEYS:,} keys that are not texts or integers.")
