"""The limits on what users and other servers send. Each has a row in docs/limits.md, which a test compares with it."""

# Requests
LARGEST_BODY = 1 << 20
# GitHub sends up to 25 MB.
LARGEST_PUSH_BODY = 32 << 20
DEEPEST_JSON = 100
LARGEST_MATRIX = 64
LARGEST_ID = 2**31 - 1

# Recipes and project files
LARGEST_RECIPE = 64 << 10
MOST_OVERRIDES = 200
LARGEST_TEXT_FILE = 1 << 20
DEEPEST_NESTING = 32

# Logs
LONGEST_LINE = 16_384
DIAGNOSED_END = 512 << 10
DIAGNOSED_PASSAGES = 512 << 10

# Archives and wheels
MOST_MEMBERS = 1_000_000
LARGEST_EXPANSION = 100
ALWAYS_UNPACKED = 512 << 20
DEEPEST_PATH = 200
LARGEST_TAR_HEADER = 1 << 20
LARGEST_METADATA = 16 << 20

# Locks
LARGEST_LOCK = 16 << 20
