# Shared by the CMake and Meson wrappers. caching.py sets `memo_command` if the build may reuse a configure run.

# Usage: configure TOOL COMMAND...
configure() {
    local status
    if [[ ! $memo_command || $CCACHE_DISABLE || " $* " == *" --"@(trace|profiling-|debug)* ]]; then
        "${@:2}"
        return
    fi
    "${memo_command[@]}" "$@"
    status=$?
    read -r from_cache 2>/dev/null <"$memo_result"
    return $status
}
