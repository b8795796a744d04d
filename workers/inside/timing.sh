# The start of each wrapper, which sets `timings`: the file from which the worker learns where a build's time went.

wrapper_started=$EPOCHREALTIME from_cache=

# Usage: note_time KIND NAME [hit|miss]. Starts no process, and never fails a build.
note_time() {
    printf '%s\t%s\t%s\t%s\t%s\t%s\n' "$1" "$wrapper_started" "$EPOCHREALTIME" "${3:-$from_cache}" "$PWD" "$2" 2>/dev/null >>"$timings" || :
}
