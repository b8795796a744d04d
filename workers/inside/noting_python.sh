# Usage: noting_python.sh PYTHON_HEADERS COMPILER ARGUMENT... ccache runs a compiler through this.
# It names an object after the contents of its headers, without their paths. So an object that read from one Python's
# folders also gets that Python's version and configuration as headers, or it could replace another Python's object.

headers=$1
shift
"$@" || exit
for argument; do
    [[ $previous == -MF ]] && list=$argument
    previous=$argument
done
[[ -f $list ]] || exit 0
text=$(<"$list")
if [[ $text == */python3.* && $text != *"$headers/Python.h"* ]]; then
    printf '%s\n' "${text/: /: $headers/patchlevel.h $headers/pyconfig.h }" >"$list"
fi
