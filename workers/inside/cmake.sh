# The body of the CMake wrapper, which sets `real`, `cache` and `output`. Every configure run gets our Python and GPU
# architectures.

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
configure cmake "$real" -C "$cache" "$@"
status=$?
note_time configure cmake
# Keep the logs of the first run, which is the top project's, unless a later run fails.
if ((status)) || [[ ! -e $output/tool-CMakeCache.txt ]]; then
    keep_logs "$folder"/{CMakeCache.txt,CMakeFiles/CMake{ConfigureLog.yaml,Error.log,Output.log}}
fi
exit $status
