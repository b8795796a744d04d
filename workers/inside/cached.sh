# Shared by the compiler wrappers. They set `real` and `notes`. If there is a cache, caching.py defines the rest.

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
        # A pipe can be read only once, and its name says nothing of what is in it.
        - | /dev/stdin | /dev/fd/* | /proc/self/fd/*) ;&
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
    local -x CCACHE_COMPILERTYPE=$kind CCACHE_IGNOREOPTIONS=
    [[ $kind == auto && $python_headers && " ${told[*]} " == *" -MF "* ]] && leave_python_out_of_key
    # With `false` in front of the compiler, ccache only looks the object up.
    CCACHE_PREFIX=${BASH%/*}/false ccache "$maps" "$real" "${told[@]}" || compile_in_turn
}

# A command may name Python's include folders and read nothing from them. Its object then serves every Python. If it
# does read from them, ccache lists that file, which no other Python has, and so misses.
leave_python_out_of_key() {
    local argument folder arguments=("${told[@]}")
    [[ "${told[*]} $CPATH $C_INCLUDE_PATH $CPLUS_INCLUDE_PATH" == */usr/include/* ]] && return
    told=()
    for argument in "${arguments[@]}"; do
        if [[ $argument == /* && ${told[*]: -1} == -@(I|isystem) ]] && is_python_folder "$argument"; then
            argument=${told[-1]}$argument
            unset 'told[-1]'
        fi
        folder=/${argument#*/}
        if [[ $argument == -@(I|isystem)/* ]] && is_python_folder "$folder"; then
            CCACHE_IGNOREOPTIONS+=" $argument"
            folder=${folder#"$python_headers"}
            maps+=" ${#told[@]}${argument%%/*}:${folder#/env/lib/python*/}:$python_rivals"
        fi
        told+=("$argument")
    done
}

is_python_folder() {
    [[ $1 == "$python_headers" || ($1 == /env/lib/python3.*/site-packages/* && $1 != *@([ *]|..)*) ]]
}

# Of the builds of one source that need the same object at once, the first compiles it and the others wait.
# It holds a named pipe open, so they wake when it ends, even if it is killed.
compile_in_turn() {
    local argument previous= plain=() named=() turn status tools=${BASH%/*}
    for argument in "${told[@]}"; do
        if [[ $argument != -@(o|MF|MT|MQ|MD|MP) && $previous != -@(o|MF|MT|MQ) ]]; then
            plain+=("$argument")
            [[ "$CCACHE_IGNOREOPTIONS " == *" $argument "* ]] || named+=("$argument")
        fi
        previous=$argument
    done
    turn=$("$tools/sha1sum" <<<"$turn_key $PWD $maps $real ${named[*]}")
    turn=$turns/${turn%% *}
    if "$tools/mkfifo" "$turn"; then
        exec 200<>"$turn"
    elif [[ -p $turn && (! $CCACHE_IGNOREOPTIONS || $("$real" "${plain[@]}" -M) != */python3.*) ]]; then
        # Opening it for writing too keeps the second open from blocking.
        (exec 200<>"$turn" && exec <"$turn" && exec 200>&- && read -r -t 3600 _)
    fi 2>/dev/null
    CCACHE_PREFIX=${CCACHE_IGNOREOPTIONS:+$BASH $noting_python $python_headers} ccache "$maps" "$real" "${told[@]}" 200>&-
    status=$?
    "$tools/rm" -f "$turn" 2>/dev/null
    exec 200>&-
    return $status
}
