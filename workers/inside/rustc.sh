# The body of the rustc wrapper.

traced rust "$@"
status=$?
if [[ $CARGO_CRATE_NAME ]]; then
    [[ $CARGO_CRATE_NAME == build_script_* ]] && part=" (build script)" || part=
    note_time crate "$CARGO_PKG_NAME $CARGO_PKG_VERSION$part" "$from_cache"
fi
# cargo names the signal, which tells a lack of memory from an error in the code.
((status > 128 && status < 160)) && kill -n $((status - 128)) $$
exit $status
