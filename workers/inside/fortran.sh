# Takes the place of cached.sh in the wrapper of gfortran.

# Usage: compile KIND ARGUMENT... Links are not cached, nor are configure checks, which use random folders.
compile() {
    shift
    if [[ " $* " == *" -c "* && "$PWD/ $*" != */@(CMakeScratch|CMakeTmp|CompilerIdFortran|meson-private)/* ]]; then
        traced fortran "$@"
    else
        "$real" "$@"
    fi
}
