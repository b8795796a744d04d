# The body of ccache's wrapper, which has set: real.
# Meson and others put ccache before the compiler by themselves, with a cache that would end with the build.

[[ $# == 0 || $1 == -* || $1 == *=* ]] && exec "$real" "$@"
exec "$@"
