# The body of the Meson wrapper, which sets `real`, `launcher` and `output`.

start=()
if [[ $launcher && $1 == setup ]] && read -r first <"$real" && [[ $first == '#!'*python* ]]; then
    read -r -a start <<<"${first#??}"
    start+=("$launcher")
fi
if [[ $1 == setup ]]; then
    configure meson "${start[@]}" "$real" "$@"
else
    "$real" "$@"
fi
status=$?
[[ $1 == @(setup|configure) ]] && note_time configure meson
for folder in . "$@"; do
    keep_logs "$folder/meson-logs/meson-log.txt"
done
exit $status
