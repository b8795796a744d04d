# The body of each compiler wrapper, which sets: real, folder, notes, prefix_map, cflags, cxxflags, linking, runtimes and
# cxx. It adds the recipe's flags, drops -march=native and the like, and records what happened in `notes`.

# Take the wrappers off PATH: `real` may be ccache under the compiler's name, which would call this wrapper again.
PATH=:$PATH:
PATH=${PATH//:$folder:/:}
PATH=${PATH:1:-1}

native='-m(arch|tune|cpu)=native'
arguments=()
noted=()
source= output= previous= links=yes inputs= dropped= for_python= preprocesses=
for argument; do
    case $previous:$argument in
    -o:*) output=$argument ;;
    *:-march=native | *:-mtune=native | *:-mcpu=native)
        dropped=$argument previous=$argument
        noted+=("native	$dropped")
        continue
        ;;
    *:@*)
        inputs=yes
        if [[ -f ${argument#@} && $(<"${argument#@}") =~ $native ]]; then
            dropped=${BASH_REMATCH[0]}
            noted+=("native	$dropped")
            sed -E "s/[\"']?$native[\"']?//g" "${argument#@}" >"$notes.$$"
            argument=@$notes.$$
        fi
        ;;
    *:-march=x86-64 | *:-march=armv8-a) ;;
    *:-march=* | *:-mcpu=* | *:-mavx* | *:-mfma | *:-mbmi*) noted+=("feature	$argument") ;;
    -x:c++-header | *:-xc++-header) links= cxx=yes ;;
    -x:c++ | *:-xc++) cxx=yes ;;
    *:-E | *:-M | *:-MM) links= preprocesses=yes ;;
    *:-c | *:-S | *:-fsyntax-only | *:-r | *:*c-header) links= ;;
    */include/python[23].*) noted+=("headers	${argument#-I}") for_python=yes ;;
    *:-*) ;;
    *.cc | *.cpp | *.cxx | *.c++ | *.C) source=$argument inputs=yes cxx=yes ;;
    *.c | *.[fF] | *.[fF]90 | *.[sS]) source=$argument inputs=yes ;;
    *.o | *.obj | *.a | *.so) inputs=yes ;;
    esac
    arguments+=("$argument")
    previous=$argument
done

# A linker flag would turn a query such as `gcc -v`, or a precompiled header, into a link.
[[ $links && ($inputs || $output) && $output != *.[gp]ch ]] || linking=() runtimes=
if [[ $runtimes ]]; then
    # Name the folders in which a native linker would find the libraries that a library needs. Those include that
    # library's run paths, so each link leaves its own for the later ones.
    own= folders= earlier= previous= run_paths=()
    for argument in "${arguments[@]}" "${linking[@]}"; do
        words=("$argument")
        [[ $argument == -Wl,* ]] && IFS=, read -ra words <<<"${argument#-Wl,}"
        for word in "${words[@]}"; do
            case $previous:$word in
            *:-Xlinker) continue ;;
            -rpath:* | --rpath:* | -R:*) run_paths+=("$word") ;;
            *:-rpath=* | *:--rpath=*) run_paths+=("${word#*=}") ;;
            *:-R?*) run_paths+=("${word#-R}") ;;
            *:-L?*) folders+=${word#-L}: ;;
            esac
            previous=$word
        done
    done
    [[ -f $notes-run-paths ]] && earlier=$(<"$notes-run-paths")
    for path in "${run_paths[@]}"; do
        own+=$path:
        # Every link has the recipe's run paths. A link that leaves a note cannot be cached.
        [[ " ${linking[*]} " == *[=,\ ]"$path"[,\ ]* ]] && continue
        [[ $path == /* && $earlier: != *":$path:"* ]] && printf %s ":$path" >>"$notes-run-paths"
    done
    linking+=(-Xlinker "-rpath-link=$own$folders${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$runtimes$earlier")
fi
[[ $cxx ]] || cxxflags=()

# Map away the random folder names of pip and similar tools. Our own sequential names have only digits.
random='/tmp/(pip-[a-z-]+-|build-env-|build-via-sdist-|tmp)([a-z0-9_]{8})/'
rest="$PWD/ $*"
while [[ $rest =~ $random ]]; do
    rest=${rest//"${BASH_REMATCH[0]}"/}
    [[ ${BASH_REMATCH[2]} == *[a-z_]* ]] && cflags+=("$prefix_map=${BASH_REMATCH[0]%/}=/tmp/${BASH_REMATCH[1]%-}")
done
compile auto "${arguments[@]}" "${cflags[@]}" "${cxxflags[@]}" "${linking[@]}"
status=$?
if [[ $links && $output && ! $source ]]; then
    note_time link "$output"
elif [[ $source$output && ! $preprocesses ]]; then
    note_time compile "${source:-$output}"
fi

# Do not record configure checks, many of which are meant to fail.
case $PWD/$source in
*/CMakeTmp/* | */CMakeScratch/* | */CompilerId* | */meson-private/* | */conftest.*) exit $status ;;
esac
if ((status)) && [[ $dropped ]]; then
    echo "Wheelyard dropped $dropped. If this code needs newer instructions, name their level in cflags, as with -march=x86-64-v3, or -march=armv8.2-a for Arm." >&2
fi
subject=${source:-$output}
[[ $subject ]] || exit $status
[[ $subject == /* ]] || subject=$PWD/$subject
if ((status == 0)); then
    noted+=("made	$subject")
elif [[ $for_python || ! $source ]]; then
    noted+=("failed	$subject")
fi
printf '%s\n' "${noted[@]}" >>"$notes"
exit $status
