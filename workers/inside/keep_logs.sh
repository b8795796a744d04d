# A part of the wrappers of CMake and Meson, whose own logs a backend removes with its build folder.

keep_logs() {
    local log
    for log; do
        [[ -f $log ]] && tail --bytes=1000000 -- "$log" >"$output/tool-${log##*/}"
    done 2>/dev/null
}
