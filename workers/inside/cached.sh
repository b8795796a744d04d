# A part of the wrappers of compilers, which have set: real and notes, and define `ccache` if there is a cache.

# Usage: compile KIND ARGUMENT... ccache must be told of every header that is read, the system's too.
compile() {
    local kind=$1 argument listed= compiles= told=()
    shift
    # ccache sets the variable for what it runs, as when nvcc calls gcc.
    declare -F ccache >/dev/null && [[ ! $CCACHE_DISABLE && $real != @(/project/*|/tmp/*|/env/*|*fortran*) ]] || {
        "$real" "$@"
        return
    }
    for argument; do
        case $argument in
        -c | -dc | --compile | --device-c) compiles=yes ;;
        -MD | -MMD) argument=-MD listed=yes ;;
        # What the assembler or a plug-in reads is not listed, and a trial's folder is never the same.
        -E | -M | -MM | *.[sS] | -Wp,-M* | -fplugin* | -B[!/]* | -B/project* | -B/tmp* | */CMakeScratch/* | */CMakeTmp/* | */meson-private/*)
            "$real" "$@"
            return
            ;;
        esac
        told+=("$argument")
    done
    [[ $compiles && $PWD/ != */@(CMakeScratch|CMakeTmp|CompilerId*)/* ]] || {
        "$real" "$@"
        return
    }
    [[ $listed ]] || told+=(-MD -MF "$notes.$$.d")
    CCACHE_COMPILERTYPE=$kind ccache "$real" "${told[@]}"
}
