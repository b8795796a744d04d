"""What the scripts do differently from one lock revision to the next. `revision_N/` has the earlier values."""

# Meson writes the path of the ccache that it finds into its compiler command, and some projects package that command.
WRAPS_CCACHE_WITHOUT_A_CACHE = True
COMPLETES_GCC_LICENCES = True
# conda-forge's linker is a cross linker: it looks for the libraries that a library needs only under its sysroot.
NAMES_INDIRECT_LIBRARY_FOLDERS = True
# Binaries outside site-packages get their bundled libraries in the environment's lib folder.
BUNDLES_OUTSIDE_SITE_PACKAGES = True
WRAPS_RUSTC = True
# CMake prefers this name of gfortran.
WRAPS_F95 = True
# One large file is then compressed on all cores.
DEFLATES_IN_BLOCKS = True
