# The body of each compiler's wrapper, which has set: real, notes, compiling and linking.
# It adds the recipe's flags, drops those that follow the builder's processor, and notes what happened.

arguments=()
noted=()
source= output= previous= links=yes inputs=
for argument; do
    case $previous:$argument in
    -o:*) output=$argument ;;
    *:-march=native | *:-mtune=native | *:-mcpu=native)
        noted+=("native	$argument")
        previous=$argument
        continue
        ;;
    *:-march=x86-64) ;;
    *:-march=* | *:-mavx* | *:-mfma | *:-mbmi*) noted+=("feature	$argument") ;;
    *:-c | *:-S | *:-E | *:-M | *:-MM | *:-fsyntax-only | *:-r | -x:*-header) links= ;;
    */include/python[23].*) noted+=("headers	${argument#-I}") ;;
    *:-*) ;;
    *.c | *.cc | *.cpp | *.cxx | *.C | *.[fF] | *.[fF]90 | *.[sS]) source=$argument inputs=yes ;;
    *.o | *.a | *.so | *:@*) inputs=yes ;;
    esac
    arguments+=("$argument")
    previous=$argument
done

# With no input, a linker flag would turn a question such as `gcc -v` into a link.
[[ $links && ($inputs || $output) ]] || linking=()
"$real" "${arguments[@]}" "${compiling[@]}" "${linking[@]}"
status=$?

# Build systems try the compiler out, and many of those tries are meant to fail.
case $PWD/$source in
*/CMakeTmp/* | */CMakeScratch/* | */CompilerId* | */meson-private/* | */conftest.*) exit $status ;;
esac
subject=${source:-$output}
[[ $subject ]] || exit $status
[[ $subject == /* ]] || subject=$PWD/$subject
((status)) && noted+=("failed	$subject") || noted+=("made	$subject")
printf '%s\n' "${noted[@]}" >>"$notes"
exit $status
