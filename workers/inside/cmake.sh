# The body of CMake's wrapper, which has set: real and cache. Whatever configures, it gets our Python and GPUs.

for argument; do
    case $argument in
    -E | -P | --build | --install | --open | --workflow | --find-package | --list-presets* | --version | -version | --help* | --system-information)
        exec "$real" "$@"
        ;;
    esac
done
exec "$real" -C "$cache" "$@"
