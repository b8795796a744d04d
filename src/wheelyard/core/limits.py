"""The limits on what users and other servers send. Each has a row in docs/limits.md, which a test compares with it."""

# Requests
LARGEST_HEADERS = 64 << 10
LARGEST_BODY = 1 << 20
# GitHub sends up to 25 MB.
LARGEST_PUSH_BODY = 32 << 20
DEEPEST_JSON = 100
LARGEST_MATRIX = 64
MOST_FRAMEWORKS = 3
LARGEST_ID = 2**31 - 1
MOST_WRONG_TOKENS, WRONG_TOKEN_SECONDS = 10, 300

# Recipes and project files
LARGEST_RECIPE = 64 << 10
MOST_OVERRIDES = 200
LARGEST_TEXT_FILE = 1 << 20
DEEPEST_NESTING = 32
MOST_SELECTORS = 1000
MOST_REQUIREMENT_FILES = 100
LARGEST_REQUIREMENT_FILES = 4 << 20

# Sources. The limits of Git LFS may grow, but never shrink: a lock beyond them is refused.
MOST_LFS_FILES, MOST_LFS_BYTES = 10_000, 4 << 30
MOST_SUBMODULES = 1000

# Downloads
LARGEST_DOWNLOAD = 32 << 30
LARGEST_PAGE = 64 << 20
MOST_REDIRECTS = 10
LARGEST_PUBLISHED_WHEEL = 1 << 30

# What one build downloads by itself. These may grow, but never shrink: a lock beyond them is refused.
MOST_BUILD_DOWNLOADS = 5000
LARGEST_BUILD_DOWNLOADS = 32 << 30
LONGEST_DOWNLOAD_URL = 2000

# Logs
LONGEST_LINE = 16_384
DIAGNOSED_END = 256 << 10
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

# Busy servers, in seconds
LONGEST_RETRY_AFTER = 120
LONGEST_NOTICE_DELAY = 3600
