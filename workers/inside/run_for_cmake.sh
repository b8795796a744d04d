# CMake finds Python in a cross build only if it has something to run programs with. This runs those of Linux.
if [[ $1 == *.exe ]]; then
    echo "Wheelyard cannot run ${1##*/} during the build: it is for Windows. Compile it with \$CC_FOR_BUILD." >&2
    exit 126
fi
exec "$@"
