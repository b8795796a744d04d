# The body of Meson's wrapper, which has set: real and output.

"$real" "$@"
status=$?
for folder in . "$@"; do
    keep_logs "$folder/meson-logs/meson-log.txt"
done
exit $status
