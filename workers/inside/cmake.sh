# The body of CMake's wrapper, which has set: real, cache and output. Whatever configures, it gets our Python and GPUs.

folder=. previous=
for argument; do
    [[ $previous == -B ]] && folder=$argument
    previous=$argument
    case $argument in
    -B?*) folder=${argument#-B} ;;
    -E | -P | --build | --install | --open | --workflow | --find-package | --list-presets* | --version | -version | --help* | --system-information)
        exec "$real" "$@"
        ;;
    esac
done
"$real" -C "$cache" "$@"
status=$?
# The first logs are the project's own, unless the configuring of one of its parts fails.
if ((status)) || [[ ! -e $output/tool-CMakeCache.txt ]]; then
    keep_logs "$folder"/{CMakeCache.txt,CMakeFiles/CMake{ConfigureLog.yaml,Error.log,Output.log}}
fi
exit $status
