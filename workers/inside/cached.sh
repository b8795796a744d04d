# Shared by the compiler wrappers. They set `real` and `notes`, and define `ccache` if there is a cache.

# Usage: compile KIND ARGUMENT... Uses -MD, since ccache must know every header read, including system headers.
compile() {
    local kind=$1 argument option= listed= compiles= maps= told=()
    shift
    # ccache sets CCACHE_DISABLE for the programs it runs, as when nvcc calls gcc.
    declare -F ccache >/dev/null && [[ ! $CCACHE_DISABLE && $real != @(/project/*|/tmp/*|/env/*|*fortran*) ]] || {
        "$real" "$@"
        return
    }
    for argument; do
        [[ $option == -B ]] && option=-B$argument || option=$argument
        case $option in
        # ccache leaves these values out of its key, though they change __FILE__. A temporary folder's name is random.
        -f*-prefix-map=/tmp/*) maps+=" ${argument%%=*}=${argument##*=}" ;;
        -f*-prefix-map=*) maps+=" $argument" ;;
        -c | -dc | --compile | --device-c) compiles=yes ;;
        -MD | -MMD | --generate-*dependencies-with-compile) argument=-MD listed=yes ;;
        --dependency-output) argument=-MF ;;
        # Not cached: files read by the assembler or a plug-in are not listed, and configure checks use random folders.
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
    # A project's variables would override our settings, and some change the object: CCACHE_BASEDIR rewrites __FILE__.
    unset "${!CCACHE_@}"
    CCACHE_COMPILERTYPE=$kind ccache "$maps" "$real" "${told[@]}"
}
