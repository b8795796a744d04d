# Shared by the wrappers of rustc and gfortran, which set real, tools and tracing. The other side is tracing/server.py.

# Usage: show FILE. As `cat`, but with no new process.
show() {
    local LC_ALL=C text
    while IFS= read -r -d '' text; do
        printf '%s\0' "$text"
    done <"$1"
    printf %s "$text"
}

make_pipe() {
    if enable -f "${tools%/*}/lib/bash/mkfifo" mkfifo 2>/dev/null; then
        mkfifo "$1"
    else
        "$tools/mkfifo" "$1"
    fi
}

# Usage: traced LANGUAGE ARGUMENT... Sets `from_cache`. A hit starts no program, since each would cost as much again.
traced() {
    local language=$1 call=$tracing/$BASHPID-$RANDOM$RANDOM variables answers answer= status=0
    shift
    if [[ -p $tracing/requests && ! $CCACHE_DISABLE && $real == @(/opt/wheelyard|/usr)/* ]] &&
        mapfile -d '' variables </proc/$$/environ &&
        printf '%s\0' "$language" "$PWD" $(($# + 1)) "$real" "$@" "${variables[@]}" >"$call.command" &&
        make_pipe "$call.answer" && exec {answers}<>"$call.answer"; then
        echo "find $call" >"$tracing/requests"
        read -r -u "$answers" answer
    fi
    case $answer in
    hit) show "$call.stderr" >&2 ;;
    miss)
        # cargo starts the next crate as soon as rustc reports the metadata, so pass the messages on at once.
        LD_PRELOAD=$tracing/tracer.so WHEELYARD_TRACE=$call.trace "$real" "$@" 2>&1 >"$call.stdout" {answers}>&- |
            "$tools/tee" "$call.stderr" >&2
        local statuses=("${PIPESTATUS[@]}")
        status=${statuses[0]}
        if ((status == 0 && statuses[1] == 0)); then
            echo "keep $call" >"$tracing/requests"
            read -r -u "$answers" _
        fi
        ;;
    *)
        "$real" "$@"
        return
        ;;
    esac
    from_cache=$answer
    show "$call.stdout"
    return "$status"
}
