# The body of each compiler's wrapper, which has set: real, folder, notes, prefix_map, cflags, cxxflags, linking and cxx.
# It adds the recipe's flags, drops those that follow the builder's processor, and notes what happened.

# What we call may be ccache under the compiler's name, which would look on PATH and find us again.
PATH=:$PATH:
PATH=${PATH//:$folder:/:}
PATH=${PATH:1:-1}

native='-m(arch|tune|cpu)=native'
arguments=()
noted=()
source= output= previous= links=yes inputs= dropped= for_python=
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
    *:-march=x86-64) ;;
    *:-march=* | *:-mavx* | *:-mfma | *:-mbmi*) noted+=("feature	$argument") ;;
    -x:c++-header | *:-xc++-header) links= cxx=yes ;;
    -x:c++ | *:-xc++) cxx=yes ;;
    *:-c | *:-S | *:-E | *:-M | *:-MM | *:-fsyntax-only | *:-r | *:*c-header) links= ;;
    */include/python[23].*) noted+=("headers	${argument#-I}") for_python=yes ;;
    *:-*) ;;
    *.cc | *.cpp | *.cxx | *.c++ | *.C) source=$argument inputs=yes cxx=yes ;;
    *.c | *.[fF] | *.[fF]90 | *.[sS]) source=$argument inputs=yes ;;
    *.o | *.obj | *.a | *.so) inputs=yes ;;
    esac
    arguments+=("$argument")
    previous=$argument
done

# A linker flag would turn a question such as `gcc -v`, or a precompiled header, into a link.
[[ $links && ($inputs || $output) && $output != *.[gp]ch ]] || linking=()
[[ $cxx ]] || cxxflags=()

# pip and its like work in folders with random names. Those that we number have only digits.
random='/tmp/(pip-[a-z-]+-|build-env-|build-via-sdist-|tmp)([a-z0-9_]{8})/'
rest="$PWD/ $*"
while [[ $rest =~ $random ]]; do
    rest=${rest//"${BASH_REMATCH[0]}"/}
    [[ ${BASH_REMATCH[2]} == *[a-z_]* ]] && cflags+=("$prefix_map=${BASH_REMATCH[0]%/}=/tmp/${BASH_REMATCH[1]%-}")
done
compile auto "${arguments[@]}" "${cflags[@]}" "${cxxflags[@]}" "${linking[@]}"
status=$?

# Build systems try the compiler out, and many of those tries are meant to fail.
case $PWD/$source in
*/CMakeTmp/* | */CMakeScratch/* | */CompilerId* | */meson-private/* | */conftest.*) exit $status ;;
esac
if ((status)) && [[ $dropped ]]; then
    echo "Wheelyard dropped $dropped. If this code needs newer instructions, add -march=x86-64-v3 to cflags." >&2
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
