"""The values of `inside/behaviour.py` for revision 2."""

WRAPS_CCACHE_WITHOUT_A_CACHE = False
COMPLETES_GCC_LICENCES = False
NAMES_INDIRECT_LIBRARY_FOLDERS = False
